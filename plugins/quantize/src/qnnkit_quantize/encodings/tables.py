"""A model's encodings, whether they were calibrated or read from a file."""

from dataclasses import dataclass, field

import numpy as np

from qnnkit import Array
from qnnkit_quantize.graph.affine import along
from qnnkit_quantize.methods import Encoding

Operand = tuple[str, int]
"""A node's name, and the position of one of its inputs."""


@dataclass(frozen=True, eq=False)
class QuantizedConstant:
    """As DequantizeLinear takes it."""

    integers: Array
    bits: int
    scales: Array
    zero_points: Array
    """Of the integers' type. With LPBQ it has the shape of `block_scales`; otherwise that of `scales`."""
    axis: int | None = None
    """That of the channels or, with a `block_size`, of the blocks."""
    block_size: int = 0
    block_scales: Array | None = None
    """For LPBQ, on a matrix: integers that multiply `scales`, which has one for each channel."""

    @staticmethod
    def of(values: Array, encoding: Encoding) -> "QuantizedConstant":
        """With one scale."""
        integers = encoding.quantize(values)
        return QuantizedConstant(
            integers, encoding.bits, np.array(encoding.scale, np.float32), np.array(encoding.zero_point, integers.dtype)
        )

    def spread(self, figures: Array) -> Array:
        """Scales or zero points, shaped to broadcast against the integers."""
        if self.axis is None:
            return figures
        if not self.block_size:
            return along(figures, self.axis, self.integers.ndim)
        return figures.take(np.arange(self.integers.shape[self.axis]) // self.block_size, self.axis)

    @property
    def steps(self) -> Array:
        """The scale of every element, shaped to broadcast."""
        if self.block_scales is None or self.axis is None:
            return self.spread(self.scales)
        return self.spread(self.block_scales * along(self.scales, 1 - self.axis, 2))

    def transposed(self) -> "QuantizedConstant":
        """A matrix in blocks, with its axes swapped."""
        assert self.axis is not None
        factors = None if self.block_scales is None else self.block_scales.T.copy()
        figures = (self.scales.T.copy(), self.zero_points.T.copy())
        return QuantizedConstant(self.integers.T.copy(), self.bits, *figures, 1 - self.axis, self.block_size, factors)

    def dequantize(self) -> Array:
        """The real values."""
        return np.asarray((self.integers.astype(np.float32) - self.spread(self.zero_points)) * self.steps, np.float32)


def quantized_bias(bias: Array, input_scale: float, weight_scales: Array) -> QuantizedConstant:
    """In 32 bits, with the scale of the sums that it is added to."""
    scales, limit = np.asarray(np.float32(input_scale) * weight_scales, np.float32), np.iinfo(np.int32).max
    integers = np.asarray(np.clip(np.rint(bias / scales.astype(np.float64)), -limit, limit), np.int32)
    return QuantizedConstant(integers, 32, scales, np.zeros(scales.shape, np.int32), 0 if scales.ndim else None)


@dataclass
class Encodings:
    """What has none stays float."""

    tensors: dict[str, Encoding] = field(default_factory=dict)
    conversions: dict[Operand, Encoding] = field(default_factory=dict)
    """Where a node reads a tensor in another encoding than the tensor's own."""
    constants: dict[Operand, QuantizedConstant] = field(default_factory=dict)
