"""Finds where each sample's share lies in the outputs of a run of joined lines.

Shapes cannot tell: a transposed or constant output may start with the batch's size, and a context binary has no graph
to trace. So the samples are moved on by one place, and the batch axis is the one along which an output moves too.
"""

import itertools
from collections.abc import Callable, Collection, Mapping

import numpy as np

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.dtypes import Array
from qnnkit.tooling.samples import Batch, Samples

Run = Callable[[Mapping[str, Array]], Mapping[str, Array]]

_BATCHES_TRIED = 8
_ROUNDING = 2e-3  # Of the largest value: a backend may add in another order at another place in the batch.


def find_batch_axes(samples: Samples, run: Run, whole_if_mixed: Collection[str] = ()) -> dict[str, int | None]:
    """Each output's batch axis, or `None` for one that is the same for every sample.

    An output that mixes the samples is refused, unless it is among `whole_if_mixed`. These runs advance the state of
    a graph that has any, so give them a graph of their own.
    """
    possible: dict[str, list[int | None]] = {}
    joined = (batch for batch in samples if batch.slots > 1)
    for batch in itertools.islice(joined, _BATCHES_TRIED):
        for name, axes in _possible_axes(batch, run).items():
            possible[name] = [axis for axis in possible.get(name, axes) if axis in axes]
            if not possible[name] and name not in whole_if_mixed:
                raise QnnError(
                    ErrorCode.GRAPH_ERROR_INVALID_TENSOR,
                    f"output '{name}' cannot be shared out among the {batch.slots} lines that make one run.",
                    "none of its axes follows the batch, so a sample would get the others' values.",
                    "put a whole batch in every file, or export the model with a batch of one.",
                )
        if all(len(axes) <= 1 for axes in possible.values()):
            break
    return {name: axes[0] if axes else None for name, axes in possible.items()}


def _possible_axes(batch: Batch, run: Run) -> dict[str, list[int | None]]:
    """What one batch leaves possible for each output, the likeliest first."""
    slots = batch.slots
    first, again = run(batch.inputs), run(batch.inputs)
    moved_inputs = {name: _moved(array, 0, slots) for name, array in batch.inputs.items()}
    samples_differ = not all(_agree(array, moved_inputs[name], 0) for name, array in batch.inputs.items())
    moved = run(moved_inputs)
    alone = run({name: np.concatenate([array[: len(array) // slots]] * slots) for name, array in batch.inputs.items()})
    possible: dict[str, list[int | None]] = {}
    for name, array in first.items():
        exact = [axis for axis, size in enumerate(array.shape) if size == slots]
        if not _agree(array, again.get(name), 0):  # Noise or state hides the movement, so only a plain shape will do.
            possible[name] = [*exact] if len(exact) == 1 else []
            continue
        multiples = [axis for axis, size in enumerate(array.shape) if size > slots and size % slots == 0]
        for tolerance in (0, _ROUNDING):
            axes = [a for a in exact + multiples if _agree(_moved(array, a, slots), moved.get(name), tolerance)]
            constant = all(_agree(array, other.get(name), tolerance) for other in (moved, alone))
            possible[name] = [*axes, None] if constant else [*axes]
            if constant and samples_differ and not exact:  # Such as four ones, which would also split in two.
                possible[name] = [None, *axes]
            if possible[name]:
                break
    return possible


def _moved(array: Array, axis: int, slots: int) -> Array:
    return np.roll(array, array.shape[axis] // slots, axis)


def _agree(expected: Array, actual: Array | None, tolerance: float) -> bool:
    if actual is None or expected.shape != actual.shape:
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(expected, actual)
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return np.allclose(expected, actual, rtol=0, atol=tolerance * largest, equal_nan=True)
