"""Ops that cut tensors and pad them."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from qnnkit import DType, Size, Tensor, sizes
from qnnkit.sizes import Expr
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.emitter import Emitter, Span, axes_of, axis_of
from qnnkit_onnx.importer.registry import converts

_TO_THE_END = 10**9  # Exporters write the largest int32 or int64, or just a lot of nines.
_LARGEST_INTEGERS = (2**31 - 1, 2**63 - 1)
_SURELY_INSIDE = 4  # A dynamic axis is taken to be longer than a fixed index this small.


@converts("Slice")
def slice_of(
    g: Emitter,
    x: Tensor,
    *given: Tensor | None,
    starts: Sequence[Size] = (),
    ends: Sequence[Size] = (),
    axes: Sequence[Size] = (),
) -> Tensor:
    begins, stops, along, strides = [*given, None, None, None, None][:4]
    if begins and stops and (g.comes_from_data(begins) or g.comes_from_data(stops)):
        return _slice_by_data(g, x, begins, stops, along, strides)
    if begins and stops:
        starts, ends = g.integers(begins, "starts"), g.integers(stops, "ends")
    axes = (g.integers(along, "axes") if along else axes) or range(len(starts))
    steps = g.integers(strides, "steps") if strides else [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its starts, ends, axes and steps differ in length.")
    rows = zip(axes_of(axes, x.rank), starts, ends, steps, strict=True)
    return g.slice(x, {axis: _span(g, x.shape[axis], start, end, int(step)) for axis, start, end, step in rows})


def _slice_by_data(
    g: Emitter, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor | None
) -> Tensor:
    """Gather the indices that lie between the bounds, so that the result's size is found in each run."""
    require(not steps or np.all(g.array(steps, "steps") == 1), "bounds that come from the data need a step of 1.")
    chosen = axes_of(g.integers(axes, "axes") if axes else range(int(starts.size)), x.rank)
    require(starts.shape == ends.shape == (len(chosen),), "its starts, ends and axes differ in length.")
    for row, axis in enumerate(chosen):
        indices, size = g.arange(x.shape[axis], starts.dtype), g.sizes([x.shape[axis]], starts.dtype)
        first, stop = (_from_the_front(g, g.narrow(each, 0, row), size) for each in (starts, ends))
        inside = (
            g.elementwise("ElementWiseGreaterEqual", indices, first),
            g.elementwise("ElementWiseLess", indices, stop),
        )
        x = g.take(x, g.places(g.elementwise("ElementWiseAnd", *inside)), axis)
    return x


def _from_the_front(g: Emitter, index: Tensor, size: Tensor) -> Tensor:
    return g.add(index, g.where(g.elementwise("ElementWiseLess", index, 0), size, 0))


def _span(g: Emitter, size: Size, start: Size, end: Size, step: int) -> Span:
    require(step, "its step is 0.")
    if step > 0:
        first, stop = _clamped(g, start, size, 0, size), _clamped(g, end, size, 0, size)
    else:
        end = -_TO_THE_END if end in _LARGEST_INTEGERS else end  # To ONNX Runtime they mean "all the way" here too.
        first, stop = _clamped(g, start, size, 0, size - 1), _clamped(g, end, size, -1, size - 1)
    count = sizes.ceil_divide(stop - first if step > 0 else first - stop, abs(step))
    if g.depends_on_data(count) or sizes.bounds(count)[1] <= 0:
        count = sizes.maximum(count, 0)
    return first, count, 1 if count == 1 else step


def _clamped(g: Emitter, index: Size, size: Size, lowest: Size, highest: Size) -> Size:
    """An index, counted from the front and clamped. A dynamic one is taken to be inside, which keeps sizes plain."""
    if isinstance(index, int) and isinstance(size, Expr) and abs(index) >= _TO_THE_END - 1:
        return highest if index > 0 else lowest
    from_end = sizes.bounds(index)[1] <= 0 and index != 0
    g.assume_at_least(-1 - index if from_end else index, 0, f"the distance of the index {index} from the edge")
    position = index + size if from_end else index
    likely_inside = isinstance(index, Expr) or (isinstance(size, Expr) and abs(index) <= _SURELY_INSIDE)
    possible = sizes.bounds(position - lowest)[1] >= 0 and sizes.bounds(highest - position)[1] >= 0
    if likely_inside and possible and not g.depends_on_data(size) and not g.depends_on_data(index):
        g.assume_at_least(position, lowest, f"the index {position}")
        g.assume_at_least(highest, position, f"the last index, {highest},")
        return position
    return sizes.minimum(sizes.maximum(position, lowest), highest)


