"""What the core does for a third party's backend."""

import numpy as np
import pytest

import qnnkit
from qnnkit import Description, Flag, NodeInfo, Pass, QnnError, Quantization, Rule, rule
from qnnkit.extend import Driver, Executable


@rule(Pass.EARLY, Flag.RELAXED_PRECISION)
class SkipTanh(Rule):
    def match(self, g, x):
        return g.Tanh(x)

    def replace(self, g, x):
        return x


class Listing(Executable):
    def __init__(self, program):
        self.program = program
        self.inputs = {name: x.type for name, x in program.inputs.items()}
        self.outputs = {name: y.type for name, y in program.outputs.items()}

    def run(self, inputs, outputs, control):
        raise NotImplementedError

    def describe(self):
        return Description(tuple(NodeInfo.of(node, "none") for node in self.program))


class Lister(Driver):
    name = "lister"

    def prepare(self, program, options):
        self.simplify(program)
        self.apply_rules(program, [SkipTanh], options)
        self.decompose(program, self.supports)
        return Listing(program)

    def supports(self, node):
        in_floats = node.op_type in ("ReluMinMax", "ElementWiseAdd") and not node.out.quantization
        return in_floats or node.op_type in ("Relu", "Quantize", "Dequantize")


def prepared(build, *, relaxed=True, **declared):
    with qnnkit.open_backend(Lister) as backend:
        graph = backend.create_context().create_graph("graph", relaxed_precision=relaxed)
        graph.output("y", build(graph, graph.input("x", (2,), **declared)))
        graph.finalize()
        return [node.type for node in graph.describe().nodes]


def test_constants_are_folded_and_ops_decomposed():
    def build(g, x):
        return g.op("ElementWiseAdd", g.op("Relu6", x), g.op("Sigmoid", np.float32([1, 2])))

    assert prepared(build) == ["ReluMinMax", "ElementWiseAdd"]


def test_a_flagged_rule_follows_the_graphs_option_and_what_is_left_is_refused_by_name():
    def build(g, x):
        return g.op("Relu", g.op("Tanh", x, name="mine"))

    assert prepared(build) == ["Relu"]
    with pytest.raises(QnnError, match=r"'mine' \(Tanh\) cannot run on backend 'lister'"):
        prepared(build, relaxed=False)


def test_only_a_fixed_point_node_that_is_not_supported_is_computed_in_floats():
    types = prepared(lambda g, x: g.op("Relu6", g.op("Relu", x)), dtype="ufixed8", quantization=Quantization(0.5))
    assert types == ["Relu", "Dequantize", "ReluMinMax", "Quantize"]
