"""A program need not close what it opened."""

import subprocess
import sys

LEFT_OPEN = """
import qnnkit.extend

graph = qnnkit.open_backend("htp", threads=2).create_context().create_graph("left open")
graph.output("y", graph.op("Relu", graph.input("x", (4,))))
graph.finalize()
qnnkit.extend.Program.kept = lambda: graph  # Python's last collection finds it, after the modules have been cleared.
"""


def test_a_graph_may_outlive_the_modules():
    assert subprocess.run([sys.executable, "-c", LEFT_OPEN]).returncode == 0
