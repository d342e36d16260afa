"""What several workarounds are written with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qnnkit import Builder, DType, Node, OpDef, Quantization, Size, Tensor, ops
from qnnkit.passes import reshaped


def is_float(node: OpDef) -> bool:
    """Whether a node computes floats from tensors that are not fixed-point."""
    return node.out.dtype.is_float and not any(tensor.quantization for tensor in node.operands)


def reads_floats(node: OpDef) -> bool:
    """Whether a node's first input holds floats, and its output is not fixed-point."""
    return node.operands[0].dtype.is_float and not node.out.quantization


def is_quantized(node: OpDef) -> bool:
    """Whether a node's first input and its output are fixed-point, with one scale each."""
    return all(x.quantization and x.quantization.axis is None for x in (node.operands[0], node.out))


def origin(x: Tensor) -> Node | None:
    """The node that computed a tensor's values, whatever Reshapes came after it."""
    return origin(x.producer.x) if isinstance(x.producer, ops.Reshape) else x.producer


def encoding(x: Tensor) -> dict[str, Any]:
    """The arguments that give a new node's output the encoding of a tensor, if it has one."""
    return {"dtype": x.dtype, "quantization": x.quantization} if x.quantization else {}


def converted(g: Builder, x: Tensor, like: Tensor) -> Any:
    """The same real numbers in another tensor's encoding."""
    if encoding(x) == encoding(like):
        return x
    if x.data is not None and x.quantization and x.quantization.axis is None:
        return constant_like(g, (x.data.astype(np.int64) + x.quantization.offset[0]) * x.quantization.scale[0], like)
    return g.Convert(x, **encoding(like))


def widened(x: Tensor) -> dict[str, Any]:
    """The arguments for 16 bits that cover the range of an 8-bit tensor."""
    assert x.quantization
    (scale,), (offset,) = x.quantization.scale, x.quantization.offset
    return {"dtype": DType.UFIXED16, "quantization": Quantization(scale / 256, (offset + x.dtype.limits[0]) * 256)}


def constant_like(g: Builder, values: ArrayLike, like: Tensor) -> Tensor:
    """Real numbers as a constant of another tensor's type and encoding."""
    if not like.quantization:
        return g.constant(np.asarray(values).astype(like.dtype.numpy))
    steps = np.rint(np.asarray(values, np.float64) / like.quantization.scale[0]) - like.quantization.offset[0]
    return g.constant(np.asarray(steps.clip(*like.dtype.limits), like.dtype.numpy), **encoding(like))


def filled(g: Builder, like: Tensor, axis: int, length: Size, value: float) -> Tensor:
    """A constant that can be joined to a tensor along an axis."""
    shape: Sequence[Size] = (*like.shape[:axis], length, *like.shape[axis + 1 :])
    return constant_like(g, np.full([int(size) for size in shape], value), like)


def tiled(g: Builder, x: Tensor, shape: Sequence[Size]) -> Any:
    """A tensor broadcast to a shape, one axis at a time so that each Tile's axes can merge."""
    x = reshaped(g, x, (*[1] * (len(shape) - x.rank), *x.shape))
    for axis, count in enumerate(shape):
        if x.shape[axis] != count:
            x = g.Tile(x, multiples=[count if own == axis else 1 for own in range(x.rank)])
    return x
