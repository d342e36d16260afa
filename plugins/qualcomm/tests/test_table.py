"""For each row of the table of workarounds, a graph that is right with it, and wrong or refused without it."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import qnnkit
from qnnkit import DType, QnnError, Quantization
from qnnkit_pytest.examples import Data, exactly, flags, real, weights, whole
from qnnkit_pytest.examples import Example as Op

pytest.importorskip("onnxruntime_qnn")

from qnnkit_qualcomm.workarounds import WORKAROUNDS

INF = float("inf")
ONE_PIXEL = ((1, 1), (1, 1))


def fixed(scale, offset=0, dtype=DType.UFIXED8):
    return {"dtype": dtype, "quantization": Quantization(scale, offset)}


def qdq(x, *encoding):
    return Op("Dequantize", Op("Quantize", x, **fixed(*encoding)))


def qdq16(x, scale, offset=0):
    return qdq(x, scale, offset, DType.UFIXED16)


def ints(values, **options):
    return exactly(values, np.int32, **options)


def onnx_case(text, inputs, **constants):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    return model, inputs


SUM = Op("ElementWiseAdd", real(40), real(40))
LARGE = ints([2**26 + 1, 3, 5])
BYTES = np.random.default_rng(0).integers(-60, 60, (256, 8), np.int8)
WITNESSES = {
    "flattened_rows_convolved": Op(
        "Reshape", Op("MatMul", Op("Reshape", real(2, 2, 3), shape=(2, 6)), weights(6, 4)), shape=(2, 1, 4)
    ),
    "square_transposed_as_a_matrix": Op("Reshape", Op("Transpose", real(1, 3, 1, 3), perm=(0, 2, 3, 1)), shape=(1, 9)),
    "quarters_as_an_axis": Op("StridedSlice", real(33, 4), ranges=((0, 33, 1), (0, 1, 1))),
    "lowest_byte": Op("Cast", ints([300, -1, 5]), dtype=np.uint8),
    "without_narrow_integers": Op("Cast", Op("Cast", ints([300, -200, 5]), dtype=np.int8), dtype=np.int32),
    "true_unless_zero": Op("Cast", exactly([0, 0.25, -3, 256]), dtype=bool),
    "casts_through_int32": Op("Cast", whole(9, low=0, high=255, dtype=np.uint8), dtype=np.float32),
    "integers_as_stored": Op(
        "Dequantize",
        Op("Cast", Op("Transpose", whole(3, 3, low=0, high=255, dtype=np.uint8), perm=(1, 0)), **fixed(0.25, -100)),
    ),
    "stored_as_integers": Op(
        "Cast", Op("Quantize", exactly([-1, 0, 2.5]), **fixed(0.25, 10, DType.SFIXED8)), dtype=np.int32
    ),
    "cast_towards_zero": Op("Cast", exactly([1.75, -1.75, 0.5, 200.75]), dtype=np.int64),
    "multiplier_as_repeated_channels": Op("DepthWiseConv2d", real(2, 6, 17, 4), weights(3, 4, 1, 8), stride=(2, 1)),
    "one_tap_among_zeros": qdq16(
        Op("DepthWiseConv2d", qdq16(real(1, 8, 8, 32), 1e-4, -30000), qdq(weights(1, 1, 1, 32), 0.01, -128)), 5e-5
    ),
    "stride_by_slicing": Op("Conv2d", real(1, 7, 9, 4), weights(3, 3, 4, 4), stride=(2, 2)),
    "dilation_in_the_filter": Op(
        "Conv2d", real(1, 3, 3, 6), weights(3, 3, 6, 4), dilation=(2, 2), pad_amount=ONE_PIXEL
    ),
    "dilation_in_a_volume": Op(
        "Conv3d", real(1, 5, 5, 5, 2), weights(2, 2, 2, 2, 3), dilation=(2, 2, 1), stride=(1, 2, 1)
    ),
    "output_padding_as_input": Op(
        "TransposeConv2d",
        real(1, 1, 5, 4),
        weights(1, 3, 4, 3),
        stride=(1, 4),
        output_padding=(0, 3),
        pad_amount=((0, 0), (2, 0)),
    ),
    "constants_in_fixed_point": qdq(
        Op("ElementWiseMultiply", qdq(real(9, low=0, high=6e4), 2000.0), exactly(6.0, constant=True)), 1500.0
    ),
    "rounding_kept": Op("ElementWiseAdd", qdq(SUM, 0.02), real(40)),
    "clipping_kept": Op("ElementWiseAdd", qdq16(SUM, 1e-4), real(40)),
    "encoding_changed_apart": qdq(Op("DepthToSpace", qdq(real(1, 2, 2, 8), 0.02, -128), block_size=(2, 2)), 0.03, -100),
    "signed_logarithm": qdq16(
        Op("ElementWiseLog", qdq16(real(40, low=0.2, high=4.2), 4.2 / 65535)), 3.05 / 65535, -34600
    ),
    "softplus_as_a_neuron": qdq(Op("ElementWiseSoftplus", qdq(real(40), 0.02, -128)), 0.01),
    "parts_converted_first": qdq16(
        Op(
            "Concat",
            *[qdq16(Op("GatherElements", qdq16(exactly([23.8, 5.4066]), 3.638e-4), ints([1], constant=True)), 3.638e-4)]
            * 2,
        ),
        8.25e-5,
    ),
    "compared_within_float16": Op("ElementWiseGreater", exactly([INF, 1, -INF]), exactly(0.0)),
    "nan_by_its_cause": Op("IsNan", Op("ElementWiseLog", exactly([-1, 0, 2]))),
    "infinity_by_comparing": Op("IsInf", exactly([INF, 1, -INF, 60000, 0, 0, 0, 0, 0, 0])),
    "logarithm_of_zero": Op(
        "ElementWiseExp", Op("ElementWiseMultiply", Op("ElementWiseLog", exactly([0, 1])), exactly(0.25))
    ),
    "under_its_own_name": Op("ElementWiseUnary", exactly([-60000, -300, -100, 0, 1]), operation="EXP"),
    "within_its_range": Op("ElementWiseExp", exactly([-60000, -300, -100, 0, 1])),
    "gelu_through_tanh": Op("Gelu", real(400, low=-4, high=-1.5)),
    "sigmoid_by_its_formula": Op("Sigmoid", real(40, low=-10, high=-6)),
    "softplus_by_its_formula": Op("ElementWiseSoftplus", exactly([-3000, -100, 0, 100, 300])),
    "log_softmax_by_its_formula": Op("LogSoftmax", real(4, 1)),
    "floor_of_a_quotient": Op("ElementWiseFloorDiv", exactly([60000, 2**-19, -60000]), exactly([50000, 2**-20, 50000])),
    "divisor_scaled_into_range": Op("ElementWiseDivide", exactly([60000, 2.0**-20]), exactly([50000, 2.0**-20])),
    "float_exponent": Op("ElementWisePower", real(9, low=0.5), whole(9, low=1, high=3)),
    "power_without_its_faults": Op("ElementWisePower", exactly([-0.0, 0, 1e-7, 2]), exactly([2, 2, 20, 2])),
    "gather_by_a_vector": Op("Gather", real(2, 5, 3), ints(3, constant=True), axis=1),
    "gather_from_flat_rows": Op("GatherNd", flags(1, 16), ints(np.indices((1, 1, 16, 16))[[0, 3]].T, constant=True)),
    "indices_from_the_start": Op("GatherElements", real(5, 3), whole(4, 3, low=-5, high=-1)),
    "batches_as_flat_rows": Op("GatherNd", real(2, 3, 4, 5, 2), whole(2, 3, 6, 2, low=0, high=3), batch_dims=2),
    "integers_gathered_last": Op("Gather", whole(31, 4), ints([30] * 40, constant=True)),
    "elements_by_flat_positions": Op(
        "ScatterElements", real(3, 2), ints([[1, 2], [1, 0]]), real(2, 2), reduction="ADD"
    ),
    "in_32_bits": Op("ElementWiseAdd", whole(9, dtype=np.int64), whole(9, dtype=np.int64)),
    "small_values_in_32_bits": Op("ElementWiseAdd", *[whole(9, low=0, high=255, dtype=np.uint8)] * 2),
    "integer_arithmetic": Op("ElementWiseSign", whole(9)),
    "from_integer_division": Op("ElementWiseFloorDiv", ints([-7, 7, 2**30 + 1]), ints([2, -2, 3])),
    "plain_reshape": Op("Reshape", real(2, 6), ints([0, 2, -1], constant=True)),
    "concat_without_empty_parts": Op("Concat", real(2, 3), Data((2, 0), constant=True)),
    "pad_by_joining": Op("Pad", real(1, 3, 8, 8), pad_amount=((0, 0), (0, 0), (0, 1), (0, 1))),
    "resize_by_gathering": Op("Resize", real(1, 2, 3, 4, 2), shape=(1, 3, 3, 7, 2), interpolation_mode="LINEAR"),
    "axes_merged": Op("ElementWiseFloor", real(2, 2, 3, 2, 3, 2)),
    "integers_transposed_in_steps": Op("Transpose", whole(2, 3, 4, 2, 3), perm=(4, 2, 0, 3, 1)),
    "integers_sliced_in_steps": Op(
        "StridedSlice", whole(3, 3, 3, 5, 12), ranges=((2, 3, 1), (0, 3, 1), (2, 0, -1), (0, 5, 1), (8, 9, 1))
    ),
    "log_softmax_with_room": qdq16(Op("LogSoftmax", qdq16(exactly([2.623, 2.703]), 4.125e-5)), 1.122e-5, -65446),
    "softmax_along_last_axis": Op("Softmax", real(2, 5, 3), axis=1),
    "softmax_of_differences": Op("Softmax", real(4, 64, low=298, high=304)),
    "softmax_in_16_bits": qdq(Op("Softmax", qdq(real(2, 346, low=0, high=0.5), 0.002)), 1.6e-5),
    "softmax_of_coarser_logits": qdq16(Op("Softmax", qdq16(real(5, 6, low=0, high=0.1), 2e-6)), 3e-6),
    "plain_norm": Op("RmsNorm", real(3, 64), weights(64), weights(64), axes=[1]),
    "rows_as_a_matrix": Op("RmsNorm", real(4, 12, 3, 64), weights(64), axes=[3]),
    "norm_with_both_weights": Op("GroupNorm", real(1, 4, 5, 6), None, weights(6), group=2),
    "unusual_instance_norm": Op("InstanceNorm", real(1, 4, 5, 3), weights(3), weights(3), region="ACROSS_ALL"),
    "group_norm_of_an_image": Op("GroupNorm", real(2, 5, 6), weights(6), weights(6), group=2),
    "maximum_of_padded_input": Op(
        "PoolMax2d", real(1, 7, 7, 8), filter_size=(2, 2), stride=(2, 2), pad_amount=((1, 0), (1, 0))
    ),
    "average_by_convolving": Op(
        "PoolAvg2d", real(1, 7, 7, 8), filter_size=(2, 2), stride=(2, 2), pad_amount=((1, 0), (1, 0))
    ),
    "volume_pooled_twice": Op("PoolMax3d", real(2, 4, 5, 4, 2), filter_size=(2, 3, 2), stride=(2, 1, 2)),
    "bias_in_fully_connected": onnx_case(
        """g (float[4, 256] x) => (float[4, 8] y)
        <float sx = {0.01}, uint8 z = {128}, float sw = {0.001}, float sb = {0.00001}, float sy = {0.04}> {
            qx = QuantizeLinear (x, sx, z)  dx = DequantizeLinear (qx, sx, z)
            dw = DequantizeLinear (w, sw)  db = DequantizeLinear (b, sb)
            p = Gemm (dx, dw, db)
            qy = QuantizeLinear (p, sy, z)  y = DequantizeLinear (qy, sy, z)
        }""",
        {"x": real(4, 256, low=-1, high=1).make(np.random.default_rng(0))},
        w=BYTES,
        b=np.arange(-4, 4, dtype=np.int32) * 80_000,
    ),
    "factor_apart_from_weights": Op(
        "ElementWiseMultiply",
        Op("Conv2d", real(1, 4, 4, 8, low=-1e-3, high=1e-3), Data((1, 1, 8, 8), low=-300, high=300, constant=True)),
        exactly(3000, constant=True),
    ),
    "constant_on_the_right": Op(
        "Batchnorm",
        Op("Reshape", Op("MatMul", weights(5, 1), real(2, 1, 1, 1)), shape=(2, 5, 1, 1)),
        *(exactly([value], constant=True) for value in (0.7, -0.5)),
    ),
    "integer_product_within_float16": onnx_case(
        """g (float[4, 256] x) => (float[4, 8] y) <float sw = {0.001}> {
            q, scale, zero = DynamicQuantizeLinear (x)
            sums = MatMulInteger (q, w, zero)
            wide = Cast <to = 1> (sums)
            both = Mul (scale, sw)
            y = Mul (wide, both)
        }""",
        {"x": real(4, 256).make(np.random.default_rng(0))},
        w=BYTES,
    ),
    "unrolled_recurrence": Op("Gru", real(3, 2, 4), *[weights(5, 4)] * 3, *[weights(5, 5)] * 3),
    "integer_sum_by_halves": Op("ReduceSum", LARGE, axes=[0]),
    "forward_running_sum": Op("CumulativeSum", real(3, 5), axis=1, exclusive=True, reverse=True),
    "integer_running_sum_by_doubling": Op("CumulativeSum", LARGE, axis=0),
    "running_sum_by_products": Op("CumulativeSum", real(1, 4000, low=0.25, high=0.35), axis=1),
    "top_k_of_pieces": Op("TopK", exactly([np.isin(np.arange(70_000), [3, 40_000, 69_000])]), k=3),
    "top_k_from_the_end": Op("TopK", exactly([1, 3, 3, 0, 3, 1, 3, 3]), k=4),
    "argmin_as_argmax": Op("Argmin", whole(9, 4), axis=0),
    "product_by_halves": Op("ReduceProd", real(3, 5), axes=[1]),
    "scatter_in_one_encoding": qdq(
        Op("ScatterElements", qdq(real(2, 9), 0.02, -128), ints([[1], [4]]), qdq(real(2, 1, low=0), 0.01), axis=1),
        0.03,
        -90,
    ),
    "batches_in_full": Op("MatMul", real(2, 8, 2, 1, 8), real(1, 8, 1, 8, 8)),
    "fill_by_gathering": Op(
        "Pad", Op("StridedSlice", whole(4, 3, low=1), ranges=[(0, 3, 1), (0, 2, 1)]), pad_amount=((0, 1), (0, 0))
    ),
    "magnitudes_divided": Op("ElementWiseDivide", whole(700, low=-3000, high=3000), ints(2, constant=True)),
    "angle_reduced": Op("ElementWiseCos", real(40, low=290, high=305)),
    "operands_in_full": Op("ElementWiseMaximum", real(2, 1, 2, 1, 2, 1), real(1, 3, 1, 3, 1, 3)),
    "clamp_by_two_bounds": qdq(
        Op(
            "ReluMinMax",
            qdq(Op("Conv2d", qdq(real(1, 5, 5, 3), 0.02, -128), qdq(weights(1, 1, 3, 4), 0.01, -128)), 0.04, -128),
            min_value=0.5,
            max_value=2,
        ),
        2 / 255,
    ),
    "only_window_cropped": Op(
        "Conv2d", real(2, 1, 5, 2), weights(1, 5, 2, 1), stride=(1, 4), pad_amount=((0, 0), (1, 1))
    ),
    "prelu_by_selecting": onnx_case(
        "g (float[54, 32] x) => (float[4, 54] y) { p = Gemm (x, w, b)  t = Transpose (p)  y = PRelu (t, slope) }",
        {"x": real(54, 32).make(np.random.default_rng(0))},
        w=BYTES[:32, :4] / np.float32(128),
        b=BYTES[:1, :4] / np.float32(32),
        slope=BYTES[:54, 0] / np.float32(64),
    ),
    "without_unit_axes": qdq16(
        Op("ReduceMax", qdq16(real(1, 6, 2, 1), 7e-5, -32768), axes=[2, 3], keep_dims=True), 7e-5, -32768
    ),
    "reduced_axes_together": Op("ReduceMin", whole(2, 3, 2, 4, 2, 3, low=-999, high=999), axes=[0, 2, 4]),
}
CRASHES = {
    "batches_in_full",
    "integers_sliced_in_steps",
    "norm_with_both_weights",
    "output_padding_as_input",
    "concat_without_empty_parts",
    "gather_from_flat_rows",
    "indices_from_the_start",
}
"""Without these the library may end the process."""
TOLERANCE = 0.015
TOLERANCES = {"gelu_through_tanh": 7e-3}


@pytest.fixture(scope="module")
def backends():
    with qnnkit.open_backend("qualcomm") as vendor, qnnkit.open_backend("cpu") as cpu:
        graph = vendor.create_context().create_graph("held")  # While one lives, others are made three times faster.
        Op("Relu", real(1)).build(graph)
        graph.finalize()
        yield vendor, cpu


def run(backend, witness):
    """The outputs and the description."""
    if isinstance(witness, tuple):
        with qnnkit.load(witness[0], backend.name) as model:
            return list(model.run(witness[1]).values()), model.graph.describe()
    with backend.create_context() as context:
        graph = context.create_graph("witness")
        feeds = witness.build(graph)
        graph.finalize()
        return list(graph.execute(feeds).values()), graph.describe()


def agree(results, expected, tolerance):
    """Integers exactly, and floats to a part of their peak."""
    return all(
        np.allclose(result, wanted, 0, tolerance * np.abs(wanted).max() if wanted.dtype.kind == "f" else 0)
        for result, wanted in zip(results, expected, strict=True)
    )


@pytest.mark.parametrize("encoded", [qdq, qdq16])
def test_a_quantized_window_over_a_whole_transposed_input(backends, encoded):
    """With as many outputs as rows, the library would take the Reshape for the Transpose's inverse."""
    x = encoded(Op("Transpose", real(1, 32, 3, 1), perm=(0, 2, 3, 1)), 0.02, -128)
    y = encoded(Op("Conv2d", x, qdq(weights(3, 1, 32, 3), 0.01, -128)), 0.1, -128)
    witness = encoded(Op("Reshape", y, shape=(1, 3, 1, 1)), 0.1, -128)
    assert agree(*(run(backend, witness)[0] for backend in backends), 0.2)


