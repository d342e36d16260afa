"""What can be told of an integer tensor's values before any run."""

import math
from typing import Any

import numpy as np

from qnnkit import Array, DType, Tensor, ops

INT32 = DType.INT32.limits
_DEEPEST = 12


def value_range(x: Tensor, depth: int = _DEEPEST) -> tuple[float, float]:
    """Bounds that hold whatever the graph's inputs are, and before any wrapping. Unknown ones are infinite."""
    if x.data is not None:
        return (x.data.min().item(), x.data.max().item()) if x.data.size else (0, 0)
    if x.dtype is DType.BOOL:
        return 0, 1
    low, high = _computed_range(x, depth - 1) if depth and x.dtype.is_integer else (-math.inf, math.inf)
    if x.dtype.is_integer and x.dtype.bits < 32 and not x.dtype.limits[0] <= low <= high <= x.dtype.limits[1]:
        return x.dtype.limits
    return low, high


def _computed_range(x: Tensor, depth: int) -> tuple[float, float]:
    match node := x.producer:
        case ops.ArgReduction():
            return 0, int(node.x.shape[node.axis]) - 1
        case ops.TopK() if x is node.outputs[1]:
            return 0, int(node.x.shape[-1]) - 1
        case ops.Cast() if not node.x.quantization:
            return value_range(node.x, depth)
        case ops.ElementWiseMod():
            low, high = value_range(node.b, depth)
            return min(low + 1, 0), max(high - 1, 0)
        case ops.ElementWiseAdd() | ops.ElementWiseMultiply() | ops.ElementWiseSubtract():
            a, b = (value_range(operand, depth // 2) for operand in node.operands)
            if isinstance(node, ops.ElementWiseMultiply):
                corners = [p * q if p and q else 0 for p in a for q in b]
                return min(corners), max(corners)
            return (a[0] + b[0], a[1] + b[1]) if isinstance(node, ops.ElementWiseAdd) else (a[0] - b[1], a[1] - b[0])
        case ops.ReduceSum() | ops.CumulativeSum():
            count = math.prod(int(node.x.shape[axis]) for axis in node.params.get("axes") or [node.params["axis"]])
            low, high = value_range(node.x, depth)
            return min(low * max(count, 1), 0), max(high * max(count, 1), 0)
        case ops.ElementWiseAbs():
            return 0, max(map(abs, value_range(node.x, depth)))
        case ops.Reshape() | ops.Transpose() | ops.StridedSlice() | ops.Tile() | ops.Gather() | ops.GatherElements():
            return value_range(node.x, depth)
    return -math.inf, math.inf


def may_be_negative(x: Tensor) -> bool:
    """Whether nothing shows that a tensor of integers has no element below zero."""
    return x.dtype.numpy.kind == "i" and value_range(x)[0] < 0


def indexed_lengths(node: Any) -> Array:
    """The lengths that a gather's or a scatter's indices must stay below, shaped to broadcast against them."""
    first = getattr(node, "batch_dims", 0)
    lengths = node.x.shape[node.axis] if "axis" in node.params else node.x.shape[first : first + node.indices.shape[-1]]
    return np.array(lengths, np.int64 if node.indices.dtype.bits == 64 else np.int32)
