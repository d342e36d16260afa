"""The library's threads do not survive a fork."""

import subprocess
import sys

import pytest

pytest.importorskip("onnxruntime_qnn")

PROGRAM = """
import os, signal, sys
import qnnkit

def prepared():
    graph = qnnkit.open_backend("qualcomm").create_context().create_graph("relu")
    graph.output("y", graph.op("Relu", graph.input("x", (2,))))
    graph.finalize()
    return graph

def outcome(graph):
    try:
        return graph().execute({"x": [-1, 2]})["y"].round(3).tolist()
    except qnnkit.QnnError as error:
        return "refused" if "spawn" in error.remedy else error

def in_child(graph, expected):
    if not (child := os.fork()):
        signal.alarm(20)
        sys.exit(outcome(graph) != expected)
    assert os.waitpid(child, 0)[1] == 0

qnnkit.open_backend("qualcomm").close()
in_child(prepared, [0, 2])
inherited = prepared()
assert outcome(lambda: inherited) == [0, 2]
in_child(lambda: inherited, "refused")
in_child(prepared, "refused")
assert outcome(lambda: inherited) == [0, 2]
"""


def test_a_forked_child_works_or_is_refused_and_can_exit():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, timeout=90)
