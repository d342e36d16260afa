"""Ops that trade blocks of an NHWC image for channels or batch entries."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from qnnkit import sizes
from qnnkit.ir.builder import Builder
from qnnkit.ir.opdef import Input, op
from qnnkit.ir.params import Axis, Positive
from qnnkit.ir.program import Tensor
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops import checks
from qnnkit.ops.shapes import Movement
from qnnkit.ops.windows import Padding2d, Pair
from qnnkit.sizes import Shape


class BlockMode(IntEnum):
    """Whether a block's position (DCR) or the channel (CRD) varies slowest along the deep axis."""

    DCR = 0
    CRD = 1


class BlockMovement(Movement):
    """Moves blocks of `block_size` pixels."""

    x = Input(shape=("batch", "height", "width", "channels"))
    block_size: Pair


@op("DepthToSpace")
class DepthToSpace(BlockMovement):
    """Spreads each pixel's channels over a block of pixels."""

    mode: BlockMode = BlockMode.DCR

    def infer(self) -> TensorType:
        (batch, height, width, depth), (rows, columns) = self.x.shape, self.block_size
        channels = checks.divide(self, depth, rows * columns, "the number of channels")
        return self.x.type.with_shape((batch, height * rows, width * columns, channels))

    def decompose(self, g: Builder) -> Any:
        pixels, channels = self.x.shape[:3], self.out.shape[3]
        if self.mode is BlockMode.DCR:
            return _shuffled(g, self.x, (*pixels, *self.block_size, channels), (0, 1, 3, 2, 4, 5), self.out.shape)
        return _shuffled(g, self.x, (*pixels, channels, *self.block_size), (0, 1, 4, 2, 5, 3), self.out.shape)


@op("SpaceToDepth")
class SpaceToDepth(BlockMovement):
    """Gathers each block of pixels into the channels of one."""

    mode: BlockMode = BlockMode.DCR

    def infer(self) -> TensorType:
        (batch, height, width, channels), (rows, columns) = self.x.shape, self.block_size
        spatial = checks.divide(self, height, rows, "the height"), checks.divide(self, width, columns, "the width")
        return self.x.type.with_shape((batch, *spatial, channels * rows * columns))

    def decompose(self, g: Builder) -> Any:
        (batch, height, width, _), (rows, columns) = self.out.shape, self.block_size
        perm = (0, 1, 3, 2, 4, 5) if self.mode is BlockMode.DCR else (0, 1, 3, 5, 2, 4)
        return _shuffled(g, self.x, (batch, height, rows, width, columns, self.x.shape[3]), perm, self.out.shape)


@op("BatchToSpace")
class BatchToSpace(BlockMovement):
    """Interleaves batch entries into blocks of pixels, then crops."""

    crops: Padding2d = ((0, 0), (0, 0))

    def infer(self) -> TensorType:
        batch = checks.divide(self, self.x.shape[0], self.block_size[0] * self.block_size[1], "the batch size")
        spatial = [
            n * block - a - b for n, block, (a, b) in zip(self.x.shape[1:3], self.block_size, self.crops, strict=True)
        ]
        for size in spatial:
            self.require_at_least(size, 0, "it crops more than there is.")
        return self.x.type.with_shape((batch, *spatial, self.x.shape[3]))

    def decompose(self, g: Builder) -> Any:
        (_, height, width, channels), (rows, columns), batch = self.x.shape, self.block_size, self.out.shape[0]
        whole = (batch, height * rows, width * columns, channels)
        y = _shuffled(g, self.x, (rows, columns, batch, height, width, channels), (2, 3, 0, 4, 1, 5), whole)
        crops = ((0, 0), *self.crops, (0, 0))
        return g.StridedSlice(y, ranges=[(a, size - b, 1) for size, (a, b) in zip(whole, crops, strict=True)])


@op("SpaceToBatch")
class SpaceToBatch(BlockMovement):
    """Pads with zeros, then makes a batch entry of each position within the blocks."""

    pad_amount: Padding2d = ((0, 0), (0, 0))

    def infer(self) -> TensorType:
        spatial = [
            checks.divide(self, a + size + b, block, "the padded size")
            for size, block, (a, b) in zip(self.x.shape[1:3], self.block_size, self.pad_amount, strict=True)
        ]
        batch = self.x.shape[0] * self.block_size[0] * self.block_size[1]
        return self.x.type.with_shape((batch, *spatial, self.x.shape[3]))

    def decompose(self, g: Builder) -> Any:
        (_, height, width, channels), (rows, columns) = self.out.shape, self.block_size
        padded = g.Pad(self.x, pad_amount=((0, 0), *self.pad_amount, (0, 0)))
        split = (self.x.shape[0], height, rows, width, columns, channels)
        return _shuffled(g, padded, split, (2, 4, 0, 1, 3, 5), self.out.shape)


@op("ChannelShuffle")
class ChannelShuffle(Movement):
    """Interleaves `num_groups` equal runs of an axis."""

    num_groups: Positive
    axis: Axis = -1

    def infer(self) -> TensorType:
        checks.divide(self, self.x.shape[self.axis], self.num_groups, f"the size of axis {self.axis}")
        return self.x.type

    def decompose(self, g: Builder) -> Any:
        shape, axis = self.x.shape, self.axis
        split = (
            sizes.product(shape[:axis]),
            self.num_groups,
            shape[axis] // self.num_groups,
            sizes.product(shape[axis + 1 :]),
        )
        return _shuffled(g, self.x, split, (0, 2, 1, 3), shape)


def _shuffled(g: Builder, x: Tensor, split: Shape, perm: Sequence[int], joined: Shape) -> Any:
    return g.Reshape(g.Transpose(g.Reshape(x, shape=split), perm=perm), shape=joined)
