import queue
import sys
import threading
from concurrent.futures import Future, wait

import numpy as np
import pytest

import qnnkit
import qnnkit_cpu
from qnnkit import Capability, ErrorCode, Plugins, Priority, hookimpl
from qnnkit.runtime import scheduler

from .gates import LIMIT, X, fails

LOW, NORMAL, HIGH = Priority.LOW, Priority.NORMAL, Priority.HIGH


def finish(*futures):
    return [future.result(LIMIT) for future in futures]


def test_priority_comes_from_the_context_unless_the_graph_has_its_own(stage):
    context = stage.backend.create_context(priority=LOW)
    follower, own = context.create_graph("follower"), context.create_graph("own", priority=HIGH)
    assert (follower.priority, own.priority) == (LOW, HIGH)
    context.priority = "normal_high"
    assert (follower.priority, own.priority) == (Priority.NORMAL_HIGH, HIGH)
    with fails(ErrorCode.GRAPH_ERROR_INVALID_ARGUMENT, "not a priority"):
        own.priority = 7


def test_waiting_work_runs_highest_first(stage):
    graphs = [stage.graph(each.name, each) for each in (LOW, Priority.NORMAL_HIGH, NORMAL)]
    _, gate, first = stage.hold("first", HIGH)
    futures = [graph.execute_async(X) for graph in graphs * 2]
    gate.open()
    finish(first, *futures)
    assert stage.log == ["first", "NORMAL_HIGH", "NORMAL_HIGH", "NORMAL", "NORMAL", "LOW", "LOW"]


def test_graphs_of_one_priority_start_in_order(stage):
    started = []

    class Recorded(dict):
        def __setitem__(self, lane, claim):
            started.append(lane.name)
            super().__setitem__(lane, claim)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduler, "_holders", Recorded())
        graphs = {name: stage.graph(name) for name in "abcde"}
        _, gate, first = stage.hold("first", HIGH)
        futures = [graphs[name].execute_async(X) for name in "dbeac"]
        gate.open()
        finish(first, *futures)
    assert started == ["first", *"dbeac"]


def test_synchronous_and_asynchronous_runs_share_one_queue(stage):
    graph, gate, first = stage.hold("a")
    outputs = {"y": np.zeros(2, np.float32)}
    futures = [graph.execute_async({"x": [10, 10]}, outputs)]
    futures.append(stage.threads.submit(graph.execute, {"x": [20, 20]}, outputs))
    stage.waiting(1)
    futures.append(graph.execute_async({"x": [30, 30]}, outputs))
    seen = []
    stage.actions["a"] = lambda: seen.append(outputs["y"][0])
    gate.open()
    finish(first, *futures)
    assert [*seen, outputs["y"][0]] == [0, 11, 21, 31]


@pytest.mark.parametrize("synchronous", [True, False])
def test_higher_priority_takes_over_at_the_next_step(stage, synchronous):
    low, low_gate = stage.graph("l1 l2", LOW), stage.gate("l1")
    slow = stage.threads.submit(low.execute, X) if synchronous else low.execute_async(X)
    low_gate.reached()
    _, high_gate, urgent = stage.hold("h1 h2", HIGH)
    low_gate.open()
    stage.waiting(1)
    high_gate.open()
    assert [each["y"][0] for each in finish(slow, urgent)] == [2, 2]
    assert stage.log == ["l1", "h1", "h2", "l2"]


def test_new_priority_applies_to_waiting_runs(stage):
    _, gate, held = stage.hold("held")
    graph = stage.graph("a", LOW)
    future = graph.execute_async(X)
    stage.waiting(1)
    assert stage.log == ["held"]
    graph.priority = HIGH
    finish(future)
    gate.open()
    finish(held)


def test_low_work_does_not_starve_and_then_gives_way_again(stage, monkeypatch):
    monkeypatch.setattr(scheduler, "PATIENCE", 0.01)
    monkeypatch.setattr(scheduler, "TURN", 10 * LIMIT)
    _, high_gate, urgent = stage.hold("h", HIGH)
    low, low_gate, slow = stage.hold("l1 l2", LOW)
    monkeypatch.setattr(scheduler, "PATIENCE", 10 * LIMIT)
    low._lane._turn.cancel()
    low._lane._end_turn()
    low_gate.open()
    stage.waiting(1)
    assert stage.log == ["h", "l1"]
    high_gate.open()
    finish(slow, urgent)


def test_graphs_of_one_priority_are_independent(stage):
    _, gate, held = stage.hold("held")
    other = stage.graph("other")
    assert other.execute(X)["y"][0] == other.execute_async(X).result(LIMIT)["y"][0] == 1
    assert not held.done()
    gate.open()


def test_full_queue_blocks_its_own_graph_only(stage):
    context = stage.backend.create_context(queue_depth=2)
    graph, gate, first = stage.hold("a", LOW, context)
    second = graph.execute_async(X)
    blocked = stage.threads.submit(graph.execute_async, X)
    stage.waiting(1)
    finish(stage.graph("b", HIGH, context).execute_async(X))
    assert not blocked.done()
    assert second.cancel()
    third = blocked.result(LIMIT)
    gate.open()
    finish(first, third)
    assert wait([second], LIMIT).done
    assert stage.log == ["a", "b", "a"]


def test_asynchronous_inputs_are_checked_and_taken_at_the_call(stage):
    graph, gate, first = stage.hold("a")
    with fails(ErrorCode.GRAPH_ERROR_INVALID_TENSOR):
        graph.execute_async({"x": np.zeros(3)})
    x = np.full(2, 5, np.float32)
    future = graph.execute_async({"x": x})
    x[:] = 0
    gate.open()
    assert isinstance(future, Future)
    assert finish(first, future)[1]["y"].tolist() == [6, 6]


