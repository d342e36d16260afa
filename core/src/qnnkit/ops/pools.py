"""Ops that combine the elements under a sliding window. Inputs are [batch, *spatial, channels]."""

from enum import IntEnum
from typing import Any

from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import NUMBERS, REALS
from qnnkit.ir.opdef import Input, OpDef, op
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops.windows import Padding2d, Padding3d, Pair, Triple, Window, positions


class RoundingMode(IntEnum):
    """Whether a last window that overhangs the padded input is kept."""

    FLOOR = 0
    CEIL = 1


class Pool(OpDef):
    """Combines each channel's elements under a window."""

    x = Input(REALS)

    @property
    def windows(self) -> tuple[Window, ...]:
        """The window's geometry along each spatial axis."""
        columns = zip(*(self.params[name] for name in ("filter_size", "stride", "pad_amount")), strict=True)
        return tuple(Window(size, stride, 1, *pads) for size, stride, pads in columns)

    def infer(self) -> TensorType:
        rank = len(self.windows) + 2
        self.require(self.x.rank == rank, f"'x' must have rank {rank}: [batch, *spatial, channels].")
        batch, *spatial, channels = self.x.shape
        round_up = self.params.get("rounding_mode") is RoundingMode.CEIL
        return self.x.type.with_shape((batch, *positions(self, (*spatial,), self.windows, round_up=round_up), channels))


class Pool2d(Pool):
    """A pool over an NHWC image."""

    filter_size: Pair
    stride: Pair = (1, 1)
    pad_amount: Padding2d = ((0, 0), (0, 0))


class Pool3d(Pool):
    """A pool over an NDHWC volume."""

    filter_size: Triple
    stride: Triple = (1, 1, 1)
    pad_amount: Padding3d = ((0, 0), (0, 0), (0, 0))


@op("PoolMax2d")
class PoolMax2d(Pool2d):
    """The largest element under each window; padding never wins."""

    x = Input(NUMBERS)
    rounding_mode: RoundingMode = RoundingMode.FLOOR


@op("PoolMax3d")
class PoolMax3d(Pool3d):
    """The largest element under each window; padding never wins."""

    x = Input(NUMBERS)
    rounding_mode: RoundingMode = RoundingMode.FLOOR


@op("PoolAvg2d")
class PoolAvg2d(Pool2d):
    """The mean under each window. `count_pad_for_edges` counts padding as zeros, but never an overhang."""

    count_pad_for_edges: bool = False
    rounding_mode: RoundingMode = RoundingMode.FLOOR


@op("PoolAvg3d")
class PoolAvg3d(Pool3d):
    """The mean under each window. `count_pad_for_edges` counts padding as zeros, but never an overhang."""

    count_pad_for_edges: bool = False
    rounding_mode: RoundingMode = RoundingMode.FLOOR


@op("L2Pool2d")
class L2Pool2d(Pool2d):
    """The square root of the sum of squares under each window."""

    def decompose(self, g: Builder) -> Any:
        means = g.PoolAvg2d(g.ElementWiseMultiply(self.x, self.x), count_pad_for_edges=True, **self.params)
        return g.ElementWiseSquareRoot(g.ElementWiseMultiply(means, self.filter_size[0] * self.filter_size[1]))
