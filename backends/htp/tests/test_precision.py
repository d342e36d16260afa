"""The numerics that docs/numerics.md promises."""

import numpy as np
import pytest

from qnnkit import DType, QnnError, Quantization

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
def test_a_huge_constant_that_is_no_mask_overflows(htp, count):
    huge = np.resize(f32(0, -3.4e38, -np.inf, 1e5), count)
    (y,) = run(htp, lambda g, x: g.op("ElementWiseAdd", x, huge), np.zeros(count, np.float32))
    np.testing.assert_array_equal(y, np.resize(f32(0, -np.inf, -np.inf, np.inf), count))


def test_huge_fill_and_padding_values_overflow(htp):
    def build(g, x):
        filled = g.op("ElementWiseAdd", x, g.op("ConstantOfShape", shape=x.shape, value=-1e30))
        return [filled, g.op("Pad", x, pad_amount=[(0, 1)], pad_constant_value=-1e30)]

    filled, padded = run(htp, build, f32(0, 0), dynamic=True)
    assert (filled.tolist(), padded.tolist()) == ([-np.inf, -np.inf], [0, 0, -np.inf])


def masked_by_a_product(factor):
    return lambda g, x: g.Softmax(g.ElementWiseAdd(g.ElementWiseMultiply(g.ElementWiseSign(x), factor), x))


KEPT_FUNCTIONS = {
    "large factor": (lambda g, x: g.ElementWiseMultiply(1e6, x), [0, 1e-3, -0.05]),
    "small factor": (lambda g, x: g.ElementWiseMultiply(x, 1e-8), [0, 6e4, -3e4]),
    "large divisor": (lambda g, x: g.ElementWiseDivide(x, -1e9), [0, 6e4, -6.4e4]),
    "small divisor": (lambda g, x: g.ElementWiseDivide(x, 1e-8), [0, 2e-4, -1e-4]),
    "large dividend": (lambda g, x: g.ElementWiseDivide(1e7, x), [500, -6e4]),
    "mixed factors": (lambda g, x: g.ElementWiseMultiply(x, f32(1e7, 3, 1e-8, 0)), [1e-3, 2, 5e4, 1]),
    "spelt factor": (lambda g, x: g.ElementWiseBinary(x, 1e6, operation="MULTIPLY"), [1e-3]),
    "large weights": (lambda g, x: g.FullyConnected(x, f32([1e6, 3e5]), f32(700)), [[1e-3, 2e-3]]),
    "small weights": (lambda g, x: g.MatMul(x, f32([1e-8], [3e-8]), f32(1e-3)), [[6e4, 2e4]]),
    "small slope": (lambda g, x: g.Prelu(x, f32(1e-8)), [-6e4, 0, 3]),
    "large slope": (lambda g, x: g.Prelu(x, f32(1e6)), [-1e-3, 0, 3]),
    "logarithm": (lambda g, x: g.ElementWiseLog(g.ElementWiseMaximum(x, 1e-10)), [-1, 0, 2]),
    "root": (lambda g, x: g.ElementWiseRsqrt(g.ElementWiseAdd(x, 1e-9)), [0, 4]),
    "quotient": (lambda g, x: g.ElementWiseDivide(x, g.ElementWiseSquareRoot(g.ElementWiseAdd(x, 1e-20))), [0, 4]),
    "small threshold": (lambda g, x: g.ElementWiseLess(x, 1e-9), [-1, 0, 1]),
    "large threshold": (lambda g, x: g.ElementWiseGreater(1e9, x), [65504, np.inf]),
    "equality": (lambda g, x: g.ElementWiseEqual(x, 1e-9), [0, 1]),
    "bound": (lambda g, x: g.ElementWiseMinimum(x, 1e9), [1, 65504]),
    "mask": (masked_by_a_product(-3.4e38), [[0, 1], [1, 1]]),
    "modest mask": (masked_by_a_product(-1e6), [[0, 1], [1, 1]]),
    "selected mask": (
        lambda g, x: g.Softmax(g.ElementWiseSelect(g.ElementWiseLess(x, 1.0), x, -1e9)),
        [[0, 1], [1, 2]],
    ),
    "temperature": (lambda g, x: g.Softmax(g.ElementWiseMultiply(x, -(2.0**20))), [[0, 2.0**-20]]),
}


@pytest.mark.parametrize("name", KEPT_FUNCTIONS)
def test_a_constant_outside_float16_keeps_its_function(htp, cpu, name):
    class Ops:
        def __init__(self, graph):
            self.graph = graph

        def __getattr__(self, op_type):
            return lambda *inputs, **params: self.graph.op(op_type, *inputs, **params)

    function, values = KEPT_FUNCTIONS[name]
    actual, expected = (run(backend, lambda g, x: function(Ops(g), x), f32(*values))[0] for backend in (htp, cpu))
    np.testing.assert_allclose(actual, expected, rtol=2e-3)


def test_a_quantized_op_that_computes_needs_an_output_encoding(htp):
    graph = htp.create_context().create_graph("quantized")
    x = graph.input("x", (2, 2), DType.UFIXED8, quantization=Quantization(0.5))
    other = graph.input("other", (2, 2), DType.UFIXED8, quantization=Quantization(4.0))
    kept = graph.op("Relu", graph.op("Concat", x, x, axis=0))
    for op_type, inputs, params in [("MatMul", (kept, x), {}), ("Concat", (x, other), {"axis": 0})]:
        with pytest.raises(QnnError, match="quantization="):
            graph.op(op_type, *inputs, **params)
    graph.output("y", graph.op("MatMul", kept, x, quantization=Quantization(100.0)))
    graph.finalize()
    full = np.full((2, 2), 200, np.uint8)
    assert (graph.execute({"x": full, "other": full})["y"] == 200).all()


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
