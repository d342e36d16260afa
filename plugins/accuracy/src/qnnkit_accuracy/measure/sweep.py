"""Spreads samples over an executor, and merges what comes back."""

import itertools
import os
from collections import deque
from collections.abc import Iterable, Sized
from concurrent.futures import Executor, Future

from qnnkit.tooling import Batch, Progress
from qnnkit_accuracy.measure.measuring import Job, measure
from qnnkit_accuracy.measure.survey import Statistics

_SAMPLES_IN_A_TASK = 8  # They share the cost of preparing the model.
_TASKS_UNDER_WAY = max(16, 2 * (os.cpu_count() or 1))


def sweep(job: Job, batches: Iterable[Batch], executor: Executor | None, label: str) -> tuple[Statistics, int]:
    """The statistics of all the samples, and their number. Only a few are read ahead."""
    statistics, count, remaining = Statistics(), 0, iter(batches)
    pending: deque[tuple[Future[Statistics], int]] = deque()
    with Progress(label, len(batches) if isinstance(batches, Sized) else None) as bar:

        def collect(leaving: int) -> None:
            while len(pending) > leaving:
                future, size = pending.popleft()
                statistics.absorb(future.result())
                bar.advance(size)

        try:
            while some := list(itertools.islice(remaining, _SAMPLES_IN_A_TASK)):
                count += (size := sum(len(batch.numbers) for batch in some))
                if executor is None:
                    statistics.absorb(measure(job, some, bar.advance))
                else:
                    pending.append((executor.submit(measure, job, some), size))
                    collect(_TASKS_UNDER_WAY - 1)
            collect(0)
        finally:
            for future, _ in pending:
                future.cancel()
    return statistics, count
