"""Checks a run's arrays against a graph's inputs and outputs, once for every backend."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from qnnkit import sizes
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed, needing_memory, suggest
from qnnkit.ir.arrays import convert
from qnnkit.ir.dtypes import Array
from qnnkit.ir.tensor_type import TensorType, format_shape
from qnnkit.sizes import Expr, Size, Symbol


class InputChecker:
    """Turns a caller's dict into the arrays that an executable may trust."""

    def __init__(self, types: Mapping[str, TensorType]) -> None:
        self._types = types
        self._expected = [(name, each.dtype.numpy if each.dtype.bits != 4 else None) for name, each in types.items()]
        self._accepted_shapes: list[tuple[int, ...]] | None = None

    def check(self, inputs: Mapping[str, Any]) -> list[Array]:
        """The inputs in order, converted where that changes no value's meaning."""
        if type(inputs) is not dict or inputs.keys() != self._types.keys():
            check_names(inputs, self._types, "input", complete=True)
        arrays, shapes = [], []
        for name, dtype in self._expected:
            array = inputs[name]
            if type(array) is not np.ndarray or array.dtype is not dtype or not array.flags.carray:
                with needing_memory(f"converting input '{name}'"):
                    array = convert(array, self._types[name].dtype, f"input '{name}'")
                    array = np.require(array, requirements=("C", "A"))
            arrays.append(array)
            shapes.append(array.shape)
        if shapes != self._accepted_shapes:
            bind_sizes(self._types, shapes)
            self._accepted_shapes = shapes
        return arrays


def check_names(given: object, known: Mapping[str, TensorType], kind: str, *, complete: bool) -> None:
    """Refuse names that the graph does not have and, if `complete`, the lack of one that it has."""
    code = ErrorCode.GRAPH_ERROR_INVALID_TENSOR
    if not isinstance(given, Mapping):
        remedy = f"pass a dict with the keys {listed(known)}."
        raise QnnError(ErrorCode.GRAPH_ERROR_INVALID_ARGUMENT, f"{kind}s are given by name.", remedy=remedy)
    for name in given:
        if name not in known:
            raise QnnError(code, f"there is no {kind} '{name}'.", remedy=suggest(name, known, f"{kind}s"))
    if complete and (missing := [name for name in known if name not in given]):
        wanted = ", ".join(f"'{name}' as {known[name]}" for name in missing)
        raise QnnError(code, f"{kind} {listed(missing)} is missing.", remedy=f"pass {wanted}.")


def bind_sizes(types: Mapping[str, TensorType], shapes: Iterable[Sequence[int]]) -> dict[Symbol, Size]:
    """Check actual shapes against the inputs' types, and read off the value of each symbol."""
    known: dict[Symbol, Size] = {}
    for (name, expected), shape in zip(types.items(), shapes, strict=True):
        if not fits(expected, shape):
            _refuse_shape(name, expected, shape, "", _layout_hint(expected, shape))
        for axis, (size, actual) in enumerate(zip(expected.shape, shape, strict=True)):
            if not isinstance(size, Expr) or not size.symbol:
                continue
            if actual > (limit := sizes.bounds(size)[1]):
                _refuse_shape(name, expected, shape, f"axis {axis} is dynamic, with a maximum of {limit}.")
            if (earlier := known.setdefault(size.symbol, actual)) != actual:
                _refuse_shape(
                    name, expected, shape, f"'{size}' is {earlier} elsewhere in the inputs, and {actual} here."
                )
    return known


def fits(expected: TensorType, shape: Sequence[int]) -> bool:
    """Whether a shape has a type's rank and fixed sizes."""
    return len(shape) == expected.rank and all(
        isinstance(size, Expr) or size == actual for size, actual in zip(expected.shape, shape, strict=True)
    )


def _layout_hint(expected: TensorType, shape: Sequence[int]) -> str:
    if len(shape) == 4 and fits(expected, [shape[axis] for axis in (0, 3, 1, 2)]):
        return "the array looks channel-last (NHWC) and the input is NCHW: pass `array.transpose(0, 3, 1, 2)`."
    if len(shape) == 4 and fits(expected, [shape[axis] for axis in (0, 2, 3, 1)]):
        return "the array looks channel-first (NCHW) and the input is NHWC: pass `array.transpose(0, 2, 3, 1)`."
    return "add the batch axis: `array[None]`." if fits(expected, [1, *shape]) else ""


def _refuse_shape(
    name: str, expected: TensorType, shape: Sequence[int], dynamic_cause: str, remedy: str = ""
) -> NoReturn:
    raise QnnError(
        ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE if dynamic_cause else ErrorCode.GRAPH_ERROR_INVALID_TENSOR,
        f"input '{name}' has the wrong shape, {format_shape(tuple(shape))}.",
        dynamic_cause or f"it is declared as {expected}.",
        remedy or "pass an array that fits.",
    )
