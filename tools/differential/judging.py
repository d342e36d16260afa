"""Runs a graph on a backend, decides whether the result is right, and shrinks a graph whose result is not."""

import multiprocessing
import os
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
import onnx

import qnnkit
from qnnkit import Array
from tools.differential.graphs import Graph

_SECONDS_PER_GRAPH = 15
_RMS_ERROR, _PEAK_ERROR = 10 ** (-30 / 20), 0.06
"""The errors allowed beyond those that rounding explains, as parts of an output's RMS and of its peak."""


class Verdict(NamedTuple):
    """`outcome` is "right", "refused", "wrong", "crashed" or "slow"."""

    outcome: str
    reason: str = ""


class Runner:
    """Runs graph after graph in one child process, as an application would, and starts another if that dies."""

    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._child: Any = None

    def run(self, graph: Graph, soc: str | None) -> Verdict | dict[str, Array]:
        """The outputs, or why there are none."""
        if self._child is None:
            processes = multiprocessing.get_context("spawn")
            self._pipe, far_end = processes.Pipe()
            self._child = processes.Process(target=_serve, args=(far_end, self._backend), daemon=True)
            self._child.start()
            far_end.close()
        self._pipe.send((graph.model().SerializeToString(), graph.inputs, soc))
        try:
            if self._pipe.poll(_SECONDS_PER_GRAPH):
                return self._pipe.recv()  # type: ignore[no-any-return]
            verdict = Verdict("slow", f"no answer in {_SECONDS_PER_GRAPH} s")
        except EOFError:
            verdict = Verdict("crashed", "the process died")
        self.close()
        return verdict

    def close(self) -> None:
        """End the child."""
        if self._child is not None:
            self._child.kill()
            self._child.join()
            self._child = None


def _serve(pipe: Connection, backend: str) -> None:
    for stream in (1, 2):  # The vendor's library prints.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    opened: list[qnnkit.Model] = []
    while True:
        model, inputs, soc = pipe.recv()
        try:
            opened.append(qnnkit.load(onnx.load_from_string(model), backend, soc=soc, threads=1))
            if len(opened) > 1:  # Only now: the library takes long to start again after its last graph is freed.
                opened.pop(0).close()
            pipe.send(dict(opened[-1].run(inputs)))
        except qnnkit.QnnError as error:
            is_our_bug = error.code == qnnkit.ErrorCode.GRAPH_ERROR_OPTIMIZATION_FAILED
            pipe.send(Verdict("crashed" if is_our_bug else "refused", f"{error.summary} {error.cause}"))
        except Exception as error:
            pipe.send(Verdict("crashed", repr(error)))


def judge(runner: Runner, graph: Graph, soc: str | None) -> Verdict:
    """Run a graph, and compare its outputs with ONNX Runtime's."""
    results = runner.run(graph, soc)
    return results if isinstance(results, Verdict) else compare(graph, results)


def compare(graph: Graph, results: Mapping[str, Array]) -> Verdict:
    """An element may be off by as much as rounding can move it, which noisy runs of the graph measure."""
    expected, rng = graph.outputs, np.random.default_rng(0)
    for name, wanted in expected.items():
        if (results[name].shape, results[name].dtype) != (wanted.shape, wanted.dtype):
            return Verdict("wrong", f"{name} is {results[name].dtype}{list(results[name].shape)}")
    spreads = {name: np.zeros(wanted.shape) for name, wanted in expected.items()}
    for runs in (0, 4, 16, 60):
        for _ in range(runs):
            for name, noisy in graph.noisy_outputs(rng).items():
                spreads[name] = np.maximum(spreads[name], _distance(noisy, expected[name]))
        faults = [_fault(name, results[name], expected[name], spreads[name]) for name in expected]
        if not any(faults):
            return Verdict("right")
    return Verdict("wrong", "; ".join(filter(None, faults)))


def _distance(a: Array, b: Array) -> Any:
    return np.nan_to_num(np.abs(a.astype(np.float64) - b), nan=np.inf, posinf=np.inf)


def _fault(name: str, result: Array, wanted: Array, spread: Array) -> str | None:
    error = _distance(result, wanted)
    if wanted.dtype.kind == "f":
        excess = np.where(error > 2 * spread, error - 2 * np.minimum(spread, 1e30), 0)
        rms, peak = np.sqrt(np.mean(np.square(wanted, dtype=np.float64))), np.abs(wanted).max()
        if np.sqrt(np.mean(excess**2)) <= _RMS_ERROR * rms + 1e-4 and excess.max() <= _PEAK_ERROR * peak + 1e-4:
            return None
    elif not (excess := np.where(spread > 0, 0, error)).any():
        return None
    worst = np.unravel_index(excess.argmax(), excess.shape)
    count = f"{np.count_nonzero(excess > excess.max() / 10)} of {excess.size}"
    return f"{name}{list(map(int, worst))} is {result[worst]:.5g}, not {wanted[worst]:.5g} ({count} are off)"


def shrink(runner: Runner, graph: Graph, soc: str | None, verdict: Verdict) -> tuple[Graph, Verdict]:
    """Drop steps for as long as the outcome stays the same."""
    position = len(graph.steps)
    while (position := position - 1) >= 0 and len(graph.steps) > 1:
        smaller = graph.without(position)
        if (found := judge(runner, smaller, soc)).outcome == verdict.outcome:
            graph, verdict = smaller, found
    return graph, verdict
