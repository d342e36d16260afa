"""Ops that lay out the patches under a sliding window, and put them back."""

from enum import IntEnum

from qnnkit import sizes
from qnnkit.ir.dtypes import NUMBERS
from qnnkit.ir.opdef import Input, OpDef, op
from qnnkit.ir.params import USize
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops import checks
from qnnkit.ops.shapes import Movement
from qnnkit.ops.windows import Padding2d, Pair, Window, positions


class PatchPadding(IntEnum):
    """No padding, or enough zeros for a patch at every stride."""

    VALID = 0
    SAME = 1


@op("ExtractPatches")
class ExtractPatches(Movement):
    """Each pixel of the output holds one patch of an NHWC image, ordered by row, column and channel."""

    x = Input(shape=("batch", "height", "width", "channels"))
    size: Pair
    stride: Pair = (1, 1)
    rate: Pair = (1, 1)
    padding: PatchPadding = PatchPadding.VALID

    @property
    def windows(self) -> tuple[Window, ...]:
        """A patch's geometry along the height and the width."""
        windows = [Window(*column) for column in zip(self.size, self.stride, self.rate, strict=True)]
        if self.padding is PatchPadding.SAME:
            for axis, (length, window) in enumerate(zip(self.x.shape[1:3], windows, strict=True)):
                reach = (sizes.ceil_divide(length, window.stride) - 1) * window.stride + window.span
                total = sizes.maximum(reach - length, 0)
                windows[axis] = window._replace(before=total // 2, after=total - total // 2)
        return tuple(windows)

    def infer(self) -> TensorType:
        spatial = positions(self, self.x.shape[1:3], self.windows)
        return self.x.type.with_shape((self.x.shape[0], *spatial, self.size[0] * self.size[1] * self.x.shape[3]))


class Columns(OpDef):
    """Relates an NHWC image to its patches as columns: [batch, channels * kernel height * kernel width, patches]."""

    kernel_size: Pair
    stride: Pair = (1, 1)
    pad_amount: Padding2d = ((0, 0), (0, 0))
    dilation: Pair = (1, 1)

    @property
    def windows(self) -> tuple[Window, ...]:
        """A patch's geometry along the height and the width."""
        columns = zip(self.kernel_size, self.stride, self.dilation, self.pad_amount, strict=True)
        return tuple(Window(size, stride, dilation, *pads) for size, stride, dilation, pads in columns)


@op("Im2Col")
class Im2Col(Columns):
    """An image's patches, as columns."""

    moves_data = True
    x = Input(shape=("batch", "height", "width", "channels"))

    def infer(self) -> TensorType:
        count = sizes.product(positions(self, self.x.shape[1:3], self.windows))
        return self.x.type.with_shape((self.x.shape[0], self.x.shape[3] * sizes.product(self.kernel_size), count))


@op("Col2Im")
class Col2Im(Columns):
    """The image of `shape` that sums the columns' patches."""

    x = Input(NUMBERS, shape=("batch", "depth", "patches"))
    shape: tuple[USize, USize, USize, USize]

    def infer(self) -> TensorType:
        count = sizes.product(positions(self, self.shape[1:3], self.windows))
        wanted = (self.shape[0], self.shape[3] * sizes.product(self.kernel_size), count)
        checks.same_shape(self, self.x.shape, wanted, "the shapes of 'x' and of the image's columns")
        return self.x.type.with_shape(self.shape)
