"""What Qualcomm's own HTP backend refuses, as documented. qnnkit's backends have none of these limits."""

from collections.abc import Callable
from typing import Any, NamedTuple

from qnnkit import ops, sizes
from qnnkit.ir.program import Node

__all__ = ["violations"]
SDK_VERSION = "2.25"
"""The release of Qualcomm's SDK that these facts describe. Later ones lift some of the limits."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_UNLISTED = _names("""
    BatchPermutation Buffer Col2Im ConstantOfShape Conv1d Correlation1D CropAndResize DepthWiseConv1d ElementWiseFmod
    ElementWiseMod ElementWiseSoftplus Gru HadamardTransform Im2Col IsInf IsNan L2Pool2d Logit MaskedSoftmax Moments
    PoolMax3d ReduceProd ReduceSumSquare RoiPooling RotaryEmbedding Shape Stft TransposeConv1d
""")
_WITHOUT_FLOATS = _names("""
    CreateSparse ElementWiseAnd ElementWiseAsin ElementWiseNot ElementWiseOr ElementWiseXor GetSparseIndices
    GetSparseValues NonZero OneHot SparseToDense
""")
_BY_MAX_RANK = {
    2: _names("Lstm OneHot"),
    3: _names("Pack"),
    4: _names("""
        Argmax Argmin Batchnorm Cast ChannelShuffle CumulativeSum ElementWiseAnd ElementWiseAsin ElementWiseAtan
        ElementWiseCeil ElementWiseCos ElementWiseFloor ElementWiseFloorDiv ElementWiseLog ElementWiseNeg
        ElementWiseNot ElementWiseOr ElementWiseRound ElementWiseSign ElementWiseSin ElementWiseSquareRoot
        ElementWiseXor Elu ExpandDims ExtractPatches FullyConnected GatherElements Gelu GroupNorm HardSwish
        InstanceNorm L2Norm LayerNorm LogSoftmax Lrn MatMul NonZero Prelu Relu1 Relu6 RmsNorm ScatterElements Tanh
        Tile TopK UnPack
    """),
    5: _names("""
        Concat Conv3d Convert CreateSparse Dequantize ElementWiseAbs ElementWiseAdd ElementWiseBinary
        ElementWiseDivide ElementWiseEqual ElementWiseExp ElementWiseGreater ElementWiseGreaterEqual ElementWiseLess
        ElementWiseLessEqual ElementWiseMaximum ElementWiseMinimum ElementWiseMultiply ElementWiseNeuron
        ElementWiseNotEqual ElementWisePower ElementWiseRsqrt ElementWiseSelect ElementWiseSquaredDifference
        ElementWiseSubtract ElementWiseUnary Gather GatherNd GetSparseIndices GetSparseValues GridSample Pad PoolAvg3d
        Quantize ReduceMax ReduceMean ReduceMin ReduceSum Relu ReluMinMax Reshape Resize ScatterNd Sigmoid Softmax
        SparseToDense Split Squeeze StridedSlice Transpose TransposeConv3d
    """),
}
_RANK_4_IN_FLOATS = _names("""
    ElementWiseEqual ElementWiseExp ElementWiseGreater ElementWiseGreaterEqual ElementWiseLess ElementWiseLessEqual
    ElementWiseMaximum ElementWiseMinimum ElementWiseNotEqual ElementWiseSelect ElementWiseSquaredDifference GatherNd
    GridSample Pad ReduceMax ReduceMean ReduceMin ReduceSum ReluMinMax Sigmoid
""")


class Limit(NamedTuple):
    """A demand on some ops' parameters."""

    op_types: str
    demand: str
    holds: Callable[[Any], object]
    floats_only: bool = False


def _on_last_axis(node: Any) -> bool:
    axes: tuple[int, ...] = node.params.get("axes") or (node.axis,)
    return axes == (node.x.rank - 1,)


def _operation_not_in(names: str) -> Callable[[Any], bool]:
    return lambda node: node.operation.name not in names.split()


def _rank_5_only_for(op_type: str, names: str) -> Limit:
    demand = f"rank 5 only for {', '.join(names.split())}"
    return Limit(
        op_type, demand, lambda node: node.out.rank < 5 or node.operation.name in names.split(), floats_only=True
    )


def _rounds_as_the_htp_does(node: ops.Resize) -> bool:
    corners = node.transformation_mode is ops.TransformationMode.ALIGN_CORNERS
    wanted = ops.NearestMode.ROUND_PREFER_CEIL if corners else ops.NearestMode.FLOOR
    return node.interpolation_mode is not ops.InterpolationMode.NEAREST or node.nearest_mode is wanted


