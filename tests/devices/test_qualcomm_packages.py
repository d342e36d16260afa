"""ReluFp16's libraries for Qualcomm's runtime on devices, under QEMU and against a stand-in for that runtime."""

import functools
import struct

import numpy as np
import pytest

from qnnkit import DType, Quantization, TensorType
from qnnkit.extend import Catalog
from qnnkit_qualcomm.packages.calls import call_kernel
from qnnkit_qualcomm.packages.libraries import build_library
from qnnkit_relu_fp16 import PACKAGE, ReluX

from .artifacts import HEXAGONS, UNDER_BAZEL, artifact, build_c, run_program
from .elf import Elf

TARGETS = ["android-arm64", *HEXAGONS]
TYPES = {"uint8": 1, "float32": 4, "int32": 5, "float16": 8}
HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
FINITE = HALVES[np.isfinite(HALVES)]


def library_for(target):
    return artifact(target, "libQnnReluFp16.so") if UNDER_BAZEL else build_library(PACKAGE, target)


@pytest.fixture(scope="module")
def run_node(tmp_path_factory):
    @functools.cache
    def client_for(target):
        folder = tmp_path_factory.mktemp(target)
        stand_ins = [] if target in HEXAGONS else [build_c(target, "qhpi_stand_in.c", folder / "libQnnHtpPrepare.so")]
        return build_c(target, "qhpi_client.c", folder / "client"), stand_ins

    def run(target, op, x, parameter, encodings=((0, 0), (0, 0))):
        def described(array, encoding):
            data = array.tobytes() + bytes(-array.nbytes % 8)
            return struct.pack("<2Iif4I", TYPES[array.dtype.name], len(data), *encoding, 1, 1, 1, array.size) + data

        client, libraries = client_for(HEXAGONS[0] if target in HEXAGONS else target)
        tensors = described(x, encodings[0]) + described(parameter, (0, 0)) + described(x, encodings[1])
        (node := client.with_name("node")).write_bytes(struct.pack("<Q", 2) + tensors)
        arguments = [library_for(target), "ReluFp16InterfaceProvider", op, node]
        device = "hexagon-qemu" if target in HEXAGONS else "android-qemu"
        with client.with_name("output").open("w+b") as output:
            assert run_program(device, client, *arguments, libraries=libraries, stdout=output).returncode == 0
        return np.fromfile(output.name, x.dtype, x.size)

    return run


@pytest.mark.parametrize("target", TARGETS)
def test_the_plain_form_is_right_for_every_finite_float16(run_node, target):
    np.testing.assert_array_equal(run_node(target, "ReluFp16::ReluX", FINITE, np.float32([5.5])), FINITE.clip(0, 5.5))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("form", ["plain", "packed"])
def test_either_form_gives_a_kernel_its_encodings(run_node, target, form):
    x, op, parameter = np.arange(256, dtype=np.uint8), "ReluFp16::ReluX", np.float32([6])
    if form == "packed":
        g = Catalog([PACKAGE]).builder()
        stored = g.input("x", TensorType(x.shape, DType.UFIXED8, Quantization(0.125, -100)))
        node = g.op(ReluX, stored, x_val=6, quantization=Quantization(0.0625, -10)).producer
        kernel = next(kernel for kernel in PACKAGE.kernels if (kernel.op, kernel.dtype) == (ReluX, DType.UFIXED8))
        call = call_kernel(g, node, PACKAGE.name, kernel)[0].producer
        op, parameter = call.op_type, np.int32(call.words)
    y = run_node(target, op, x, parameter, encodings=[(100, 0.125), (10, 0.0625)])
    assert y.tolist() == [min(max(2 * (value - 100), 0), 96) + 10 for value in range(256)]


@pytest.mark.parametrize("target", TARGETS)
def test_a_library_is_laid_out_as_its_loader_needs(target):
    elf = Elf(library_for(target))
    assert elf.exports == {"qhpi_init", "ReluFp16InterfaceProvider", *(kernel.name for kernel in PACKAGE.kernels)}
    if target in HEXAGONS:
        assert (f"hexagon-v{elf.flags:x}", elf.needed) == (target, set())
        assert [start % 4096 for start in elf.segment_starts] == [0, 0]
    else:
        assert (elf.alignments, elf.needed) == ({16384}, {"libQnnHtpPrepare.so", "libc.so", "libdl.so", "libm.so"})
