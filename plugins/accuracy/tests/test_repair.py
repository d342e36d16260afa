"""A repaired model is judged by ONNX Runtime: the same function, and every tensor in range, on unseen inputs too."""

import re

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import qnnkit
from qnnkit_accuracy import check
from qnnkit_onnx.edit import saving

from .models import (
    BLOCKS,
    FLOAT32_MIN,
    HOMOGENEOUS,
    NORMS,
    WIDTH,
    Body,
    Net,
    blocks,
    every_tensor,
    found,
    grow,
    overflowing_block,
    plant_overflow,
    retyped,
    run,
    sqnr,
)


def assert_repairs(net, model, path, floor=40):
    before = model.SerializeToString()
    repair = check(model, net.sample, fix=path).repair
    assert repair.path == path and repair.changes, repair.reason
    assert model.SerializeToString() == before
    repaired = onnx.load(path)
    onnx.checker.check_model(repaired, full_check=True)
    assert not {kind for kind, _ in found(repair.report, "warning")} - {"htp_limit"}
    for sample in (net.sample, {**net.sample, "x": np.flip(net.sample["x"], 0) * np.float32(1.25)}):
        expected, tensors = run(model, sample), every_tensor(repaired, sample)
        stored = [numpy_helper.to_array(each) for each in repaired.graph.initializer]
        assert all(np.abs(array).max() < 65504 for array in [*tensors.values(), *stored] if array.dtype.kind == "f")
        with qnnkit.load(path) as loaded:
            for name, half in loaded.run(sample).items():
                assert sqnr(expected[name], tensors[name]) >= 100
                assert sqnr(expected[name], half) >= floor
    return repaired


@settings(max_examples=15)
@given(blocks(BLOCKS, 3), blocks(HOMOGENEOUS), st.sampled_from(sorted(NORMS)), st.floats(7e4, 1e8), st.integers(0, 999))
def test_a_planted_overflow_before_a_norm_is_repaired(tmp_path_factory, before, region, norm, peak, seed):
    net = Net(seed=seed)
    tensors = [net.input()]
    tensors.append(plant_overflow(net, grow(net, tensors, before), peak))
    model = net.model(grow(net, tensors, [*region, norm, "affine"]))
    assert_repairs(net, model, tmp_path_factory.mktemp("repair") / "out.onnx")


def large(net, shape=(4, WIDTH)):
    return net.Mul(net.Mul(net.input(array=net.normal(*shape)), 300.0), 300.0)


def convolutions(net):
    x = net.MaxPool(net.Relu(large(net, (2, 4, 8, 8))), kernel_shape=[2, 2])
    x = net.Conv(net.Pad(x, np.array([0, 0, 1, 1] * 2), 5e3), net.normal(4, 4, 3, 3), net.normal(4, scale=1e3))
    return net.InstanceNormalization(x, net.normal(4), net.normal(4))


def batch_norm(net):
    statistics = net.normal(4, scale=1e4), np.full(4, 8e9, np.float32)
    return net.BatchNormalization(large(net, (2, 4, 3, 3)), net.normal(4), net.normal(4), *statistics)


def scaled_after_the_product(net):
    q, k = (net.MatMul(x, net.matrix(150)) for x in [net.input()] * 2)
    return net.Softmax(net.Div(net.MatMul(q, net.Transpose(k)), 60000.0))


def shared_weights(net):
    weights = net.constant(net.matrix(300))
    hidden = net.MatMul(net.input(), weights)
    return net.Add(net.layer_norm(net.MatMul(hidden, weights)), net.Div(hidden, 300.0))


def swish(net):
    x = large(net)
    return net.layer_norm(net.Mul(x, net.Sigmoid(x)))


def compared(net):
    x = large(net)
    return net.layer_norm(net.Where(net.Greater(x, 7e4), net.Neg(x), net.Clip(x, -1e5)))


def through_a_subgraph(net):
    tight = net.Mul(large(net), 0.05)
    total = net.layer_norm(net.Add(tight, net.Mul(tight, 20.0)))
    result = helper.make_tensor_value_info("inner", TensorProto.FLOAT, (4, WIDTH))
    branch = helper.make_graph([helper.make_node("Neg", [tight], ["inner"])], "branch", [], [result])
    return net.Add(total, net.Div(net.If(np.array(True), then_branch=branch, else_branch=branch), 1e4))


