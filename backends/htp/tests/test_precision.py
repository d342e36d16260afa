"""The numerics that docs/numerics.md promises."""

import logging

import numpy as np
import pytest

from qnnkit import DType, Quantization

from .graphs import execute, finalized, normal, run


def f32(*values):
    return np.array(values, np.float32)


def square(g, x):
    return g.op("ElementWiseMultiply", x, x)


def test_overflow_gives_infinity_or_saturates(htp):
    x = f32(300, 2, np.nan)

    def build(g, x):
        return [square(g, x), g.op("ElementWiseMultiply", square(g, x), -0.5)]

    np.testing.assert_array_equal(run(htp, build, x), [[np.inf, 4, np.nan], [-np.inf, -2, np.nan]])
    np.testing.assert_array_equal(run(htp, build, x, saturate=True), [[65504, 4, np.nan], [-32752, -2, np.nan]])
    np.testing.assert_array_equal(run(htp, build, x, relaxed_precision=False)[0], [90000, 4, np.nan])


def test_a_product_saturates_too(htp):
    (y,) = run(htp, lambda g, x: g.op("MatMul", x, np.full((2, 16), 300, np.float32)), f32([200, 200]), saturate=True)
    assert (y == 65504).all()


@pytest.mark.parametrize(
    ("op", "params", "expected"),
    [
        ("RmsNorm", {"axes": [1]}, 1),
        ("L2Norm", {"axis": 1}, 0.125),
        ("RmsNorm", {"axes": [0]}, 1),
        ("ReduceMean", {"axes": [1]}, 60000),
    ],
)
def test_nothing_overflows_inside_one_op(htp, op, params, expected):
    (y,) = run(htp, lambda g, x: g.op(op, x, **params), np.full((3, 64), 60000, np.float32))
    assert (y == expected).all()


def test_a_fused_chain_rounds_between_its_ops(htp):
    def build(g, x):
        return g.op("ElementWiseSubtract", g.op("ElementWiseAdd", x, 2048.0), 2048.0)

    graph = finalized(htp, build, f32(1, 3))
    assert len(graph.describe().steps) == 1
    np.testing.assert_array_equal(execute(graph, f32(1, 3)), [[0, 4]])  # Both are ties, and go to the even side.


@pytest.mark.parametrize("count", [4, 100_000])
def test_a_huge_constant_is_clamped_with_a_notice(htp, caplog, count):
    mask = np.resize(f32(0, -3.4e38, -np.inf, 1e5), count)
    with caplog.at_level(logging.INFO):
        (y,) = run(
            htp, lambda g, x: g.op("ElementWiseAdd", x, g.constant(mask, name="mask")), np.zeros(count, np.float32)
        )
    np.testing.assert_array_equal(y, np.resize(f32(0, -65504, -np.inf, 65504), count))
    assert "'mask'" in caplog.text
    assert "clamped" in caplog.text


@pytest.mark.parametrize(
    ("constant", "level"), [(-1e9, logging.INFO), (-1e5, logging.WARNING), (1e30, logging.WARNING)]
)
def test_only_a_mask_is_clamped_without_a_warning(htp, caplog, constant, level):
    with caplog.at_level(logging.INFO):
        run(htp, lambda g, x: g.op("ElementWiseAdd", x, constant), f32(0))
    assert [record.levelno for record in caplog.records] == [level]


@pytest.mark.parametrize(("constant", "warns"), [(1e-9, True), (-2e-8, True), (1e-7, False), (0.0, False)])
def test_an_epsilon_that_becomes_zero_gives_a_warning(htp, caplog, constant, warns):
    run(htp, lambda g, x: g.op("ElementWiseMaximum", x, constant), f32(0))
    assert ("it becomes 0" in caplog.text) == warns


def test_huge_fill_and_padding_values_are_clamped(htp):
    def build(g, x):
        filled = g.op("ElementWiseAdd", x, g.op("ConstantOfShape", shape=x.shape, value=-1e30))
        return [filled, g.op("Pad", x, pad_amount=[(0, 1)], pad_constant_value=-1e30)]

    filled, padded = run(htp, build, f32(0, 0), dynamic=True)
    assert (filled.tolist(), padded.tolist()) == ([-65504, -65504], [0, 0, -65504])


def test_constants_are_folded_before_they_are_narrowed(htp):
    def build(g, x):
        return g.op("ElementWiseAdd", x, g.op("ElementWiseDivide", g.constant(f32(1e10)), g.constant(f32(1e9))))

    assert run(htp, build, f32(1))[0] == 11


def test_a_users_cast_of_a_constant_is_not_clamped(htp):
    def build(g, x):
        return g.op("ElementWiseAdd", x, g.op("Cast", g.constant(f32(1e10)), dtype=np.float16))

    assert run(htp, build, np.float16([1]))[0] == np.inf


def test_what_lies_between_dequantize_and_quantize_stays_float32(htp, cpu):
    encoding = {"dtype": DType.UFIXED16, "quantization": Quantization(10.0, 0)}

    def build(g, x):
        real = g.op("Dequantize", g.op("Quantize", g.op("Transpose", x, perm=(1, 0)), **encoding))
        again = g.op("Dequantize", g.op("Quantize", g.op("ElementWiseAdd", real, 30.0), **encoding))
        return g.op("Reshape", again, shape=(-1,))

    x = np.abs(normal(0, 5, 7, dtype=np.float32, scale=1e5))
    np.testing.assert_array_equal(run(htp, build, x), run(cpu, build, x))


def test_integers_are_exact(htp):
    x = np.array([2**53 + 1, -(2**62), 7])
    assert run(htp, lambda g, x: g.op("ElementWiseAdd", x, 2), x)[0].tolist() == [2**53 + 3, 2 - 2**62, 9]
