"""Workarounds for matrix products, and for the layers that are made of them."""

import math
from typing import Any

import numpy as np

from qnnkit import REALS, Builder, DType, Node, Quantization, Tensor, ops, sizes
from qnnkit.extend import FLOAT16_MAX, largest_magnitude
from qnnkit.passes import can_merge_axes, reshaped
from qnnkit_qualcomm.known_bugs import PRODUCTS, sums_bytes
from qnnkit_qualcomm.workarounds.helpers import encoding, is_float, origin, tiled
from qnnkit_qualcomm.workarounds.table import Stage, workaround

_LEAST_FOLDED_PEAK = 2.0**-12  # Below this, most of the weights are subnormal.


def _has_constant_matrix(node: ops.MatMul) -> bool:
    return node.b.data is not None and node.b.rank == 2


@workaround(ops.MatMul, lambda node: node.bias and node.bias.quantization and _has_constant_matrix(node))
def bias_in_fully_connected(g: Builder, node: ops.MatMul) -> Any:
    """A fixed-point MatMul drops its bias, or refuses it.

    A FullyConnected.
    """
    assert node.b.data is not None
    weights, scales = node.b, node.b.quantization
    if not node.transpose_in1:
        if scales and scales.axis is not None:
            scales = Quantization(scales.scale, scales.offset, 1 - scales.axis)
        weights = g.constant(node.b.data.T, node.b.dtype, name=node.b.name, quantization=scales)
    x = _swapped(g, node.a) if node.transpose_in0 else node.a
    rows = reshaped(g, x, (sizes.product(x.shape[:-1]), x.shape[-1]))
    return reshaped(g, g.FullyConnected(rows, weights, node.bias, **encoding(node.out)), node.out.shape)


def _lies_between_reshapes(node: ops.MatMul | ops.FullyConnected) -> bool:
    x, matrix = node.operands[:2]
    if not isinstance(x.producer, ops.Reshape) or x.producer.x.shape[-1:] == x.shape[-1:] or matrix.rank != 2:
        return False
    is_plain = not matrix.quantization or (matrix.data is not None and type(matrix.quantization) is Quantization)
    has_rows = not node.params.get("transpose_in0") and x.shape[-1] in matrix.shape and x.dtype in REALS
    return is_plain and has_rows and any(isinstance(reader, ops.Reshape) for reader in node.out.consumers)


