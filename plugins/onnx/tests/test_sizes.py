"""One program serves every input size, and where it cannot, the answer is still right."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qnnkit

from .helpers import check, inputs_for, op_counts, parse, random, refusal


def test_shape_arithmetic_leaves_no_nodes(specialised):
    model = parse(
        "(float[batch,steps,8] x) => (float y)",
        """
        shape = Shape(x)
        batch = Gather(shape, zero)
        doubled = Mul(batch, two)
        rows = Unsqueeze(doubled, first)
        steps = Slice(shape, second, third)
        target = Concat<axis=0>(rows, steps, rest)
        unknown = Equal(target, rest)
        kept = Where(unknown, rest, target)
        y = Reshape(x, kept)
        """,
        zero=0,
        two=2,
        first=[0],
        second=[1],
        third=[2],
        rest=[-1],
    )
    assert op_counts(model) == {"Reshape": 1}
    check(model, inputs_for(model, batch=1, steps=3), inputs_for(model, batch=4, steps=1))
    assert not specialised()


def test_a_cache_may_be_empty_and_grow(specialised):
    model = parse(
        "(float[batch,new,4] x, float[batch,past,4] cache, float[batch,total] mask) => (float y, float keys)",
        """
        keys = Concat<axis=1>(cache, x)
        past_shape = Shape(cache)
        past = Gather(past_shape, one)
        keys_shape = Shape(keys)
        all = Gather(keys_shape, one)
        columns = Range(zero, all, one)
        positions = Range(past, all, one)
        rows = Unsqueeze(positions, second)
        visible = LessOrEqual(columns, rows)
        turned = Transpose<perm=[0,2,1]>(keys)
        scores = MatMul(x, turned)
        bias = Unsqueeze(mask, second)
        biased = Add(scores, bias)
        masked = Where(visible, biased, lowest)
        weights = Softmax(masked)
        y = MatMul(weights, keys)
        """,
        zero=0,
        one=1,
        second=[1],
        lowest=-3e38,
    )
    check(model, *(inputs_for(model, batch=2, new=new, past=past, total=new + past) for new, past in [(3, 0), (1, 3)]))
    assert not specialised()


def test_sizes_can_be_data(specialised):
    model = parse(
        "(float[a,b] x) => (float y, int64 sizes)",
        """
        shape = Shape(x)
        halves = Div(shape, two)
        sizes = Sub(halves, two)
        count = Size(x)
        real = Cast<to=1>(count)
        filled = ConstantOfShape<value=float[1] {2}>(shape)
        y = Div(filled, real)
        """,
        two=2,
    )
    check(model, inputs_for(model, a=3, b=7), inputs_for(model, a=1, b=2))
    assert not specialised()


def test_sizes_in_float64_are_folded_for_each_size():
    body = "n = Size(x) wide = Cast<to=11>(n) root = Sqrt(wide) factor = Cast<to=1>(root) y = Mul(x, factor)"
    check(model := parse("(float[n] x) => (float y)", body), inputs_for(model, n=5))


def test_a_dynamic_size_of_one_still_broadcasts(specialised):
    model = parse("(float[m,3] a, float[n,3] b) => (float y)", "y = Add(a, b)")
    check(model, inputs_for(model, m=2, n=2), backends=["cpu"])
    assert not specialised()
    check(model, inputs_for(model, m=1, n=4), inputs_for(model, m=4, n=1))
    with pytest.raises(
        qnnkit.QnnError, match=r"cannot take the inputs 'a: .2, 3.', 'b: .3, 3.'.\s+cause:  Add 'Add_0'"
    ):
        qnnkit.load(model, "cpu").run(inputs_for(model, m=2, n=3))


def test_a_dynamic_zero_in_a_reshape_still_copies_a_size():
    model = parse(
        "(float[2,3] x, float[n] other) => (float y)",
        "s = Shape(other) t = Concat<axis=0>(s, rest) y = Reshape(x, t)",
        rest=[-1],
    )
    check(model, inputs_for(model, n=3), inputs_for(model, n=0))


def test_a_branch_on_a_size_gets_a_graph_for_each_size(specialised):
    model = parse(
        "(float[n] x) => (float y)",
        """
        count = Size(x)
        single = Equal(count, one)
        y = If<then_branch = yes () => (float a) { a = Neg(x) },
               else_branch = no () => (float b) { b = Abs(x) }>(single)
        """,
        one=1,
    )
    for branch in model.graph.node[-1].attribute:
        branch.g.output[0].type.tensor_type.ClearField("shape")
    check(model, inputs_for(model, n=1), inputs_for(model, n=5), backends=["cpu"])
    assert specialised() == 2


def test_obstacles_behind_an_unknown_size_are_reported_at_load():
    model = parse("(float[n,n] x) => (float y)", "a = Squeeze(x) y = Det(a)")
    assert "Det" in str(refusal(model))


def test_a_size_found_in_the_data_flows_on():
    model = parse(
        "(float[n] x) => (float y, int64 head)",
        """big = Greater(x, half) places = NonZero(big) flat = Reshape(places, rest)
        y = Gather(x, flat) head = Slice(flat, zero, two)""",
        half=0.5,
        rest=[-1],
        zero=[0],
        two=[2],
    )
    check(model, *({"x": np.float32(x)} for x in ([0, 1, 0, 2, 3], [0, 4], [0, 0, 0])))


indices = st.one_of(st.integers(-7, 7), st.sampled_from([2**63 - 1, -(2**63) + 1, 2**31 - 1, "m", "-m"]))


@settings(max_examples=60)
@given(indices, indices, st.sampled_from([1, 1, 2, -1, -3]))
def test_slices_clamp_at_every_size(start, end, step):
    names = {"m": "m", "-m": "minus_m"}
    bounds = f"{names.get(start, 'start')}, {names.get(end, 'end')}"
    model = parse(
        "(float[n] x, float[m] other) => (float y)",
        f"m = Shape(other) minus_m = Neg(m) y = Slice(x, {bounds}, axis, step)",
        **{
            name: [value]
            for name, value in {"start": start, "end": end, "axis": 0, "step": step}.items()
            if value not in names
        },
    )
    with qnnkit.load(model, "cpu") as loaded:
        for n, m in [(6, 2), (3, 3), (2, 5), (1, 0), (0, 1)]:
            first, last = ({"m": m, "-m": -m}.get(each, each) for each in (start, end))
            last = None if last >= 2**31 - 1 else last
            x = random(n)  # Going backwards, ONNX starts no further out than the first element.
            expected = x[max(first, -n) if step < 0 else first : last : step]
            np.testing.assert_array_equal(loaded.run({"x": x, "other": random(m)})["y"], expected)


@pytest.mark.parametrize(
    "call",
    [
        'Conv<auto_pad="SAME_LOWER", strides=[2,3]>(x, w)',
        "ConvTranspose<strides=[2,2], pads=[1,0,0,1], output_padding=[1,0], dilations=[1,2]>(x, w)",
        "MaxPool<kernel_shape=[2,3], strides=[3,2], pads=[0,1,1,1], ceil_mode=1>(x)",
        "MaxPool<kernel_shape=[2,2], dilations=[2,1]>(x)",
        "AveragePool<kernel_shape=[3,3], strides=[2,3], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(x)",
        'Resize<mode="cubic">(x, "", twice)',
        'Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x, "", half)',
        'Resize<mode="linear">(x, "", odd)',
        'Pad<mode="edge">(x, pads)',
        "Trilu(x)",
        "InstanceNormalization(x, pair, pair)",
    ],
)
def test_spatial_ops_follow_the_image_size(call):
    scales = {"twice": [1.0, 1.0, 2.0, 2.0], "half": [1.0, 1.0, 0.5, 0.5], "odd": [1.0, 1.0, 1.3, 0.7]}
    constants = {"w": random(2, 2, 3, 3), "pads": [0, 0, 2, -1, 0, 0, 0, 1], "pair": [0.5, 2.0], **scales}
    model = parse("(float[n,2,h,v] x) => (float y)", f"y = {call}", **constants)
    check(model, inputs_for(model, n=1, h=6, v=8), inputs_for(model, n=2, h=7, v=5))


def test_sizes_that_meet_only_by_broadcasting_get_a_graph_of_their_own():
    model = parse("(float[n] x) => (float y)", "padded = Pad(x, pads) y = Add(padded, x)", pads=[1, 1])
    check(model, inputs_for(model, n=1))


def test_sizes_that_share_a_name_may_differ_where_the_model_allows_it():
    def load(op):
        text = f"g (float[n] a, float[n] b) => (float[m] y) {{y = {op}(a, b)}}"
        return qnnkit.load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]>{text}'))

    inputs = {"a": np.float32([1, 2]), "b": np.float32([3, 4, 5])}
    assert load("Concat<axis=0>").run(inputs)["y"].tolist() == [1, 2, 3, 4, 5]
    with pytest.raises(qnnkit.QnnError, match="'n' is 2 elsewhere in the inputs, and 3 here"):
        load("Add").run(inputs)


def test_a_grid_of_floats_follows_the_sizes(specialised):
    body = "shape = Shape(x) n = Gather(shape, first) end = Cast<to=1>(n) grid = Range(zero, end, one) y = Add(x, grid)"
    model = parse("(float[n] x) => (float y)", body, first=0, zero=0.0, one=1.0)
    check(model, inputs_for(model, n=3), inputs_for(model, n=8))
    assert not specialised()


@pytest.mark.parametrize("scale", [3.0, 2.0, 1 / 3, 1 / 300])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_line_is_resized_at_every_length(mode, scale, specialised):
    body = f"""
        long = Tile(x, times)
        y = Resize<mode="{mode}", nearest_mode="floor">(long, "", scales)
    """
    model = parse("(float[1,2,n] x) => (float y)", body, times=[1, 1, 300], scales=[1.0, 1.0, scale])
    check(model, inputs_for(model, n=1), inputs_for(model, n=3), slack=20)  # ONNX Runtime finds places in float32.
    assert not specialised()


@pytest.mark.parametrize("size", ["n", "5"])
@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1, 2**62])
def test_a_backward_slice_to_the_largest_integer_goes_all_the_way(size, end):
    model = parse(
        f"(float[{size}] x) => (float y)", "y = Slice(x, back, end, axis, back)", back=[-2], end=[end], axis=[0]
    )
    check(model, inputs_for(model, n=5))
