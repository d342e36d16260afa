"""Ops that scale elements by statistics of their neighbours."""

from enum import IntEnum
from typing import Any

from qnnkit import sizes
from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import NUMBERS, REALS, DType
from qnnkit.ir.opdef import Input, OpDef, OptionalInput, op
from qnnkit.ir.params import Axis, Positive
from qnnkit.ir.program import Tensor
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops import checks
from qnnkit.sizes import Shape


class Normalization(OpDef):
    """Divides by a spread, then multiplies by gamma and adds beta."""

    x = Input(REALS, min_rank=1)
    gamma = OptionalInput(REALS, like="x")
    beta = OptionalInput(REALS, like="x")

    def aligned(self, weights: Tensor) -> Shape:
        """The shape in which gamma or beta broadcasts against x."""
        return weights.shape

    def infer(self) -> TensorType:
        for name, weights in (("gamma", self.gamma), ("beta", self.beta)):
            if weights:
                checks.stretches(self, self.aligned(weights), self.x.shape, name)
        return self.x.type

    def scaled(self, g: Builder, y: Tensor) -> Any:
        """Normalized values times gamma, plus beta."""
        if self.gamma:
            y = g.ElementWiseMultiply(y, g.Reshape(self.gamma, shape=self.aligned(self.gamma)))
        return g.ElementWiseAdd(y, g.Reshape(self.beta, shape=self.aligned(self.beta))) if self.beta else y


class AxesNormalization(Normalization):
    """Takes its statistics over `axes`, which are also the axes of gamma and beta."""

    axes: tuple[Axis, ...]

    def aligned(self, weights: Tensor) -> Shape:
        if weights.rank > len(self.axes):
            return weights.shape
        placed = dict(zip(reversed(self.axes), reversed(weights.shape), strict=False))
        return tuple(placed.get(axis, 1) for axis in range(self.x.rank))

    def infer(self) -> TensorType:
        self.require(self.axes and list(self.axes) == sorted(set(self.axes)), "it needs axes, in rising order.")
        return super().infer()


@op("LayerNorm")
class LayerNorm(AxesNormalization):
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta."""

    epsilon: float = 0.001


@op("RmsNorm")
class RmsNorm(AxesNormalization):
    """x / sqrt(mean(x * x) + epsilon) * gamma + beta."""

    epsilon: float = 1e-6


class InstanceNormMode(IntEnum):
    """Whether an InstanceNorm subtracts the mean."""

    MU_SIGMA = 0
    RMS = 1


class InstanceNormRegion(IntEnum):
    """The axes of an InstanceNorm's statistics."""

    ACROSS_SPATIAL = 0
    ACROSS_CHANNEL = 1
    ACROSS_ALL = 2


@op("InstanceNorm")
class InstanceNorm(Normalization):
    """A LayerNorm over each sample's spatial axes, its channels or both, with weights for each channel.

    Without `normalize_variance` it only subtracts the mean. The RMS mode divides by sqrt(sum(x * x) + epsilon).
    """

    x = Input(REALS, min_rank=3)
    epsilon: float = 1e-12
    mode: InstanceNormMode = InstanceNormMode.MU_SIGMA
    normalize_variance: bool = True
    region: InstanceNormRegion = InstanceNormRegion.ACROSS_SPATIAL

    @property
    def reduced_axes(self) -> tuple[int, ...]:
        """The axes of the statistics."""
        *spatial, channel = range(1, self.x.rank)
        return [(*spatial,), (channel,), (*spatial, channel)][self.region]

    def decompose(self, g: Builder) -> Any:
        x, axes = self.x, self.reduced_axes
        if self.mode is InstanceNormMode.RMS:
            energy = g.ElementWiseAdd(g.ReduceSumSquare(x, axes=axes, keep_dims=True), self.epsilon)
            return self.scaled(g, g.ElementWiseMultiply(x, g.ElementWiseRsqrt(energy)))
        if not self.normalize_variance:
            return g.ElementWiseSubtract(x, g.ReduceMean(x, axes=axes, keep_dims=True))
        return self.scaled(g, g.LayerNorm(x, axes=axes, epsilon=self.epsilon))