CASES = {
    "only a square": lambda net: net.rms_norm(net.MatMul(net.input(), net.matrix(400))),
    "convolutions": convolutions,
    "batch norm": batch_norm,
    "scaled after the product": scaled_after_the_product,
    "shared weights": shared_weights,
    "swish": swish,
    "compared": compared,
    "through a subgraph": through_a_subgraph,
    "a sum, then a mean": lambda net: net.Div(net.ReduceSum(net.Abs(net.Mul(net.input(), 3e3))), 64.0),
    "a huge divisor": lambda net: net.Div(net.Mul(net.input(), 1000.0), 1e6),
    "huge scores": lambda net: net.Softmax(large(net)),
    "a length": lambda net: net.Div(x := large(net), net.Sqrt(net.ReduceSumSquare(x))),
    "underflow": lambda net: net.Mul(net.Mul(net.Mul(net.Mul(net.input(), 1e-4), 2e-4), 1e4), 1e4),
    "beyond one factor": lambda net: net.rms_norm(net.Mul(net.Mul(large(net), 6e4), 6e4)),
}


@pytest.mark.parametrize("case", CASES)
def test_each_law_repairs(case, tmp_path):
    net = Net()
    assert_repairs(net, net.model(CASES[case](net)), tmp_path / "out.onnx")


@pytest.mark.parametrize("op", ["Elu", "Gelu", "HardSwish", "Mish", "Softplus"])
def test_large_values_bypass_an_activation_that_is_straight_there(op, tmp_path):
    net = Net(20)
    rows = np.float32([[1e-5], [1e-3], [1], [1]])  # In some rows the op bends, and in others it overflows.
    x = net.Mul(large(net), rows)
    negative = getattr(net, op)(net.Neg(net.Abs(x)))
    assert_repairs(net, net.model(net.layer_norm(getattr(net, op)(x)), negative), tmp_path / "out.onnx")


@pytest.mark.parametrize("opset", [9, 11, 13])
def test_older_opsets_get_their_own_spellings(opset, tmp_path):
    net = Net(opset)
    x = large(net)
    assert_repairs(net, net.model(net.Softmax(x), net.decomposed_layer_norm(x)), tmp_path / "out.onnx")


def test_factors_fold_into_weights_and_a_norm_stays_fusable(tmp_path):
    net = Net()
    stream = net.Gather(net.normal(9, WIDTH, scale=50), net.input("ids", np.arange(4)))
    stream = net.Add(stream, net.MatMul(net.Mul(net.input(), 300.0), net.matrix(300)))
    model = net.model(net.rms_norm(stream))
    repaired = assert_repairs(net, model, tmp_path / "out.onnx")
    assert len(repaired.graph.node) == len(model.graph.node) + 1  # Only the square's own factor.
    with qnnkit.load(repaired) as loaded:
        assert "RmsNorm" in [node.type for node in loaded.graph.describe().nodes]


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (large, "the output .* itself reaches"),
        (lambda net: net.Sin(large(net)), "needs the true values"),
        (lambda net: net.Log(net.Exp(net.Mul(net.input(), 8.0))), "Exp does not commute"),
        (lambda net: net.Sub(net.Add(net.input(), 2000.0), 2000.0), "leaves a fault"),
    ],
)
def test_where_there_is_no_exact_repair_nothing_is_written(build, reason, command, tmp_path):
    net = Net()
    (tmp_path / "out.onnx").write_text("earlier")
    result = command(net.model(build(net)), net.sample, "--fix", "out.onnx", "--json")
    assert result.status == 1 and re.search(reason, result.json["repair"]["reason"])
    assert (tmp_path / "out.onnx").read_text() == "earlier"


def test_a_repaired_range_is_written_even_if_precision_still_falls_short(command, tmp_path):
    net = Net()
    result = command(net.model(overflowing_block(net)), net.sample, "--fix", "out.onnx", "--min-sqnr", 90, "--json")
    assert result.status == 1 and (tmp_path / "out.onnx").exists()
    assert [each["kind"] for each in result.json["repair"]["report"]["findings"]][:1] == ["accuracy"]


