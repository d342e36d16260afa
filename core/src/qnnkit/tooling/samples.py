"""Turns the files that a user names into a model's inputs, joining items into batches as qnn-net-run does."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qnnkit.base import overwrites
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed, usage_error
from qnnkit.ir.binding import bind_sizes, check_names, fits
from qnnkit.ir.dtypes import Array
from qnnkit.ir.tensor_type import TensorType, format_shape
from qnnkit.tooling.input_lists import Line, located
from qnnkit.tooling.names import find_name, matching_names
from qnnkit.tooling.raw_checks import EXACT_INTEGERS, other_element_type
from qnnkit.tooling.tensor_files import (
    FileFormat,
    is_archive,
    open_archive,
    raw_size_error,
    read_described,
    stored_values,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batch:
    """The inputs of one run, in the model's layout and types."""

    inputs: dict[str, Array]
    numbers: range = range(1)
    """The samples that it holds, counted from 0: the N of Result_N."""
    slots: int = 1
    """How many samples fill it. Those that are lacking repeat the last, since zeros may be no valid input."""

    def split(
        self, outputs: Mapping[str, Array], axes: Mapping[str, int | None]
    ) -> Iterator[tuple[int, dict[str, Array]]]:
        """Each sample's number and its share of a run's outputs. One with no batch axis in `axes` goes whole to all."""
        shares = {
            name: [array] * self.slots if (axis := axes.get(name)) is None else np.split(array, self.slots, axis)
            for name, array in outputs.items()
        }
        for slot, number in enumerate(self.numbers):
            yield number, {name: parts[slot] for name, parts in shares.items()}


def keys_without_constants(sample: Mapping[str, Any], constants: Mapping[str, Array]) -> list[str]:
    """A sample's keys, less those of inputs that were fixed. It may hold those, with the same values."""
    fixed = {key: names[0] for key in sample if constants and (names := matching_names(key, constants))}
    for key, name in fixed.items():
        given, constant = np.ravel(sample[key]), constants[name].ravel()
        if not np.array_equal(given.astype(constant.dtype) if constant.dtype.kind == "f" else given, constant):
            summary = f"a sample has another value for input '{name}' than the constant that it was given."
            raise usage_error(summary, "use samples with that value, or without that input.")
    return [key for key in sample if key not in fixed]


