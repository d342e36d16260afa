"""Pools."""

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Literal

from qnnkit import DType, Tensor, sizes
from qnnkit.extend import Window
from qnnkit.passes import permuted
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.base.limits import MAX_UNROLLED_STEPS
from qnnkit_onnx.importer.converters.reductions import length
from qnnkit_onnx.importer.converters.windows import AutoPad, auto_padded, declared_windows, slide
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.registry import converts


@converts("GlobalAveragePool")
def global_average_pool(g: Emitter, x: Tensor) -> Tensor:
    return g.reduce("ReduceMean", x, range(2, x.rank))


@converts("GlobalMaxPool")
def global_max_pool(g: Emitter, x: Tensor) -> Tensor:
    return g.reduce("ReduceMax", x, range(2, x.rank))


@converts("GlobalLpPool")
def global_lp_pool(g: Emitter, x: Tensor, *, p: int = 2) -> Tensor:
    axes = range(2, x.rank)
    return length(g, x, axes) if p == 2 else _power(g, g.reduce("ReduceSum", _power(g, x, p), axes), 1 / p)


@converts("MaxPool")
def max_pool(
    g: Emitter,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: Literal[0, 1] = 0,
    strides: Sequence[int] = (),
    wanted: int,
) -> Tensor | tuple[Tensor, Tensor]:
    windows = auto_padded(x, declared_windows(x, kernel_shape, strides, dilations, pads), auto_pad)
    windows = _within(x, windows) if ceil_mode else windows
    y = _maxima(g, x, windows, ceil_mode)
    if wanted == 1:
        return y
    return y, _places_of_maxima(g, x, y, _with_overhang(x, windows) if ceil_mode else windows, storage_order)


def _maxima(g: Emitter, x: Tensor, windows: Sequence[Window], ceil_mode: int) -> Tensor:
    kernel_shape = [each.size for each in windows]
    if _is_native(windows, ceil_mode):
        return slide(g, "PoolMax", x, windows, filter_size=kernel_shape, rounding_mode=bool(ceil_mode))
    windows = _with_overhang(x, windows) if ceil_mode else windows
    if _is_native(windows):
        return slide(g, "PoolMax", x, windows, filter_size=kernel_shape)
    return _tap_by_tap(g, "ElementWiseMaximum", x, windows, -math.inf if x.dtype.is_float else x.dtype.limits[0])


def _places_of_maxima(g: Emitter, x: Tensor, y: Tensor, windows: Sequence[Window], column_major: int) -> Tensor:
    """For each window, the offset in x of its first element that equals the maximum."""
    require(math.prod(each.size for each in windows) <= MAX_UNROLLED_STEPS, "its window is too large to give indices.")
    order = (0, 1, *range(2, x.rank)[:: -1 if column_major else 1])
    offsets = g.transpose(g.reshape(g.arange(x.size), permuted(x.shape, order)), order)
    amounts = [(0, 0), (0, 0), *((each.before, each.after) for each in windows)]
    x, offsets = g.pad(x, amounts), g.pad(offsets, amounts, -1)
    found = g.full((), -1, DType.INT32)
    for taps in itertools.product(*(reversed(range(each.size)) for each in windows)):
        rows = enumerate(zip(taps, windows, strict=True), 2)
        spans = {axis: (tap * window.dilation, y.shape[axis], window.stride) for axis, (tap, window) in rows}
        places, is_maximum = g.slice(offsets, spans), g.elementwise("ElementWiseEqual", g.slice(x, spans), y)
        is_inside = g.elementwise("ElementWiseGreaterEqual", places, 0)
        found = g.where(g.elementwise("ElementWiseAnd", is_maximum, is_inside), places, found)
    return g.cast(found, DType.INT64)


