"""The kinds of mistake that people have reported against other QNN front ends."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import qnnkit
from qnnkit.targets import htp_limits

from .helpers import check, parse, random, translate


@pytest.mark.parametrize(
    ("call", "x"),
    [
        ("ReduceL2(x)", np.full(384, 16)),
        ("ReduceL2(x)", np.full(384, 1e-4)),
        ("ReduceL2(x)", np.full(100_000, 30)),
        ("ReduceL2(x)", np.zeros(4)),
        ("ReduceLogSumExp(x)", [300, 299, -np.inf]),
        ("ReduceLogSumExp(x)", np.zeros(100_000)),
        ("LpNormalization<p=1>(x)", np.full(384, 300)),
        ("Mean(x, x, x)", [60_000]),
        ("Softplus(x)", [50, 6000]),
        ("Softplus(x)", [-9, -8]),
        ("Mish(x)", [-9, -8]),
        ("Erf(x)", [1e-3, -2e-3]),
        ("Erf(x)", [-6e4, 0.7, 2, 300]),
        ('Gelu<approximate="tanh">(x)', [-400, 400]),
        ("Sinh(x)", [1e-3, -2e-3]),
        ("Cosh(x)", [11.5]),
        ("Asinh(x)", [-3000, 300]),
        ("Asinh(x)", [1e-3, 0]),
        ("Acosh(x)", [1, 1.5, 6e4]),
        ("Acos(x)", [-1, 0, 1]),
    ],
    ids=lambda value: value if isinstance(value, str) else f"{value[0]}x{len(value)}",
)
def test_no_hidden_tensor_leaves_float16(call, x):
    check(parse(f"(float[{len(x)}] x) => (float y)", f"y = {call}"), {"x": np.float32(x)}, slack=1.5)


def test_an_overflow_that_the_model_really_has_is_not_hidden():
    model = parse("(float[1,4,2,2] x) => (float y)", "y = Conv(x, w)", w=np.full((1, 4, 1, 1), 160, np.float32))
    x = {"x": np.full((1, 4, 2, 2), 160, np.float32)}
    assert np.all(qnnkit.load(model, "cpu").run(x)["y"] == 102_400)
    assert np.all(qnnkit.load(model, "htp").run(x)["y"] == np.inf)


def test_positions_computed_from_sizes_are_as_exact_as_folded_ones():
    body = (
        "n = Size(x) steps = Range(zero, n, one) real = Cast<to=1>(steps) a = Mul(real, rate) c = Cos(a) y = Mul(x, c)"
    )
    check(parse("(float[n] x) => (float y)", body, zero=0, one=1, rate=0.9), {"x": np.ones(3000, np.float32)}, slack=2)


@pytest.mark.parametrize("op", ["Gather", "GatherElements"])
def test_shared_negative_indices_count_from_each_axis_own_end(op):
    body = f"y = {op}<axis=0>(x, indices) z = {op}<axis=1>(x, indices)"
    check(model := parse("(float[3,4] x) => (float y, float z)", body, indices=[[-1, 0], [1, -3]]))
    assert all(node.indices.data.min() >= 0 for node in translate(model).program)


def test_a_reshape_serves_all_its_readers_at_a_rank_that_the_htp_takes():
    body = "r = Reshape(x, rows) a = Gemm<transB=1>(r, w, b) y = Reshape(a, back) z = Gemm(r, w) t = MatMul(x, w)"
    constants = {"rows": [-1, 4], "back": [2, 1, 3, 2, 4], "w": random(4, 4), "b": random(4)}
    check(model := parse("(float[2,1,3,2,4] x) => (float y, float z, float t)", body, **constants))
    assert not any(htp_limits.violations(node) for node in translate(model).program)


@pytest.mark.parametrize(
    ("low", "high"), [(-0.5, 1.0), (-0.1234567, 0.7654321), (1.0, -1.0), (0.0, np.inf), (-3e38, 0.3)]
)
def test_clip_keeps_any_bounds(low, high):
    check(parse("(float[50] x) => (float y)", "y = Clip(x, low, high)", low=low, high=high))


def test_clip_keeps_integer_bounds_that_float32_cannot_hold():
    model = parse("(int64[3] x) => (int64 y)", "y = Clip(x, low, high)", low=2**24 + 1, high=2**40 + 1)
    check(model, {"x": np.array([0, 2**30 + 1, 2**50])})


@pytest.mark.parametrize("call", ["Split<num_outputs=3>(x)", "Split(x, sizes)", "Split(x, with_empty)"])
def test_uneven_splits(call):
    signature = "(float[7,2] x) => (float a, float b, float c)"
    check(parse(signature, f"a, b, c = {call}", sizes=[2, 4, 1], with_empty=[3, 0, 4]))


def test_nodes_added_for_one_dimensional_ops_have_distinct_names():
    body = "a = MaxPool<kernel_shape=[2]>(x) b = MaxPool<kernel_shape=[3], strides=[2]>(a) y = Conv(b, w)"
    check(model := parse("(float[1,2,12] x) => (float y)", body, w=random(3, 2, 2)))
    program = translate(model).program
    assert len({node.name for node in program}) == len({node.out.name for node in program}) == len(program)


@pytest.mark.parametrize("op", ["HardSwish", "HardSigmoid", "HardSigmoid<alpha=0.3, beta=0.1>"])
def test_the_hard_activations_differ(op):
    check(parse("(float[49] x) => (float y)", f"y = {op}(x)"), {"x": np.linspace(-6, 6, 49, dtype=np.float32)})


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_an_odd_amount_of_automatic_padding_goes_to_the_right_end(op, mode):
    call = f'{op}<auto_pad="{mode}", strides=[2,3], kernel_shape=[3,4]>(x{", w" if "Conv" in op else ""})'
    check(parse("(float[1,2,6,7] x) => (float y)", f"y = {call}", w=random(2, 2, 3, 4)))


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
def test_four_bit_weights_keep_their_sign(kind, raw):
    values = np.arange(15) - (8 if kind == TensorProto.INT4 else -1)
    weights = helper.make_tensor("", kind, [3, 5, 1, 1], values)
    if raw:
        weights = TensorProto(data_type=kind, dims=weights.dims, raw_data=bytes(iter(weights.int32_data)))
    body = "w = DequantizeLinear<axis=0>(q, scales) y = Conv(x, w)"
    check(parse("(float[1,5,2,2] x) => (float y)", body, q=weights, scales=[0.1, 0.2, 0.4]))


def test_an_output_may_be_an_input_a_constant_or_another_output():
    body = "same = Identity(x) fixed = Neg(c) y = Relu(x) duplicate = Identity(y) size = Shape(x)"
    check(parse("(float[2] x) => (float same, float fixed, float y, float duplicate, int64 size)", body, c=[1.0]))