_LIMITS = [
    Limit("Softmax LogSoftmax LayerNorm RmsNorm", "only the last axis", _on_last_axis),
    Limit(
        "Conv3d TransposeConv3d",
        "no dilation in depth, and none with a stride in height or width",
        lambda node: node.dilation[0] == 1 and (node.dilation[1:] == (1, 1) or node.stride[1:] == (1, 1)),
    ),
    Limit(
        "DepthWiseConv2d",
        "no dilation with a stride",
        lambda node: (1, 1) in (node.dilation, node.stride),
        floats_only=True,
    ),
    Limit("ElementWiseBinary", "no FMOD or MOD", _operation_not_in("FMOD MOD")),
    Limit("ElementWiseNeuron", "no SOFTPLUS", _operation_not_in("SOFTPLUS")),
    Limit("ElementWiseUnary", "no RECIPROCAL", _operation_not_in("RECIPROCAL")),
    Limit("ElementWiseUnary", "no ASIN", _operation_not_in("ASIN"), floats_only=True),
    _rank_5_only_for("ElementWiseBinary", "ADD SUBTRACT MULTIPLY DIVIDE POWER"),
    _rank_5_only_for("ElementWiseNeuron", "RELU"),
    _rank_5_only_for("ElementWiseUnary", "ABS RSQRT"),
    Limit("FullyConnected", "no keep_dims", lambda node: not node.keep_dims),
    Limit("Gather", "no negative indices", lambda node: node.indices.data is None or not (node.indices.data < 0).any()),
    Limit("InstanceNorm", "rank 4, or a batch of 1", lambda node: node.x.rank >= 4 or node.x.shape[0] == 1),
    Limit(
        "Lrn",
        "WITHIN_CHANNEL only below 1024 pixels",
        lambda node: not node.region or sizes.bounds(sizes.product(node.x.shape[1:3]))[1] < 1024,
        floats_only=True,
    ),
    Limit("Lstm", "no reset input", lambda node: not node.stateful),
    Limit(
        "Lstm", "no layer norms", lambda node: not (node.ln_i or node.ln_f or node.ln_c or node.ln_o), floats_only=True
    ),
    Limit("Pad", "no EDGE", lambda node: node.scheme is not ops.PadScheme.EDGE, floats_only=True),
    Limit("Reshape", "no shape input", lambda node: not node.new_shape),
    Limit("Resize", "nearest_mode FLOOR, or ROUND_PREFER_CEIL with ALIGN_CORNERS", _rounds_as_the_htp_does),
    Limit("ScatterElements", "no reduction", lambda node: not node.reduction, floats_only=True),
    Limit("ScatterElements ScatterNd", "no MAX", lambda node: node.reduction is not ops.ScatterReduction.MAX),
    Limit("TopK", "only the largest", lambda node: node.largest),
]


def violations(node: Node) -> list[str]:
    """A sentence for each documented limit that a node exceeds. Ops of packages have none."""
    op_type, floats = node.op_type, any(tensor.dtype.is_float for tensor in node.operands)
    if op_type in _UNLISTED:
        return [f"The HTP of SDK {SDK_VERSION} has no {op_type}."]
    demands = []
    if floats and op_type in _WITHOUT_FLOATS:
        demands.append("no floats")
    if (highest := _max_rank(op_type, floats=floats)) and (rank := _rank(node)) > highest:
        demands.append(f"rank {highest} at most, and this one has rank {rank}")
    demands += [
        limit.demand for limit in _limits(op_type) if (floats or not limit.floats_only) and not limit.holds(node)
    ]
    return [f"On the HTP of SDK {SDK_VERSION}, {op_type} takes {demand}." for demand in demands]


def summary(op_type: str) -> str:
    """An op's limits in a few words, for a table."""
    if op_type in _UNLISTED:
        return "absent"
    parts = ["no floats"] if op_type in _WITHOUT_FLOATS else []
    if highest := _max_rank(op_type, floats=False):
        parts.append(f"rank ≤ {highest}" + " (floats: 4)" * (op_type in _RANK_4_IN_FLOATS))
    return "; ".join([*parts, *("floats: " * limit.floats_only + limit.demand for limit in _limits(op_type))])


def _limits(op_type: str) -> list[Limit]:
    return [limit for limit in _LIMITS if op_type in limit.op_types.split()]


def _max_rank(op_type: str, *, floats: bool) -> int | None:
    if floats and op_type in _RANK_4_IN_FLOATS:
        return 4
    return next((rank for rank, op_types in _BY_MAX_RANK.items() if op_type in op_types), None)


def _rank(node: Node) -> int:
    """The limits speak of the first input, but operands that broadcast count alike."""
    broadcasts = isinstance(node, ops.Binary | ops.ElementWiseBinary | ops.ElementWiseSelect | ops.MatMul)
    return node.out.rank if broadcasts else node.operands[0].rank