@converts("MaxUnpool")
def max_unpool(
    g: Emitter,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    pairs = zip(x.shape[2:], declared_windows(x, kernel_shape, strides, (), pads), strict=True)
    shape = [*x.shape[:2], *((size - 1) * each.stride + each.span - each.before - each.after for size, each in pairs)]
    disputed = output_shape and g.integers(output_shape, "output_shape") != shape
    require(not disputed, "ONNX's tests and its runtime disagree on what indices mean in a larger output_shape.")
    zeros = g.full((sizes.product(shape),), 0, x.dtype)
    return g.reshape(g.ScatterElements(zeros, g.reshape(indices, (x.size,)), g.reshape(x, (x.size,)), axis=0), shape)


@converts("AveragePool")
def average_pool(
    g: Emitter,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    windows = auto_padded(x, declared_windows(x, kernel_shape, strides, dilations, pads), auto_pad)
    windows = _within(x, windows) if ceil_mode else windows
    kernel_shape = [int(each.size) for each in windows]
    if _is_native(windows, ceil_mode):
        options = {"count_pad_for_edges": bool(count_include_pad), "rounding_mode": bool(ceil_mode)}
        return slide(g, "PoolAvg", x, windows, filter_size=[*kernel_shape], **options)
    extended = _with_overhang(x, windows) if ceil_mode else windows
    overhangs = any(sizes.bounds(new.after - old.after)[1] > 0 for old, new in zip(windows, extended, strict=True))
    disputed = count_include_pad and overhangs and any(each.dilation > 1 for each in windows)
    require(not disputed, "ONNX's tests and its runtime disagree on whether a dilated window's overhang counts.")
    if count_include_pad:  # The padding counts, and the overhang does not.
        amounts = [
            (old.before, sizes.minimum(old.after, new.after)) for old, new in zip(windows, extended, strict=True)
        ]
        x = g.pad(x, [(0, 0), (0, 0), *amounts])
        extended = [
            each._replace(before=0, after=each.after - pair[1]) for each, pair in zip(extended, amounts, strict=True)
        ]
    if _is_native(extended):
        return slide(g, "PoolAvg", x, extended, filter_size=[*kernel_shape])
    share = 1 / math.prod(kernel_shape)  # Summing shares cannot overflow.
    shares = _tap_by_tap(g, "ElementWiseAdd", g.full((1, 1, *x.shape[2:]), share, x.dtype), extended, 0)
    return g.div(_tap_by_tap(g, "ElementWiseAdd", g.scale(x, share), extended, 0), shares)


@converts("LpPool")
def lp_pool(
    g: Emitter,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    p: int = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    windows = auto_padded(x, declared_windows(x, kernel_shape, strides, dilations, pads), auto_pad)
    windows = _with_overhang(x, windows) if ceil_mode else windows
    if not _is_native(windows):
        return _power(g, _tap_by_tap(g, "ElementWiseAdd", _power(g, x, p), windows, 0), 1 / p)
    means = slide(g, "PoolAvg", _power(g, x, p), windows, filter_size=[*kernel_shape], count_pad_for_edges=True)
    return g.scale(_power(g, means, 1 / p), math.prod(kernel_shape) ** (1 / p))


def _power(g: Emitter, x: Tensor, exponent: float) -> Tensor:
    return g.elementwise("ElementWisePower", g.elementwise("ElementWiseAbs", x), float(exponent))


def _is_native(windows: Sequence[Window], ceil_mode: int = 0) -> bool:
    """QNN's pools have no dilation. In rounding up, they keep a window that starts beyond the input; ONNX's do not."""
    rounds_alike = not ceil_mode or all(sizes.bounds(each.span - each.after - each.stride)[0] >= 0 for each in windows)
    return rounds_alike and len(windows) <= 3 and all(each.dilation == 1 for each in windows)


def _within(x: Tensor, windows: Sequence[Window]) -> list[Window]:
    return [window.within(length) for window, length in zip(windows, x.shape[2:], strict=True)]


def _with_overhang(x: Tensor, windows: Sequence[Window]) -> list[Window]:
    """Windows with just the padding that the last one needs when their number is rounded up."""
    extended = []
    for size, window in zip(x.shape[2:], windows, strict=True):
        reach = size + window.before
        last = sizes.ceil_divide(reach + window.after - window.span, window.stride)
        last = sizes.minimum(last, (reach - 1) // window.stride)
        extended.append(window._replace(after=sizes.maximum(last * window.stride + window.span - reach, 0)))
    return extended


def _tap_by_tap(g: Emitter, op_type: str, x: Tensor, windows: Sequence[Window], padding: float) -> Tensor:
    """Combine shifted slices, one axis after another."""
    x = g.pad(x, [(0, 0), (0, 0), *((each.before, each.after) for each in windows)], padding)
    for axis, window in enumerate(windows, 2):
        require(window.size <= MAX_UNROLLED_STEPS, f"a dilated window has {MAX_UNROLLED_STEPS} taps at most.")
        g.assume_at_least(x.shape[axis], window.span, "the padded size")
        count = (x.shape[axis] - window.span) // window.stride + 1
        taps = [g.slice(x, {axis: (tap * window.dilation, count, window.stride)}) for tap in range(window.size)]
        x = reduce(partial(g.elementwise, op_type), taps)
    return x
