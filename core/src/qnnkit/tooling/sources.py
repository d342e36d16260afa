"""Finds the samples in whatever a user gives as inputs: arrays, files, folders or an input list."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qnnkit.base import files
from qnnkit.base.errors import usage_error
from qnnkit.ir.binding import InputChecker
from qnnkit.ir.dtypes import Array
from qnnkit.ir.tensor_type import TensorType
from qnnkit.tooling.input_lists import Entry, Line, assign, parse_input_list
from qnnkit.tooling.samples import Batch, Samples, keys_without_constants
from qnnkit.tooling.tensor_files import FileFormat, is_archive

Types = Mapping[str, TensorType]
Constants = Mapping[str, Array] | None


@dataclass(frozen=True)
class InputList:
    """One of qnn-net-run's lists, whatever its name ends in."""

    path: str


def read_samples(
    inputs: object, types: Types, form: FileFormat | None = None, constants: Constants = None
) -> Iterable[Batch]:
    """The batches in a dict of arrays, an iterable of such dicts, paths as for `read_inputs`, or an input list.

    They can be read as often as `inputs` can, and have a length if it has.
    A sample may also hold the inputs that have become `constants`, with those values.
    """
    if isinstance(inputs, InputList):
        return read_input_list(inputs.path, types, form, constants)
    if isinstance(inputs, Mapping | str | os.PathLike):
        inputs = [inputs]
    if isinstance(inputs, np.ndarray) or not isinstance(inputs, Iterable):
        summary = f"a {type(inputs).__name__} is not a set of samples."
        raise usage_error(summary, "pass a dict of arrays by name, several such dicts, or paths.")
    if isinstance(inputs, Sequence) and inputs and all(isinstance(item, str | os.PathLike) for item in inputs):
        return read_inputs(inputs, types, form, constants)
    return (_Counted if isinstance(inputs, Sized) else _Converted)(inputs, types, form, constants)


def read_input_list(
    path: files.PathLike, types: Types, form: FileFormat | None = None, constants: Constants = None
) -> Samples:
    """The samples of one of qnn-net-run's input lists, for inputs of these types."""
    return Samples(parse_input_list(path, list(types)), types, form or FileFormat(), joins=True, constants=constants)


def read_inputs(
    words: Sequence[files.PathLike], types: Types, form: FileFormat | None = None, constants: Constants = None
) -> Samples:
    """The samples that `--inputs` names.

    Each .npz file, and each folder of ONNX's `input_N.pb` files, is a sample; another folder holds samples. Other
    files make one sample together, as `NAME=FILE` or in the inputs' order. A lone .txt file is an input list.
    """
    entries = [_entry(os.fspath(word)) for word in words]
    paths = [Path(os.path.expanduser(text)) for name, text in entries if name is None]  # noqa: PTH111
    groups = [entries]
    if paths and len(paths) == len(entries):
        if len(paths) == 1 and paths[0].suffix.lower() == ".txt":
            return read_input_list(paths[0], types, form, constants)
        if all(map(is_archive, paths)) or any(map(os.path.isdir, paths)):
            groups = [group for path in paths for group in _samples_at(path)]
    lines = [Line("", assign(group, list(types))) for group in groups]
    return Samples(lines, types, form or FileFormat(), joins=False, constants=constants)


def _entry(word: str) -> Entry:
    name, sign, path = word.partition(":=" if ":=" in word else "=")
    return (name, path) if sign and not os.path.lexists(word) else (None, word)


def _samples_at(path: Path) -> list[list[Entry]]:
    """In a folder: ONNX's test data; or else each .npz and folder of test data; or else each tensor file."""
    if not path.is_dir():
        return [[(None, str(path))]]
    children = sorted((child for child in path.iterdir() if not child.name.startswith(".")), key=_natural_order)
    if test_data := [child for child in children if re.fullmatch(r"input_[0-9]+\.pb", child.name)]:
        return [[(None, str(child)) for child in test_data]]
    whole = [child for child in children if is_archive(child) or (child / "input_0.pb").exists()]
    if found := whole or [child for child in children if child.suffix.lower() in (".npy", ".raw", ".pb")]:
        return [group for child in found for group in _samples_at(child)]
    raise usage_error(f"the folder '{path}' holds no samples.", "put a .npz file in it for each.")


def _natural_order(path: Path) -> list[str | int]:
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"([0-9]+)", path.name))]


class _Converted:
    """Samples that become batches as they are needed."""

    def __init__(self, items: Iterable[object], types: Types, form: FileFormat | None, constants: Constants) -> None:
        self._constants = constants
        self._items = items
        self._types = types
        self._form = form

    def __iter__(self) -> Iterator[Batch]:
        for number, item in enumerate(self._items):
            if isinstance(item, str | os.PathLike):
                inputs = next(iter(read_inputs([item], self._types, self._form, self._constants))).inputs
            else:
                if self._constants and isinstance(item, Mapping):
                    item = {key: item[key] for key in keys_without_constants(item, self._constants)}
                arrays = InputChecker(self._types).check(item)  # type: ignore[arg-type]
                # A generator may fill the same buffer again before this sample has run.
                inputs = {name: array.copy() for name, array in zip(self._types, arrays, strict=True)}
            yield Batch(inputs, range(number, number + 1))


class _Counted(_Converted):
    def __len__(self) -> int:
        return len(self._items)  # type: ignore[arg-type]
