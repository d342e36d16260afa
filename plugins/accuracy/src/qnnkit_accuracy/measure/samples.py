"""The samples of a check: a look at the first, and one that is made up."""

import itertools
from collections.abc import Iterable, Mapping, Sized

import numpy as np

from qnnkit import Array, TensorType, sizes
from qnnkit.tooling import Batch, usage_error
from qnnkit_accuracy.graph.topology import MOVING, Topology, attribute

_IMAGE_SIDE, _CHANNELS, _LENGTH = 224, 3, 32


def peek(batches: Iterable[Batch]) -> tuple[Batch, Iterable[Batch]]:
    """The first batch, and all of them."""
    remaining = iter(batches)
    if (first := next(remaining, None)) is None:
        raise usage_error("there are no samples.", "pass at least one, or no inputs at all to have one made up.")
    return first, batches if isinstance(batches, Sized) else itertools.chain([first], remaining)


def make_up(types: Mapping[str, TensorType], topology: Topology) -> dict[str, Array]:
    """A plausible sample: normal noise, pixels, indices inside the tables that they select from, and open masks."""
    chosen: dict[sizes.Symbol, sizes.Size] = {}
    for declared in types.values():
        for axis, size in enumerate(declared.shape):
            usual = (1, _CHANNELS, _IMAGE_SIDE, _IMAGE_SIDE) if declared.rank == 4 else (1, *[_LENGTH] * declared.rank)
            for symbol in sizes.symbols_of(size):
                chosen.setdefault(symbol, usual[axis] if declared.rank > 1 else _LENGTH)
    random, sample = np.random.default_rng(0), {}
    for name, declared in types.items():
        shape, dtype = [*map(int, declared.substitute(chosen).shape)], declared.dtype.numpy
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
