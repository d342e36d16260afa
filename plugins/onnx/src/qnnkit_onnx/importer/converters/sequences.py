"""Sequences and optionals whose contents are known before the graph runs. They leave no nodes."""

from typing import Any

from qnnkit import DType, Tensor
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.base.limits import MAX_UNROLLED_STEPS
from qnnkit_onnx.importer.emitter import Emitter, axis_of
from qnnkit_onnx.importer.registry import converts


@converts("SequenceConstruct", "SequenceEmpty")
def construct(g: Emitter, *tensors: Tensor, dtype: int = 1) -> list[Tensor]:
    return list(tensors)


@converts("SequenceLength")
def length(g: Emitter, sequence: list[Tensor]) -> Tensor:
    return g.sizes(len(sequence))


@converts("SequenceAt")
def at(g: Emitter, sequence: list[Tensor], position: Tensor) -> Tensor:
    return sequence[_position(g, position, sequence, len(sequence) - 1)]


@converts("SequenceInsert")
def insert(g: Emitter, sequence: list[Tensor], x: Tensor, position: Tensor | None = None) -> list[Tensor]:
    index = _position(g, position, sequence, len(sequence))
    return [*sequence[:index], x, *sequence[index:]]


@converts("SequenceErase")
def erase(g: Emitter, sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    index = _position(g, position, sequence, len(sequence) - 1)
    return [*sequence[:index], *sequence[index + 1 :]]


@converts("SplitToSequence")
def split_to(g: Emitter, x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    counts = g.integers(split, "split") if split else [1]
    if not split or split.rank == 0:
        whole, rest = divmod(int(x.shape[axis]), int(counts[0]))
        require(whole <= MAX_UNROLLED_STEPS, f"it makes more than the limit of {MAX_UNROLLED_STEPS} parts.")
        counts = counts * whole + [rest] * bool(rest)
    parts = g.split(x, axis, counts) if counts else ()
    return list(parts) if split or keepdims else [g.pick(each, axis, 0) for each in parts]


@converts("ConcatFromSequence")
def concat_from(g: Emitter, sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    require(sequence, "its sequence is empty.")
    return (g.stack if new_axis else g.concat)(sequence, axis_of(axis, sequence[0].rank + new_axis))


@converts("OptionalHasElement")
def has_element(g: Emitter, optional: Any = None) -> Tensor:
    return g.full((), optional is not None, DType.BOOL)


@converts("Optional", "OptionalGetElement")
def element(g: Emitter, optional: Any = None, *, type: Any = None) -> Any:
    require(optional is not None, "it is empty.")
    return optional


def _position(g: Emitter, position: Tensor | None, sequence: list[Tensor], last: int) -> int:
    index = int(g.integers(position, "position")[0]) if position else last
    require(-len(sequence) <= index <= last, f"a sequence of {len(sequence)} has no position {index}.")
    return index + len(sequence) if index < 0 else index
