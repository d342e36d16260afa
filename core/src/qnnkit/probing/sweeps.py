"""Spreads samples over an executor, and hands back what was measured, in order."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sized
from concurrent.futures import Executor, Future
from typing import TypeVar

from qnnkit.tooling import Batch, Progress

T = TypeVar("T")

_BATCHES_IN_A_TASK = 8  # They share the cost of preparing the model.
_TASKS_UNDER_WAY = max(16, 2 * (os.cpu_count() or 1))


def sweep(
    measure: Callable[..., T],
    batches: Iterable[Batch],
    executor: Executor | None,
    label: str,
    *,
    tasks_under_way: int = _TASKS_UNDER_WAY,
) -> Generator[T, None, None]:
    """What `measure` gives for each few batches, with a progress bar. The groups do not depend on the executor.

    It gets a list of batches. In this process it also gets `advance`, to call with each share of them that is done.
    """
    remaining = iter(batches)
    pending: deque[tuple[Future[T], int]] = deque()
    with Progress(label, len(batches) if isinstance(batches, Sized) else None) as bar:

        def collect(leaving: int) -> Generator[T, None, None]:
            while len(pending) > leaving:
                yield pending[0][0].result()
                bar.advance(pending.popleft()[1])

        try:
            while group := list(itertools.islice(remaining, _BATCHES_IN_A_TASK)):
                size = sum(len(batch.numbers) for batch in group)
                if executor is None:
                    yield measure(group, advance=lambda share, size=size: bar.advance(share * size))
                else:
                    pending.append((executor.submit(measure, group), size))
                    yield from collect(tasks_under_way - 1)
            yield from collect(0)
        finally:
            for future, _ in pending:
                future.cancel()
