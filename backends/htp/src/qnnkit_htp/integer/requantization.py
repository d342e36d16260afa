"""Turns real scales into the fixed-point arithmetic with which integer primitives finish their sums."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qnnkit import Array, Builder, Cost, Kernel, OpDef, Tensor, TensorType
from qnnkit.extend import Lowering
from qnnkit_htp.native import lib

_LEAST_FRACTION_BITS = 3
"""The arithmetic errs by up to three units of the fraction, and has to stay within half a step."""
_ROOM = 2**31 - 2**8


def integer_kernel(
    op: type[OpDef], accepts: Callable[[Any], object]
) -> Callable[[Callable[[Builder, Any], Any]], Kernel]:
    """Declare a function `(g, node)` that builds an op's outputs from its fixed-point inputs as they are stored."""

    def fits(node: OpDef) -> bool:
        tensors = (*node.operands, *node.outputs)
        encoded = any(tensor.quantization for tensor in tensors)
        return encoded and not any(tensor.type.sparsity for tensor in tensors) and bool(accepts(node))

    return lambda build: Kernel(op, Lowering(build), cost=Cost.SNAIL, accepts=fits)


class Activation(NamedTuple):
    """The encoding of a tensor that has one scale, and 16 bits or fewer."""

    scale: float
    zero: int
    lowest: int
    highest: int

    @property
    def reach(self) -> int:
        """How far from its zero point a stored value can be."""
        return max(self.highest - self.zero, self.zero - self.lowest)


def is_activation(*tensors: Tensor) -> bool:
    """Whether integer primitives can read and write these tensors."""
    return all(
        (encoding := tensor.quantization)
        and encoding.axis is None
        and tensor.dtype.bits <= 16
        and tensor.dtype.limits[0] <= -encoding.offset[0] <= tensor.dtype.limits[1]
        for tensor in tensors
    )


def activation(x: Tensor | TensorType) -> Activation:
    """The encoding of a tensor that `is_activation`. Its limits are those of its bytes, whatever they hold."""
    assert x.quantization
    limits = np.iinfo(x.dtype.numpy)
    return Activation(x.quantization.scale[0], -x.quantization.offset[0], limits.min, limits.max)


def constant_bias(bias: Tensor | None) -> Array | None:
    """A bias as real numbers, unless it is not a finite constant."""
    if bias is None:
        return np.zeros(())
    if bias.data is None:
        return None
    real = bias.quantization.dequantize(bias.data) if bias.quantization else bias.data.astype(np.float64)
    return real if np.isfinite(real).all() else None


class Requantization(NamedTuple):
    """`clamp((((sum << shift) * multiplier >> 31) + offset) >> fraction_bits)`, for all columns or for each."""

    multipliers: Array
    offsets: Array
    shift: int
    fraction_bits: int
    limits: tuple[int, int]

    @property
    def parameters(self) -> tuple[int, ...]:
        """What a primitive takes beside `scales`."""
        return self.shift, self.fraction_bits, *self.limits

    def scales(self, g: Builder, groups: int = 1) -> Tensor:
        """The multipliers and offsets, as a primitive's input."""
        both = np.stack(np.broadcast_arrays(self.multipliers, self.offsets)).reshape(2, -1)
        return g.constant(by_panels(both.reshape(2, groups, -1)) if both.shape[1] > 1 else both)


def by_panels(columns: Array) -> Array:
    """An array whose last axis is padded to whole panels."""
    return np.pad(columns, [*[(0, 0)] * (columns.ndim - 1), (0, -columns.shape[-1] % lib.QK_INTEGER_PANEL)])


def requantization(
    scale: ArrayLike, bias: ArrayLike, bound: ArrayLike, out: Tensor, *, least_shift: int = 0, headroom: float = 1
) -> Requantization | None:
    """How to store `sum * scale + bias` in `out`, for sums of at most `bound`; None if 32 bits cannot.

    The multipliers leave room to be multiplied by `headroom`.
    """
    encoding = activation(out)
    ratio, bound = np.asarray(scale, np.float64) / encoding.scale, np.asarray(bound, np.float64)
    ratio = np.where(bound > 0, ratio, 0)
    shift = 31 - int(bound.max(initial=1)).bit_length()
    steps = bound * ratio
    # A bias that saturates the output whatever the sum need be no larger than that takes.
    offset = np.clip(np.asarray(bias) / encoding.scale + encoding.zero, -steps - 2**17, steps + 2**17) + 0.5
    largest = max(
        float((steps + np.abs(offset)).max(initial=1)), math.ldexp(ratio.max(initial=0) * headroom, 31 - shift)
    )
    fraction_bits = min(math.floor(math.log2(_ROOM / largest)), 30)
    if shift < least_shift or fraction_bits < _LEAST_FRACTION_BITS:
        return None
    multipliers, offsets = np.ldexp(ratio, fraction_bits + 31 - shift), np.ldexp(offset, fraction_bits)
    return Requantization(_int32(multipliers), _int32(offsets), shift, fraction_bits, out.dtype.limits)


def _int32(values: Array) -> Array:
    return np.asarray(np.rint(values), np.int32)
