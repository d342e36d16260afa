"""Shapes and branches that come from values: those of a small input, or those that the model computes."""

import numpy as np
import pytest

import qnnkit
import qnnkit_onnx
from qnnkit.plugin.importers import SourceModel
from qnnkit_onnx.base.limits import MAX_COUNTED

from .helpers import check, parse, random, refusal

MERGED_DECODER = parse(
    "(float[new,4] x, float[past,4] cache, bool[1] use_cache) => (float y)",
    """
    y = If(use_cache) <
        then_branch = cached () => (float a) {keys = Concat<axis=0>(cache, x) a = Tanh(keys)},
        else_branch = fresh () => (float b) {b = Sigmoid(x)}>
    """,
)


def step(new, past, use_cache):
    return {"x": random(new, 4), "cache": random(past, 4, seed=1), "use_cache": np.array([use_cache])}


def test_each_value_of_a_flag_gets_one_graph_for_all_sizes(specialised):
    steps = [step(3, 0, False), step(1, 3, True), step(1, 4, True), step(5, 2, False)]
    check(MERGED_DECODER, *steps, backends=["htp"])
    assert specialised() == 2


@pytest.mark.parametrize(
    ("call", "settings"),
    [
        ("y = Reshape(x, s)", [[4, 6], [-1, 2]]),
        ("y = Slice(x, s, ends)", [[1, 2], [-1, 0]]),
        ("y = Tile(x, s)", [[1, 2], [3, 1]]),
        ('y = Resize<mode="linear">(x, "", "", s)', [[8, 9], [2, 3]]),
        ("pads = Concat<axis=0>(s, s) y = Pad(x, pads)", [[1, 0], [2, 3]]),
        ("k = ReduceMax(s) y, places = TopK(x, k)", [[1, 3], [2, 2]]),
        ("axes = ReduceMin(s) y = ReduceSum(x, axes)", [[0, 1], [1, 1]]),
        ("z = ConstantOfShape(s) w = Cast<to=1>(s) n = Size(z) f = Cast<to=1>(n) y = Mul(w, f)", [[1, 2], [3, 4]]),
    ],
)
def test_a_small_input_may_give_a_shape(call, settings):
    model = parse("(float[n,6] x, int64[2] s) => (float y)", call, ends=[9, 5])
    check(model, *({"x": random(4, 6), "s": np.array(each)} for each in [*settings, settings[0]]))


def test_a_source_that_cannot_build_a_value_dependent_input_in_says_so():
    class Wrapper(SourceModel):
        inner = qnnkit_onnx.read(MERGED_DECODER)
        inputs = inner.inputs

        def build(self, catalog, inputs):
            return self.inner.build(catalog, inputs)

    with pytest.raises(qnnkit.QnnError, match="'use_cache' decides this model's graph"):
        qnnkit.load(Wrapper()).run(step(1, 3, True))


def test_a_value_dependent_input_behind_another_is_found_when_its_branch_is_taken():
    body = """
        y = If(flag) <
            then_branch = shaped () => (float a) {a = Reshape(x, shape)},
            else_branch = plain () => (float b) {b = Neg(x)}>
    """
    model = parse("(float[4,6] x, bool flag, int64[2] shape) => (float y)", body)
    runs = [(False, [2, 12]), (True, [2, 12]), (True, [8, 3]), (False, [8, 3])]
    check(model, *({"x": random(4, 6), "flag": np.array(a), "shape": np.array(b)} for a, b in runs))


def test_a_value_dependent_input_that_does_not_fit_is_named_and_harms_no_later_run():
    model = qnnkit.load(parse("(float[4,6] x, int64[2] shape) => (float y)", "y = Reshape(x, shape)"))
    with pytest.raises(qnnkit.QnnError, match=r"(?s)given shape = \[5, 5\].*cannot take the shape"):
        model.run({"x": random(4, 6), "shape": [5, 5]})
    assert model.run({"x": random(4, 6), "shape": [2, 12]})["y"].shape == (2, 12)


def test_a_model_with_a_value_dependent_input_is_not_saved_but_one_of_its_graphs_can_be(tmp_path):
    model, inputs = qnnkit.load(MERGED_DECODER), step(1, 3, True)
    expected = model.run(inputs)["y"]
    with pytest.raises(qnnkit.QnnError, match="each value of input 'use_cache'"):
        model.save(tmp_path / "cached")
    model.graph.context.save(tmp_path / "cached")
    saved = qnnkit.load(tmp_path / "cached")
    with pytest.raises(qnnkit.QnnError, match="there is no input 'use_cache'"):
        saved.run(inputs)
    del inputs["use_cache"]
    np.testing.assert_array_equal(saved.run(inputs)["y"], expected)


@pytest.mark.parametrize("condition", ["flag", "positive"])
def test_obstacles_inside_an_undecided_branch_are_listed_at_once(condition):
    body = f"""
        total = ReduceSum<keepdims=0>(x)
        positive = Greater(total, zero)
        [choice] y = If({condition}) <
            then_branch = one () => (float a) {{[det] a = Det(x)}},
            else_branch = other () => (float b) {{b = local.Wrapped(x)}}>
    """
    function = '<domain: "local", opset_import: ["" : 21]> Wrapped (x) => (y) {[typo] y = Rellu(x)}'
    cause = refusal(parse("(float[5,5] x, bool flag) => (float y)", body, extra=function, zero=0.0)).cause
    assert "Det 'choice/det'" in cause
    assert "Rellu 'choice/Wrapped_0/typo'" in cause


