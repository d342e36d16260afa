"""The geometry of a window that slides over the spatial axes of a channel-last tensor."""

from typing import NamedTuple, TypeAlias

from qnnkit.ir.opdef import OpDef
from qnnkit.ir.params import Positive, USize
from qnnkit.ops import checks
from qnnkit.sizes import Shape, Size

Pair: TypeAlias = tuple[Positive, Positive]
Triple: TypeAlias = tuple[Positive, Positive, Positive]
Padding: TypeAlias = tuple[USize, USize]
"""The amounts before and after, along one axis."""
Padding2d: TypeAlias = tuple[Padding, Padding]
Padding3d: TypeAlias = tuple[Padding, Padding, Padding]


class Window(NamedTuple):
    """A window along one axis."""

    size: Size
    stride: int = 1
    dilation: int = 1
    before: Size = 0
    after: Size = 0

    @property
    def span(self) -> Size:
        """The distance that it covers, from its first tap to its last."""
        return (self.size - 1) * self.dilation + 1

    def within(self, length: Size) -> "Window":
        """The same pool with no idle taps. Rounding up allows one window far longer than its axis."""
        padded = self.before + length + self.after
        if isinstance(padded, int) and self.dilation == 1 and 0 < padded < int(self.size) < padded + self.stride:
            return self._replace(size=padded, stride=1)
        return self


def positions(node: OpDef, spatial: Shape, windows: tuple[Window, ...], *, round_up: bool = False) -> Shape:
    """How many places the windows take along each axis."""
    counts = []
    for length, window in zip(spatial, windows, strict=True):
        checks.not_negative(node, (window.before, window.after), "pad_amount")
        node.require_at_least(window.size, 1, "its window is empty.")
        padded = window.before + length + window.after
        reach = padded + (window.stride - 1) * round_up
        node.require_at_least(reach, window.span, f"its window spans {window.span}, and the padded input {padded}.")
        counts.append((reach - window.span) // window.stride + 1)
    return tuple(counts)
