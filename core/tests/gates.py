"""Graphs whose steps a test can watch and hold, so that order is tested without sleeping."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qnnkit
from qnnkit import Input, OpDef, OpPackage, QnnError, op, reference
from qnnkit.runtime import scheduler

BACKENDS = ["cpu", "htp"]
LIMIT = 30  # Seconds after which a test gives up. Nothing that passes waits for it.
X = {"x": np.zeros(2, np.float32)}


@op("Gates::Step")
class Step(OpDef):
    """Adds one."""

    x = Input()
    label: str


class Gate:
    def __init__(self):
        self._reached, self._open = threading.Event(), threading.Event()

    def __call__(self):
        self._reached.set()
        assert self._open.wait(LIMIT)

    def reached(self):
        assert self._reached.wait(LIMIT)

    def open(self):
        self._open.set()


class Stage:
    """A context, and the log of the steps that its graphs have started."""

    def __init__(self, backend, monkeypatch):
        self.log, self.actions = [], {}
        self.threads = ThreadPoolExecutor(8)
        self._asleep, self._changed, self._sleep = set(), threading.Condition(), scheduler._sleep
        monkeypatch.setattr(scheduler, "_sleep", self._watched_sleep)
        monkeypatch.setattr(scheduler, "PATIENCE", 10 * LIMIT)

        @reference(Step)
        def step(x, *, label):
            self.log.append(label)
            self.actions.get(label, lambda: None)()
            return x + 1

        self.backend = qnnkit.open_backend(backend, [OpPackage("Gates", ops=[Step], references=[step])])
        self.context = self.backend.create_context()

    def graph(self, labels, priority=None, context=None):
        graph = (context or self.context).create_graph(labels, priority=priority)
        tensor = graph.input("x", (2,))
        for label in labels.split():
            tensor = graph.op(Step, tensor, label=label, name=label)
        graph.output("y", tensor)
        graph.finalize()
        return graph

    def gate(self, label):
        return self.actions.setdefault(label, Gate())

    def hold(self, labels, priority=None, context=None, **options):
        """Start a new graph and hold it in its first step."""
        graph, gate = self.graph(labels, priority, context), self.gate(labels.split()[0])
        future = graph.execute_async(X, **options)
        gate.reached()
        return graph, gate, future

    def waiting(self, count):
        """Return once this many threads are waiting in the scheduler."""
        with self._changed:
            assert self._changed.wait_for(lambda: len(self._asleep) >= count, LIMIT)

    def close(self):
        for action in self.actions.values():
            if isinstance(action, Gate):
                action.open()
        self.backend.close()
        self.threads.shutdown()

    def _watched_sleep(self):
        with self._changed:
            self._asleep.add(threading.get_ident())
            self._changed.notify_all()
        try:
            self._sleep()
        finally:
            self._asleep.discard(threading.get_ident())


def relu_graph(context, shape=(4,), dtype=np.float32, name="relu", dynamic=None):
    graph = context.create_graph(name)
    graph.output("y", graph.op("Relu", graph.input("x", shape, dtype, dynamic=dynamic), name="act"))
    graph.finalize()
    return graph


@contextlib.contextmanager
def fails(code, match=None):
    with pytest.raises(QnnError, match=match) as caught:
        yield
    assert caught.value.code == code, caught.value
