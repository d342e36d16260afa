"""Samples for a user who has given none."""

import contextlib
from collections.abc import Mapping

import numpy as np

from qnnkit import ops, sizes
from qnnkit.base.errors import QnnError
from qnnkit.ir.dtypes import Array
from qnnkit.ir.program import Node, Tensor
from qnnkit.ir.tensor_type import TensorType
from qnnkit.packages.catalog import Catalog
from qnnkit.plugin.importers import SourceModel

_IMAGE, _LENGTH = (1, 3, 224, 224), 32
_SMALL_INTEGERS = (1, 8)


def make_up_sample(
    model: SourceModel, catalog: Catalog, types: Mapping[str, TensorType], *, varied: bool = False
) -> dict[str, Array]:
    """A plausible sample: normal noise, pixels, indices inside the tables that they select from, and open masks.

    Other integers are 1, which suits most uses. A `varied` sample has several, and floats between 0 and 1.
    """
    types = _with_usual_sizes(types)
    tensors: Mapping[str, Tensor] = {}
    with contextlib.suppress(QnnError):  # An input's value may decide the graph. Any real fault shows later.
        tensors = model.build(catalog, types).inputs
    random, sample = np.random.default_rng(int(varied)), {}
    for name, declared in types.items():
        shape, dtype = [*map(int, declared.shape)], declared.dtype.numpy
        readers = _readers(tensors[name]) if name in tensors else []
        if "mask" in name.lower():
            added = dtype.kind == "f" and all(isinstance(node, ops.ElementWiseAdd) for node in readers)
            values = np.full(shape, not added)
        elif dtype.kind == "f":
            values = _floats(random, shape, readers, varied=varied)
        elif count := _table_length(readers) or (256 if dtype == np.uint8 else 0):
            values = random.integers(0, min(count, 2 if dtype.kind == "b" else np.iinfo(dtype).max), shape)
        elif varied and readers:
            values = random.integers(*((0, 2) if dtype.kind == "b" else _SMALL_INTEGERS), shape)
        else:
            values = np.ones(shape)
        sample[name] = np.asarray(values, dtype)
    return sample


def _with_usual_sizes(types: Mapping[str, TensorType]) -> dict[str, TensorType]:
    chosen: dict[sizes.Symbol, sizes.Size] = {}
    for declared in types.values():
        usual = {1: (_LENGTH,), 4: _IMAGE}.get(declared.rank, (1, *[_LENGTH] * declared.rank))
        for size, usual_size in zip(declared.shape, usual, strict=False):
            for symbol in sizes.symbols_of(size):
                chosen.setdefault(symbol, usual_size)
    return {name: declared.substitute(chosen) for name, declared in types.items()}


def _floats(random: np.random.Generator, shape: list[int], readers: list[Node], *, varied: bool) -> Array:
    for node in readers:
        if isinstance(node, ops.Quantize):  # Its encoding tells what the model was calibrated on.
            shares = random.uniform(0.25, 0.75, shape) if varied else np.clip(random.normal(0.5, 0.125, shape), 0, 1)
            lowest, highest = node.dtype.limits
            stored = lowest + shares * (highest - lowest)
            return np.asarray((stored + node.quantization.offset[0]) * node.quantization.scale[0])
    return np.asarray(random.uniform(0.05, 1, shape) if varied else random.standard_normal(shape))


def _readers(tensor: Tensor) -> list[Node]:
    """The nodes that read an input's values, also once those are rearranged or, if integers, computed with."""
    found, pending, seen = dict[Node, None](), [tensor], {tensor}
    while pending:
        current = pending.pop()
        for node in current.consumers:
            selects = getattr(node, "indices", None) is current
            rearranges = node.moves_data or isinstance(node, ops.Cast)
            if selects or not (rearranges or (current.dtype.is_integer and node.out.dtype.is_integer)):
                found[node] = None
            else:
                pending += [result for result in node.outputs if result not in seen]
                seen.update(node.outputs)
    return list(found)


def _table_length(readers: list[Node]) -> int:
    """The length of the shortest axis that these nodes select from, or 0."""
    gathers = [node for node in readers if isinstance(node, ops.Gather | ops.GatherElements)]
    return min((size for node in gathers if isinstance(size := node.x.shape[node.axis], int)), default=0)
