"""htp against cpu where a lowering does arithmetic on sizes: random geometry, and very large and empty tensors."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import qnnkit
from qnnkit import ops
from qnnkit_pytest.examples import Data, Example, Fixed, exactly, real, weights, whole

SIZES, STEPS, PADS = st.integers(1, 6), st.integers(1, 4), st.integers(0, 3)


@pytest.fixture(scope="module")
def check():
    with qnnkit.open_backend("htp", threads=2) as htp, qnnkit.open_backend("cpu") as cpu:

        def agree(example, dynamic=False):
            for actual, wanted in zip(example.run(htp, dynamic=dynamic), example.run(cpu), strict=True):
                np.testing.assert_allclose(actual, wanted, rtol=0, atol=5e-5, strict=True)

        yield agree


@settings(max_examples=30)
@given(st.lists(st.tuples(SIZES, STEPS, STEPS, STEPS, PADS, PADS, PADS), min_size=3, max_size=3), STEPS, st.booleans())
def test_transposed_convolution(check, axes, groups, dynamic):
    lengths, taps, strides, dilations, befores, afters, extras = np.array(axes).T
    assume(((lengths - 1) * strides + (taps - 1) * dilations >= befores + afters).all())
    params = {
        "stride": strides,
        "dilation": dilations,
        "pad_amount": np.c_[befores, afters],
        "output_padding": extras % strides,
    }
    x, filter = real(2, *lengths, 2 * groups), weights(*taps, 2 * groups, 3)
    check(Example("TransposeConv3d", x, filter, weights(3 * groups), group=groups, **params), dynamic)


@settings(max_examples=60)
@given(
    st.tuples(*[st.integers(1, 14)] * 4),
    st.fixed_dictionaries(
        {
            "transformation_mode": st.sampled_from(ops.TransformationMode),
            "interpolation_mode": st.sampled_from(ops.InterpolationMode),
            "nearest_mode": st.sampled_from(ops.NearestMode),
            "exclude_outside": st.booleans(),
        }
    ),
    st.booleans(),
)
def test_resize(check, sizes, modes, dynamic):
    check(Example("Resize", real(2, *sizes[:2], 3), shape=(2, *sizes[2:], 3), **modes), dynamic)


@pytest.mark.parametrize("definition", [ops.Lstm, ops.Gru])
def test_a_layer_larger_than_a_block_of_the_matrix_product(check, definition):
    sizes = {"units": 401, "inputs": 3, "outputs": 389}
    shapes = [
        [sizes[name] for name in slot.shape] if "batch" not in slot.shape else None for slot in definition.slots[1:-1]
    ]
    given = [shape and Data(shape, low=-0.1, high=0.1, constant=True) for shape in shapes]
    check(Example(definition.op_type, real(2, 150, 3), *given))


def test_many_boxes_and_regions(check):
    boxes, scores = real(1, 900, 4, low=0, high=8), real(1, 2, 900, low=0, high=1)
    check(Example("NonMaxSuppression", boxes, scores, iou_threshold=0.37, max_boxes_selected=200))
    inputs = real(2, 9, 11, 3), real(40, 4, low=-4, high=14), whole(40, low=-2, high=1)
    check(Example("RoiAlign", *inputs, shape=(40, 2, 4, 3), aligned=True, num_samples_x=2))
    check(Example("RoiPooling", *inputs, shape=(40, 3, 2, 3), img_size_ratio=(2, 0.5)))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "example",
    [
        Example("RoiAlign", real(1, 3, 3, 2), real(0, 4), whole(0), shape=(0, 2, 2, 2)),
        Example("CropAndResize", real(1, 3, 3, 2), real(0, 4), whole(0), resize_dims=(2, 2)),
        Example("NonMaxSuppression", real(1, 0, 4), real(1, 2, 0), iou_threshold=0.5, max_boxes_selected=3),
        Example("GridSample", real(0, 3, 3, 2), real(0, 2, 2, 2)),
        Example("Resize", real(0, 3, 2), shape=(0, 5, 2), interpolation_mode="LINEAR"),
        Example("TransposeConv2d", real(0, 3, 3, 2), weights(3, 3, 2, 1), stride=(2, 2)),
        Example("TopK", real(2, 3), k=0),
        Example("CumulativeSum", real(0, 3), axis=0, exclusive=True),
        Example("GatherNd", real(2, 3), whole(0, Fixed(2))),
        Example("GatherNd", real(2, 3), whole(4, Fixed(0))),
        Example("ScatterNd", real(2, 3), whole(0, Fixed(1)), real(0, 3)),
        Example("ScatterElements", real(2, 3), whole(2, 0), real(2, 0), axis=1),
        Example("NonZero", real(2, 0)),
        Example("OneHot", whole(), depth=0),
        Example("Pad", real(0, 2), pad_amount=[(0, 0), (1, 1)], scheme="EDGE"),
        Example("BatchPermutation", real(0, 2), exactly([0], np.int32)),
        Example("Gru", real(0, 2, 3), *[weights(3, 3)] * 6),
        Example("Gru", real(2, 0, 3), *[weights(3, 3)] * 6),
        Example("Lrn", real(0, 2), radius=1),
        Example("GroupNorm", real(0, 2, 4), group=2),
    ],
    ids=repr,
)
def test_empty_tensors(check, example, dynamic):
    check(example, dynamic)


def test_one_graph_follows_its_input_through_many_sizes():
    def results(name):
        with qnnkit.open_backend(name) as backend:
            graph = backend.create_context().create_graph("sizes", relaxed_precision=False)
            x = graph.input("x", (2, 9, 9, 2), dynamic=(True, True, True, False))
            batch, height, width, _ = x.shape
            y = graph.op("Pad", x, scheme="MIRROR_SYMMETRIC", pad_amount=[(0, 0), (0, height % 2), (width, 0), (0, 0)])
            y = graph.op("TransposeConv2d", y, np.arange(36, dtype=np.float32).reshape(3, 3, 2, 2) / 36, stride=(2, 1))
            y = graph.op("Resize", y, shape=(batch, height + 3, width, 2), interpolation_mode="CUBIC")
            y = graph.op("Tile", graph.op("Split", y, axis=1, split_index=[height])[1], multiples=(1, 1, height, 1))
            graph.output("y", graph.op("TopK", graph.op("Reshape", y, shape=(batch, -1)), k=width)[0])
            graph.finalize()
            rng = np.random.default_rng(0)
            shapes = [(2, 9, 9, 2), (1, 1, 1, 2), (2, 4, 7, 2), (1, 7, 2, 2), (2, 9, 9, 2)]
            return [graph.execute({"x": rng.uniform(-1, 1, shape)})["y"] for shape in shapes]

    for actual, wanted in zip(results("htp"), results("cpu"), strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5, strict=True)
