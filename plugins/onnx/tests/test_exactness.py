"""Results that must be equal, not close: integer sums beyond 2 ** 24, ties, and the ends of a type's range."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import qnnkit

from .helpers import oracle, parse

pytestmark = pytest.mark.parametrize("backend", ["cpu", "htp"])


def large(*shape):
    return np.random.default_rng(len(shape)).integers(200, 256, shape, np.uint8)


def assert_equal(model, backend, inputs, expected):
    with qnnkit.load(model, backend) as loaded:
        np.testing.assert_array_equal(loaded.run(inputs)["y"], expected, strict=True)


@pytest.mark.parametrize("depth", ["constant", "3001", "K"])
@pytest.mark.parametrize("columns", [(), (5,)])
def test_matmul_integer(backend, depth, columns):
    a, b = large(2, 3, 3001), large(3001, *columns)
    zero = np.arange(5, dtype=np.uint8) if columns else np.uint8(3)
    expected = ((a.astype(np.int64) - 1) @ (b.astype(np.int64) - zero)).astype(np.int32)
    body, zeros = "y = MatMulInteger(a, b, one, zero)", {"one": np.uint8(1), "zero": zero}
    if depth == "constant":
        assert_equal(parse("(uint8[2,3,3001] a) => (int32 y)", body, b=b, **zeros), backend, {"a": a}, expected)
    else:
        signature = f"(uint8[2,3,{depth}] a, uint8[{depth}{',5' if columns else ''}] b) => (int32 y)"
        assert_equal(parse(signature, body, **zeros), backend, {"a": a, "b": b}, expected)


@pytest.mark.parametrize(("channels", "group", "kernel"), [(128, 1, 3), (200, 2, 3), (2, 2, 25)])
def test_conv_integer(backend, channels, group, kernel):
    x, w = large(1, channels, kernel + 2, kernel + 2), large(4, channels // group, kernel, kernel)
    signature = f"(uint8[1,{channels},{kernel + 2},{kernel + 2}] x) => (int32 y)"
    model = parse(signature, f"y = ConvInteger<group={group}, pads=[1,0,0,1]>(x, w, one)", w=w, one=np.uint8(1))
    assert_equal(model, backend, {"x": x}, oracle(model, {"x": x})[0])


@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceSum(x)",
        "y = ReduceMean(x)",
        "y = ReduceL1(x)",
        "y = CumSum(x, one)",
        "y = Gemm(x, w)",
        'y = Einsum<equation="ij,jk->ik">(x, w)',
    ],
)
def test_other_integer_sums(backend, body):
    x = np.int32([[2**24 + 1, 2**25 + 3, 2**26 + 5]])
    model = parse("(int32[1,3] x) => (int32 y)", body, one=1, w=np.int32([[1], [3], [5]]))
    assert_equal(model, backend, {"x": x}, ReferenceEvaluator(model).run(None, {"x": x})[0].astype(np.int32))


@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample_rounds_before_it_reflects(backend, align_corners):
    x = np.arange(5 if align_corners else 4, dtype=np.float32).reshape(1, 1, 1, -1)
    grid = np.float32([[[(across, 0) for across in np.arange(-4, 4, 0.25)]]])
    body = f'y = GridSample<mode="nearest", padding_mode="reflection", align_corners={align_corners}>(x, grid)'
    model = parse(f"(float[1,1,1,{x.size}] x) => (float y)", body, grid=grid)
    assert_equal(model, backend, {"x": x}, oracle(model, {"x": x})[0])


def test_clip_without_a_bound_stops_at_the_largest_number(backend):
    model = parse("(float16[3] x) => (float16 y)", "y = Clip(x, low)", low=np.float16(1))
    assert_equal(model, backend, {"x": np.float16([0, 2, np.inf])}, np.float16([1, 2, 65504]))


def test_an_old_dropout_has_a_mask_of_its_inputs_type(backend):
    model = parse("(float[2] x) => (float y)", "kept, y = Dropout(x)", opset=7)
    assert_equal(model, backend, {"x": np.float32([3, 4])}, np.float32([1, 1]))
