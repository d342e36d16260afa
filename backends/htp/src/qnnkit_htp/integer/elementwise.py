"""Sums, products, clamps and changes of encoding, of fixed-point tensors. Other functions become tables."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qnnkit import Builder, OpDef, Tensor, TensorType, ops
from qnnkit.passes import clamp_bounds
from qnnkit_htp.integer.requantization import Requantization, activation, integer_kernel, is_activation, requantization
from qnnkit_htp.ir.parameters import space
from qnnkit_htp.ir.primitives import moved, primitive, read
from qnnkit_htp.ir.strides import Access, merged
from qnnkit_htp.ir.terms import Read

_SIGNS: dict[type, tuple[int, ...]] = {
    ops.ElementWiseAdd: (1, 1),
    ops.ElementWiseSubtract: (1, -1),
    ops.ElementWiseNeg: (-1,),
    ops.Convert: (1,),
    **dict.fromkeys((ops.Relu, ops.Relu1, ops.Relu6, ops.ReluMinMax), (1,)),
}


class _Sum(NamedTuple):
    """A weighted sum of stored values, in units of the requantization's fraction."""

    multipliers: list[int]
    requantization: Requantization


def _is_wide(operands: Sequence[Tensor]) -> bool:
    return any(x.dtype.bits > 8 for x in operands)


def _as_sum(operands: Sequence[Tensor], signs: Sequence[int], out: TensorType) -> _Sum | None:
    terms, result = [activation(x) for x in operands], activation(out)
    ratios = [sign * term.scale / result.scale for sign, term in zip(signs, terms, strict=True)]
    offset = result.zero + 0.5 - sum(ratio * term.zero for ratio, term in zip(ratios, terms, strict=True))
    dropped_bits = 16 if _is_wide(operands) else 0
    largest = abs(offset) + sum(map(abs, ratios)) * 2 ** (dropped_bits or 8)
    fraction_bits = min(math.floor(30.99 - math.log2(largest + 1)), 30)
    if fraction_bits < (3 if dropped_bits else 10):  # Rounding a multiplier errs by 128 units, or wide by half of one.
        return None
    multipliers = [round(math.ldexp(ratio, fraction_bits + dropped_bits)) for ratio in ratios]
    offsets = np.array(round(math.ldexp(offset, fraction_bits)), np.int32)
    return _Sum(multipliers, Requantization(np.zeros((), np.int32), offsets, 0, fraction_bits, out.dtype.limits))


def _binary(
    g: Builder,
    kernel: str,
    operands: Sequence[Tensor],
    constants: Sequence[int],
    finish: Requantization,
    out: TensorType,
) -> Any:
    reads = [read(x) for x in operands]
    shape, accesses = merged(out.shape, [source.access.broadcast_to(out.shape) for source in reads])
    if any(access.strides[-1] not in (0, 1) for access in accesses):  # The kernel's columns are adjacent, or repeated.
        stretched = (Read(source.source, source.access.broadcast_to(out.shape)) for source in reads)
        copies = [moved(g, source, x.type.with_shape(out.shape)) for source, x in zip(stretched, operands, strict=True)]
        reads = [Read(copy, Access.dense(out.shape)) for copy in copies]
        shape, accesses = merged(out.shape, [source.access for source in reads])
    inputs = [*(source.tensor for source in reads), finish.scales(g)]
    parameters = space(shape), tuple(zip(accesses, constants, strict=True)), finish.parameters
    return primitive(g, kernel, inputs, out, parameters=parameters)


def can_convert(x: Tensor, out: Tensor) -> bool:
    """Whether `summed` can give one tensor the encoding of another."""
    return is_activation(x, out) and _as_sum([x], [1], out.type) is not None


def summed(
    g: Builder, operands: Sequence[Tensor], signs: Sequence[int], out: TensorType, bounds: Sequence[float] = ()
) -> Any:
    """The sum of one or two tensors, each with a sign, between two real bounds."""
    found = _as_sum(operands, signs, out)
    assert found and out.quantization
    multipliers, finish = found
    if bounds:
        lowest, highest = out.quantization.quantize(np.array(bounds, np.float64), out.dtype).tolist()
        finish = finish._replace(limits=(lowest, highest))
    if len(operands) == 1:
        nothing = g.constant(0, operands[0].dtype, quantization=operands[0].quantization)
        operands, multipliers = [*operands, nothing], [*multipliers, 0]
    return _binary(g, "qadd", operands, multipliers, finish, out)


def _is_sum(node: OpDef) -> bool:
    """A function of a single byte is left to a table, which is exact and takes in the functions beside it."""
    if type(node) not in _SIGNS or not is_activation(*node.operands, node.out):
        return False
    worthwhile = len(node.operands) > 1 or _is_wide([*node.operands, node.out])
    return worthwhile and _as_sum(node.operands, _SIGNS[type(node)], node.out.type) is not None


@integer_kernel(OpDef, _is_sum)
def integer_sum(g: Builder, node: OpDef) -> Any:
    clamps = isinstance(node, ops.Relu | ops.Relu1 | ops.Relu6 | ops.ReluMinMax)
    return summed(g, node.operands, _SIGNS[type(node)], node.out.type, clamp_bounds(node) if clamps else ())


def _product_requantization(node: ops.ElementWiseMultiply) -> Requantization | None:
    if not is_activation(node.a, node.b, node.out):
        return None
    a, b = activation(node.a), activation(node.b)
    unit = 2 if _is_wide(node.operands) else 1
    finish = requantization(a.scale * b.scale * unit, 0, math.ceil(a.reach * b.reach / unit), node.out)
    # Halving a wide product drops a bit, which must be worth little.
    return finish if unit == 1 or a.scale * b.scale * 4 < activation(node.out).scale else None


@integer_kernel(ops.ElementWiseMultiply, _product_requantization)
def integer_multiply(g: Builder, node: ops.ElementWiseMultiply) -> Any:
    finish = _product_requantization(node)
    assert finish
    return _binary(g, "qmultiply", node.operands, [activation(x).zero for x in node.operands], finish, node.out.type)
