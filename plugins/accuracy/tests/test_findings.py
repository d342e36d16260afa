"""What `check` says about models whose faults are known."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import qnnkit
from qnnkit.probing import segments
from qnnkit_accuracy import check

from .models import (
    BLOCKS,
    FLOAT32_MIN,
    WIDTH,
    Net,
    blocks,
    every_tensor,
    found,
    grow,
    overflowing_block,
    plant_overflow,
    run,
    sqnr,
)


@settings(max_examples=25)
@given(blocks(BLOCKS), blocks(BLOCKS), st.floats(7e4, 1e7), st.integers(0, 999), st.sampled_from([1, 3000, 1 << 25]))
def test_a_planted_overflow_is_found_at_its_place(before, after, peak, seed, segment_bytes):
    net = Net(seed=seed)
    tensors = [net.input()]
    tensors.append(plant_overflow(net, grow(net, tensors, before), peak))
    model = net.model(grow(net, tensors, ["affine", *after]))
    with mock.patch.object(segments, "SEGMENT_BYTES", segment_bytes):
        report = check(model, net.sample)
    first = report.findings[0]
    assert (report.ok, first.kind, first.severity, first.node) == (False, "overflow", "fault", "planted")
    assert first.value == pytest.approx(peak, rel=1e-3)


@settings(max_examples=15)
@given(blocks(BLOCKS, 8), st.integers(0, 999))
def test_a_healthy_graph_passes_with_the_figures_of_a_real_run(kinds, seed):
    net = Net(seed=seed)
    model = net.model(y := grow(net, [net.input()], ["linear", *kinds]))
    with mock.patch.object(segments, "SEGMENT_BYTES", 2000):
        report = check(model, net.sample, strict=True)
    assert report.ok, str(report)
    tensors = every_tensor(model, net.sample)
    for layer in report.layers:
        assert layer.shape == tensors[layer.tensor].shape
        assert layer.peak == pytest.approx(np.abs(tensors[layer.tensor]).max(), rel=1e-3)
    with qnnkit.load(model) as whole:
        assert report.outputs[y] == pytest.approx(sqnr(tensors[y], whole.run(net.sample)[y]), abs=0.1)


def test_a_convolution_of_modest_operands_overflows():
    net = Net()
    x = net.input(array=np.full((1, 64, 4, 4), 40, np.float32))
    report = check(net.model(net.Conv(x, np.full((2, 64, 1, 1), 40, np.float32), name="Conv_big")), net.sample)
    assert [(each.kind, each.node, each.value) for each in report.findings] == [("overflow", "Conv_big", 102400)]


def test_causes_are_told_from_inheritors():
    net = Net()
    first = overflowing_block(net, "first")
    second = net.MatMul(net.MatMul(first, net.matrix(300)), net.matrix(300), name="second")
    report = check(net.model(net.layer_norm(second)), net.sample)
    assert found(report, "fault") == [("overflow", "first"), ("overflow", "second")]
    assert [layer.status for layer in report.layers] == ["ok", "cause", *["inherited"] * 3, "cause", "inherited"]


@pytest.mark.parametrize("norm", [Net.rms_norm, Net.decomposed_layer_norm])
def test_a_square_inside_a_norm_is_only_a_warning(norm):
    net = Net()
    model = net.model(norm(net, net.MatMul(net.input(), net.matrix(400)), "square"))
    report = check(model, net.sample)
    assert report.ok and found(report, "warning") == [("unfused_overflow", "square")]
    assert not check(model, net.sample, strict=True).ok


MASKINGS = {
    "added": lambda net, scores, keep: net.Add(scores, net.Mul(net.Sub(1.0, net.Cast(keep, to=1)), FLOAT32_MIN)),
    "subtracted": lambda net, scores, keep: net.Sub(scores, net.Mul(net.Cast(net.Not(keep), to=1), 1e9)),
    "selected": lambda net, scores, keep: net.Where(keep, scores, -1e9),
    "infinite": lambda net, scores, keep: net.Where(keep, scores, -np.inf),
    "least float16": lambda net, scores, keep: net.Add(scores, net.Where(keep, 0.0, -65504.0)),
    "twice": lambda net, scores, keep: net.Add(net.Where(keep, scores, -1e30), net.Where(keep, 0.0, -1e30)),
    "an input": lambda net, scores, keep: net.Add(
        scores, net.input("bias", np.where(net.sample[keep], 0, FLOAT32_MIN).astype(np.float32))
    ),
}


@pytest.mark.parametrize("masking", MASKINGS)
def test_a_masked_score_is_not_a_fault(masking):
    net = Net()
    scores, keep = net.MatMul(net.input(), net.matrix(10)), net.input("keep", np.arange(WIDTH)[None] < 11)
    report = check(net.model(net.Softmax(MASKINGS[masking](net, scores, keep))), net.sample)
    assert report.ok and {each.kind for each in report.findings} <= {"clamped"}, str(report)
    assert max(layer.peak for layer in report.layers) < 100


def test_a_huge_factor_on_real_scores_is_no_mask():
    net = Net()
    report = check(net.model(net.Softmax(net.Mul(net.input(), 5e4, name="scaled"))), net.sample)
    assert found(report, "fault") == [("overflow", "scaled")]


def test_an_overflow_into_a_tanh_does_no_harm_unless_it_came_back_into_range():
    for factor, faults, notes in [(0.04, [], [("absorbed", "cube")]), (1e-5, [("overflow", "cube")], [])]:
        net = Net()
        x = net.input(array=np.linspace(-45, 45, 64, dtype=np.float32))
        report = check(net.model(net.Tanh(net.Mul(net.Pow(x, 3.0, name="cube"), factor))), net.sample)
        assert (found(report, "fault"), [each for each in found(report, "note") if each[0] != "precision"]) == (
            faults,
            notes,
        )


@pytest.mark.parametrize(("op", "factor", "kind"), [("Div", 1e6, "clamped"), ("Mul", 1e-8, "underflow")])
def test_a_factor_that_qnnkit_splits_is_a_warning_about_other_converters(op, factor, kind):
    net = Net()
    scaled = getattr(net, op)(net.Mul(net.input(), 8000.0), factor, name="scale")
    report = check(net.model(scaled), net.sample)
    assert report.ok and (kind, "scale") in found(report, "warning") and "other converters" in str(report)


def test_little_headroom_is_a_warning_where_it_starts():
    net = Net()
    x = net.input(array=np.linspace(-1, 1, 9, dtype=np.float32))
    report = check(net.model(net.Relu(net.Mul(x, 5e4, name="tight"))), net.sample)
    assert report.ok and found(report, "warning") == [("headroom", "tight")]


def test_a_bound_that_is_only_selected_lacks_no_headroom():
    net = Net()
    x = net.input()
    bound = net.Where(net.Greater(net.ReduceMax(x), 0.0), 64504.0, 65504.0)
    assert check(net.model(net.Min(x, bound)), net.sample, strict=True).ok


def test_underflow_is_a_fault_only_where_it_lasts():
    net = Net()
    x = net.input()
    tiny = net.Mul(net.Mul(x, 1e-4), 2e-4, name="tiny")
    assert found(check(net.model(net.Mul(net.Mul(tiny, 1e4), 1e4)), net.sample), "fault") == [("underflow", "tiny")]
    assert check(net.model(net.Add(x, tiny)), net.sample, strict=True).ok


def test_a_divisor_that_underflows_is_blamed_for_the_infinity():
    net = Net()
    x = net.input(array=np.array([1e-4, 1, 2], np.float32))
    report = check(net.model(net.Div(x, net.Sqrt(net.Mul(x, x, name="square")), name="divide")), net.sample)
    assert found(report, "fault") == [("underflow", "square")] and "'divide'" in report.findings[0].message


def test_rounding_that_leads_to_infinity_is_found():
    net = Net()
    x = net.input(array=np.array([1.0001, 3], np.float32))
    assert found(check(net.model(net.Log(net.Sub(x, 1.0), name="log")), net.sample), "fault")[0] == ("nan", "log")


def test_the_node_that_loses_most_is_named_when_an_output_fails():
    net = Net()
    x = net.input()
    model = net.model(net.Relu(net.Sub(net.Add(x, 2000.0), 2000.0, name="cancel"), name="last"))
    report = check(model, net.sample)
    assert found(report, "fault") == [("accuracy", "last")] and found(report, "warning") == [("precision", "cancel")]
    assert check(model, net.sample, min_sqnr=5).ok


def test_where_no_node_loses_much_the_one_that_magnifies_rounding_is_named():
    net = Net()
    sines = net.input()
    for _ in range(12):
        sines = net.Sin(net.Mul(sines, 3.0))
    report = check(net.model(sines), net.sample)
    assert not report.ok and "magnifies earlier rounding" in str(report)


def test_an_input_beyond_the_range_is_named():
    net = Net()
    report = check(net.model(net.Mul(net.input(array=np.full(3, 1e5, np.float32)), 0.01)), net.sample)
    assert [(each.kind, each.tensor, each.value) for each in report.findings] == [("overflow", "x", 1e5)]


def test_an_overflow_inside_a_function_is_its_callers():
    body = [helper.make_node("Mul", ["a", "a"], ["b"], "square"), helper.make_node("Sqrt", ["b"], ["c"], "root")]
    function = helper.make_function("own", "Length", ["a"], ["c"], body, [helper.make_opsetid("", 18)])
    net = Net()
    y = net.Length(net.input(array=np.full(3, 300, np.float32)), name="call", domain="own")
    (finding,) = check(net.model(y, functions=[function], opsets=[helper.make_opsetid("own", 1)]), net.sample).findings
    assert (finding.kind, finding.node, finding.value) == (
        "overflow",
        "call",
        90000,
    ) and "call/square" in finding.message


def test_an_overflow_that_leaves_a_function_finite_is_found():
    body = [helper.make_node("Mul", ["a", "a"], ["b"], "square"), helper.make_node("Div", ["a", "b"], ["c"])]
    function = helper.make_function("own", "Inverse", ["a"], ["c"], body, [helper.make_opsetid("", 18)])
    net = Net()
    y = net.Inverse(net.input(array=np.full(3, 300, np.float32)), name="call", domain="own")
    report = check(net.model(y, functions=[function], opsets=[helper.make_opsetid("own", 1)]), net.sample)
    assert found(report, "fault") == [("overflow", "call")]


def test_a_model_that_is_already_float16_is_compared_with_float32():
    net = Net()
    x = net.Cast(net.input(array=np.full(3, 300, np.float16)), to=TensorProto.FLOAT16)
    assert found(check(net.model(net.Sqrt(net.Mul(x, x, name="square"))), net.sample), "fault") == [
        ("overflow", "square")
    ]


def test_sizes_that_depend_on_the_data_stay_in_one_segment():
    net = Net()
    x = net.Relu(net.input())
    picked = net.GatherND(x, net.Transpose(net.NonZero(x)))
    model = net.model(net.Mul(net.Mul(net.ReduceSum(picked), 1e3), 1e3, name="big"))
    with mock.patch.object(segments, "SEGMENT_BYTES", 1):
        assert found(check(model, net.sample), "fault") == [("overflow", "big")]


def test_an_index_that_an_overflow_spoils_does_not_end_the_check():
    net = Net()
    x = net.input(array=np.array([300], np.float32))
    index = net.Cast(net.Div(net.Mul(x, x, name="square"), 45000.0), to=TensorProto.INT64)
    assert found(check(net.model(net.Gather(net.normal(5), index)), net.sample), "fault") == [("overflow", "square")]


def test_what_the_real_htp_refuses_is_a_warning_with_the_sdk_version():
    net = Net()
    report = check(net.model(net.IsNaN(net.input(), name="test")), net.sample)
    assert report.ok and found(report, "warning") == [("htp_limit", "test")] and "SDK 2.25" in str(report)


@pytest.mark.parametrize(
    ("soc", "severities"), [("SM8650", []), ("Snapdragon 7+ Gen 3", ["fault"]), ("999", ["warning"])]
)
def test_a_chip_must_have_float16(soc, severities, monkeypatch, tmp_path):
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))  # Without the library, the chips' table decides.
    net = Net()
    report = check(net.model(net.Relu(net.input())), net.sample, soc=soc)
    assert [each.severity for each in report.findings if each.kind == "chip"] == severities


def quantized_pair(second_scale):
    """A float model, and its QDQ form with names as ONNX Runtime's quantizer keeps them."""
    models = []
    for scales in ((None, None, None), (0.03, second_scale, 0.03)):
        net = Net()

        def rounded(x, scale, net=net):
            zero = np.int8(0)
            return net.DequantizeLinear(net.QuantizeLinear(x, scale, zero, name=f"q/{x}"), scale, zero) if scale else x

        hidden = rounded(
            net.MatMul(rounded(net.input(array=net.normal(64, WIDTH)), scales[0]), net.matrix(), name="a"), scales[1]
        )
        models.append(net.model(rounded(net.MatMul(hidden, net.matrix(), name="b"), scales[2])))
    return *models, net.sample


