"""The tester notices wrong results, and a short fixed run finds none."""

import numpy as np
import pytest

from tools.differential.__main__ import main
from tools.differential.generation import random_graph
from tools.differential.judging import compare, shrink


def test_a_seed_gives_one_graph():
    assert random_graph(7)[1].model() == random_graph(7)[1].model() != random_graph(8)[1].model()


def test_most_outputs_that_are_a_fifth_off_are_noticed():
    outcomes = []
    for seed in range(20):
        _, graph = random_graph(seed, ["float", "qdq8", "qdq16"])
        assert compare(graph, graph.outputs).outcome == "right"
        spoilt = {
            name: np.asarray(y * 1.2 if y.dtype.kind == "f" else y == 0, y.dtype) for name, y in graph.outputs.items()
        }
        outcomes.append(compare(graph, spoilt).outcome)
    assert outcomes.count("wrong") >= 17


def test_a_failure_shrinks_to_the_step_at_fault():
    class WrongAtOneStep:
        def run(self, graph, soc):
            has_fault = any(step is culprit for step in graph.steps)
            return {name: y + 1e3 * has_fault for name, y in graph.outputs.items()}

    whole = next(graph for seed in range(99) if len((graph := random_graph(seed, ["float"])[1]).steps) > 3)
    culprit, runner = whole.steps[1], WrongAtOneStep()
    smallest, _ = shrink(runner, whole, None, compare(whole, runner.run(whole, None)))
    assert [step is culprit for step in smallest.steps] == [True]


def test_qualcomm_is_right_on_a_fixed_run(capsys):
    pytest.importorskip("onnxruntime_qnn")
    assert main(["--count", "100"]) == 0
    assert int(capsys.readouterr().out.splitlines()[-1].split()[0]) >= 90
