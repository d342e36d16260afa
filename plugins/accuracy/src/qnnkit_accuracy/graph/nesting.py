"""Looks into the bodies of If, Loop and Scan."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from qnnkit_accuracy.graph.topology import attribute
from qnnkit_onnx.api import OnnxGraph, OnnxNode

CHOICE = "Max"
"""The op that stands for a pick among several tensors: it is linear, and no larger than the largest."""


class Channel(NamedTuple):
    """The way of one value through a node and its bodies, as positions."""

    operand: int | None
    """Among the node's inputs, and among a body's."""
    result: int | None
    """Among a body's outputs."""
    output: int | None
    """Among the node's."""

    def tensors(self, node: OnnxNode) -> list[str]:
        """All that lie on it."""
        return [*self.entering(node), *self.parameters(node), *self.results(node), *self.leaving(node)]

    def entering(self, node: OnnxNode) -> list[str]:
        """The node's input, if it has one."""
        return [] if self.operand is None else [node.inputs[self.operand]]

    def parameters(self, node: OnnxNode) -> list[str]:
        """What the bodies call that input."""
        return [] if self.operand is None else [body.inputs[self.operand] for body in node.subgraphs]

    def results(self, node: OnnxNode) -> list[str]:
        """What the bodies give."""
        return [] if self.result is None else [body.outputs[self.result] for body in node.subgraphs]

    def leaving(self, node: OnnxNode) -> list[str]:
        """The node's output, if it has one."""
        return [] if self.output is None or not node.outputs[self.output] else [node.outputs[self.output]]


def channels(node: OnnxNode) -> list[Channel]:
    """Those of an If, a Loop or a Scan."""
    outputs = range(len(node.outputs))
    match node.qualified_op:
        case "If":
            return [Channel(None, k, k) for k in outputs]
        case "Loop":  # The count and the condition come first.
            return [Channel(k + 2 if k + 2 < len(node.inputs) else None, k + 1, k) for k in outputs]
        case "Scan":
            states = len(node.inputs) - attribute(node, "num_scan_inputs")
            scanned = [Channel(k, None, None) for k in range(states, len(node.inputs))]
            return [*(Channel(k if k < states else None, k, k) for k in outputs), *scanned]
    return []


def with_distinct_names(graph: OnnxGraph) -> OnnxGraph:
    """A graph whose inner nodes are named `outer/inner`, as sources are, and whose bodies share no tensor's name."""
    taken = set(_defined(graph))

    def distinct(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    def renamed_node(node: OnnxNode, name: str, new: Mapping[str, str]) -> OnnxNode:
        attributes = {
            key: replace(entry, value=renamed_body(entry.value, name, new))
            if isinstance(entry.value, OnnxGraph)
            else entry
            for key, entry in node.attributes.items()
        }
        inputs, outputs = _renamed(node.inputs, new), _renamed(node.outputs, new)
        return replace(node, name=name, inputs=inputs, outputs=outputs, attributes=attributes)

    def renamed_body(body: OnnxGraph, owner: str, outer: Mapping[str, str]) -> OnnxGraph:
        new = {**outer, **{name: distinct(name) for name in _defined(body)}}
        return OnnxGraph(
            _renamed(body.inputs, new),
            _renamed(body.outputs, new),
            {new[name]: stored for name, stored in body.constants.items()},
            tuple(renamed_node(node, f"{owner}/{node.name}", new) for node in body.nodes),
            frozenset(new.get(name, name) for name in body.needed),
            _renamed(body.captures, new),
        )

    nodes = (renamed_node(node, node.name, {}) if node.subgraphs else node for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def flattened(graph: OnnxGraph) -> OnnxGraph:
    """A graph with distinct names, its bodies in the place of their nodes. It is to be read, and cannot be run.

    A `CHOICE` stands wherever a channel picks one of several tensors, so a loop's state makes a cycle.
    """
    nodes: list[OnnxNode] = []
    constants, needed = dict(graph.constants), set(graph.needed)
    for node in graph.nodes:
        if not (ways := channels(node)):
            nodes.append(node)
            continue
        nodes += [
            _choice(node, [*way.entering(node), *way.results(node)], name)
            for way in ways
            for name in way.parameters(node)
        ]
        for body in map(flattened, node.subgraphs):
            nodes += body.nodes
            constants.update(body.constants)
            needed.update(body.needed)
        nodes += [_choice(node, way.results(node), name) for way in ways for name in way.leaving(node)]
    return replace(graph, nodes=tuple(nodes), constants=constants, needed=frozenset(needed))


def _choice(owner: OnnxNode, among: list[str], result: str) -> OnnxNode:
    return replace(owner, op_type=CHOICE, inputs=tuple(among), outputs=(result,), attributes={})


def _defined(graph: OnnxGraph) -> Iterator[str]:
    yield from (*graph.inputs, *graph.constants)
    yield from (name for node in graph.nodes for name in node.outputs if name)


def _renamed(names: tuple[str, ...], new: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(new.get(name, name) for name in names)
