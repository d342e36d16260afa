"""Finds the elements of any tensor that belong to padded positions: they change when only the padding does."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from qnnkit import Array
from qnnkit.tooling import Batch
from qnnkit_quantize.graph.layers import Network
from qnnkit_quantize.graph.outline import Sample


@dataclass(frozen=True)
class Padding:
    """The input that marks padded positions, and the value with which it does."""

    mask: str
    marker: float

    def repadded(self, sample: Sample) -> Sample | None:
        """The sample with its first real token at every padded position, if it has any."""
        mask = sample[self.mask]
        padded = (mask == self.marker).reshape(len(mask), -1)
        changed = dict(sample)
        for name, array in sample.items():
            if name != self.mask and array.shape[:2] == padded.shape:
                first = array[np.arange(len(array)), padded.argmin(axis=1)]
                changed[name] = np.where(padded.reshape(*padded.shape, *[1] * (array.ndim - 2)), first[:, None], array)
        return None if all(np.array_equal(changed[name], sample[name]) for name in sample) else changed


def unpadded(values: Array, repadded: Array | None) -> Array | None:
    """Where a tensor is the same in both runs; `None` if every element counts."""
    if repadded is None or repadded.shape != values.shape:
        return None
    same = values == repadded
    return same if same.any() and not same.all() else None


def find_padding(network: Network, batches: Iterable[Batch]) -> Padding | None:
    """An input that feeds the masks and has two values, if the model then ignores what lies under one of them."""
    outline = network.outline

    def is_not_looked_up(name: str) -> bool:
        node = outline.producers[name]
        return node.op_type != "Gather" or node.inputs[0] not in outline.constants

    feeding = (
        name
        for name in outline.model.inputs
        if not network.masked.isdisjoint(outline.downstream([name], is_not_looked_up))
    )
    candidates = sorted(feeding, key=lambda name: "mask" not in name.lower())
    for batch in batches if candidates else ():
        for name in list(candidates):
            mask = batch.inputs[name]
            if mask.ndim < 2 or mask.size != len(mask) * mask.shape[-1] or len(markers := np.unique(mask)) > 2:
                candidates.remove(name)
            elif len(markers) == 2:
                candidates.remove(name)
                for padding in (Padding(name, marker) for marker in markers.tolist()):
                    if _is_ignored(network, padding, batch.inputs):
                        return padding
        if not candidates:
            break
    return None


def _is_ignored(network: Network, padding: Padding, sample: Sample) -> bool:
    if (repadded := padding.repadded(sample)) is None:
        return False
    with network.outline.config.load(network.outline.model) as model:
        before, after = model.run(sample), model.run(repadded)
    floats = [(array, after[name]) for name, array in before.items() if array.dtype.kind == "f"]
    return bool(floats) and all(a.shape == b.shape and np.any((a == b) & (a != 0)) for a, b in floats)