@pytest.mark.parametrize("lowest", [FLOAT32_MIN, -1e9, -3e4])
@pytest.mark.parametrize("selected", [False, True])
def test_a_row_that_is_masked_throughout_stays_the_same_though_no_sample_has_one(lowest, selected, tmp_path):
    net = Net()
    scores = overflowing_block(net)
    keep = net.input("keep", np.tril(np.ones((4, WIDTH), bool)))
    mask = net.Where(keep, 0.0, lowest) if selected else net.Mul(net.Sub(1.0, net.Cast(keep, to=1)), lowest)
    model = net.model(net.Softmax(net.Add(scores, mask)))
    repair = check(model, net.sample, fix=tmp_path / "out.onnx").repair
    assert not any("--fix" in advice for advice in repair.report.advice)
    padded = {**net.sample, "keep": np.tril(np.ones((4, WIDTH), bool), -2)}
    assert repair.report.ok and sqnr(*run(model, padded).values(), *run(repair.path, padded).values()) >= 100


def test_inputs_with_defaults_can_still_be_overridden(tmp_path):
    net = Net()
    defaults = {"weights": net.matrix(300), "bias": net.normal(WIDTH, scale=1e4), "power": np.float32(2)}
    defaults["unused"] = net.normal(2)
    hidden = net.Add(net.MatMul(net.MatMul(net.input(), net.matrix(300)), "weights"), "bias")
    for name, array in defaults.items():
        net.weights.append(numpy_helper.from_array(np.asarray(array), name))
        net.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape))
    model = net.model(net.Pow(net.layer_norm(hidden), "power"))
    repaired = assert_repairs(net, model, tmp_path / "out.onnx")
    assert repaired.graph.input == model.graph.input
    given = {**net.sample, "weights": net.matrix(200), "bias": net.normal(WIDTH), "power": np.array(3, np.float32)}
    assert sqnr(*run(model, given).values(), *run(repaired, given).values()) >= 100


def test_a_healthy_model_is_written_unchanged(tmp_path):
    net = Net()
    model = net.model(net.layer_norm(net.MatMul(net.input(), net.matrix())))
    repair = check(model, net.sample, fix=tmp_path / "out.onnx").repair
    assert not repair.changes and onnx.load(repair.path) == model


def test_weights_may_lie_beside_either_model(tmp_path, monkeypatch):
    net = Net()
    model = net.model(overflowing_block(net))
    expected = run(model, net.sample)
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="out.onnx.data", size_threshold=0)
    weights = (tmp_path / "out.onnx.data").read_bytes()
    monkeypatch.setattr(saving, "_LARGEST_MESSAGE", 100)
    repair = check(tmp_path / "in.onnx", iter([net.sample]), fix=tmp_path / "out.onnx").repair
    assert (tmp_path / "out.onnx.data").read_bytes() == weights and (tmp_path / "out.onnx.2.data").exists()
    assert sqnr(*expected.values(), *run(repair.path, net.sample).values()) >= 100


@pytest.mark.parametrize("flag", ["--fix", "--html"])
def test_the_original_is_never_replaced(flag, command, tmp_path):
    net = Net()
    model = net.model(overflowing_block(net))
    (tmp_path / "link.onnx").symlink_to("model.onnx")
    for target in ("model.onnx", "link.onnx", "missing/out.onnx", "."):
        result = command(model, net.sample, flag, target)
        assert result.status == 2 and "cannot write" in result.err
    assert onnx.load(tmp_path / "model.onnx") == model


def test_a_local_function_is_repaired_inside(tmp_path):
    body = [helper.make_node("Mul", ["a", "a"], ["b"]), helper.make_node("Sqrt", ["b"], ["c"])]
    function = helper.make_function("own", "Length", ["a"], ["c"], body, [helper.make_opsetid("", 18)])
    net = Net()
    y = net.Length(net.MatMul(net.input(), net.matrix(300)), domain="own")
    model = net.model(y, functions=[function], opsets=[helper.make_opsetid("own", 1)])
    assert_repairs(net, model, tmp_path / "out.onnx")


def test_constants_that_nodes_compute_are_rescaled_too(tmp_path):
    net = Net()
    positions = net.Mul(net.Sin(net.Cast(np.arange(WIDTH), to=TensorProto.FLOAT)), 1e4)
    turned = net.MatMul(net.Add(large(net), positions), net.Transpose(net.Identity(net.matrix(3))))
    assert_repairs(net, net.model(net.layer_norm(turned)), tmp_path / "out.onnx")


