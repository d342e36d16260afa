"""The samples of a check: arrays, files or folders that the user gives, or made-up ones."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qnnkit import Array, ErrorCode, QnnError, TensorType, sizes
from qnnkit.extend import InputChecker
from qnnkit.tooling import Batch, FileFormat, read_input_list, read_inputs
from qnnkit_accuracy.graph.topology import MOVING, Topology, attribute

_IMAGE_SIDE, _CHANNELS, _LENGTH = 224, 3, 32


@dataclass(frozen=True)
class InputList:
    """One of qnn-net-run's lists, whatever its name ends in."""

    path: str


class _Converted:
    """Samples that become batches as they are needed, as often as their source can be read."""

    def __init__(self, items: Iterable[object], types: Mapping[str, TensorType], form: FileFormat) -> None:
        self._items = items
        self._types = types
        self._form = form

    def __iter__(self) -> Iterator[Batch]:
        for number, item in enumerate(self._items):
            if isinstance(item, str | os.PathLike):
                inputs = next(iter(read_inputs([item], self._types, self._form))).inputs
            else:
                arrays = InputChecker(self._types).check(item)  # type: ignore[arg-type]
                # A generator may fill the same buffer again before this sample has run.
                inputs = {name: array.copy() for name, array in zip(self._types, arrays, strict=True)}
            yield Batch(inputs, range(number, number + 1))


class _Counted(_Converted):
    def __len__(self) -> int:
        return len(self._items)  # type: ignore[arg-type]


def batches_of(inputs: object, types: Mapping[str, TensorType], form: FileFormat, *, rereads: bool) -> Iterable[Batch]:
    """The batches of whatever `check` takes as `inputs`. If it `rereads` them, an iterator's are kept."""
    if isinstance(inputs, InputList):
        return read_input_list(inputs.path, types, form)
    if isinstance(inputs, Mapping | str | os.PathLike):
        inputs = [inputs]
    if isinstance(inputs, np.ndarray) or not isinstance(inputs, Iterable):
        summary = f"a {type(inputs).__name__} is not a set of samples."
        raise _unusable(summary, "pass a dict of arrays by name, several such dicts, or paths.")
    if isinstance(inputs, Sequence) and inputs and all(isinstance(each, str | os.PathLike) for each in inputs):
        paths = [Path(each).expanduser() for each in inputs]
        if len(paths) == 1 and paths[0].suffix.lower() == ".txt":
            return read_input_list(paths[0], types, form)
        if not any(path.is_dir() for path in paths):
            return read_inputs(inputs, types, form)
        inputs = [sample for path in paths for sample in _samples_in(path)]
    batches = (_Counted if isinstance(inputs, Sized) else _Converted)(inputs, types, form)
    return list(batches) if rereads and isinstance(inputs, Iterator) else batches


def peek(batches: Iterable[Batch]) -> tuple[Batch, Iterable[Batch]]:
    """The first batch, and all of them."""
    remaining = iter(batches)
    if (first := next(remaining, None)) is None:
        raise _unusable("there are no samples.", "pass at least one, or no inputs at all to have one made up.")
    return first, batches if isinstance(batches, Sized) else itertools.chain([first], remaining)


def _samples_in(path: Path) -> list[Path]:
    """Each .npz, or folder of ONNX's test data; failing those, each tensor file."""
    if not path.is_dir() or any(path.glob("input_0.*b")):
        return [path]
    entries = sorted((each for each in path.iterdir() if not each.name.startswith(".")), key=_in_natural_order)
    whole = [each for each in entries if each.suffix.lower() == ".npz" or any(each.glob("input_0.*"))]
    if found := whole or [each for each in entries if each.suffix.lower() in (".npy", ".raw", ".pb")]:
        return found
    raise _unusable(f"the folder '{path}' holds no samples.", "put a .npz file in it for each.")


def _in_natural_order(path: Path) -> list[str | int]:
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"([0-9]+)", path.name))]


def _unusable(summary: str, remedy: str) -> QnnError:
    return QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, summary, remedy=remedy)


def make_up(types: Mapping[str, TensorType], topology: Topology) -> dict[str, Array]:
    """A plausible sample: normal noise, pixels, indices inside the tables that they select from, and open masks."""
    chosen: dict[sizes.Symbol, sizes.Size] = {}
    for each in types.values():
        for axis, size in enumerate(each.shape):
            usual = (1, _CHANNELS, _IMAGE_SIDE, _IMAGE_SIDE) if each.rank == 4 else (1, *[_LENGTH] * each.rank)
            for symbol in sizes.symbols_of(size):
                chosen.setdefault(symbol, usual[axis] if each.rank > 1 else _LENGTH)
    random, sample = np.random.default_rng(0), {}
    for name, each in types.items():
        shape, dtype = [*map(int, each.substitute(chosen).shape)], each.dtype.numpy
        if "mask" in name.lower():
            added = dtype.kind == "f" and all(reader.op_type == "Add" for reader in topology.readers[name])
            sample[name] = np.full(shape, not added, dtype)
        elif dtype.kind == "f":
            sample[name] = np.asarray(random.standard_normal(shape), dtype)
        elif count := _table_length(name, topology) or (256 if dtype == np.uint8 else 0):
            sample[name] = np.asarray(random.integers(0, min(count, np.iinfo(dtype).max), shape), dtype)
        else:
            sample[name] = np.ones(shape, dtype)
    return sample


def _table_length(name: str, topology: Topology) -> int:
    """The length of the shortest constant that an input gives indices for, or 0."""

    def only_moved(tensor: str) -> bool:
        node = topology.producers[tensor]
        return node.op_type in MOVING | {"Cast"} and node.inputs[0] not in topology.constants

    lengths = [
        table.shape[attribute(node, "axis", 0)]
        for tensor in topology.downstream([name], only_moved)
        if (node := topology.producers.get(tensor)) and node.op_type == "Gather"
        if (table := topology.constants.get(node.inputs[0])) is not None
    ]
    return min(lengths, default=0)