@op("GroupNorm")
class GroupNorm(Normalization):
    """A LayerNorm over each sample's spatial axes and one group of channels, with weights for each channel."""

    x = Input(REALS, min_rank=2)
    epsilon: float = 1e-5
    group: Positive = 1

    def infer(self) -> TensorType:
        checks.divide(self, self.x.shape[-1], self.group, "the number of channels")
        return super().infer()

    def decompose(self, g: Builder) -> Any:
        batch, *spatial, channels = self.x.shape
        grouped = g.Reshape(self.x, shape=(batch, sizes.product(spatial), self.group, channels // self.group))
        return self.scaled(g, g.Reshape(g.LayerNorm(grouped, axes=(1, 3), epsilon=self.epsilon), shape=self.x.shape))


@op("Batchnorm")
class Batchnorm(OpDef):
    """x * weights + bias, for each channel. On a sparse tensor it changes only the stored elements."""

    x = Input(REALS, min_rank=1, sparse=True)
    weights = Input(REALS, like="x", shape=("channels",))
    bias = OptionalInput(REALS, like="x", shape=("channels",))

    def infer(self) -> TensorType:
        checks.stretches(self, self.weights.shape, self.x.shape, "weights")
        sparsity = self.x.type.sparsity
        self.require(not sparsity or sparsity.dimensions < self.x.rank, "the channels of its input must be dense.")
        return self.x.type

    def decompose(self, g: Builder) -> Any:
        scaled = g.ElementWiseMultiply(self.x, self.weights)
        return g.ElementWiseAdd(scaled, self.bias) if self.bias else scaled


@op("L2Norm")
class L2Norm(OpDef):
    """x / max(sqrt(sum(x * x)), epsilon), over `axes` if they are given, otherwise over `axis`."""

    x = Input(REALS, min_rank=1)
    axis: Axis = 0
    axes: tuple[Axis, ...] | None = None
    epsilon: float = 1e-12

    @property
    def reduced_axes(self) -> tuple[int, ...]:
        """The axes of the sum."""
        return self.axes or (self.axis,)

    def infer(self) -> TensorType:
        checks.distinct(self, self.reduced_axes)
        return self.x.type

    def decompose(self, g: Builder) -> Any:
        length = g.ElementWiseSquareRoot(g.ReduceSumSquare(self.x, axes=self.reduced_axes, keep_dims=True))
        return g.ElementWiseDivide(self.x, g.ElementWiseMaximum(length, self.epsilon))


class LrnRegion(IntEnum):
    """Where an Lrn finds an element's neighbours."""

    ACROSS_CHANNEL = 0
    WITHIN_CHANNEL = 1


@op("Lrn")
class Lrn(OpDef):
    """x / (bias + alpha * s) ** beta, where s sums the squares within `radius` channels, or pixels."""

    x = Input(REALS, min_rank=1)
    alpha: float = 1.0
    beta: float = 0.5
    bias: float = 1.0
    radius: int
    region: LrnRegion = LrnRegion.ACROSS_CHANNEL

    def infer(self) -> TensorType:
        checks.not_negative(self, [self.radius], "radius")
        self.require(self.region is LrnRegion.ACROSS_CHANNEL or self.x.rank == 4, "WITHIN_CHANNEL needs rank 4.")
        for size in self.x.shape[1:3] if self.region else self.x.shape[-1:]:
            self.require_at_least(size, 1, "an axis that it sums along is empty.")
        return self.x.type

    def decompose(self, g: Builder) -> Any:
        squares, radii = g.ElementWiseMultiply(self.x, self.x), (self.radius, self.radius)
        if self.region is LrnRegion.ACROSS_CHANNEL:
            squares = g.Reshape(squares, shape=(sizes.product(self.x.shape[:-1]), 1, self.x.shape[-1], 1))
            radii = (0, self.radius)
        window = [2 * radius + 1 for radius in radii]
        pads = [(radius, radius) for radius in radii]
        means = g.PoolAvg2d(squares, filter_size=window, pad_amount=pads, count_pad_for_edges=True)
        scaled = g.ElementWiseMultiply(g.Reshape(means, shape=self.x.shape), self.alpha * window[0] * window[1])
        return g.ElementWiseDivide(self.x, g.ElementWisePower(g.ElementWiseAdd(scaled, self.bias), self.beta))


@op("Softmax")
class Softmax(OpDef):
    """exp(beta * x), divided by its sum along an axis."""

    x = Input(REALS)
    axis: Axis = -1
    beta: float = 1.0


@op("LogSoftmax")
class LogSoftmax(OpDef):
    """The logarithm of Softmax."""

    x = Input(REALS)
    axis: Axis = -1
    beta: float = 1.0


class MaskMode(IntEnum):
    """Whether a MaskedSoftmax's mask holds a value to add to each column, or the lengths of packed sequences."""

    UNCOMPRESSED = 0
    COMPRESSED = 1


@op("MaskedSoftmax")
class MaskedSoftmax(OpDef):
    """A Softmax of attention scores plus a mask, or within each of several sequences that lie end to end.

    With sequences, a row is zero outside its own, and a row beyond the last is all zero.
    """

    x = Input(REALS, shape=("batch", "heads", "rows", "columns"))
    mask = Input(NUMBERS, shape=("batch", "entries"))
    mode: MaskMode = MaskMode.UNCOMPRESSED

    def infer(self) -> TensorType:
        *_, rows, columns = self.x.shape
        if self.mode is MaskMode.COMPRESSED:
            self.require_equal(rows, columns, "a COMPRESSED mask needs as many rows as columns.")
        else:
            self.require_equal(self.mask.shape[1], columns, "an UNCOMPRESSED mask needs an entry for each column.")
        return self.x.type

    def decompose(self, g: Builder) -> Any:
        if self.mode is MaskMode.UNCOMPRESSED:
            return g.Softmax(g.ElementWiseAdd(self.x, g.ExpandDims(g.Cast(self.mask, dtype=self.x.dtype), axes=(1, 2))))
        ends = g.ExpandDims(g.CumulativeSum(g.Cast(self.mask, dtype=DType.INT32), axis=1), axis=2)
        ones = g.ConstantOfShape(shape=self.x.shape[3:], value=1, dtype=DType.INT32)
        ahead = g.ElementWiseGreater(ends, g.CumulativeSum(ones, axis=0, exclusive=True))
        left = g.ReduceSum(g.Cast(ahead, dtype=DType.INT32), axes=[1])  # Alike within a sequence; 0 after the last.
        row, column = g.ExpandDims(left, axes=(1, 3)), g.ExpandDims(left, axes=(1, 2))
        together = g.ElementWiseAnd(g.ElementWiseEqual(row, column), g.ElementWiseGreater(row, 0))
        return g.ElementWiseSelect(together, g.Softmax(g.ElementWiseSelect(together, self.x, float("-inf"))), 0.0)
