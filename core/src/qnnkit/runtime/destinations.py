"""The arrays that a caller wants a run's outputs written into."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.binding import bind_sizes, check_names, fits
from qnnkit.ir.dtypes import Array
from qnnkit.ir.tensor_type import TensorType, format_shape
from qnnkit.runtime.memory import Memory


class Destinations(NamedTuple):
    """Checked arrays for one run."""

    given: dict[str, Array]
    in_place: dict[str, Array]
    """Views in this run's shapes, of those that the executable may write directly."""

    def deliver(self, results: dict[str, Array]) -> int:
        """Put each result in its array, and that array in its place in `results`. Returns the bytes copied."""
        copied = 0
        for name, array in self.given.items():
            if (result := results.get(name)) is None or result is self.in_place.get(name):
                continue
            view = results[name] = _leading(name, array, result.shape)
            if view.ctypes.data != result.ctypes.data:
                view[...] = result
                copied += view.nbytes
        return copied


class OutputChecker:
    """Turns a caller's `outputs=` into `Destinations`."""

    def __init__(self, inputs: Mapping[str, TensorType], outputs: Mapping[str, TensorType]) -> None:
        self._inputs = inputs
        self._types = outputs
        self._latest: tuple[list[tuple[int, ...]], dict[str, Any]] | None = None

    def check(self, outputs: Mapping[str, Any], inputs: Sequence[Array]) -> Destinations:
        """Check the arrays for a run on these checked inputs."""
        if type(outputs) is not dict or not outputs.keys() <= self._types.keys():
            check_names(outputs, self._types, "output", complete=False)
        shapes = self._shapes(inputs)
        given: dict[str, Array] = {}
        in_place = {}
        for name, destination in outputs.items():
            array = self._checked(name, destination)
            for other, taken in given.items():
                if np.may_share_memory(array, taken) and np.shares_memory(array, taken):
                    _refuse(name, f"it overlaps the one for '{other}'.", "give each output memory of its own.")
            given[name] = array
            if shapes[name] is not None:
                view = _leading(name, array, shapes[name])
                # A step may still have to read an input that an earlier one would have overwritten.
                if view.flags.carray and not any(np.may_share_memory(view, each) for each in inputs):
                    in_place[name] = view
        return Destinations(given, in_place)

    def _shapes(self, inputs: Sequence[Array]) -> dict[str, Any]:
        """Each output's shape in this run; `None` where it depends on the data."""
        given, latest = [array.shape for array in inputs], self._latest
        if not latest or latest[0] != given:
            known = bind_sizes(self._inputs, given)
            types = {name: each.substitute(known) for name, each in self._types.items()}
            shapes = {
                name: None
                if any(declared.dynamic) or min(declared.shape, default=0) < 0
                else declared.shape  # A guard will object.
                for name, declared in types.items()
            }
            latest = self._latest = given, shapes
        return latest[1]

    def _checked(self, name: str, destination: object) -> Array:
        array, expected = destination.array if isinstance(destination, Memory) else destination, self._types[name]
        if not isinstance(array, np.ndarray):
            _refuse(name, f"it is a {type(array).__name__}.", "pass a numpy array or a `Memory`.")
        if not array.flags.writeable:
            _refuse(name, "it is read-only.", "pass one that can be written.")
        flat = array.ndim == 1 and any(expected.dynamic)
        if array.dtype != expected.dtype.numpy or not (
            array.shape == expected.shape or flat or fits(expected, array.shape)
        ):
            cause = f"it is {array.dtype}{format_shape(array.shape)}, and the output is {expected}."
            _refuse(name, cause, "pass one of that type and shape.")
        return array


def _leading(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    """The array's first elements in a shape: a dynamic output is packed at the start of its buffer, as in QNN."""
    if array.shape == shape:
        return array
    if (size := math.prod(shape)) > array.size:
        raise QnnError(
            ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE,
            f"output '{name}' does not fit the array given for it.",
            f"it is {format_shape(shape)} in this run, and the array is {format_shape(array.shape)}.",
            "pass an array of the output's maximum shape.",
        )
    if not array.flags.c_contiguous:
        _refuse(name, "it is strided, and larger than the output.", "pass a contiguous one.")
    return array.reshape(-1)[:size].reshape(shape)


def _refuse(name: str, cause: str, remedy: str) -> NoReturn:
    summary = f"output '{name}' cannot be written into the array given for it."
    raise QnnError(ErrorCode.GRAPH_ERROR_INVALID_TENSOR, summary, cause, remedy)
