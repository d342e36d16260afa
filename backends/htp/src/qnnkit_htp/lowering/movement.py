"""Ops that only arrange elements. Most become strides, and cost nothing."""

from collections.abc import Sequence

import numpy as np

from qnnkit import Builder, Size, Tensor, TensorType, ops
from qnnkit_htp.ir.primitives import along, dense, elementwise, moved, primitive, read
from qnnkit_htp.ir.terms import Read, constant
from qnnkit_htp.lowering.declaration import lowers


@lowers(ops.Reshape)
def reshape(g: Builder, node: ops.Reshape) -> Tensor:
    return moved(g, read(node.x, node.out.shape), node.out.type)


@lowers(ops.Transpose)
def transpose(g: Builder, node: ops.Transpose) -> Tensor:
    x = read(node.x)
    return moved(g, Read(x.source, x.access.permuted(node.perm)), node.out.type)


@lowers(ops.StridedSlice)
def strided_slice(g: Builder, node: ops.StridedSlice) -> Tensor:
    x = read(node.x)
    return moved(g, Read(x.source, x.access.sliced(node.spans)), node.out.type)


@lowers(ops.Tile)
def tile(g: Builder, node: ops.Tile) -> Tensor:
    x = read(node.x)
    stretched = tuple(count if size == 1 else size for size, count in zip(node.x.shape, node.multiples, strict=True))
    y = moved(g, Read(x.source, x.access.broadcast_to(stretched)), node.x.type.with_shape(stretched))
    for axis, (size, count) in enumerate(zip(node.x.shape, node.multiples, strict=True)):
        if size != 1 and count != 1:
            outer, length, inner = along(y.shape, axis)
            x = read(y, (outer, 1, length * inner))
            shape = (*y.shape[:axis], size * count, *y.shape[axis + 1 :])
            y = moved(
                g, Read(x.source, x.access.broadcast_to((outer, count, length * inner))), y.type.with_shape(shape)
            )
    return y


@lowers(ops.Concat)
def concat(g: Builder, node: ops.Concat) -> Tensor:
    return joined(g, node.xs, node.axis, node.out.type)


def joined(g: Builder, parts: Sequence[Tensor], axis: int, out: TensorType) -> Tensor:
    """Tensors of one type, end to end along an axis."""
    result: Tensor = primitive(g, "concat", [*map(same_type, parts)], out, parameters=along(out.shape, axis)[:1])
    return result


def same_type(x: Tensor) -> Tensor:
    """As `dense`, for kernels that copy bytes and so cannot widen."""
    return dense(x) if dense(x).dtype is x.dtype else x


@lowers(ops.Pad, accepts=lambda node: node.scheme.name == "CONSTANT")
def pad(g: Builder, node: ops.Pad) -> Tensor:
    y, padding = node.x, node.pad_constant_value
    if y.quantization:
        padding = y.quantization.quantize(np.array(padding, np.float64), y.dtype).item()
    fill = constant(padding, y.dtype)
    for axis, (before, after) in enumerate(node.pad_amount):
        if (before, after) != (0, 0):
            sides = [_with_length(y, axis, length) for length in (before, after, before + y.shape[axis] + after)]
            y = joined(g, [elementwise(g, fill, sides[0]), y, elementwise(g, fill, sides[1])], axis, sides[2])
    return y


def _with_length(x: Tensor, axis: int, length: Size) -> TensorType:
    return x.type.with_shape((*x.shape[:axis], length, *x.shape[axis + 1 :]))


@lowers(ops.Gather)
def gather(g: Builder, node: ops.Gather) -> Tensor:
    length, index = node.x.shape[node.axis], node.indices.scalar
    if index is not None and isinstance(length, int) and -length <= index < length:
        x = read(node.x)
        spans = [
            (int(index) % length, 1, 1) if axis == node.axis else (0, size, 1) for axis, size in enumerate(node.x.shape)
        ]
        return moved(g, Read(x.source, x.access.sliced(spans)), node.out.type)
    return taken(g, node.x, along(node.x.shape, node.axis), node.indices, node.out.shape)


def taken(g: Builder, x: Tensor, around: Sequence[Size], indices: Tensor, shape: Sequence[Size]) -> Tensor:
    """x, seen as (outer, length, inner), at indices along its length. One out of range fails the run."""
    out = x.type.with_shape(tuple(shape))
    result: Tensor = primitive(g, "gather", [same_type(x), dense(indices)], out, parameters=tuple(around))
    return result


@lowers(ops.ConstantOfShape)
def fill(g: Builder, node: ops.ConstantOfShape) -> Tensor:
    return elementwise(g, constant(node.value, node.dtype), node.out.type)


@lowers(ops.Shape)
def sizes(g: Builder, node: ops.Shape) -> Tensor:
    parts = [elementwise(g, constant(size, node.dtype), node.dtype, (1,)) for size in node.selected]
    return joined(g, parts, 0, node.out.type) if parts else elementwise(g, constant(0, node.dtype), node.out.type)
