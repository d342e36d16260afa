"""Cuts an example as its op's `Tiling` allows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from qnnkit import Array, OpDef
from qnnkit_pytest.examples import Data, Example


def tiles(example: Example, op: type[OpDef], results: Sequence[Array]) -> Iterator[tuple[Example, Any]]:
    """For each axis that may be cut: the example for the output's second half, and the index of that half."""
    assert op.tiling
    assert len(results) == 1, "an op that tiles has one output"
    if not all(isinstance(given, Data | None) for given in example.inputs):
        return
    (output,) = results
    for from_end in range(op.tiling.whole_axes + 1, output.ndim + 1):
        size = output.shape[-from_end]
        half = (..., slice(size // 2, None), *[slice(None)] * (from_end - 1))
        inputs = []
        for position, (data, array) in enumerate(zip(example.leaves(), example.arrays(), strict=True)):
            is_named = op.slots[min(position, len(op.slots) - 1)].name in op.tiling.inputs
            is_cut = data and is_named and array.ndim >= from_end and array.shape[-from_end] == size
            part = array[half] if is_cut else array
            inputs.append(data and replace(data, shape=part.shape, values=part))
        if size > 1:
            yield Example(op, *inputs, **example.params), half