@pytest.mark.parametrize("narrow", [False, True])
def test_a_norm_whose_input_is_cast_twice_still_fuses(narrow, tmp_path):
    net = Net()
    x = net.MatMul(net.input(), net.matrix(400))
    x = net.Cast(x, to=TensorProto.FLOAT16) if narrow else x
    root = net.Sqrt(net.Add(net.mean(net.Pow(net.Cast(x, to=TensorProto.FLOAT), 2.0)), 1e-6))
    model = net.model(net.Mul(net.Cast(x, to=TensorProto.FLOAT), net.Div(1.0, root)))
    with qnnkit.load(assert_repairs(net, model, tmp_path / "out.onnx")) as loaded:
        assert "RmsNorm" in [node.type for node in loaded.graph.describe().nodes]


def test_squares_that_underflow_unless_they_are_fused_are_lifted(tmp_path):
    net = Net()
    x = net.Mul(net.input(), 4e-4)
    model = net.model(net.Div(x, net.Sqrt(net.Add(net.mean(net.Mul(x, x)), 0.0)), name="norm"))
    assert found(check(model, net.sample), "warning") == [("unfused_accuracy", "norm")]
    assert_repairs(net, model, tmp_path / "out.onnx")


def clamped_if_infinite(net):
    """As T5 guards its stream. Before opset 20, IsInf is exported behind a Cast to float64."""
    x = large(net)
    infinite = net.ReduceMax(net.Cast(net.IsInf(net.Cast(x, to=TensorProto.DOUBLE)), to=TensorProto.INT32), keepdims=0)
    bound = net.Where(net.Cast(infinite, to=TensorProto.BOOL), 64504.0, 65504.0)
    return net.layer_norm(net.Clip(x, net.Neg(bound), bound))


BEYOND_FLOAT16_CONSTANTS = ("a huge divisor", "batch norm", "compared", "only a square", "beyond one factor")
FLOAT16_CASES = {name: case for name, case in CASES.items() if name not in BEYOND_FLOAT16_CONSTANTS}
FLOAT16_CASES["clamped if infinite"] = clamped_if_infinite


@pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
@pytest.mark.parametrize("case", FLOAT16_CASES)
def test_a_float16_model_is_repaired_and_stays_float16(case, tmp_path):
    net = Net()
    model = retyped(net.model(FLOAT16_CASES[case](net)), np.float16)
    sample = {name: array.astype(np.float16) if name == "x" else array for name, array in net.sample.items()}
    repair = check(model, sample, fix=tmp_path / "out.onnx").repair
    assert repair.path and repair.changes and repair.report.ok, repair.reason
    repaired = onnx.load(repair.path)
    onnx.checker.check_model(repaired, full_check=True)
    assert repaired.graph.input == model.graph.input and repaired.graph.output == model.graph.output
    assert TensorProto.FLOAT not in {each.data_type for each in repaired.graph.initializer}
    wide = {**sample, "x": sample["x"].astype(np.float32)}
    (expected,), (actual,) = (run(retyped(each, np.float32), wide).values() for each in (model, repaired))
    assert sqnr(expected, actual) >= 100
    (half,) = ReferenceEvaluator(repaired).run(None, sample)  # Unlike ONNX Runtime, it rounds after every node.
    assert half.dtype == np.float16 and sqnr(expected, half) >= 40


def test_float16_weights_that_would_lose_digits_are_left_alone(tmp_path):
    net = Net()
    weights = net.matrix(300)
    weights[0, 0] = 3 * 2.0**-24
    stream = net.Gather(weights, net.input("ids", np.arange(4)))
    stream = net.Add(stream, net.MatMul(net.Mul(net.input(), 300.0), weights))
    model, sample = retyped(net.model(net.layer_norm(stream)), np.float16), dict(net.sample)
    repair = check(model, {**sample, "x": sample["x"].astype(np.float16)}, fix=tmp_path / "out.onnx").repair
    matrices = [each for each in model.graph.initializer if len(each.dims) == 2]
    assert repair.float32_sqnr == np.inf and all(each in onnx.load(repair.path).graph.initializer for each in matrices)


@pytest.mark.parametrize("norm", [Net.rms_norm, Net.decomposed_layer_norm])
def test_an_epsilon_keeps_its_effect_on_small_rows(norm, tmp_path):
    net = Net()
    model = net.model(norm(net, large(net)))
    net.sample["x"][1] = 0
    assert_repairs(net, model, path := tmp_path / "out.onnx")
    faint = {"x": net.normal(4, WIDTH, scale=1e-8)}
    assert sqnr(*run(model, faint).values(), *run(path, faint).values()) >= 100


