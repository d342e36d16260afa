"""What is written is judged by ONNX's checker, and by ONNX Runtime on unseen samples."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import qnnkit_onnx
from plugins.accuracy.tests.models import Body, Net, every_tensor, retyped, run
from qnnkit.probing import RunConfig
from qnnkit.tooling import Batch
from qnnkit_accuracy import check
from qnnkit_quantize import quantize
from qnnkit_quantize.calibration.equalization import equalize
from qnnkit_quantize.calibration.statistics import Calibration
from qnnkit_quantize.graph.preparation import prepare

from .networks import CASES, WIDTH, Case, batch_norm, conv, convolutional, dense, noise_for, small, transformer

FLOORS = {"w8a8": 24, "w8a16": 38, "w4a16": 14}


def ops_of(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


@pytest.mark.parametrize("name", CASES)
def test_preparing_and_equalizing_keep_the_function(name):
    case = CASES[name]()
    batches = [Batch(sample) for sample in case.samples(24)]
    prepared = prepare(qnnkit_onnx.read(case.model), batches[0].inputs, RunConfig(float16=False, threads=1))
    equalized, _ = equalize(prepared, Calibration(batches, None, None), 8, 8)
    assert case.sqnr(equalized.model.proto, 2) > 100


@pytest.mark.parametrize(
    ("name", "scheme"),
    [*((name, "w8a16") for name in CASES), *((name, scheme) for name in [*CASES][:3] for scheme in ("w8a8", "w4a16"))],
)
def test_the_result_is_valid_and_close_and_has_the_same_edges(name, scheme, quantized):
    case = CASES[name]()
    report = quantized(case, scheme=scheme)
    written = onnx.load(report.path)
    onnx.checker.check_model(written, full_check=True)
    assert written.graph.input == case.model.graph.input and written.graph.output == case.model.graph.output
    reached = case.sqnr(written)
    assert reached > FLOORS[scheme] and min(report.sqnr.values()) == pytest.approx(reached, abs=4)
    assert "float16" not in report.layers.values()


def test_encodings_stand_only_at_the_boundaries_of_qnns_ops(quantized):
    ops = ops_of(quantized(transformer()).path)
    assert (ops["LayerNormalization"], ops["Gelu"], ops["Gemm"], ops["MatMul"], ops["Softmax"]) == (2, 1, 6, 2, 1)
    ops = ops_of(quantized(convolutional()).path)
    assert not {"BatchNormalization", "Relu", "Clip"} & ops.keys() and ops["Add"] == 1


def test_dynamic_axes_stay_dynamic_and_samples_may_differ_in_size(tmp_path):
    case = transformer()
    samples = [
        {name: array[:, : 9 + number % 2] for name, array in sample.items()}
        for number, sample in enumerate(case.samples(8))
    ]
    report = quantize(case.model, samples, tmp_path / "out.onnx", threads=1)
    pair = Case(
        case.model, lambda random: {name: np.concatenate([array, array]) for name, array in case.draw(random).items()}
    )
    assert pair.sqnr(report.path) > 38


@pytest.mark.parametrize("masking", ["added", "filled"])
@pytest.mark.parametrize("scheme", ["w8a8", "w8a16"])
def test_masks_still_mask_and_padding_sets_no_range(masking, scheme, quantized):
    case = transformer(masking, padding_size=300)
    report = quantized(case, scheme=scheme)
    assert case.sqnr(report.path) > FLOORS[scheme] and "without padded positions" in str(report)
    sample = {"ids": np.array([[5, 6, 7, 0, 0, 0]]), "mask": np.array([[1, 1, 1, 0, 0, 0]])}
    weights = every_tensor(onnx.load(report.path), sample)["softmax:0"]
    assert weights[:, :, :3, 3:].max() < 1e-3


def test_uneven_channels_are_equalized(quantized):
    def build(net, x):
        sizes = np.exp(net.normal(16, 1, 1, scale=1.2))
        hidden = net.Relu(net.Mul(conv(net, x, 4, 16), sizes))
        return net.Conv(hidden, net.normal(16, 1, 3, 3) / sizes[..., None], group=16)

    case = small(build, 1, 4, 32, 32)
    report = quantized(case, scheme="w8a8")
    assert case.sqnr(report.path) > 28 and "equalized channels in 1 place" in str(report)
    checked = check(report.path, case.samples(2), reference=case.model, min_sqnr=25, strict=True)
    assert checked.ok and min(layer.reference_sqnr or 99 for layer in checked.layers) > 25
    assert min(cost.sqnr for cost in checked.costs) > 28


def test_an_outlier_that_a_norm_hides_is_clipped(quantized):
    def build(net, x):
        spike = net.Mul(net.Relu(net.Sub(x, 2.8)), np.float32([3000, *[0] * (WIDTH - 1)]))
        return net.LayerNormalization(
            net.Add(dense(net, x, WIDTH, WIDTH), spike), np.float32([0.1, *[1] * (WIDTH - 1)])
        )

    case = small(build, 1, 512, WIDTH)
    assert case.sqnr(quantized(case, scheme="w8a8").path) > 15


def test_the_mean_of_the_weights_error_goes_into_the_bias(quantized):
    def build(net, x):
        weights = net.normal(WIDTH, 8)
        return net.Gemm(net.Add(x, 50.0), weights, -50 * weights.sum(0))

    case = small(build, 16, WIDTH)
    assert case.sqnr(quantized(case, scheme="w4a16").path) > 17


def test_a_bias_fits_beside_tiny_weights(quantized):
    case = small(
        lambda net, x: net.Gemm(x, net.normal(WIDTH, 4) * np.float32([1, 1e-9, 0, 1]), np.float32([0, 5, -5, 0])),
        4,
        WIDTH,
    )
    assert case.sqnr(quantized(case).path) > 40


def test_blocks_are_written_as_lpbq(quantized):
    sizes = np.repeat(np.float32([1, 0.1]), 32)

    def build(net, x):
        return net.Gemm(net.Div(net.Tanh(x), sizes), net.normal(8, 64) * sizes, net.normal(8), transB=1)

    case = small(build, 64, 64)
    plain, blocked = (quantized(case, name=f"{size}.onnx", scheme="w4a16", block_size=size).path for size in (None, 32))
    written = onnx.load(blocked)
    (node,) = [node for node in written.graph.node if any(given.name == "block_size" for given in node.attribute)]
    stored = {tensor.name: tensor for tensor in written.graph.initializer}
    factors = next(stored[other.input[0]] for other in written.graph.node if node.input[1] in other.output)
    assert stored[node.input[0]].data_type == TensorProto.INT4 and numpy_helper.to_array(factors).max() == 16
    assert case.sqnr(blocked) > case.sqnr(plain) + 6


def test_a_float16_model_keeps_its_edges(tmp_path):
    case = small(lambda net, x: net.Relu(batch_norm(net, conv(net, x, 4, 4), 4)), 1, 4, 8, 8)
    half = Case(retyped(case.model, np.float16), lambda random: {"x": case.draw(random)["x"].astype(np.float16)})
    report = quantize(half.model, half.samples(), tmp_path / "out.onnx")
    assert onnx.load(report.path).graph.output == half.model.graph.output and half.sqnr(report.path) > 38


def test_sizes_and_integers_are_left_alone(quantized):
    def build(net, x):
        halved = net.Cast(
            net.Floor(net.Mul(net.Cast(net.Shape(x), to=TensorProto.FLOAT), np.float32([0.5, 2]))), to=TensorProto.INT64
        )
        return net.ArgMax(net.Reshape(dense(net, x, WIDTH, WIDTH), halved), axis=1, name="winner")

    case = small(build, 6, WIDTH)
    report, sample = quantized(case), case.samples(1)[0]
    assert report.top1 == {"winner:0": 1.0} and not report.sqnr
    assert np.array_equal(*(run(model, sample)["winner:0"] for model in (case.model, report.path)))


def test_functions_old_opsets_defaults_and_external_data_are_taken(tmp_path):
    net = Net(opset=13)
    net.weights.append(numpy_helper.from_array(net.normal(WIDTH, 64), "listed"))
    y = net.Swish(net.MatMul(net.input("x", net.normal(4, WIDTH)), "listed"), domain="own")
    net.inputs.append(helper.make_tensor_value_info("listed", TensorProto.FLOAT, (WIDTH, 64)))
    body = [helper.make_node("Sigmoid", ["a"], ["b"]), helper.make_node("Mul", ["a", "b"], ["c"])]
    function = helper.make_function("own", "Swish", ["a"], ["c"], body, [helper.make_opsetid("", 13)])
    case = Case(net.model(y, functions=[function], opsets=[helper.make_opsetid("own", 1)]), noise_for(net))
    onnx.save(onnx.load_from_string(case.model.SerializeToString()), tmp_path / "in.onnx", save_as_external_data=True)
    report = quantize(tmp_path / "in.onnx", case.samples(), tmp_path / "out.onnx")
    assert case.sqnr(report.path) > 38 and [declared.name for declared in onnx.load(report.path).graph.input] == ["x"]


def test_a_body_stays_float_and_a_chip_without_float16_refuses_it(quantized):
    def build(net, x):
        hidden, body = dense(net, x, WIDTH, WIDTH), Body(net)
        graph = body.graph(body.Tanh(body.Sin(hidden)))
        return net.Neg(net.If(np.array(True), then_branch=graph, else_branch=graph, name="branch"))

    case = small(build, 4, WIDTH)
    report = quantized(case, soc="QCS6490")
    assert not report.ok and report.path is None and "QCS6490 has no float16" in report.verdict
    report = quantized(case)
    assert "needs float16" in str(report) and case.sqnr(report.path) > 30


def test_check_blames_the_weights_that_cost_most(quantized):
    case = transformer(dynamic=False)
    path = quantized(case, pins={"up": "w4a16"}).path
    report = check(path, case.samples(1), reference=case.model, min_sqnr=60)
    worst = min(report.costs, key=lambda cost: cost.sqnr)
    assert (worst.kind, worst.node) == ("weights", "up") and worst.sqnr == pytest.approx(
        *report.outputs.values(), abs=1
    )
    blamed = [finding.node for finding in report.findings if finding.kind == "precision"]
    assert "up" in blamed and "softmax" not in blamed and '"kind":"weights"' in report.to_html()
