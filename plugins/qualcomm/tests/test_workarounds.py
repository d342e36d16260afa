"""What the library gets wrong as it stands comes out right, or is refused."""

import numpy as np
import pytest

import qnnkit
from qnnkit import Capability, DType, QnnError, Quantization
from qnnkit_pytest.examples import Example, exactly, flags, real, weights, whole

pytest.importorskip("onnxruntime_qnn")

MAGNITUDES = np.geomspace(2.0**-24, 65504, 150).astype(np.float16)
EVERY_SCALE = np.concatenate([-MAGNITUDES, [-0.0, 0.0], MAGNITUDES])
EXPONENTS = [-20, -2, -0.5, 0, 0.5, 1, 2, 3, 4, 7, 20]


@pytest.fixture(scope="module")
def backends():
    with qnnkit.open_backend("qualcomm") as vendor, qnnkit.open_backend("cpu") as cpu:
        yield vendor, cpu


def check(backends, example, rtol, atol, **options):
    """Wherever float16 can hold the answer."""
    vendor, cpu = backends
    for result, wanted in zip(example.run(vendor, relaxed=True, **options), example.run(cpu, **options), strict=True):
        held = np.abs(wanted.astype(np.float64)) < 60000
        assert result.dtype == wanted.dtype and held.any()
        np.testing.assert_allclose(result[held], wanted[held], rtol, atol)


@pytest.mark.parametrize(
    "example",
    [
        Example("ElementWiseExp", exactly(EVERY_SCALE)),
        Example("ElementWiseUnary", exactly(EVERY_SCALE), operation="EXP"),
        Example("ElementWiseAtan", exactly(EVERY_SCALE)),
        Example("Gelu", exactly(EVERY_SCALE)),
        Example("ElementWiseSoftplus", exactly(EVERY_SCALE)),
        Example("ElementWiseSoftplus", exactly(EVERY_SCALE), beta=2.0, threshold=1.0),
        Example("LogSoftmax", real(4, 9, low=80, high=200)),
        Example("LogSoftmax", real(4, 1)),
    ],
    ids=repr,
)
def test_a_function_holds_at_every_scale(backends, example):
    check(backends, example, rtol=4e-3, atol=1e-3)


def test_gelu_is_close_where_activations_lie(backends):
    """The library's own is off by 1.5e-3 here, which costs MiniLM 13 dB."""
    check(backends, Example("Gelu", real(4000, low=-4, high=-1)), rtol=0, atol=8e-4)


@pytest.mark.parametrize("constant", [False, True])
def test_any_divisor_will_do(backends, constant):
    operands = exactly(EVERY_SCALE[::7, None]), exactly(EVERY_SCALE, constant=constant)
    check(backends, Example("ElementWiseDivide", *operands), rtol=2e-3, atol=2.0**-22)
    check(backends, Example("ElementWiseBinary", *operands, operation="DIVIDE"), rtol=2e-3, atol=2.0**-22)


@pytest.mark.parametrize(
    "exponent", [exactly(EXPONENTS), *(exactly(each, constant=True) for each in EXPONENTS)], ids=lambda e: str(e.values)
)
def test_powers_of_zero_and_of_small_numbers(backends, exponent):
    check(backends, Example("ElementWisePower", exactly(EVERY_SCALE[:, None]), exponent), rtol=2e-2, atol=1e-6)


@pytest.mark.parametrize("op", ["Conv2d", "MatMul"])
@pytest.mark.parametrize(
    ("size", "weight", "factors"),
    [
        (1e-3, 300, [3000]),
        (1e-3, 300, [50, 50]),
        (1e4, 1e-3, [1e-4]),
        (1e-3, 1, [1e6]),
        (1e-3, 1e6, []),
        (1e4, 1e-8, []),
    ],
)
def test_weights_and_the_factors_after_them_may_have_any_product(backends, op, size, weight, factors):
    matrix = np.random.default_rng(0).uniform(-1, 1, (1, 1, 8, 8) if op == "Conv2d" else (8, 8))
    example = Example(op, real(1, 4, 4, 8, low=-size, high=size), exactly(matrix * weight, constant=True))
    for factor in factors:
        example = Example("ElementWiseMultiply", example, exactly(factor, constant=True))
    check(backends, example, rtol=0, atol=5e-3 * size * weight * np.prod(factors))