def test_a_size_that_is_found_in_the_data_needs_no_reader_of_that_data():
    model = parse(
        "(float[6] x) => (float y)", "found = NonZero(x) shape = Shape(found) y = Expand(one, shape)", one=1.0
    )
    check(model, {"x": np.float32([1, 0, 2, 0, 0, 3])}, {"x": np.zeros(6, np.float32)})


SPEECH = """
    frames = ReduceSum<keepdims=0>(durations)
    times = Range(start, frames, stride)
    y = Cast<to=1>(times)
"""


@pytest.mark.parametrize(("kind", "number"), [("int64", int), ("float", np.float32)])
@pytest.mark.parametrize(("start", "stride"), [(0, 1), (3, 2), (9, -2)])
def test_a_range_may_end_where_the_data_says(kind, number, start, stride, specialised):
    model = parse(f"({kind}[n] durations) => (float y)", SPEECH, start=number(start), stride=number(stride))
    check(model, *({"durations": np.array(each, number)} for each in ([2, 3, 1], [0], [40, 7])))
    assert not specialised()


@pytest.mark.parametrize("backend", ["cpu", "htp"])
def test_a_range_from_the_data_is_never_cut_short(backend):
    model = qnnkit.load(parse("(int64[n] durations) => (float y)", SPEECH, start=0, stride=1), backend)
    with pytest.raises(qnnkit.QnnError, match=f"must be at most {MAX_COUNTED}"):
        model.run({"durations": [MAX_COUNTED, 1, *[0] * 20]})
    assert model.run({"durations": [MAX_COUNTED, *[0] * 20]})["y"].shape == (MAX_COUNTED,)


def test_a_slice_may_lie_where_the_data_says(specialised):
    body = "starts, ends = Split<num_outputs=2>(bounds) part = Slice(x, starts, ends, axis) y = Relu(part)"
    model = parse(
        "(float[2,n] x, int64[17] data) => (float y)", f"bounds = Gather(data, two) {body}", axis=[-1], two=[0, 1]
    )
    pairs = [(1, 4), (-3, 2**63 - 1), (-9, -1), (4, 2), (0, 0)]
    check(model, *({"x": random(2, n), "data": np.resize(pair, 17)} for pair in pairs for n in (3, 6)))
    assert not specialised()


@pytest.mark.parametrize(("kind", "stride"), [("int16", 20), ("int32", 10**6)])
def test_a_range_from_the_data_does_not_wrap_around(kind, stride):
    number = np.dtype(kind).type
    body = "end = Gather(x, first) y = Range(start, end, stride)"
    model = parse(f"({kind}[n] x) => ({kind} y)", body, first=0, start=number(-3), stride=number(stride))
    check(model, {"x": np.array([5 * stride], number)})


def test_a_range_from_the_data_needs_a_step_whose_multiples_are_exact():
    assert (
        "multiples of its step"
        in refusal(parse("(float[n] durations) => (float y)", SPEECH, start=0.0, stride=0.1)).cause
    )


@pytest.mark.parametrize("values", ["doubled", "two"])
def test_values_are_assigned_through_a_mask(values, specialised):
    """`x[mask] = values`, as torch.export writes it."""
    body = f"""
        mask = Greater(x, two) found = NonZero(mask) places = Transpose(found)
        chosen = GatherND(x, places) doubled = Mul(chosen, two)
        flat = Reshape(mask, all) ones = Cast<to=7>(flat) count = ReduceSum(ones)
        spread = Expand({values}, count) updates = Reshape(spread, all)
        y = ScatterND(x, places, updates)
    """
    model = parse("(float[n,3] x) => (float y)", body, two=2.0, all=[-1])
    check(
        model, *({"x": np.arange(3 * n, dtype=np.float32).reshape(n, 3) - low} for n, low in [(4, 0), (2, 2), (1, 0)])
    )
    assert not specialised()


def test_a_detector_keeps_its_best_boxes_however_few_there_are(specialised):
    body = """
        good = Greater(scores, least) kept = Compress(scores, good) count = Shape(kept)
        limits = Concat<axis=0>(two, count) k = ReduceMin(limits) best, order = TopK(kept, k)
        chosen = Compress<axis=0>(boxes, good) flat = Reshape(chosen, all)
        shape = Concat<axis=0>(count, four) rows = Reshape(flat, shape) y = Gather(rows, order)
    """
    signature = "(float[n] scores, float[n,4] boxes) => (float y, float best)"
    model = parse(signature, body, least=0.5, two=[2], four=[4], all=[-1])
    runs = [[0.6, 0.1, 0.9, 0.7], [0.2, 0.8], [0.1, 0.2, 0.3]]
    check(model, *({"scores": np.float32(each), "boxes": random(len(each), 4)} for each in runs))
    assert not specialised()
