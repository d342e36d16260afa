"""What inference refuses, when the graph is built and when it runs."""

import numpy as np
import pytest

import qnnkit
from qnnkit import DType, ErrorCode, QnnError, Quantization
from qnnkit.targets import htp_limits
from qnnkit_pytest.examples import Example, Fixed, exactly, flags, real, weights, whole
from qnnkit_pytest.table import EXAMPLES

IMAGE = real(1, 5, 5, 4)
DETECTOR = {"shape": (1, 5), "delta_scaling_factors": (1, 1, 1, 1), "confidence_threshold": 0, "iou_threshold": 0.5}
# These depend on sizes, so with dynamic ones the run must refuse them.
MISFITS = [
    (Example("ElementWiseAdd", real(2, 3), real(4)), "do not broadcast"),
    (Example("Prelu", real(2, 1), real(3)), "does not broadcast"),
    (Example("MatMul", real(2, 3), real(4, 2)), "rows of length"),
    (Example("MatMul", real(2, 3), real(3, 2), real(3)), "the bias"),
    (Example("FullyConnected", real(2, 5), weights(3, 4)), "multiple of 4"),
    (Example("Conv2d", IMAGE, weights(3, 3, 5, 2)), "takes 5 channels"),
    (Example("Conv2d", IMAGE, weights(3, 3, 4, 2), dilation=(3, 1)), "spans 7"),
    (Example("TransposeConv2d", IMAGE, weights(1, 1, 4, 2), pad_amount=((3, 2), (0, 0))), "crops away"),
    (Example("PoolMax2d", IMAGE, filter_size=(6, 1)), "spans 6"),
    (Example("Reshape", real(2, 3), shape=(4, -1)), "cannot be reshaped"),
    (Example("Reshape", real(2, 3), shape=(5,)), "cannot be reshaped"),
    (Example("Squeeze", real(2, 3), axes=[0]), "not 1"),
    (Example("StridedSlice", real(4), ranges=[(0, 5, 1)]), "does not lie within"),
    (Example("StridedSlice", real(4), ranges=[(4, 0, -1)]), "does not lie within"),
    (Example("StridedSlice", real(4), ranges=[(4, 4, 1)], shrink_axes=1), "does not lie within"),
    (Example("Split", real(4), split_index=[5]), "must rise"),
    (Example("Concat", real(2, 3), real(3, 3)), "other axes"),
    (Example("Pack", real(2), real(3)), "must match"),
    (Example("Pad", real(3), scheme="MIRROR_REFLECT", pad_amount=[(3, 0)]), "cannot add 3"),
    (Example("DepthToSpace", IMAGE, block_size=(3, 1)), "multiple of 3"),
    (Example("GroupNorm", IMAGE, group=3), "multiple of 3"),
    (Example("LayerNorm", real(2, 3), weights(4), axes=[1]), "gamma"),
    (Example("TopK", real(3), k=4), "k is 4"),
    (Example("Argmax", real(2, 0), axis=1), "is empty"),
    (Example("GatherElements", real(2, 3), whole(3, 1, low=0, high=0), axis=1), "longer than"),
    (Example("ScatterNd", real(2, 3), whole(1, Fixed(1), low=0, high=0), real(1, 4)), "updates"),
    (Example("Resize", IMAGE, shape=(1, 9, 9, 3)), "batch and channels"),
    (Example("Stft", real(1, 7), frame_step=1, frame_length=8), "a frame has 8"),
]
MISTAKES = [
    (Example("ElementWiseAdd", real(2), whole(2)), "like 'a'"),
    (Example("ElementWiseBinary", real(2), real(2), operation="AND"), "must be one of bool"),
    (Example("ElementWiseNeuron", real(2), operation="RELU_MIN_MAX"), "'min_value' is missing"),
    (Example("ElementWiseUnary", real(2), operation="TAN"), "must be one of 'ABS'"),
    (Example("Sigmoid", whole(2)), "insert a Cast"),
    (Example("ReluMinMax", real(2), min_value=1, max_value=0), "must not exceed"),
    (Example("Conv2d", real(5, 5, 4), weights(3, 3, 4, 2)), "rank 4"),
    (Example("Conv2d", IMAGE, weights(3, 3, 2, 3), group=2), "multiple of 2"),
    (Example("Conv2d", IMAGE, weights(3, 3, 4, 2), stride=(0, 1)), "must be positive"),
    (Example("Conv2d", IMAGE, weights(3, 3, 4, 2), strides=(1, 1)), "did you mean 'stride'"),
    (Example("ReduceSum", real(2, 3), axes=[1, -1]), "twice"),
    (Example("Softmax", real(2), axis=1), "rank 1"),
    (Example("Transpose", real(2, 3), perm=[0]), "one for each axis"),
    (Example("Reshape", real(4), shape=(-1, -1)), "only one"),
    (Example("Reshape", real(4), whole(1)), "pass `shape=`"),
    (Example("StridedSlice", real(4), ranges=[(0, 4, 0)]), "cannot be 0"),
    (Example("StridedSlice", real(4), ranges=[(-2, 4, 1)]), "does not lie within"),
    (Example("Concat", real(2), flags(2)), "different element types"),
    (Example("Concat", real(2, 2), real(2)), "different ranks"),
    (Example("Pad", whole(2, dtype=np.int8), pad_amount=[(1, 1)], pad_constant_value=300), "cannot hold"),
    (Example("Argmax", real(300), axis=0, dtype="int8"), "cannot count"),
    (Example("GatherNd", real(2), whole(1, 2)), "last axis"),
    (Example("Quantize", real(2), dtype="int8", quantization=Quantization(1)), "fixed-point"),
    (Example("ExtractGlimpse", IMAGE, real(1, 2), size=(2, 2)), "ZEROES"),
    (Example("Buffer", real(2), buffer_size=4, buffer_dim=0), "stride"),
    (Example("DetectionOutput", real(1, 2, 3), real(1, 2, 4), real(2, 4), nms_eta=0.9, **DETECTOR), "nms_eta of 1"),
    (Example("SparseToDense", real(2)), "is dense"),
    (Example("CreateSparse", whole(2, 3), real(2), shape=(4, 4)), "from 1 to 2 coordinates"),
]


