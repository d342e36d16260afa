"""A plan whose steps are gone reads memory that nothing wrote. It must find zeros, not what the process freed."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from qnnkit_htp.execution.executable import HostExecutable
from qnnkit_htp.execution.output_pool import OutputPool

from .graphs import finalized, normal

STEP_COUNT = 7  # The place of that word in a plan.


def last_step_alone(plan):
    words = plan.words.tolist()
    first = 8 + 3 * words[4] + words[5]
    for _ in range(words[6]):
        first += 3 + words[first + 2]
    last = first
    for _ in plan.steps[1:]:
        last += 6 + sum(words[last + 1 : last + 5])
    words[STEP_COUNT] = 1
    return dataclasses.replace(plan, words=np.int64(words[:first] + words[last:]), steps=plan.steps[-1:])


@pytest.mark.parametrize("size", [300, 20_000, 100_000])
def test_the_arena_starts_as_zeros(htp, size):
    x = normal(0, size, 2)
    graph = finalized(htp, lambda g, x: g.op("CumulativeSum", g.op("Softmax", x), axis=1), x)
    plan = last_step_alone(graph._finalized().executable.plan)
    for _ in range(4):
        executable = HostExecutable(plan, None, htp.driver.machine)
        freed = [np.full(x.size * factor, 7, np.float32) for factor in (1, 1, 2, 4)]
        del freed
        (y,) = executable.run([x], {}, None).values()
        assert not y.any()
        executable.close()


def test_what_a_loaded_plan_leaves_of_an_output_is_zeros(htp, monkeypatch):
    x = normal(0, 50)
    plan = finalized(htp, lambda g, x: g.op("Softmax", x), x)._finalized().executable.plan
    executable = HostExecutable(plan, None, htp.driver.machine)
    executable.run([x], {}, None)  # Its result is freed at once.
    monkeypatch.setattr(
        "qnnkit_htp.execution.executable.lib", SimpleNamespace(qk_graph_run=lambda *_: 0)
    )  # Writes nothing.
    (y,) = executable.run([x], {}, None).values()
    assert not y.any()


def test_an_output_is_reused_only_once_no_view_of_it_is_left():
    pool = OutputPool((300, 300), np.dtype(np.float32))
    first = pool.take()
    assert not first.any()
    first[:] = 1
    row = first.T[5]
    del first
    assert not np.shares_memory(row, pool.take())
    held = pool.take()
    del row
    assert pool.take().all()
    assert not held.any()