@workaround((ops.MatMul, ops.FullyConnected), _lies_between_reshapes)
def flattened_rows_convolved(g: Builder, node: ops.MatMul | ops.FullyConnected) -> Any:
    """A product between two Reshapes, of which the first changes the rows' length, is wrong or refused for many shapes.

    A convolution with one tap.
    """
    x, matrix = node.operands[:2]
    is_transposed = isinstance(node, ops.FullyConnected) or node.transpose_in1
    taps: Any
    if matrix.data is None:
        taps = _swapped(g, matrix) if is_transposed else matrix
        taps = g.Reshape(taps, shape=(1, 1, *taps.shape))
    else:
        scales = matrix.quantization
        if scales and scales.axis is not None:
            scales = Quantization(scales.scale, scales.offset, 3 - scales.axis if is_transposed else 2 + scales.axis)
        stored = matrix.data.T if is_transposed else matrix.data
        taps = g.constant(stored[None, None], matrix.dtype, name=matrix.name, quantization=scales)
    pixels = reshaped(g, x, (1, 1, x.size // taps.shape[2], taps.shape[2]))
    return reshaped(g, g.Conv2d(pixels, taps, node.bias, **encoding(node.out)), node.out.shape)


def _swapped(g: Builder, x: Tensor) -> Any:
    return g.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


@workaround(
    ops.MatMul, lambda node: is_float(node) and node.a.data is not None and node.b.data is None and not node.bias
)
def constant_on_the_right(g: Builder, node: ops.MatMul) -> Any:
    """A scale or a shift after a constant times a matrix is folded into it wrongly.

    The transposed product.
    """
    a, b = node.a if node.transpose_in0 else _swapped(g, node.a), node.b if node.transpose_in1 else _swapped(g, node.b)
    return _swapped(g, g.MatMul(b, a))


def _scaled_and_factor(node: Node | None) -> tuple[Tensor, float] | None:
    """The operand of a node that scales it by a constant, and the largest magnitude of the factor."""
    if isinstance(node, ops.ElementWiseDivide) and is_float(node) and node.b.data is not None and node.b.data.all():
        return node.a, largest_magnitude(1 / node.b.data.astype(np.float64))
    if isinstance(node, ops.ElementWiseMultiply) and is_float(node):
        for x, factor in ((node.a, node.b), (node.b, node.a)):
            if x.data is None and factor.data is not None:
                return x, largest_magnitude(factor.data)
    return None


def _folds_out_of_range(node: Node | None) -> bool:
    factors = []
    while found := _scaled_and_factor(node):
        factors.append(found[1])
        node = origin(found[0])
    if not factors or not isinstance(node, ops.Filtering | ops.MatMul | ops.FullyConnected):
        return False
    factor = math.prod(factors)
    peaks = [largest_magnitude(x.data) for x in node.operands[:2] if x.data is not None and not x.quantization]
    peaks += [1.0] * (len(factors) > 1)  # The factors are also multiplied together.
    return any(peak * factor > FLOAT16_MAX or (factor < 1 and 0 < peak * factor < _LEAST_FOLDED_PEAK) for peak in peaks)


@workaround((ops.ElementWiseMultiply, ops.ElementWiseDivide), _folds_out_of_range)
def factor_apart_from_weights(g: Builder, node: ops.Binary) -> Any:
    """Constant factors after a convolution or a matrix product are folded into its weights, even out of range.

    The factor and its operand are both negated.
    """
    negated = (g.ElementWiseNeg(x) if x.data is None else g.constant(np.asarray(-x.data)) for x in node.operands)
    return g.like(node, *negated)


def _is_integer_product(x: Tensor) -> bool:
    if isinstance(node := x.producer, ops.Cast | ops.Reshape | ops.Transpose):
        return _is_integer_product(node.x)
    if isinstance(node, ops.ElementWiseAdd) and x.dtype.is_integer:
        computed = [term for term in node.operands if term.data is None]
        return bool(computed) and all(map(_is_integer_product, computed))
    return sums_bytes(node)


def _shrunk(g: Builder, x: Tensor) -> Any:
    """An integer product over 2¹⁵, in floats."""
    node: Any = x.producer
    if x.data is not None:
        return g.constant(np.asarray(x.data * 2.0**-15, np.float32))
    if isinstance(node, PRODUCTS):
        a, b = node.operands
        return g.like(node, g.ElementWiseMultiply(a, 2.0**-8), g.ElementWiseMultiply(b, 2.0**-7))
    return _shrunk(g, node.x) if isinstance(node, ops.Cast) else g.like(node, *(_shrunk(g, x) for x in node.operands))


@workaround(
    ops.ElementWiseMultiply,
    lambda node: node.out.dtype is DType.FLOAT32 and sum(map(_is_integer_product, node.operands)) == 1,
    stage=Stage.SOURCE,
)
def integer_product_within_float16(g: Builder, node: ops.Binary) -> Any:
    """The integer sums of a dynamically quantized layer overflow float16, and their scale underflows it.

    A power of two moves from the one to the other.
    """
    scale, sums = sorted(node.operands, key=_is_integer_product)
    if isinstance(factors := scale.producer, ops.ElementWiseMultiply):
        scale = g.ElementWiseMultiply(
            g.ElementWiseMultiply(factors.a, 2.0**8), g.ElementWiseMultiply(factors.b, 2.0**7)
        )
    else:
        scale = g.ElementWiseMultiply(scale, 2.0**15)
    return g.ElementWiseMultiply(_shrunk(g, sums), scale)


@workaround((ops.Lstm, ops.Gru), lambda node: is_float(node) and not node.stateful)
def unrolled_recurrence(g: Builder, node: ops.Recurrence) -> Any:
    """An Lstm cannot be finalized, and a Gru is wrong after its first step.

    One set of nodes for each step.
    """
    return node.decompose(g)


def _broadcasts_unsoundly(node: ops.MatMul) -> bool:
    if min(node.a.rank, node.b.rank) <= 2 or node.out.rank < 4:
        return False
    if node.out.rank > 4:
        return not can_merge_axes(node)
    return node.out.shape[0] != 1 and any(x.rank == 3 or x.shape[0] == 1 for x in (node.a, node.b))


@workaround(ops.MatMul, _broadcasts_unsoundly)
def batches_in_full(g: Builder, node: ops.MatMul) -> Any:
    """A MatMul gives zeros for some of the batches that it broadcasts, along the first of four axes or above rank 4.

    Both operands are tiled to all the batches.
    """
    batches = node.out.shape[:-2]
    a, b = (
        reshaped(g, tiled(g, x, (*batches, *x.shape[-2:])), (sizes.product(batches), *x.shape[-2:]))
        for x in (node.a, node.b)
    )
    return reshaped(g, g.like(node, a, b, node.bias), node.out.shape)
