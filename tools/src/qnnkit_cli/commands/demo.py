"""`qnnkit demo`: the whole story in seconds, with no download."""

from argparse import ArgumentParser, Namespace

import numpy as np

from qnnkit import Backend, Graph, open_backend
from qnnkit.hookspecs import Command
from qnnkit_cli.terminal import Style, print_table, styled

_AGREEMENT_DB = 50


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "examples:\n  qnnkit demo"


def _run(arguments: Namespace) -> int:
    return 0 if _run_in_float16() else 1


def _run_in_float16() -> bool:
    print(styled("1. Run: a float32 graph, rewritten to float16", Style.HEADING), end="\n\n")
    inputs = {"x": np.random.default_rng(0).standard_normal((8, 64), np.float32)}
    with open_backend("htp", ["ReluFp16"]) as htp, open_backend("cpu", ["ReluFp16"]) as cpu:
        graph = _two_layers(htp)
        rows = [(node.type, node.outputs[0].type, node.kernel) for node in graph.describe().nodes]
        print_table(["op", "result", "kernel"], rows)
        actual, expected = graph.execute(inputs)["y"], _two_layers(cpu).execute(inputs)["y"]
    sqnr = 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))
    print("\nThe rules wrapped each op in casts, and cancelled all but the two at the edges.")
    print(f"The htp backend's C kernels agree with the cpu backend's float32 to {sqnr:.0f} dB.")
    return bool(sqnr >= _AGREEMENT_DB)


def _two_layers(backend: Backend) -> Graph:
    first, second = np.random.default_rng(1).standard_normal((2, 64, 64), np.float32) / 4
    graph = backend.create_context().create_graph("demo")
    x = graph.input("x", (8, 64), np.float32)
    hidden = graph.op("ReluFp16::Relu", graph.op("MatMul", x, first))
    graph.output("y", graph.op("ReluFp16::ReluX", graph.op("MatMul", hidden, second), x_val=6.0))
    graph.finalize()
    return graph


COMMAND = Command("demo", "run a small graph in float16, with no download", _add_arguments, _run)