@pytest.fixture(scope="module")
def cpu():
    with qnnkit.open_backend("cpu") as backend:
        yield backend


@pytest.fixture
def graph(cpu):
    return cpu.create_context().create_graph("graph")


@pytest.mark.parametrize(("example", "cause"), MISFITS + MISTAKES, ids=str)
def test_a_wrong_node_is_refused_by_name(cpu, example, cause):
    with pytest.raises(QnnError, match=cause) as caught:
        example.run(cpu)
    assert caught.value.code == ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG
    assert f"node '{example.op}'" in str(caught.value)


@pytest.mark.parametrize("example", [example for example, _ in MISFITS], ids=str)
def test_dynamic_sizes_that_do_not_fit_are_refused_by_the_run(cpu, example):
    with pytest.raises(QnnError, match=f"node '{example.op}'") as caught:
        example.run(cpu, dynamic=True)
    assert caught.value.code == ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE


def test_a_transpose_carries_the_axis_of_the_scales(graph):
    x = graph.input("x", (2, 2), DType.SFIXED8, quantization=Quantization([1, 100], axis=0))
    assert graph.op("Transpose", x, perm=(1, 0)).quantization == Quantization([1, 100], axis=1)


def test_a_shape_tensor_gives_a_reshape_dynamic_sizes(graph):
    x = graph.input("x", (4, 3), dynamic=(True, False))
    assert graph.op("Reshape", graph.op("Reshape", x, shape=[-1]), graph.op("Shape", x)).shape == x.shape


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        (Example("Softmax", IMAGE), []),
        (Example("Softmax", IMAGE, axis=1), ["only the last axis"]),
        (Example("LayerNorm", real(1, 1, 1, 2, 3), axes=[3, 4]), ["rank 4 at most", "only the last axis"]),
        (Example("ElementWiseMaximum", real(1), real(1, 1, 1, 1, 1)), ["rank 4 at most, and this one has rank 5"]),
        (Example("ElementWiseMaximum", whole(1), whole(1, 1, 1, 1, 1)), []),
        (Example("ElementWiseAsin", real(1)), ["no floats"]),
        (Example("ReduceProd", real(1), axes=[0]), ["has no ReduceProd"]),
        (Example("Resize", IMAGE, shape=(1, 9, 9, 4)), ["nearest_mode FLOOR"]),
        (Example("Gather", real(3), exactly([-1], np.int32, constant=True)), ["no negative indices"]),
    ],
    ids=str,
)
def test_the_limits_of_qualcomms_htp_are_reported(graph, example, expected):
    found = htp_limits.violations(graph.op(example.op, *example.arrays(), **example.params).producer)
    assert len(found) == len(expected)
    for sentence, words in zip(found, expected, strict=True):
        assert words in sentence and htp_limits.SDK_VERSION in sentence


def test_every_limit_can_be_judged_on_every_example(graph):
    for example in EXAMPLES:
        result = graph.op(example.op, *example.arrays(), **example.params)
        node = (result[0] if isinstance(result, tuple) else result).producer
        assert all(example.op in sentence for sentence in htp_limits.violations(node))
