"""Ops that only arrange fixed-point elements, which are moved as the integers that they are stored as."""

from typing import Any

import numpy as np

from qnnkit import Builder, OpDef, Tensor, TensorType, ops
from qnnkit_htp.integer.elementwise import can_convert, summed
from qnnkit_htp.integer.requantization import integer_kernel
from qnnkit_htp.ir.primitives import moved, read
from qnnkit_htp.ir.terms import stored_type

# The others put in zeros, which the integer 0 does not stand for.
_MOVES = (
    *(ops.Reshape, ops.Squeeze, ops.ExpandDims, ops.Transpose, ops.StridedSlice, ops.Split, ops.UnPack, ops.Tile),
    *(ops.Concat, ops.Pack, ops.Pad, ops.Gather, ops.GatherElements, ops.GatherNd, ops.ElementWiseSelect),
    *(ops.DepthToSpace, ops.SpaceToDepth, ops.BatchToSpace, ops.ChannelShuffle),
)


def _is_like(x: Tensor, out: Tensor) -> bool:
    return (x.dtype, x.quantization) == (out.dtype, out.quantization)


def _moves_stored_values(node: OpDef) -> bool:
    out = node.out
    if not isinstance(node, _MOVES) or not out.quantization or out.quantization.axis is not None:
        return False
    reals = [x for x in node.operands if x.quantization or x.dtype.is_float]
    return all(_is_like(x, out) or can_convert(x, out) for x in reals) and all(_is_like(y, out) for y in node.outputs)


def _retyped(g: Builder, x: Tensor, tensor_type: TensorType) -> Tensor:
    return moved(g, read(x), tensor_type)


@integer_kernel(OpDef, _moves_stored_values)
def integer_movement(g: Builder, node: OpDef) -> Any:
    out = node.out
    assert out.quantization

    def as_integers(x: Tensor | None) -> Tensor | None:
        if not x or not x.quantization:
            return x
        if not _is_like(x, out):
            x = summed(g, [x], [1], out.type.with_shape(x.shape))
        return _retyped(g, x, x.type.with_dtype(stored_type(x.dtype)))

    changes = {}
    if isinstance(node, ops.Pad):
        padding = out.quantization.quantize(np.array(node.pad_constant_value, np.float64), out.dtype)
        changes["pad_constant_value"] = padding.item()
    built = g.like(node, *map(as_integers, node.inputs), **changes)
    results = built if isinstance(built, tuple) else [built]
    return [_retyped(g, new, old.type) for new, old in zip(results, node.outputs, strict=True)]
