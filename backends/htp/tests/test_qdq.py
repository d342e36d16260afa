"""Float ops between Dequantize and Quantize become integer steps, unless an op package has something better."""

import struct

import numpy as np
import pytest

import qnnkit
from qnnkit import Cost, DType, Kernel, OpPackage, Pass, Quantization, ops
from qnnkit.passes import rule_for

from .graphs import execute, finalized, kernels, normal, run

STEP = 1 / 32
X = normal(0, 1, 6, 6, 8, dtype=np.float32)


def rounded(g, x, dtype="ufixed8", offset=-128):
    return g.op("Dequantize", g.op("Quantize", x, dtype=dtype, quantization=Quantization(STEP, offset)))


def weights(g, *shape, axis=None):
    stored = np.random.default_rng(shape).integers(-127, 128, shape, np.int8)
    scale = np.linspace(1, 1.9, 1 if axis is None else shape[axis]) / 700
    return g.op("Dequantize", g.constant(stored, "sfixed8", quantization=Quantization(scale, 0, axis)))


def convolved(g, x):
    return g.op("Conv2d", x, weights(g, 3, 3, 8, 8, axis=3), normal(1, 8, dtype=np.float32))


NETS = {
    "a float bias": (lambda g, x: rounded(g, convolved(g, x)), ["qconv"]),
    "a clamp that the encoding does": (lambda g, x: rounded(g, g.op("Relu", convolved(g, x)), offset=0), ["qconv"]),
    "a clamp that it does not": (lambda g, x: rounded(g, g.op("Relu1", convolved(g, x))), ["qconv", "lookup"]),
    "a reshape before the rounding": (lambda g, x: rounded(g, g.op("Reshape", convolved(g, x), shape=[-1])), ["qconv"]),
    "a bias that is added": (
        lambda g, x: rounded(g, g.op("ElementWiseAdd", weights(g, 5), g.op("MatMul", x, weights(g, 8, 5)))),
        ["qmatmul"],
    ),
    "transposed weights": (
        lambda g, x: rounded(g, g.op("MatMul", x, g.op("Transpose", weights(g, 5, 8, axis=0), perm=[1, 0]))),
        ["qmatmul"],
    ),
    "a function of several ops": (
        lambda g, x: rounded(g, g.op("ElementWiseMultiply", x, g.op("Sigmoid", g.op("ElementWiseMultiply", x, 1.7)))),
        ["lookup"],
    ),
    "a split": (lambda g, x: rounded(g, g.op("ElementWiseAdd", *g.op("Split", x, axis=3, split_index=[4]))), ["qadd"]),
    "padding": (
        lambda g, x: rounded(g, g.op("Pad", x, pad_amount=[(0, 0), (1, 2), (0, 0), (0, 0)], pad_constant_value=0.5)),
        ["concat"],
    ),
    "upsampling": (lambda g, x: rounded(g, g.op("ResizeNearestNeighbor", x, shape=(1, 12, 12, 8))), ["gather"] * 2),
}


@pytest.mark.parametrize(("build", "expected"), NETS.values(), ids=NETS)
def test_a_quantized_graph_runs_wholly_in_integers(htp, cpu, build, expected):
    def whole(g, x):
        stored = g.op("Cast", x, dtype="ufixed8", quantization=Quantization(STEP, -128))
        return build(g, g.op("Dequantize", stored)).producer.x

    x = np.random.default_rng(0).integers(0, 256, X.shape, np.uint8)
    graph = finalized(htp, whole, x)
    assert kernels(graph) == expected
    assert all(step.outputs[0].type.dtype.bits == 8 for step in graph.describe().steps)
    assert np.abs(execute(graph, x)[0].astype(int) - run(cpu, whole, x)[0]).max() <= 1


def relu_net(g, x, dtype="ufixed8"):
    return rounded(g, g.op("Relu", rounded(g, x)), dtype)


def test_a_packages_8_bit_kernel_wins_where_every_tensor_has_its_type():
    def stored_relu(x):
        return np.maximum(x, 128)

    package = OpPackage("Bytes", kernels=[Kernel(ops.Relu, stored_relu, DType.UFIXED8, Cost.FAST)])
    with qnnkit.open_backend("htp", [package]) as backend:
        for dtype, wins in [("ufixed8", True), ("ufixed16", False)]:
            graph = finalized(backend, lambda g, x, dtype=dtype: relu_net(g, x, dtype), X)
            assert ("Bytes::stored_relu" in kernels(graph)) == wins
            np.testing.assert_allclose(execute(graph, X)[0], np.maximum(X, 0), atol=STEP)


def test_a_packages_cheaper_float_kernel_wins_too():
    def float_add(a, b):
        return a + b

    package = OpPackage("Floats", kernels=[Kernel(ops.ElementWiseAdd, float_add, DType.FLOAT32, Cost.FAST)])
    with qnnkit.open_backend("htp", [package]) as backend:
        assert "Floats::float_add" in kernels(finalized(backend, lambda g, x: NETS["a split"][0](g, rounded(g, x)), X))


def test_rules_see_a_fixed_point_op_between_dequantize_and_quantize():
    seen = set()

    @rule_for(
        ops.ElementWiseAdd, lambda node: seen.add((type(node.a.producer), *map(type, node.out.consumers))), Pass.LATE
    )
    def watch(g, node):
        raise AssertionError

    def build(g, x):
        stored = g.op("Quantize", x, dtype="ufixed8", quantization=Quantization(STEP, -128))
        return g.op("ElementWiseAdd", stored, stored, quantization=Quantization(2 * STEP, -128))

    with qnnkit.open_backend("htp", [OpPackage("Watcher", rules=[watch])]) as backend:
        assert kernels(finalized(backend, build, X)) == ["map", "qadd"]
    assert seen == {(ops.Dequantize, ops.Quantize)}


@pytest.mark.parametrize(
    "build", [convolved, lambda g, x: rounded(g, convolved(g, rounded(g, x))), lambda g, x: g.op("Relu", x)]
)
def test_files_stay_format_1_with_new_primitives_or_without(htp, build):
    assert struct.unpack_from("<Q", finalized(htp, build, X).context.to_bytes(), 8) == (1,)
