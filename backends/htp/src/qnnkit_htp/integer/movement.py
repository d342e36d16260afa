"""Ops that only arrange fixed-point elements. With one encoding throughout, their ordinary kernels do that."""

from typing import Any

from qnnkit import Builder, Node, OpDef, Tensor, ops
from qnnkit_htp.integer.elementwise import can_convert, summed
from qnnkit_htp.integer.requantization import integer_kernel

# The others put in zeros, which the integer 0 does not stand for.
_MOVES = (
    *(ops.Reshape, ops.Squeeze, ops.ExpandDims, ops.Transpose, ops.StridedSlice, ops.Split, ops.UnPack, ops.Tile),
    *(ops.Concat, ops.Pack, ops.Pad, ops.Gather, ops.GatherElements, ops.GatherNd, ops.ElementWiseSelect),
    *(ops.DepthToSpace, ops.SpaceToDepth, ops.BatchToSpace, ops.ChannelShuffle, ops.ResizeNearestNeighbor),
)


def _unlike_result(node: Node) -> list[Tensor] | None:
    """For a move to tensors of one scale, the real operands that have another encoding."""
    nearest = isinstance(node, ops.Resize) and node.interpolation_mode is ops.InterpolationMode.NEAREST
    encodings = {(y.dtype, y.quantization) for y in node.outputs}
    if not (isinstance(node, _MOVES) or nearest) or len(encodings) > 1:
        return None
    if not node.out.quantization or node.out.quantization.axis is not None:
        return None
    reals = [x for x in node.operands if x.quantization or x.dtype.is_float]
    return [x for x in reals if (x.dtype, x.quantization) not in encodings]


def moves_stored_values(node: Node) -> bool:
    """Whether a node only moves fixed-point elements, and keeps their encoding."""
    return _unlike_result(node) == []


@integer_kernel(OpDef, lambda node: (unlike := _unlike_result(node)) and all(can_convert(x, node.out) for x in unlike))
def converting_movement(g: Builder, node: OpDef) -> Any:
    converted = {x: summed(g, [x], [1], node.out.type.with_shape(x.shape)) for x in _unlike_result(node) or ()}
    return g.like(node, *(x and converted.get(x, x) for x in node.inputs))
