"""Keeps a product's quantized weights packed. The library takes them as the signed filter of a 1 x 1 convolution."""

from typing import Any

import numpy as np

from qnnkit import BlockQuantization, Builder, DType, Node, OpDef, Quantization, Tensor, ops, sizes
from qnnkit.passes import cast_back, rule_for

_LPBQ_BLOCK = 32
"""The library miscomputes LPBQ in shorter blocks."""


def worth_fusing(fused: OpDef, original: OpDef) -> bool:
    """Of the ops that could take quantized weights beside floats, only products gain by it."""
    return bool(fused.out.quantization or _filter_of(fused))


def takes_blocks(node: Node) -> bool:
    """Whether a node's weights are in blocks in just the way that the library computes rightly."""
    encoding = node.operands[1].quantization if isinstance(node, ops.Conv2d) and _is_pointwise(node) else None
    if not isinstance(encoding, BlockQuantization) or encoding.axis != 2 or node.operands[1].dtype.numpy.kind != "i":
        return False
    x, weights = node.operands[:2]
    in_floats = x.dtype is node.out.dtype is DType.FLOAT16 and encoding.factors is None
    return weights.shape[2] % encoding.block_size == 0 and (in_floats or _is_lpbq(node, encoding, 0))


def _is_pointwise(node: ops.Conv2d) -> bool:
    return node.group == 1 and node.filter.shape[:2] == node.stride == (1, 1) and not any(map(any, node.pad_amount))


def _is_lpbq(node: Node, encoding: Quantization, middle: int) -> bool:
    if not isinstance(encoding, BlockQuantization) or encoding.factors is None or node.operands[1].dtype.bits != 4:
        return False
    symmetric = (encoding.offset == -middle).all() and (encoding.channel_scale > 0).all()
    return bool(
        symmetric and encoding.block_size % _LPBQ_BLOCK == 0 and node.operands[0].quantization and node.out.quantization
    )


def _filter_of(node: OpDef) -> tuple[Tensor, int, int] | None:
    """A product's constant matrix of 8 bits or fewer, with its axis of K and its axis of columns."""
    if not isinstance(node, ops.MatMul | ops.FullyConnected) and not (
        isinstance(node, ops.Conv2d) and _is_pointwise(node)
    ):
        return None
    weights, encoding = node.operands[1], node.operands[1].quantization
    if weights.data is None or not encoding or weights.dtype.bits > 8 or sizes.product(weights.shape[:-2]) != 1:
        return None
    by_rows = isinstance(node, ops.FullyConnected) or node.params.get("transpose_in1")
    k_axis, column_axis = (weights.rank - 1, weights.rank - 2) if by_rows else (weights.rank - 2, weights.rank - 1)
    fits = encoding.axis in (None, column_axis)
    if isinstance(encoding, BlockQuantization):  # The library miscomputes a short last block.
        fits = encoding.axis == k_axis and weights.shape[k_axis] % encoding.block_size == 0
    return (weights, k_axis, column_axis) if fits and weights.data.size else None


def _needs_repacking(node: OpDef) -> bool:
    found = _filter_of(node)
    return bool(found and (isinstance(found[0].quantization, BlockQuantization) or node.operands[0].dtype.is_float))


def _as_filter(g: Builder, node: OpDef) -> tuple[Tensor, bool]:
    """The weights as [1, 1, K, columns], and whether they are LPBQ for fixed-point activations."""
    found = _filter_of(node)
    assert found
    weights, *axes = found
    assert weights.data is not None and weights.quantization

    def arranged(values: Any) -> Any:
        matrix = np.moveaxis(values, axes, (-2, -1))
        return matrix.reshape(1, 1, *matrix.shape[-2:])

    given, bits = weights.quantization, weights.dtype.bits
    middle = 1 << bits - 1 if weights.dtype.numpy.kind == "u" else 0
    data, is_lpbq = (
        arranged(weights.data - weights.data.dtype.type(middle)).view(np.int8),
        _is_lpbq(node, given, middle),
    )
    encoding: Quantization
    if isinstance(given, BlockQuantization):
        block, scale, offset = given.block_size, given.channel_scale if is_lpbq else given.scale, given.offset + middle
        factors = arranged(given.factors) if is_lpbq else None
        encoding = BlockQuantization(arranged(scale), arranged(offset), axis=2, block_size=block, factors=factors)
    else:
        scale, offset = (
            np.broadcast_to(values, data.shape[3]) for values in (given.scale, np.add(given.offset, middle))
        )
        encoding = Quantization(scale, 0, 3)
        if offset.any():  # Beside floats, the library heeds only the offsets of blocks.
            encoding = BlockQuantization(scale.reshape(1, 1, 1, -1), offset, axis=2, block_size=data.shape[2])
    return g.constant(data, f"sfixed{bits}", name=weights.name, quantization=encoding), is_lpbq


def _in_float16(g: Builder, x: Tensor) -> Any:
    if x.quantization:
        return g.Dequantize(x, dtype=DType.FLOAT16)
    return x if x.dtype is DType.FLOAT16 else g.Cast(x, dtype=DType.FLOAT16)


@rule_for((ops.MatMul, ops.FullyConnected, ops.Conv2d), _needs_repacking, once=True)
def as_packed_convolution(g: Builder, node: OpDef) -> Any:
    """Only LPBQ goes with fixed-point activations. Other blocks go with float16."""
    (filters, is_lpbq), x, bias = _as_filter(g, node), node.operands[0], node.inputs[2]
    if not is_lpbq:
        x, bias = _in_float16(g, x), bias and _in_float16(g, bias)
    if node.params.get("transpose_in0"):
        x = g.Transpose(x, perm=(*range(x.rank - 2), x.rank - 1, x.rank - 2))
    rows, k = sizes.product(node.out.shape[:-1]), node.operands[1].size // node.out.shape[-1]
    if not isinstance(node, ops.Conv2d):
        x = g.Reshape(x, shape=(1, 1, rows, k))
    out = {"dtype": node.out.dtype, "quantization": node.out.quantization} if is_lpbq else {}
    return cast_back(g, g.Reshape(g.Conv2d(x, filters, bias, **out), shape=node.out.shape), node)