def test_failed_run_fails_only_its_future(stage):
    graph = stage.graph("a")
    stage.actions["a"] = lambda: stage.actions.pop("a") and 1 / 0
    failed, fine = graph.execute_async(X), graph.execute_async(X)
    assert "ZeroDivisionError" in str(failed.exception(LIMIT))
    assert fine.result(LIMIT)["y"][0] == 1


@pytest.mark.parametrize(
    "action", [lambda graph: graph.execute(X), lambda graph: graph.execute_async(X).result(), qnnkit.Graph.close]
)
def test_callback_may_use_its_graph_while_more_is_queued(stage, action):
    graph, gate, first = stage.hold("a")
    second, done = graph.execute_async(X), queue.Queue()
    first.add_done_callback(lambda _: done.put(action(graph)))
    gate.open()
    done.get(timeout=LIMIT)
    assert wait([second], LIMIT).done


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_callback_that_ends_its_thread_strands_no_run(stage):
    graph, gate, first = stage.hold("a")
    second = graph.execute_async(X)
    first.add_done_callback(lambda _: sys.exit())
    gate.open()
    finish(second)


def test_kernel_may_run_another_graph_but_not_its_own(stage):
    outer, inner = stage.graph("outer", HIGH), stage.graph("inner", LOW)
    stage.actions["outer"] = lambda: inner.execute(X)
    finish(outer.execute_async(X))
    assert stage.log == ["outer", "inner"]
    for action in (lambda: outer.execute(X), stage.backend.close):
        stage.actions["outer"] = action
        with fails(ErrorCode.COMMON_ERROR_OPERATION_NOT_PERMITTED, "inside its own run"):
            outer.execute(X)
    assert not stage.backend.closed


def test_abort_stops_between_steps_and_trigger_waits_for_it(stage):
    signal = stage.backend.create_signal()
    graph, gate, future = stage.hold("a b", signal=signal)
    with fails(ErrorCode.GRAPH_ERROR_SIGNAL_IN_USE):
        graph.execute(X, signal=signal)
    triggered = stage.threads.submit(signal.trigger)
    stage.waiting(1)
    assert not triggered.done()
    gate.open()
    finish(triggered)
    assert future.exception(0).code == ErrorCode.GRAPH_ERROR_ABORTED
    assert stage.log == ["a"]
    with fails(ErrorCode.SIGNAL_ERROR_SIGNAL_IDLE):
        signal.trigger()
    assert graph.execute(X, signal=signal)["y"][0] == 2


def test_signals_end_queued_runs_at_once(stage):
    graph, gate, first = stage.hold("a")
    abort, timeout = stage.backend.create_signal(), stage.backend.create_signal(0.001)
    aborted = graph.execute_async(X, signal=abort)
    abort.trigger()
    assert aborted.exception(0).code == ErrorCode.GRAPH_ERROR_ABORTED
    with fails(ErrorCode.GRAPH_ERROR_TIMED_OUT):
        graph.execute(X, signal=timeout)
    with fails(ErrorCode.GRAPH_ERROR_TIMED_OUT):
        graph.execute_async(X, signal=timeout).result(LIMIT)
    gate.open()
    finish(first)
    assert stage.log == ["a"]


def test_timeout_stops_a_run_between_steps(stage):
    graph, signal = stage.graph("a b"), stage.backend.create_signal(0.2)
    stage.actions["a"] = lambda: [each.join() for each in threading.enumerate() if each.name == "qnnkit timer"]
    with fails(ErrorCode.GRAPH_ERROR_TIMED_OUT, "0.2 s"):
        graph.execute(X, signal=signal)
    assert "b" not in stage.log


def test_misused_signals(stage):
    with fails(ErrorCode.SIGNAL_ERROR_INCOMPATIBLE_SIGNAL_TYPE):
        stage.backend.create_signal(1).trigger()
    for timeout in (0, -1, float("nan"), "1"):
        with fails(ErrorCode.SIGNAL_ERROR_INVALID_ARGUMENT):
            stage.backend.create_signal(timeout)
    graph, signal = stage.graph("a"), stage.backend.create_signal()
    with fails(ErrorCode.GRAPH_ERROR_INVALID_ARGUMENT):
        graph.execute(X, signal=5)
    signal.close()
    with fails(ErrorCode.SIGNAL_ERROR_INVALID_HANDLE):
        graph.execute(X, signal=signal)


def test_closing_cancels_queued_runs_and_waits_for_the_running_step(stage):
    graph, gate, running = stage.hold("a b")
    queued = graph.execute_async(X)
    closing = stage.threads.submit(stage.backend.close)
    stage.waiting(1)
    assert not closing.done()
    gate.open()
    finish(closing)
    assert running.exception(0).code == queued.exception(0).code == ErrorCode.GRAPH_ERROR_ABORTED
    assert stage.log == ["a"]
    with fails(ErrorCode.GRAPH_ERROR_INVALID_HANDLE):
        graph.execute(X)


def test_capabilities_follow_what_the_driver_can_honour(stage):
    class Deaf(qnnkit_cpu.CpuDriver):
        name, polls_attention = "deaf", False

    plugin = type("plugin", (), {"qnnkit_backends": hookimpl(lambda: [Deaf])})
    with qnnkit.open_backend("deaf", plugins=Plugins([plugin])) as deaf:
        for always in (Capability.GRAPH_SUPPORT_PRIORITY_CONTROL, Capability.GRAPH_SUPPORT_ASYNC_EXECUTION):
            assert deaf.has_capability(always)
        assert stage.backend.has_capability(Capability.SIGNAL_SUPPORT_ABORT)
        with fails(ErrorCode.COMMON_ERROR_NOT_SUPPORTED, "SIGNAL_SUPPORT_ABORT"):
            deaf.create_signal()
