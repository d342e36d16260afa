"""Float ops whose constant weights stay quantized."""

from typing import Any

import numpy as np

from qnnkit import Array, Builder, DType, OpDef, Tensor, TensorType, ops
from qnnkit_htp.integer.requantization import integer_kernel
from qnnkit_htp.integer.weights import Weights, in_panels
from qnnkit_htp.ir.parameters import Geometry
from qnnkit_htp.ir.primitives import arithmetic, dense, elementwise, primitive, value
from qnnkit_htp.ir.terms import REAL
from qnnkit_htp.lowering.matrices import gemm_layout, gemm_operands
from qnnkit_htp.lowering.windows import is_pointwise, pixels

_REALS = (DType.FLOAT16, DType.FLOAT32)
_LARGEST_GROUP = 128
"""The kernel scales activations in groups that divide a block, and are at most this long."""


def _has_packable_weights(node: OpDef) -> bool:
    weights = Weights.of(node)
    others = [tensor for tensor in (*node.operands, node.out) if not weights or tensor is not weights.tensor]
    floats = all(tensor.dtype in _REALS or tensor.dtype.is_integer for tensor in others)
    return bool(weights and weights.tensor.data is not None and floats and node.out.dtype in _REALS)


def _blocked(g: Builder, node: OpDef) -> tuple[list[Tensor | None], tuple[int, int]]:
    """The inputs and parameters of runtime/kernels/blocked.h."""
    weights = Weights.of(node)
    assert weights and weights.tensor.data is not None and weights.tensor.quantization
    if blocks := weights.blocks:
        block, scales, offsets = blocks.block_size, *map(weights.for_each_block, (blocks.scale, blocks.offset))
    else:
        block, shape = weights.k + -weights.k % _LARGEST_GROUP, weights.tensor.data.shape
        scales, offsets = (
            weights.as_matrices(np.broadcast_to(values, shape))[:, :1]
            for values in weights.tensor.quantization.broadcast(shape)
        )
    zeros = -offsets - weights.middle
    inputs = [
        g.constant(weights.panels()),
        g.constant(in_panels(_narrowest(scales))),
        g.constant(in_panels((zeros + 8 * (weights.bits == 4)).astype(np.int8))) if zeros.any() else None,
    ]
    return inputs, (weights.bits, block)


def _narrowest(scales: Array) -> Array:
    """Scales in float16, if that holds them exactly."""
    with np.errstate(over="ignore"):
        narrow = scales.astype(np.float16)
    return narrow if np.array_equal(narrow, scales) else scales.astype(np.float32)


def _stored(g: Builder, result: Tensor, node: OpDef) -> Tensor:
    return result if node.out.dtype is REAL else elementwise(g, value(result), node.out.type)


def _product(g: Builder, node: OpDef) -> Tensor:
    (a, b), (weights, blocking), bias = gemm_operands(node), _blocked(g, node), node.inputs[2]
    over, parameters = gemm_layout(a.access, b.access.shape, node.out.shape)
    inputs = [a.tensor, *weights, bias and dense(bias)]
    return _stored(g, arithmetic(g, "wmatmul", inputs, over, node.out.shape, (parameters, blocking)), node)


@integer_kernel(OpDef, lambda node: isinstance(node, ops.MatMul | ops.FullyConnected) and _has_packable_weights(node))
def weight_only_product(g: Builder, node: OpDef) -> Tensor:
    return _product(g, node)


def _fills_panels(node: ops.Convolution) -> bool:
    """Narrow groups would be padded to more bytes than their floats take."""
    return node.groups == 1 or int(node.filter.shape[-1]) >= 16 * node.groups


@integer_kernel(ops.Convolution, lambda node: _has_packable_weights(node) and _fills_panels(node))
def weight_only_convolution(g: Builder, node: ops.Convolution) -> Tensor:
    if is_pointwise(node):
        return _product(g, node)
    (weights, blocking), shape = _blocked(g, node), node.out.shape
    parameters = Geometry.of(node.x.shape, shape, node.windows), node.groups, blocking
    inputs = [dense(node.x), *weights, node.bias and dense(node.bias)]
    return _stored(g, arithmetic(g, "wconv", inputs, pixels(shape), shape, parameters), node)


@integer_kernel(ops.Gather, lambda node: node.x.rank == 2 and node.axis == 0 and _has_packable_weights(node))
def weight_only_gather(g: Builder, node: ops.Gather) -> Any:
    (weights, blocking), (rows, length) = _blocked(g, node), node.x.shape
    inputs, out = [dense(node.indices), *weights], TensorType(node.out.shape, REAL)
    return _stored(g, primitive(g, "wgather", inputs, out, parameters=(length, rows, blocking)), node)
