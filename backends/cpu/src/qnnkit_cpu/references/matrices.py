"""Matrix products."""

import math

from qnnkit import TensorType, ops, reference
from qnnkit.dtypes import Array


@reference(ops.MatMul)
def mat_mul(a: Array, b: Array, bias: Array | None, transpose_in0: bool, transpose_in1: bool) -> Array:
    y = (a.swapaxes(-1, -2) if transpose_in0 else a) @ (b.swapaxes(-1, -2) if transpose_in1 else b)
    return y if bias is None else y + bias


@reference(ops.FullyConnected)
def fully_connected(x: Array, weights: Array, bias: Array | None, *, out: TensorType) -> Array:
    y = x.reshape(math.prod(out.shape[:-1]), weights.shape[1]) @ weights.T
    return (y if bias is None else y + bias).reshape(out.shape)