def test_small_weights_before_a_large_divisor(backends):
    taps = exactly(np.random.default_rng(0).uniform(-0.01, 0.01, (1, 1, 8, 8)), constant=True)
    sums = Example("Conv2d", real(1, 4, 4, 8, low=-3e4, high=3e4), taps)
    check(backends, Example("ElementWiseDivide", sums, exactly(32768, constant=True)), rtol=0, atol=5e-5)


@pytest.mark.parametrize("op", ["Less", "GreaterEqual", "Equal", "NotEqual"])
@pytest.mark.parametrize("limit", [-np.inf, -20, np.inf])
def test_comparisons_see_what_is_beyond_float16(backends, op, limit):
    x = exactly([-np.inf, -60000, -20, 0, 60000, np.inf])
    check(backends, Example(f"ElementWise{op}", x, exactly(limit, constant=True)), 0, 0)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32])
def test_a_cast_to_a_byte_wraps_around(backends, dtype):
    check(backends, Example("Cast", exactly(np.array([300, -1, 5, 70000]).astype(dtype), dtype), dtype=np.uint8), 0, 0)


def transposed(**params):
    return Example("TransposeConv2d", real(1, 4, 3, 4), weights(2, 3, 4, 2), stride=(3, 2), **params)


REARRANGED = [
    transposed(output_padding=(2, 1)),
    transposed(output_padding=(2, 1), pad_amount=((1, 1), (0, 1))),
    transposed(output_padding=(0, 1), group=2),
    Example("Conv2d", real(1, 7, 9, 4), weights(3, 3, 4, 4), stride=(2, 2)),
    Example("Conv2d", real(1, 7, 1, 3), weights(1, 1, 3, 5), stride=(1, 3)),
    Example("DepthWiseConv2d", real(1, 7, 9, 1), weights(3, 3, 1, 1), stride=(1, 3)),
    Example("DepthWiseConv2d", real(1, 7, 9, 2), weights(3, 3, 1, 4), stride=(3, 3)),
    Example("PoolMax2d", real(1, 7, 7, 8), filter_size=(2, 2), stride=(2, 2), pad_amount=((1, 0), (1, 0))),
    Example("PoolAvg2d", real(1, 7, 7, 8), filter_size=(2, 2), stride=(2, 2), pad_amount=((1, 0), (1, 0))),
    Example("PoolAvg2d", real(1, 5, 4, 8), filter_size=(3, 3), stride=(2, 2), pad_amount=((1, 0), (1, 0))),
    Example("RmsNorm", real(1, 64, 2, 32), weights(32), axes=[3]),
    Example("Gather", real(2, 5, 3, 7), whole(2, 2, low=0, high=4), axis=1),
    Example("GatherNd", real(3, 4, 5), whole(3, 1, low=-4, high=3), batch_dims=1),
    Example("GatherNd", real(2, 3, 4, 5, 2), whole(2, 3, 6, 2, low=-4, high=3, dtype=np.int64), batch_dims=2),
    Example("Resize", real(1, 2, 3, 4, 2), shape=(1, 3, 3, 7, 2), interpolation_mode="LINEAR"),
    Example("Resize", real(2, 5, 4, 3), shape=(2, 9, 3, 3), interpolation_mode="CUBIC", exclude_outside=True),
]


@pytest.mark.parametrize("example", REARRANGED, ids=repr)
def test_an_op_built_from_others_agrees_in_floats_and_in_fixed_point(backends, example):
    check(backends, example, rtol=0, atol=1e-2)
    encodings = example.quantized(example.run(backends[1]), DType.UFIXED8)
    check(backends, example, rtol=0, atol=2, encodings=encodings)


