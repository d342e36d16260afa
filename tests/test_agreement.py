"""One suite of graphs on every backend, held to the cpu backend's results."""

import platform

import numpy as np
import pytest

import qnnkit
from qnnkit import DType
from qnnkit_pytest.table import EXAMPLES


@pytest.fixture(scope="module")
def backends():
    names = {"cpu": "cpu", "htp": "htp"} | {f"published {name}": qnnkit.library_path(name) for name in ("cpu", "htp")}
    opened = {label: qnnkit.open_backend(name, threads=1) for label, name in names.items()}
    yield opened
    for backend in opened.values():
        backend.close()


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize("example", EXAMPLES, ids=repr)
def test_the_c_interface_changes_nothing(backends, example):
    direct = {name: example.run(backends[name], relaxed=True) for name in ("cpu", "htp")}
    for name, expected in direct.items():
        assert_same(example.run(backends[f"published {name}"], relaxed=True), expected)


@pytest.mark.parametrize("example", EXAMPLES[::3], ids=repr)
def test_nor_does_it_with_dynamic_sizes_or_encodings(backends, example):
    cpu, published = backends["cpu"], backends["published cpu"]
    expected = example.run(cpu)
    if all(array.size for array in expected):  # QNN cannot declare a dynamic tensor with an empty axis.
        assert_same(example.run(published, dynamic=True), expected)
    encodings = example.quantized(expected, DType.UFIXED8)
    if example.op != "Quantize":  # It alone cannot read fixed-point tensors.
        assert_same(example.run(published, encodings=encodings), example.run(cpu, encodings=encodings))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Qualcomm's emulator is for x86-64")
def test_the_vendors_library_is_there_to_be_tested():
    """Its suites skip themselves without it, which would leave a run green."""
    qnnkit.open_backend("qualcomm").close()