def test_a_quantized_model_is_judged_against_its_float_original():
    original, quantized, sample = quantized_pair(0.008)
    with mock.patch.object(segments, "SEGMENT_BYTES", 1):
        report = check(quantized, sample, reference=original)
    layer = next(each for each in report.layers if each.node == "q/a:0")
    true = every_tensor(original, sample)["a:0"]
    assert layer.clipped == pytest.approx(np.mean((true > 127.5 * 0.008) | (true < -128.5 * 0.008)), abs=0.002)
    assert layer.reference_sqnr == pytest.approx(
        sqnr(true, every_tensor(quantized, sample)["q/a:0:0"] * 0.008), abs=0.1
    )
    (expected,), (actual,) = run(original, sample).values(), run(quantized, sample).values()
    assert [*report.outputs.values()] == pytest.approx([sqnr(expected, actual)], abs=0.1)
    assert not report.ok and ("clipping", "q/a:0") in found(report, "warning")
    original, quantized, sample = quantized_pair(0.03)
    assert check(quantized, sample, reference=original, strict=True).ok


def test_without_a_reference_the_verdict_says_so():
    _, quantized, sample = quantized_pair(0.008)
    report = check(quantized, sample)
    assert report.ok and "quantization was not checked" in str(report)


def test_a_mask_that_a_fill_makes_is_recognised():
    net = Net()
    fill = net.ConstantOfShape(np.array([4, WIDTH]), value=numpy_helper.from_array(np.float32([FLOAT32_MIN])))
    report = check(net.model(net.Softmax(net.Add(net.input(), net.Trilu(fill, np.array(1))))), net.sample)
    assert report.ok and max(layer.peak for layer in report.layers) < 100
