import contextlib
import ctypes
import gc
import os
import random
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import qnnkit
from qnnkit import ErrorCode, Priority, QnnError
from qnnkit.runtime import scheduler

from .gates import BACKENDS, LIMIT, X, relu_graph

CLEAN_ERRORS = {
    ErrorCode.GRAPH_ERROR_INVALID_HANDLE,
    ErrorCode.GRAPH_ERROR_ABORTED,
    ErrorCode.CONTEXT_ERROR_INVALID_HANDLE,
    ErrorCode.SIGNAL_ERROR_SIGNAL_IDLE,
}


@pytest.fixture
def ctrl_c():
    """A test that was started in the background inherits an ignored SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(2e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize("context", ["htp"], indirect=True)
def test_eight_threads_mix_runs_priorities_and_closes(context, frequent_switches):
    backend = context.backend
    graphs = [relu_graph(backend.create_context(queue_depth=3)) for _ in range(4)]

    def work(seed):
        chooser, right, abort = random.Random(seed), 0, backend.create_signal()
        for _ in range(1250):
            slot, roll = chooser.randrange(4), chooser.random()
            graph, x = graphs[slot], np.float32([chooser.randint(-99, 99) for _ in range(4)])
            try:
                if roll < 0.01:
                    # Replaced first, so that each close can fail at most one call in each other thread.
                    graphs[slot] = relu_graph(backend.create_context(queue_depth=3))
                    chooser.choice([graph, graph.context, graph.context.device]).close()
                elif roll < 0.15:
                    graph.priority = chooser.choice(list(Priority))
                elif roll < 0.2:
                    future = graph.execute_async({"x": x}, signal=abort)
                    with contextlib.suppress(QnnError):
                        abort.trigger()
                    assert future.result(LIMIT)["y"].tolist() == np.maximum(x, 0).tolist()
                elif roll < 0.25:
                    graph.execute_async({"x": x}).cancel()
                else:
                    result = graph.execute({"x": x}) if roll < 0.7 else graph.execute_async({"x": x}).result(LIMIT)
                    assert result["y"].tolist() == np.maximum(x, 0).tolist()
                    right += 1
            except QnnError as error:
                assert error.code in CLEAN_ERRORS, error
        return right

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(work, range(8), timeout=4 * LIMIT)) > 6000
    backend.close()
    assert not scheduler._holders
    assert not scheduler._queues


def test_threads_build_one_graph_together(context, frequent_switches):
    graph = context.create_graph("shared")

    def build(i):
        tensor = graph.input(f"x{i}", (2,))
        for _ in range(20):
            tensor = graph.op("ElementWiseAdd", tensor, graph.constant([1.0, 2.0]))
        graph.output(f"y{i}", tensor)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(build, range(8)))
    graph.finalize()
    results = graph.execute({f"x{i}": [i, i] for i in range(8)})
    assert {name: y.tolist() for name, y in results.items()} == {f"y{i}": [i + 20, i + 40] for i in range(8)}


def test_ctrl_c_interrupts_a_run_and_a_wait(stage, ctrl_c):
    graph = stage.graph("a b")
    stage.actions["a"] = lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        graph.execute(X)
    stage.actions.clear()
    _, gate, held = stage.hold("held", Priority.HIGH)
    stage.threads.submit(lambda: (stage.waiting(1), signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        graph.execute(X)
    gate.open()
    held.result(LIMIT)
    assert graph.execute(X)["y"][0] == 2
    assert stage.log == ["a", "held", "a", "b"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_is_not_held_up_by_its_parents_runs(stage):
    abort = stage.backend.create_signal()
    graph, gate, held = stage.hold("a", Priority.HIGH, signal=abort)
    low = stage.graph("b", Priority.LOW)
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(LIMIT)
            stage.actions.clear()
            assert low.execute(X)["y"][0] == graph.execute_async(X, signal=abort).result()["y"][0] == 1
            with pytest.raises(QnnError, match="parent process"):
                held.result()
            stage.backend.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    gate.open()
    assert held.result(LIMIT)["y"][0] == 1


def test_long_run_in_c_pauses_aborts_and_hears_ctrl_c(stage, ctrl_c):
    # A trillion operations on one thread: no machine ends this run before it is stopped.
    with qnnkit.open_backend("htp", threads=1) as backend:
        graph, abort = backend.create_context().create_graph("long"), backend.create_signal()
        tensor = graph.input("x", (1024, 1024))
        for _ in range(500):
            tensor = graph.op("MatMul", tensor, tensor)
        graph.output("y", tensor)
        graph.finalize()
        inputs = {"x": np.eye(1024, dtype=np.float32)}

        def started():
            while graph._lane not in scheduler._holders:
                os.sched_yield()

        future = graph.execute_async(inputs, signal=abort)
        started()
        _, gate, urgent = stage.hold("urgent", Priority.HIGH)
        stage.waiting(1)
        abort.trigger()
        assert future.exception(0).code == ErrorCode.GRAPH_ERROR_ABORTED
        gate.open()
        urgent.result(LIMIT)
        stage.threads.submit(lambda: (started(), os.kill(os.getpid(), signal.SIGINT)))
        with pytest.raises(KeyboardInterrupt):
            graph.execute(inputs)


def test_idle_graph_keeps_no_thread(stage):
    graph, gate, future = stage.hold("a")
    (worker,) = [each for each in threading.enumerate() if each.name == f"qnnkit {graph.name}"]
    gate.open()
    future.result(LIMIT)
    worker.join(LIMIT)
    assert not worker.is_alive()


def usage():
    # Python's attribute cache keeps up to 4,096 names alive, as many as their addresses happen to allow.
    sys._clear_type_cache()
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = type("Mallinfo", (ctypes.Structure,), {"_fields_": [("counts", ctypes.c_int * 10)]})
    counts = mallinfo().counts
    return {
        "descriptors": len(list(Path("/proc/self/fd").iterdir())),
        "mappings": Path("/proc/self/maps").read_text().count("memfd:"),
        "threads": len(list(Path("/proc/self/task").iterdir())),
        "objects": sys.getallocatedblocks(),
        "bytes": counts[4] + counts[7],  # Mapped, and on the heap.
    }


def test_ten_thousand_cycles_of_create_run_and_close_leak_nothing():
    with qnnkit.open_backend("htp") as lasting:
        context = lasting.create_context()
        binary = relu_graph(context, (2,)).context.to_bytes()

        def cycle(i):
            if i % 25:  # Most cycles load their graph, since preparing one takes milliseconds.
                with lasting.load_context(binary) as loaded:
                    loaded.graph("relu").execute(X)
            elif i % 100:
                with relu_graph(context, (2,), name=f"graph {i}") as graph:
                    graph.execute(X)
            else:
                with qnnkit.open_backend(BACKENDS[i // 100 % 2], threads=2) as backend:
                    graph = relu_graph(backend.create_context(), (2,))
                    outputs = {"y": graph.context.allocate((2,), np.float32)}
                    graph.execute_async(X, outputs, profile=backend.create_profile()).result(LIMIT)

        for i in range(200):
            cycle(i)
        before = usage()
        for i in range(10_000):
            cycle(i)
        growth = {kind: count - before[kind] for kind, count in usage().items()}
        assert all(count <= {"objects": 100, "bytes": 100_000}.get(kind, 0) for kind, count in growth.items()), growth
