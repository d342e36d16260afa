"""The samples of a check."""

import itertools
from collections.abc import Iterable, Sized

from qnnkit.tooling import Batch, usage_error


def peek(batches: Iterable[Batch]) -> tuple[Batch, Iterable[Batch]]:
    """The first batch, and all of them."""
    remaining = iter(batches)
    if (first := next(remaining, None)) is None:
        raise usage_error("there are no samples.", "pass at least one, or no inputs at all to have one made up.")
    return first, batches if isinstance(batches, Sized) else itertools.chain([first], remaining)