@pytest.mark.parametrize(
    "witness", [Op("Cast", flags(3, 40), dtype=np.int8), Op("Argmin", real(34, 2), axis=1)], ids=repr
)
def test_integer_results_are_exact(backends, witness):
    assert agree(*(run(backend, witness)[0] for backend in backends), 0)


def test_a_quantized_depthwise_filter_over_one_pixel(backends):
    x, taps = qdq16(real(1, 1, 1, 8), 1e-4, -30000), qdq(weights(3, 3, 1, 8), 0.01, -128)
    witness = qdq16(Op("DepthWiseConv2d", x, taps, pad_amount=ONE_PIXEL), 1e-4, -30000)
    assert agree(*(run(backend, witness)[0] for backend in backends), TOLERANCE)


def test_every_workaround_has_a_witness():
    assert WITNESSES.keys() == WORKAROUNDS.keys()


@pytest.mark.parametrize("name", WITNESSES)
def test_the_library_still_needs_it(backends, name):
    vendor, cpu = backends
    results, description = run(vendor, WITNESSES[name])
    assert name in description.workarounds
    assert agree(results, run(cpu, WITNESSES[name])[0], TOLERANCES.get(name, TOLERANCE))
    if name in CRASHES:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        child = subprocess.run([sys.executable, __file__, name], env=environment, capture_output=True, check=False)
        assert child.returncode < 0 or b"needed" in child.stdout, child.stderr
    else:
        assert is_needed(vendor, cpu, name, description.float_fallbacks)


def is_needed(vendor, cpu, name, fallbacks=()):
    """Whether, without a workaround, its witness is refused, wrong, or no longer computed in fixed point."""
    others = {key: row for key, row in WORKAROUNDS.items() if key != name}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("qnnkit_qualcomm.workarounds.table.WORKAROUNDS", others)
        patch.setattr("qnnkit_qualcomm.driver.known_fault", lambda node: None)
        try:
            results, description = run(vendor, WITNESSES[name])
        except QnnError:
            return True
    is_right = agree(results, run(cpu, WITNESSES[name])[0], TOLERANCES.get(name, TOLERANCE))
    return not is_right or len(description.float_fallbacks) > len(fallbacks)


if __name__ == "__main__" and is_needed(qnnkit.open_backend("qualcomm"), qnnkit.open_backend("cpu"), sys.argv[1]):
    print("needed")
