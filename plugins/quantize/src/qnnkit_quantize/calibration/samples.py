"""Divides the samples into those that calibrate and those that judge the result."""

import contextlib
import pickle
import tempfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qnnkit.tooling import Batch, usage_error

_MOST_HELD_OUT = 32


@dataclass(frozen=True)
class Subset:
    """Some batches, which are read again whenever they are needed. Its length is the number of samples."""

    batches: Iterable[Batch]
    places: Collection[int]
    samples: int

    def __iter__(self) -> Iterator[Batch]:
        return (batch for place, batch in enumerate(self.batches) if place in self.places)

    def __len__(self) -> int:
        return self.samples


def divide(batches: Iterable[Batch], one_in: int) -> tuple[Subset, Subset]:
    """The batches that calibrate, and one in every few that are held out. A lone batch has to be both."""
    sizes = []
    for batch in batches:
        sizes.append(len(batch.numbers))
        for name, array in batch.inputs.items():
            if array.dtype.kind == "f" and np.isnan(array).any():
                raise usage_error(f"input '{name}' holds NaN in sample {batch.numbers[0]}.", "leave that sample out.")
    if not sizes:
        raise usage_error("there are no samples.", "pass some real inputs; 32 are usually enough.")
    count = min(max(len(sizes) // one_in, 1), _MOST_HELD_OUT)
    held_out = {(2 * number + 1) * len(sizes) // (2 * count) for number in range(count)}
    calibrating = set(range(len(sizes))) - held_out or held_out
    first, second = (
        Subset(batches, places, sum(sizes[place] for place in places)) for places in (calibrating, held_out)
    )
    return first, second


@contextlib.contextmanager
def spooled(batches: Iterable[Batch]) -> Iterator[Iterable[Batch]]:
    """Batches that can be read only once, kept in a private folder so that they can be read again."""
    with tempfile.TemporaryDirectory(prefix="qnnkit-") as folder:
        paths = []
        for number, batch in enumerate(batches):
            paths.append(Path(folder, str(number)))
            paths[-1].write_bytes(pickle.dumps(batch))
        yield _Spool(paths)


@dataclass(frozen=True)
class _Spool:
    paths: list[Path]

    def __iter__(self) -> Iterator[Batch]:
        return (pickle.loads(path.read_bytes()) for path in self.paths)
