"""Ops that combine or rank the elements along axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from qnnkit import DType, Size, Tensor, sizes
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.emitter import Emitter, axes_of, axis_of
from qnnkit_onnx.importer.placeholders import Length
from qnnkit_onnx.importer.registry import converts

Formula: TypeAlias = Callable[[Emitter, Tensor, Sequence[int]], Tensor]
"""A reduction that keeps the axes."""

_LARGEST_SUM = 2**15  # Of terms up to 1, in float16.


def _plain(op_type: str) -> Formula:
    return lambda g, x, axes: g.reduce(op_type, x, axes)


def _extreme(op_type: str) -> Formula:
    def formula(g: Emitter, x: Tensor, axes: Sequence[int]) -> Tensor:
        if x.dtype is DType.BOOL:
            return g.cast(formula(g, g.cast(x, DType.UINT8), axes), DType.BOOL)
        return g.reduce(op_type, x, axes)

    return formula


def length(g: Emitter, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The Euclidean length along axes."""
    if not axes:
        return g.elementwise("ElementWiseAbs", x)
    if x.dtype.is_integer:
        return g.cast(length(g, g.cast(x, DType.FLOAT32), axes), x.dtype)
    return g.reduce(Length, x, axes)


def _log_sum(g: Emitter, x: Tensor, axes: Sequence[int]) -> Tensor:
    return g.elementwise("ElementWiseLog", g.reduce("ReduceSum", x, axes))


def _log_sum_exp(g: Emitter, x: Tensor, axes: Sequence[int]) -> Tensor:
    top = g.reduce("ReduceMax", x, axes)
    is_finite = g.elementwise("ElementWiseEqual", g.sub(top, top), 0.0)  # The HTP cannot prepare IsInf.
    shift = g.where(is_finite, top, 0.0)
    count = sizes.product(x.shape[axis] for axis in axes)
    share = _LARGEST_SUM / count if isinstance(count, int) and count > _LARGEST_SUM else 1
    logarithm = _log_sum(g, g.scale(g.elementwise("ElementWiseExp", g.sub(x, shift)), share), axes)
    return g.add(logarithm if share == 1 else g.sub(logarithm, math.log(share)), shift)


_FORMULAS: dict[str, Formula] = {
    "ReduceSum": _plain("ReduceSum"),
    "ReduceMean": _plain("ReduceMean"),
    "ReduceProd": _plain("ReduceProd"),
    "ReduceMax": _extreme("ReduceMax"),
    "ReduceMin": _extreme("ReduceMin"),
    "ReduceL1": lambda g, x, axes: g.reduce("ReduceSum", g.elementwise("ElementWiseAbs", x), axes),
    "ReduceL2": length,
    "ReduceSumSquare": lambda g, x, axes: g.reduce("ReduceSum", g.mul(x, x), axes),
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduce(
    formula: Formula,
    g: Emitter,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axes: Sequence[Size] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    reduced = axes_of(g.integers(given, "axes") if given else axes, x.rank)
    reduced = reduced or ([] if noop_with_empty_axes else [*range(x.rank)])
    result = formula(g, x, reduced)
    return result if keepdims else g.reshape(result, [n for axis, n in enumerate(x.shape) if axis not in reduced])


for _name, _formula in _FORMULAS.items():
    converts(_name)(partial(_reduce, _formula))


def _arg(
    op_type: str, g: Emitter, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    axis = axis_of(axis, x.rank)
    last = x.shape[axis] - 1
    base, perm = g.stored(g.slice(x, {axis: (last, last + 1, -1)}) if select_last_index else x)
    index = g.transpose(g.op(op_type, base, axis=perm[axis], keep_dims=True), perm)
    index = g.cast(g.sub(g.sizes(last, index.dtype), index) if select_last_index else index, DType.INT64)
    return index if keepdims else g.reshape(index, x.shape[:axis] + x.shape[axis + 1 :])


converts("ArgMax")(partial(_arg, "Argmax"))
converts("ArgMin")(partial(_arg, "Argmin"))


@converts("Hardmax")
def hardmax(g: Emitter, x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    rows, axis = softmax_axis(g, x, axis, opset)
    places = g.along(g.arange(rows.shape[axis], DType.INT64), axis, rows.rank)
    return g.reshape(
        g.cast(g.elementwise("ElementWiseEqual", _arg("Argmax", g, rows, axis=axis), places), x.dtype), x.shape
    )


def softmax_axis(g: Emitter, x: Tensor, axis: int | None, opset: int) -> tuple[Tensor, int]:
    """Before opset 13, the axis and all after it count as one."""
    if opset >= 13:
        return x, axis_of(-1 if axis is None else axis, x.rank)
    axis = axis_of(1 if axis is None else axis, x.rank)
    return g.reshape(x, (*x.shape[:axis], sizes.product(x.shape[axis:]))), axis


@converts("TopK")
def top_k(
    g: Emitter,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axis: int = -1,
    k: int = 0,
    largest: int = 1,
    sorted: int = 1,
) -> tuple[Tensor, Tensor]:
    (count,) = g.integers(given, "k") if given else (k,)
    values, indices = g.along_last(x, axis_of(axis, x.rank), lambda x: g.TopK(x, k=count, largest=bool(largest)))
    return values, g.cast(indices, DType.INT64)


@converts("CumSum")
def cumulative_sum(g: Emitter, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    base, perm = g.stored(x)
    along = perm[axis_of(g.integers(axis, "axis")[0], x.rank)]
    return g.transpose(g.CumulativeSum(base, axis=along, exclusive=bool(exclusive), reverse=bool(reverse)), perm)


@converts("CumProd")
def cumulative_product(g: Emitter, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    """Each round multiplies by the result so far, shifted twice as far as before."""
    along = axis_of(g.integers(axis, "axis")[0], x.rank)
    count = int(x.shape[along])
    require(count, "its axis is empty.")

    def shifted(x: Tensor, distance: int) -> Tensor:
        added = (0, distance) if reverse else (distance, 0)
        padded = g.pad(x, [added if each == along else (0, 0) for each in range(x.rank)], 1)
        return g.narrow(padded, along, added[1], count)

    x = shifted(x, 1) if exclusive else x
    for exponent in range(math.ceil(math.log2(count))):
        x = g.mul(x, shifted(x, 1 << exponent))
    return x