def test_a_float16_epsilon_that_cannot_be_scaled_is_refused(tmp_path):
    net = Net()
    model = retyped(net.model(net.rms_norm(large(net))), np.float16)
    repair = check(model, {"x": net.sample["x"].astype(np.float16)}, fix=tmp_path / "out.onnx").repair
    assert repair.path is None and "Repair the float32 model" in repair.reason


def branches(net, inside):
    """The input's size chooses the branch. Both use the same names, as exporters do."""
    x = net.input(array=net.normal(4, WIDTH), shape=("n", WIDTH))
    many = net.Greater(net.Gather(net.Shape(x), np.array(0)), np.array(2))
    raised = net.MatMul(x, net.matrix(300))
    bodies = {}
    for name in ("then_branch", "else_branch"):
        body = Body(net)
        big = body.MatMul(raised, net.matrix(300))
        bodies[name] = body.graph(body.rms_norm(big) if inside else body.Relu(big))
    chosen = net.If(many, name="control", **bodies)
    return chosen if inside else net.layer_norm(chosen)


def growing_loop(net):
    body = Body(net, step=TensorProto.INT64, going=TensorProto.BOOL, state=TensorProto.FLOAT)
    state = body.Add(body.MatMul(body.Transpose(body.Transpose("state")), net.matrix(20)), net.input())
    graph = body.graph(body.Identity("going"), body.Identity(state), body.layer_norm(state))
    last, steps = net.several("Loop", 2, np.array(4), "", "x", body=graph)
    return net.Reshape(net.Add(net.layer_norm(last), steps), np.array([4, 4, WIDTH]))


def running_sum(net):
    body = Body(net, total=TensorProto.FLOAT, row=TensorProto.FLOAT)
    total = body.Add("total", body.Abs("row"))
    rows = net.Mul(net.input(), 1.5e4)
    graph = body.graph(total, body.Neg(total))
    _, totals = net.several("Scan", 2, np.full(WIDTH, 3e4, np.float32), rows, body=graph, num_scan_inputs=1)
    return net.layer_norm(totals)


def branch_in_a_loop(net):
    body = Body(net, step=TensorProto.INT64, going=TensorProto.BOOL, state=TensorProto.FLOAT)
    first, later = Body(body, "first_"), Body(body, "later_")
    ways = {
        "then_branch": first.graph(first.MatMul("state", net.matrix(300))),
        "else_branch": later.graph(later.Mul("state", 20.0)),
    }
    graph = body.graph(body.Identity("going"), body.If(body.Equal("step", np.array(0)), **ways))
    last = net.Loop(np.array(3), "", net.input(), body=graph, name="control")
    return net.rms_norm(net.Reshape(last, np.array([4, WIDTH])))


def attention_in_a_branch(net):
    keep, x = net.input("keep", np.arange(WIDTH)[None] < 11), net.input()
    body = Body(net)
    scores = body.layer_norm(body.MatMul(body.Mul(x, 300.0), net.matrix(300)))
    graph = body.graph(body.Softmax(body.Add(scores, body.Where(keep, 0.0, -1e4))))
    return net.If(np.array(True), then_branch=graph, else_branch=graph, name="control")


CONTROL_FLOW = {
    "inside a branch": lambda net: branches(net, inside=True),
    "out of a branch": lambda net: branches(net, inside=False),
    "a loop": growing_loop,
    "a scan": running_sum,
    "a branch in a loop": branch_in_a_loop,
    "a mask in a branch": attention_in_a_branch,
}


@pytest.mark.parametrize("case", CONTROL_FLOW)
def test_an_overflow_in_a_body_is_repaired_there(case, tmp_path):
    net = Net()
    model = net.model(CONTROL_FLOW[case](net))
    assert found(check(model, net.sample), "fault") == [("overflow", "control")]
    repaired = assert_repairs(net, model, tmp_path / "out.onnx")
    assert "control" in [node.name for node in repaired.graph.node]


@pytest.mark.parametrize("inside", [True, False])
def test_a_branch_that_no_sample_takes_computes_the_same(inside, tmp_path):
    net = Net()
    model = net.model(branches(net, inside))
    path, other = check(model, net.sample, fix=tmp_path / "out.onnx").repair.path, {"x": net.normal(1, WIDTH)}
    assert sqnr(*run(model, other).values(), *run(path, other).values()) >= 100
