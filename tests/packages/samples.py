"""A small op, and the shortest way from a package to a finalized graph."""

import numpy as np

import qnnkit
from qnnkit import Input, OpDef, OpPackage, op, reference

X = np.float32([[-2, -1, 0], [1, 2, 3]])


@op("Sample::Scale")
class Scale(OpDef):
    x = Input()
    gain: float = 2


@reference(Scale)
def scale(x, gain):
    return x * gain


def package(*kernels, rules=(), ops=(Scale,)):
    return OpPackage("Sample", ops=ops, references=[scale] if Scale in ops else [], kernels=kernels, rules=rules)


def finalized(packages, build=lambda g, x: g.op(Scale, x, name="mine"), *, backend="htp", relaxed=False, **declared):
    graph = qnnkit.open_backend(backend, packages).create_context().create_graph("graph", relaxed_precision=relaxed)
    results = build(graph, graph.input("x", **{"shape": X.shape} | declared))
    for name, tensor in (results if isinstance(results, dict) else {"y": results}).items():
        graph.output(name, tensor)
    graph.finalize()
    return graph


def kernels_of(graph):
    return [node.kernel for node in graph.describe().nodes]