@pytest.mark.parametrize("op", ["FloorDiv", "Fmod"])
def test_integer_division(backends, op):
    operands = exactly([[-70001], [-7], [0], [6], [2**30 + 1]], np.int32), exactly([-3, -1, 0, 2, 7], np.int32)
    vendor, cpu = (Example(f"ElementWise{op}", *operands).run(each, relaxed=True) for each in backends)
    np.testing.assert_equal(vendor, cpu)


@pytest.mark.parametrize("scheme", qnnkit.ops.PadScheme)
@pytest.mark.parametrize("x", [whole(3, 4, 2), whole(3, 4, 2, dtype=np.int64), flags(3, 4, 2)], ids=lambda x: x.dtype)
def test_integers_can_be_padded(backends, x, scheme):
    check(backends, Example("Pad", x, scheme=scheme, pad_amount=((1, 2), (0, 0), (1, 0)), pad_constant_value=1), 0, 0)


def windows(batch):
    split = Example("Reshape", real(batch, 4, 6, 5), shape=(batch, 2, 2, 2, 3, 5))
    return Example("Reshape", Example("Transpose", split, perm=(0, 1, 3, 2, 4, 5)), shape=(batch * 4, 6, 5))


@pytest.mark.parametrize(
    "example",
    [
        windows(1),
        windows(3),
        *(Example(op, real(2, 2, 3, 2, 3)) for op in ("Gelu", "LogSoftmax", "ElementWiseFloor")),
        Example("ElementWisePower", real(2, 2, 3, 2, 3, low=0.5), real(3)),
        Example("ElementWiseLess", real(2, 2, 3, 2, 3), real(2, 1, 3, 1, 3)),
        Example("ElementWiseMaximum", real(2, 2, 3, 2, 3), real(2, 1, 1, 2, 3)),
    ],
    ids=repr,
)
def test_axes_are_merged_to_a_rank_that_it_takes(backends, example):
    check(backends, example, rtol=5e-3, atol=5e-3)


def test_an_output_may_be_a_constant_or_an_input_of_64_bits(backends):
    graph = backends[0].create_context().create_graph("g")
    x = graph.input("x", (2,), np.int64)
    for name, tensor in {"same": x, "again": x, "fixed": graph.constant(np.int64([3, -4]))}.items():
        graph.output(name, tensor)
    graph.finalize()
    results = {name: array.tolist() for name, array in graph.execute({"x": [5, -6]}).items()}
    assert results == {"same": [5, -6], "again": [5, -6], "fixed": [3, -4]}


def test_a_graph_that_reads_no_input_is_refused_when_it_is_finalized(backends):
    graph = backends[0].create_context().create_graph("g")
    graph.output("y", graph.op("Relu", graph.constant(np.float32([1, -1]))))
    with pytest.raises(QnnError, match="depend on no input"):
        graph.finalize()


@pytest.mark.parametrize(
    "example",
    [
        Example("Quantize", real(2, 3), dtype=DType.SFIXED8, quantization=Quantization((0.1, 0.5), 0, axis=0)),
        Example(
            "RoiAlign",
            *(real(1, 6, 6, 2), exactly([[0, 0, 3, 3]]), exactly([0], np.int32)),
            shape=(1, 2, 2, 2),
            img_size_ratio=(1, 1),
            allow_invalid_roi=True,
        ),
    ],
    ids=lambda example: example.op,
)
def test_what_no_rule_repairs_is_refused(backends, example):
    with pytest.raises(QnnError, match=rf"(?s)\({example.op}\) cannot run on backend 'qualcomm'.*known to miscompute"):
        example.run(backends[0], relaxed=True)


def test_sparsity_is_not_claimed(backends):
    assert not backends[0].has_capability(Capability.TENSOR_SUPPORT_SPARSITY)