@converts("Split")
def split_into(
    g: Emitter,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axis: int = 0,
    split: Sequence[Size] = (),
    num_outputs: int | None = None,
    outputs: int,
) -> tuple[Tensor, ...]:
    axis = axis_of(axis, x.rank)
    counts = g.integers(given, "split") if given else split
    if not counts:
        part = sizes.ceil_divide(x.shape[axis], outputs)
        counts = [*[part] * (outputs - 1), x.shape[axis] - part * (outputs - 1) if num_outputs else part]
    require(len(counts) == outputs == (num_outputs or outputs), f"it has {outputs} outputs for other parts.")
    return g.split(x, axis, counts)


@converts("Pad")
def pad(
    g: Emitter,
    x: Tensor,
    given: Tensor | None = None,
    fill: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    pads: Sequence[Size] = (),
    value: float = 0.0,
) -> Tensor:
    pads = g.integers(given, "pads") if given else pads
    padded = axes_of(g.integers(axes, "axes"), x.rank) if axes else range(x.rank)
    require(len(pads) == 2 * len(padded), f"it has {len(pads)} pads for {len(padded)} axes.")
    amounts: list[tuple[Size, Size]] = [(0, 0)] * x.rank
    crops = {}
    for axis, before, after in zip(padded, pads, pads[len(padded) :], strict=False):
        crops[axis] = front, back = [-each if sizes.bounds(each)[1] <= 0 else 0 for each in (before, after)]
        amounts[axis] = (before + front, after + back)
    if mode == "constant":  # Here a crop may reach into the other end's padding.
        return _cropped(
            g, _pad_with(g, x, amounts, fill if fill and fill.size != 0 else g.full((), value, x.dtype)), crops
        )
    x = _cropped(g, x, crops)
    fixed = all(isinstance(n + sum(pair), int) for n, pair in zip(x.shape, amounts, strict=True) if pair != (0, 0))
    # QNN cannot wrap or mirror twice, and the HTP cannot repeat the edge.
    if mode == "wrap" or (fixed if mode == "edge" else not _mirrors_once(x, amounts)):
        return _pad_by_index(g, x, amounts, mode)
    return g.pad(x, amounts, scheme="EDGE" if mode == "edge" else "MIRROR_REFLECT")


def _cropped(g: Emitter, x: Tensor, crops: Mapping[int, Sequence[Size]]) -> Tensor:
    for axis, ends in crops.items():
        g.assume_at_least(x.shape[axis], sum(ends), "the size of an axis that it crops")
    return g.slice(x, {axis: (ends[0], x.shape[axis] - sum(ends), 1) for axis, ends in crops.items()})


def _pad_with(g: Emitter, x: Tensor, amounts: Sequence[tuple[Size, Size]], fill: Tensor) -> Tensor:
    if fill.scalar is not None and (x.dtype is not DType.FLOAT64 or np.float32(fill.scalar).item() == fill.scalar):
        return g.pad(x, amounts, fill.scalar)
    inside = g.pad(g.full(x.shape, True, DType.BOOL), amounts)
    return g.where(inside, g.pad(x, amounts), g.reshape(fill, ()))


def _mirrors_once(x: Tensor, amounts: Sequence[tuple[Size, Size]]) -> bool:
    pairs = zip(x.shape, amounts, strict=True)
    return all(sizes.bounds(size - each)[1] > 0 for size, pair in pairs for each in pair)


def _pad_by_index(
    g: Emitter, x: Tensor, amounts: Sequence[tuple[Size, Size]], mode: Literal["edge", "reflect", "wrap"]
) -> Tensor:
    for axis, (before, after) in enumerate(amounts):
        if (before, after) != (0, 0):
            g.reserve(8 * int(before + x.shape[axis] + after))
            x = g.take(x, np.pad(np.arange(int(x.shape[axis])), (int(before), int(after)), mode).tolist(), axis)
    return x
