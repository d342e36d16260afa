"""One suite of graphs on every backend, held to the cpu backend's results."""

import platform
from pathlib import Path

import numpy as np
import pytest

import qnnkit
from qnnkit import DType, QnnError
from qnnkit_pytest.table import EXAMPLES

VENDOR_LIMITS = Path(__file__).parent / "vendor_limits.txt"
_ROWS = [line.split(maxsplit=1) for line in VENDOR_LIMITS.read_text().splitlines() if not line.startswith("#")]
LISTED = {example: verdict for verdict, example in _ROWS}


@pytest.fixture(scope="module")
def backends():
    names = {"cpu": "cpu", "htp": "htp"} | {f"published {name}": qnnkit.library_path(name) for name in ("cpu", "htp")}
    opened = {label: qnnkit.open_backend(name, threads=1) for label, name in names.items()}
    yield opened
    for backend in opened.values():
        backend.close()


@pytest.fixture(scope="module")
def qualcomm():
    pytest.importorskip("onnxruntime_qnn")
    with qnnkit.open_backend("qualcomm") as backend:
        yield backend


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def agrees(results, expected):
    """To a few float16 roundings. The vendor's library has no infinity and no NaN, so those places are left out."""
    for result, wanted in zip(results, expected, strict=True):
        finite = np.isfinite(wanted)
        tolerance = 1e-2 * np.abs(wanted[finite]).max(initial=0) if wanted.dtype.kind == "f" else 0
        same_type = (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if not same_type or not np.allclose(result[finite], wanted[finite], rtol=0, atol=tolerance):
            return False
    return True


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


def verdict(example, backend, expected):
    try:
        return "agrees" if agrees(example.run(backend, relaxed=True), expected) else "differs"
    except QnnError:
        return "refused"


@pytest.mark.parametrize("example", EXAMPLES, ids=repr)
def test_the_vendors_library_agrees_except_as_listed(backends, qualcomm, example):
    assert verdict(example, qualcomm, example.run(backends["cpu"])) == LISTED.get(repr(example), "agrees")


if __name__ == "__main__":
    cpu, vendor = qnnkit.open_backend("cpu"), qnnkit.open_backend("qualcomm")
    verdicts = {repr(example): verdict(example, vendor, example.run(cpu)) for example in EXAMPLES}
    heading = (
        "# The examples that the vendor's library refuses or computes otherwise: `python -m tests.test_agreement`."
    )
    rows = [f"{outcome} {example}" for example, outcome in verdicts.items() if outcome != "agrees"]
    VENDOR_LIMITS.write_text("\n".join([heading, *rows]) + "\n")
