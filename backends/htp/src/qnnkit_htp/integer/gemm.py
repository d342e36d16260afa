"""Matrix products and convolutions of fixed-point tensors."""

import math
from typing import Any, NamedTuple

import numpy as np

from qnnkit import Array, Builder, DType, OpDef, Tensor, TensorType, ops, sizes
from qnnkit.sizes import Expr, Guard
from qnnkit_htp.integer.requantization import (
    Requantization,
    activation,
    by_panels,
    constant_bias,
    integer_kernel,
    is_activation,
    requantization,
)
from qnnkit_htp.integer.weights import PANEL, Weights, in_panels
from qnnkit_htp.ir.parameters import Geometry, Parameters, space
from qnnkit_htp.ir.primitives import dense, primitive
from qnnkit_htp.lowering.matrices import gemm_layout, gemm_operands
from qnnkit_htp.lowering.windows import is_depthwise, is_pointwise
from qnnkit_htp.native import lib

_AMPLE_FRACTION_BITS = 10


class _Gemm(NamedTuple):
    """What makes an op an integer GEMM."""

    weights: Weights
    zeros: Array
    """Of the weights as panels hold them: one for all the columns, or one for each."""
    requantization: Requantization


def _as_gemm(node: OpDef) -> _Gemm | None:
    x, weights, bias = node.operands[0], Weights.of(node), constant_bias(node.inputs[2])
    if not is_activation(x, node.out) or not weights or bias is None:
        return None
    longest = sizes.bounds(weights.k)[1]
    if lib.QK_MAX_INTEGER_K < longest < math.inf:
        return None
    encoding, blocks = weights.tensor.quantization, weights.blocks
    assert encoding
    if blocks:  # LPBQ's are 8-bit weights with one scale for each column, in a shorter form.
        if blocks.factors is None or weights.bits != 4 or np.any(blocks.offset != -weights.middle):
            return None
        scales = weights.for_each_block(blocks.channel_scale)[:, 0]
        if (len(scales) > 1 and not weights.groups) or np.any(scales <= 0):
            return None
        scale, zeros = scales.ravel(), np.zeros(1, np.int32)
    else:
        scale, zeros = np.array(encoding.scale), -np.array(encoding.offset, np.int32) - weights.middle

    def finishing(magnitudes: Any) -> Requantization | None:
        bound = magnitudes * np.float64(activation(x).reach)
        return requantization(scale * np.float64(activation(x).scale), bias, bound, node.out, least_shift=-16)

    finish = finishing(min(longest, lib.QK_MAX_INTEGER_K) * (128 + np.abs(zeros)))
    if weights.tensor.data is not None and (
        not finish or finish.shift < 0 or finish.fraction_bits < _AMPLE_FRACTION_BITS
    ):
        finish = finishing(weights.derived("magnitudes", lambda: _magnitudes(weights, zeros)))
    return finish and _Gemm(weights, zeros, finish)


def _expanded(weights: Weights) -> Array:
    """The 8-bit matrices that the kernel multiplies by."""
    if not (blocks := weights.blocks):
        return weights.centred()
    assert blocks.factors is not None
    factors = np.repeat(weights.for_each_block(blocks.factors).view(np.int8), blocks.block_size, 1)
    return np.asarray(weights.centred() * factors[:, : weights.k])


def _magnitudes(weights: Weights, zeros: Array) -> Array:
    """For each column, the sum of its weights' distances from their zero point."""
    zeros = zeros.reshape(weights.groups or 1, 1, -1) if zeros.size > 1 else zeros
    sums = np.abs(_expanded(weights) - zeros.astype(np.int16)).sum(1, dtype=np.int32)
    return np.asarray(sums.ravel() if weights.groups else sums.max(0))


def _packed(g: Builder, node: OpDef, weights: Weights) -> Any:
    """The panels and their columns' sums."""
    if weights.tensor.data is not None:
        return g.constant(weights.panels()), g.constant(by_panels(_expanded(weights).sum(1, dtype=np.int32)))
    _, b = gemm_operands(node)
    *leading, k, columns = b.access.shape
    if math.isinf(sizes.bounds(k)[1]) and isinstance(margin := lib.QK_MAX_INTEGER_K - k, Expr):
        reason = f"{node}: quantized products of dynamic length are limited to {lib.QK_MAX_INTEGER_K} terms."
        g.program.guards[Guard(margin, reason)] = None
    panels = sizes.product(leading), sizes.ceil_divide(columns, PANEL)
    types = (
        TensorType((*panels, sizes.ceil_divide(k, 8) * 8 * PANEL), DType.INT8),
        TensorType((*panels, PANEL), DType.INT32),
    )
    return primitive(g, "qpack", [b.tensor], *types, parameters=(space(b.access.shape), b.access))


def _step(g: Builder, node: OpDef, kernel: str, x: Tensor, *parameters: Parameters) -> Any:
    gemm = _as_gemm(node)
    assert gemm
    weights, zeros, finish = gemm
    groups, blocks = weights.groups or 1, weights.blocks
    zeros = zeros[:1] if (zeros == zeros[0]).all() else by_panels(zeros.reshape(groups, -1))
    factors = None if not blocks or blocks.factors is None else in_panels(weights.for_each_block(blocks.factors))
    inputs = [
        x,
        *_packed(g, node, weights),
        g.constant(zeros) if zeros.any() else None,
        None if factors is None else g.constant(factors),
        finish.scales(g, groups),
    ]
    common = activation(node.operands[0]).zero, weights.bits, blocks.block_size if blocks else 0, finish.parameters
    return primitive(g, kernel, inputs, node.out.type, parameters=(*parameters, common))


def _product(g: Builder, node: OpDef) -> Any:
    a, b = gemm_operands(node)
    over, parameters = gemm_layout(a.access, b.access.shape, node.out.shape)
    return _step(g, node, "qmatmul", a.tensor, space(over), parameters)


@integer_kernel(OpDef, lambda node: isinstance(node, ops.MatMul | ops.FullyConnected) and _as_gemm(node))
def integer_product(g: Builder, node: OpDef) -> Any:
    return _product(g, node)


@integer_kernel(
    ops.Convolution, lambda node: node.filter.data is not None and not is_depthwise(node) and _as_gemm(node)
)
def integer_convolution(g: Builder, node: ops.Convolution) -> Any:
    if is_pointwise(node):
        return _product(g, node)
    geometry = Geometry.of(node.x.shape, node.out.shape, node.windows)
    return _step(g, node, "qconv", dense(node.x), geometry, node.groups, node.out.shape[-1] // node.groups)
