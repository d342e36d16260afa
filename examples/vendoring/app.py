"""An app that carries qnnkit in third_party/qnnkit and names its plugins itself. It saves a graph for main.c."""

import sys
from pathlib import Path

TREE = Path(__file__).parent / "third_party/qnnkit"
sys.path += [str(TREE / component / "src") for component in ("core", "backends/cpu", "backends/htp")]

import numpy as np  # noqa: E402

import qnnkit  # noqa: E402
import qnnkit_cpu  # noqa: E402
import qnnkit_htp  # noqa: E402

with qnnkit.open_backend("htp", plugins=qnnkit.Plugins([qnnkit_cpu, qnnkit_htp])) as backend:
    context = backend.create_context()
    graph = context.create_graph("layer")
    weights = np.float32([[1, 0], [2, -1], [3, -1]])
    graph.output("y", graph.op("Relu", graph.op("MatMul", graph.input("x", (1, 3)), graph.constant(weights))))
    graph.finalize()
    print(*graph.execute({"x": [[1, 2, 3]]})["y"][0])
    context.save(sys.argv[1])