class Samples:
    """Yields a `Batch` for each run, reading files as it goes. Its length is the number of samples."""

    def __init__(
        self,
        lines: list[Line],
        types: Mapping[str, TensorType],
        form: FileFormat,
        *,
        joins: bool,
        constants: Mapping[str, Array] | None = None,
    ) -> None:
        self._constants = constants or {}
        self._lines = lines
        self._types = types
        self._form = form
        self._joins = joins
        self._said: set[str] = set()
        overwrites.will_read(*{path for line in lines for path in line.paths.values()})

    def __len__(self) -> int:
        return len(self._lines)

    def any_joined(self) -> bool:
        """Whether several lines make one run anywhere."""
        batch_sizes = [declared.shape[0] for declared in self._types.values() if declared.shape]
        may_join = self._joins and all(isinstance(size, int) and size > 1 for size in batch_sizes)
        return may_join and any(batch.slots > 1 for batch in self)

    def __iter__(self) -> Iterator[Batch]:
        start = 0
        while start < len(self._lines):
            first, slots = self._read(self._lines[start], None)
            items = [first, *(self._read(line, slots)[0] for line in self._lines[start + 1 : start + slots])]
            with located(self._lines[start].place):
                inputs = first if slots == 1 else self._join(items, slots)
                bind_sizes(self._types, (array.shape for array in inputs.values()))
            yield Batch(inputs, range(start, start + len(items)), slots)
            start += len(items)

    def _read(self, line: Line, slots: int | None) -> tuple[dict[str, Array], int]:
        """A line's arrays, and how many such lines make a batch."""
        with located(line.place):
            arrays = {name: self._read_one(name, line.paths) for name in self._types}
            counts = {self._slots(self._types[name], array.shape) for name, array in arrays.items()}
            if len(counts | ({slots} if slots else set())) > 1:
                shapes = ", ".join(f"'{name}' {format_shape(array.shape)}" for name, array in arrays.items())
                raise QnnError(
                    ErrorCode.GRAPH_ERROR_INVALID_TENSOR,
                    "the files of one batch hold different numbers of items.",
                    f"this line has {shapes}.",
                    "put a whole batch in every file, or one item in every file; check their element type too.",
                )
        return arrays, max(counts, default=1)

    def _slots(self, expected: TensorType, shape: tuple[int, ...]) -> int:
        batch = expected.shape[0] if expected.shape else None
        partial = self._joins and isinstance(batch, int) and shape and 0 < shape[0] < batch and batch % shape[0] == 0
        return int(expected.shape[0]) // shape[0] if partial and fits(expected, (batch, *shape[1:])) else 1  # type: ignore[arg-type]

    def _join(self, items: list[dict[str, Array]], slots: int) -> dict[str, Array]:
        self._say(f"each file holds 1/{slots} of the model's batch, so every {slots} lines are joined into one run")
        joined = {}
        for name, first in items[0].items():
            if any(item[name].shape != first.shape for item in items):
                summary = f"the items of input '{name}' in one batch differ in shape."
                raise QnnError(ErrorCode.GRAPH_ERROR_INVALID_TENSOR, summary, remedy="pad them to one shape.")
            padding = [items[-1][name]] * (slots - len(items))
            joined[name] = np.concatenate([*(item[name] for item in items), *padding])
        return joined

    def _read_one(self, name: str, paths: Mapping[str, Path]) -> Array:
        path, expected = paths[name], self._types[name]
        subject = f"input '{name}' from '{path}'"
        array = self._from_archive(name, paths) if is_archive(path) else read_described(path)
        if array is not None:
            stored = expected.with_shape(self._form.file_shape(expected.shape))
            if self._joins and array.ndim == expected.rank - 1:
                array = array[None]
            if not fits(stored, array.shape) and self._slots(stored, array.shape) == 1:
                self._refuse_other_layout(subject, array.shape, expected)
            return stored_values(self._form.from_file(array), expected, subject)
        array = self._read_raw(name, path)
        try:
            return stored_values(array, expected, subject)
        except QnnError as error:
            remedy = f"a .raw file holds float32; if this one holds {expected.dtype}, pass --use_native_input_files."
            raise QnnError(error.code, error.summary, error.cause, remedy) from None

    def _refuse_other_layout(self, subject: str, shape: tuple[int, ...], expected: TensorType) -> None:
        if self._form.layout == "nhwc" and fits(expected, shape):
            cause, remedy = "it is already in the model's layout.", "leave out `--layout nhwc`."
        elif fits(expected.with_shape(FileFormat(layout="nhwc").file_shape(expected.shape)), shape):
            cause = "it looks channel-last (NHWC), and the input is channel-first (NCHW)."
            remedy = "pass `--layout nhwc`, or transpose the array."
        else:
            return
        summary = f"{subject} has the shape {format_shape(shape)}, and the model takes {expected}."
        raise QnnError(ErrorCode.GRAPH_ERROR_INVALID_TENSOR, summary, cause, remedy)

    def _from_archive(self, name: str, paths: Mapping[str, Path]) -> Array:
        path = paths[name]
        served = [other for other in self._types if paths[other] == path]
        with open_archive(path) as archive, located(f"'{path}'"):
            keys = keys_without_constants(archive, self._constants)
            if keys == [f"arr_{i}" for i in range(len(served))] and name not in keys:  # Saved with no names.
                return np.asarray(archive[keys[served.index(name)]])
            by_input = {find_name(key, self._types, "input"): key for key in keys}
            if len(by_input) < len(keys):
                raise usage_error(f"two of its arrays, {listed(keys)}, stand for one input.", "remove one of them.")
            if name not in by_input:
                check_names({}, {name: self._types[name]}, "input", complete=True)
            return np.asarray(archive[by_input[name]])

    def _read_raw(self, name: str, path: Path) -> Array:
        expected, size = self._types[name], path.stat().st_size
        stored = expected.with_shape(self._form.file_shape(expected.shape))
        element = self._form.element(expected.dtype)
        shape = None if size % element.itemsize else self._raw_shape(name, stored, size // element.itemsize)
        if shape is None:
            raise raw_size_error(path, size, f"input '{name}'", stored, self._form)
        array = np.fromfile(path, np.uint8 if element.kind == "b" else element).reshape(shape)
        if element == np.float32:
            self._require_float32(name, path, array, size_inferred=shape != stored.shape)
        return self._form.from_file(array)

    def _require_float32(self, name: str, path: Path, array: Array, *, size_inferred: bool) -> None:
        """Refuse a .raw file that float32 has rounded, or whose bytes are another type's."""
        expected = self._types[name]
        if expected.dtype.numpy.kind in "iu" and not expected.quantization:
            if not (inexact := array[np.abs(array) >= EXACT_INTEGERS]).size:
                return
            cause = f"it would hold {inexact[0]:.0f}, and float32 holds integers exactly only below 2^24."
            remedy = f"write it as {expected.dtype} and pass --use_native_input_files, or use .npy."
        elif size_inferred and (seeming := other_element_type(array)):
            cause = f"its bytes look like {seeming}, and as float32 would be {format_shape(array.shape)} other numbers."
            remedy = (
                "write it as float32, pass --use_native_input_files if it has the input's own type, or use .npy. "
                "If it is float32, give its sizes with --shape, or a whole batch in each file."
            )
        else:
            return
        summary = f"'{path}' cannot be read as float32 for input '{name}', {expected}."
        raise QnnError(ErrorCode.GRAPH_ERROR_INVALID_TENSOR, summary, cause, remedy)

    def _raw_shape(self, name: str, stored: TensorType, count: int) -> tuple[int, ...] | None:
        """The shape that a file of this many elements has, if it can be this input or a part of its batch."""
        shape = [size if isinstance(size, int) else 1 for size in stored.shape]
        whole = math.prod(shape)
        open_axes = [axis for axis, varies in enumerate(stored.dynamic) if varies]
        if len(open_axes) == 2 and open_axes[0] == 0:
            self._say(f"each .raw file of input '{name}', {stored}, is read as a batch of one; --shape sets another")
            del open_axes[0]
        if len(open_axes) > 1:
            raise QnnError(
                ErrorCode.GRAPH_ERROR_INVALID_TENSOR,
                f"a .raw file does not give the sizes of input '{name}', {stored}.",
                remedy=f"pass `--shape {name}={','.join(map(str, self._types[name].shape))}` in numbers, or use .npy.",
            )
        if open_axes and count and whole and count % whole == 0:
            shape[open_axes[0]] = count // whole
        elif shape and count and whole and count * shape[0] % whole == 0:
            shape[0] = count * shape[0] // whole
        usable = math.prod(shape) == count and (fits(stored, shape) or self._slots(stored, tuple(shape)) > 1)
        return tuple(shape) if usable else None

    def _say(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            log.warning(notice)
