"""The geometry that convolutions and pools share."""

from collections.abc import Sequence
from typing import Any, Literal

from qnnkit import Size, Tensor, sizes
from qnnkit.extend import Window
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.emitter import Emitter

AutoPad = Literal["NOTSET", "", "SAME_UPPER", "SAME_LOWER", "VALID"]


def declared_windows(
    x: Tensor, kernel: Sequence[Size], strides: Sequence[int], dilations: Sequence[int], pads: Sequence[Size]
) -> list[Window]:
    """A window for each spatial axis, as the attributes give it."""
    rank = x.rank - 2
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    require(rank > 0, "its input has no spatial axis.")
    require(
        len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == rank, f"it must have {rank} spatial axes."
    )
    require(min(*strides, *dilations, *map(int, kernel)) > 0, "its kernel, strides and dilations must be positive.")
    return [Window(*column) for column in zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)]


def shared_out(window: Window, total: Size, *, more_after: bool) -> Window:
    """A window with an amount of padding divided between its two ends."""
    before = total // 2 if more_after else total - total // 2
    return window._replace(before=before, after=total - before)


def auto_padded(x: Tensor, windows: Sequence[Window], auto_pad: AutoPad) -> list[Window]:
    """The windows, with the padding that `auto_pad` asks for."""
    if auto_pad == "VALID":
        return [window._replace(before=0, after=0) for window in windows]
    if not auto_pad.startswith("SAME"):
        return list(windows)
    totals = (
        sizes.maximum((sizes.ceil_divide(length, window.stride) - 1) * window.stride + window.span - length, 0)
        for length, window in zip(x.shape[2:], windows, strict=True)
    )
    return [shared_out(*pair, more_after=auto_pad == "SAME_UPPER") for pair in zip(windows, totals, strict=True)]


def slide(
    g: Emitter, op_type: str, x: Tensor, windows: Sequence[Window], *weights: Tensor | None, **params: Any
) -> Tensor:
    """QNN's 2-d or 3-d op on a channel-first tensor. The HTP has no 1-d ops, so a line becomes an image of one row.

    A parameter given as a list has an entry for each window.
    """
    require(len(windows) <= 3, "QNN has no more than three spatial axes.")
    image, is_line = g.channels_last(x), len(windows) == 1
    if is_line:
        image, windows = g.reshape(image, (image.shape[0], 1, *image.shape[1:])), [Window(1), *windows]
        row = {"output_padding": 0}
        params = {name: [row.get(name, 1), *each] if isinstance(each, list) else each for name, each in params.items()}
        if weights and weights[0]:
            weights = (g.reshape(weights[0], (1, *weights[0].shape)), *weights[1:])
    strides, pads = [each.stride for each in windows], [(each.before, each.after) for each in windows]
    y = g.op(f"{op_type}{len(windows)}d", image, *weights, stride=strides, pad_amount=pads, **params)
    return g.channels_first(g.reshape(y, (y.shape[0], *y.shape[2:])) if is_line else y)
