"""ONNX's graphs and functions as plain objects, with their names checked and their nodes in order."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

from qnnkit import Array
from qnnkit.extend import listed
from qnnkit_onnx.base.errors import InvalidModelError
from qnnkit_onnx.base.limits import MAX_NESTING, MAX_NODES
from qnnkit_onnx.reader.messages import as_onnx
from qnnkit_onnx.reader.tensors import Stored, TensorReader

if TYPE_CHECKING:
    from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto

CONTEXT_ATTRIBUTE = "ep_cache_context"
"""An EPContext node's binary, which is a string that is not text."""


class AttributeType(IntEnum):
    """ONNX's numbers for the usual kinds of attribute."""

    FLOAT = 1
    INT = 2
    STRING = 3
    TENSOR = 4
    GRAPH = 5
    FLOATS = 6
    INTS = 7
    STRINGS = 8
    SPARSE_TENSOR = 11


@dataclass(frozen=True)
class Attribute:
    """An attribute's value. In a function's body it may instead refer to one of the caller's."""

    message: AttributeProto
    value: Any

    @property
    def proto(self) -> AttributeProto:
        """Its message, in onnx's own class."""
        return as_onnx(self.message)


@dataclass(frozen=True, eq=False)
class OnnxNode:
    """One node. An input or output that is left out has an empty name."""

    name: str
    """Its own name if that is unique; otherwise its name or op, and its position in the file."""
    position: int
    domain: str
    op_type: str
    overload: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute]

    @property
    def subgraphs(self) -> list[OnnxGraph]:
        """The graphs among its attributes."""
        return [each.value for each in self.attributes.values() if isinstance(each.value, OnnxGraph)]

    @property
    def reads(self) -> list[str]:
        """Its inputs, and what its subgraphs take from outside."""
        reads = [*filter(None, self.inputs)]
        for body in self.subgraphs if self.attributes else ():
            reads += body.captures
        return reads

    @property
    def qualified_op(self) -> str:
        """`"Relu"`, or `"Domain::Op"`."""
        return f"{self.domain}::{self.op_type}" if self.domain else self.op_type


@dataclass(frozen=True, eq=False)
class OnnxGraph:
    """A graph or a function's body."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, Stored]
    nodes: tuple[OnnxNode, ...]
    """Those that the outputs depend on, each after the ones it reads."""
    needed: frozenset[str]
    """The tensors that the outputs depend on."""
    captures: tuple[str, ...]
    """The tensors that it takes from an enclosing graph."""

    def between(self, given: Collection[str], outputs: Sequence[str]) -> OnnxGraph:
        """The part that computes some tensors from others. Its inputs are those of `given` that it reads."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if any(name in needed and name not in given for name in node.outputs):
                needed.update(node.reads)
                nodes.append(node)
        constants = {name: stored for name, stored in self.constants.items() if name in needed}
        inputs = tuple(name for name in given if name in needed)
        return OnnxGraph(inputs, tuple(outputs), constants, tuple(reversed(nodes)), frozenset(needed), ())


@dataclass(frozen=True, eq=False)
class Function:
    """A model's local function, or the body by which ONNX defines an op."""

    body: OnnxGraph
    opsets: Mapping[str, int]
    defaults: Mapping[str, Attribute]


Functions: TypeAlias = Mapping[tuple[str, str, str], Function]
"""By domain, name and overload."""


def check_expansion(graph: OnnxGraph, functions: Functions) -> None:
    """Refuse a model whose functions, once inlined, would nest too deeply or make too many nodes."""

    @cache
    def size(graph: OnnxGraph, depth: int) -> int:
        if depth > MAX_NESTING:
            raise InvalidModelError(f"its functions nest deeper than the limit of {MAX_NESTING}.", "flatten them.")
        called = [functions.get((node.domain, node.op_type, node.overload)) for node in graph.nodes]
        bodies = [*(each.body for each in called if each), *(body for node in graph.nodes for body in node.subgraphs)]
        return len(graph.nodes) + sum(size(body, depth + 1) for body in bodies)

    if size(graph, 0) > MAX_NODES:
        raise InvalidModelError(f"it expands past the limit of {MAX_NODES:,} nodes.", "split it.")


def domain_of(domain: str) -> str:
    """ONNX's own domain has two spellings."""
    return "" if domain == "ai.onnx" else text(domain)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain."""
    return {domain_of(each.domain): each.version for each in imports}


def text(value: str | bytes) -> str:
    """Protobuf hands over bytes where a string is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


class Parser:
    """Turns one model's messages into the objects above."""

    def __init__(self, tensors: TensorReader) -> None:
        self._tensors = tensors

    def main_graph(self, proto: GraphProto, weights: Mapping[int, Array]) -> OnnxGraph:
        """The model's graph, given the weights that were lifted out of it."""
        return _closed(self._graph(proto, weights, depth=0))

    def function(self, proto: FunctionProto) -> Function:
        """A function."""
        inputs, nodes = [*map(text, proto.input)], self._nodes(proto.node, depth=1)
        defined = {*inputs, *(name for node in nodes for name in node.outputs)}
        # A body need not compute the optional outputs that its caller does not ask for.
        body = _linked(inputs, [name if name in defined else "" for name in map(text, proto.output)], {}, nodes)
        return Function(_closed(body), opsets_of(proto.opset_import), self.attributes(proto.attribute_proto, depth=1))

    def attributes(self, protos: Iterable[AttributeProto], depth: int) -> dict[str, Attribute]:
        """Attributes by name."""
        return {text(proto.name): Attribute(proto, self._value(proto, depth)) for proto in protos}

    def _graph(self, proto: GraphProto, weights: Mapping[int, Array], depth: int) -> OnnxGraph:
        if depth > MAX_NESTING:
            raise InvalidModelError(f"its subgraphs nest deeper than the limit of {MAX_NESTING}.", "flatten them.")
        stored = [(each.name, self._tensors.dense(each, weights.get(i))) for i, each in enumerate(proto.initializer)]
        stored += [(each.values.name, self._tensors.sparse(each)) for each in proto.sparse_initializer]
        _check_unique(name for name, _ in stored)
        constants = {text(name): tensor for name, tensor in stored}
        inputs = [text(each.name) for each in proto.input if text(each.name) not in constants]
        return _linked(inputs, [text(each.name) for each in proto.output], constants, self._nodes(proto.node, depth))

    def _nodes(self, protos: Sequence[NodeProto], depth: int) -> list[OnnxNode]:
        if len(protos) > MAX_NODES:
            raise InvalidModelError(f"it has {len(protos):,} nodes, and the limit is {MAX_NODES:,}.", "split it.")
        return [
            OnnxNode(
                name,
                position,
                domain_of(proto.domain),
                text(proto.op_type),
                text(proto.overload),
                tuple(map(text, proto.input)),
                tuple(map(text, proto.output)),
                self.attributes(proto.attribute, depth),
            )
            for position, (proto, name) in enumerate(zip(protos, node_names(protos), strict=True))
        ]

    def _value(self, proto: AttributeProto, depth: int) -> Any:
        if proto.ref_attr_name:
            return None
        match proto.type:
            case AttributeType.TENSOR:
                return self._tensors.dense(proto.t)
            case AttributeType.INT:
                return proto.i
            case AttributeType.INTS:
                return tuple(proto.ints)
            case AttributeType.FLOAT:
                return proto.f
            case AttributeType.FLOATS:
                return tuple(proto.floats)
            case AttributeType.STRING:
                return proto.s if proto.name == CONTEXT_ATTRIBUTE else text(proto.s)
            case AttributeType.STRINGS:
                return tuple(map(text, proto.strings))
            case AttributeType.GRAPH:
                return self._graph(proto.g, {}, depth + 1)
            case AttributeType.SPARSE_TENSOR:
                return self._tensors.sparse(as_onnx(proto).sparse_tensor)
        from onnx.helper import get_attribute_value

        value = get_attribute_value(as_onnx(proto))
        return tuple(value) if isinstance(value, list) else value


def node_names(protos: Sequence[NodeProto]) -> list[str]:
    """A distinct name for each of a graph's nodes: the one that QNN nodes, messages and profiles carry."""
    taken = {text(proto.name) for proto in protos}
    names: dict[str, None] = {}
    for position, proto in enumerate(protos):
        name = text(proto.name)
        if not name or name in names:
            name = f"{name or text(proto.op_type)}_{position}"
            while name in taken:
                name += "_"
            taken.add(name)
        names[name] = None
    return list(names)


def _linked(
    inputs: Sequence[str], outputs: Sequence[str], constants: Mapping[str, Stored], nodes: Sequence[OnnxNode]
) -> OnnxGraph:
    defined = _check_unique([*inputs, *constants, *(name for node in nodes for name in node.outputs if name)])
    needed, live = dict.fromkeys(filter(None, outputs)), []
    for node in reversed(_sorted(nodes)):
        if not needed.keys().isdisjoint(node.outputs):
            needed.update(dict.fromkeys(node.reads))
            live.append(node)
    captures = tuple(name for name in needed if name not in defined)
    return OnnxGraph(tuple(inputs), tuple(outputs), constants, tuple(reversed(live)), frozenset(needed), captures)


def _check_unique(names: Iterable[str]) -> set[str]:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise InvalidModelError(f"it defines the tensor '{name}' twice.", "give each tensor a name of its own.")
        seen.add(name)
    return seen


def _closed(graph: OnnxGraph) -> OnnxGraph:
    if graph.captures:
        readers = [node.name for node in graph.nodes if not set(node.reads).isdisjoint(graph.captures[:12])]
        where = f"node {listed(readers, limit=5)}" if readers else "the graph's outputs"
        raise InvalidModelError(f"nothing defines the tensor {listed(graph.captures)}, read by {where}.")
    return graph


def _sorted(nodes: Sequence[OnnxNode]) -> list[OnnxNode]:
    """The file's order, changed only where an editing tool left a node ahead of its inputs."""
    producers = {name: node.position for node in nodes for name in node.outputs if name}
    waiting = [{producers[name] for name in node.reads if name in producers} for node in nodes]
    if all(max(sources, default=-1) < position for position, sources in enumerate(waiting)):
        return list(nodes)
    readers: list[list[int]] = [[] for _ in nodes]
    for position, sources in enumerate(waiting):
        for source in sources:
            readers[source].append(position)
    ready, order = [position for position, sources in enumerate(waiting) if not sources], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for reader in readers[done]:
            waiting[reader].remove(done)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        raise InvalidModelError(f"its nodes form a cycle: {listed(nodes[i].name for i in _cycle(waiting))}.")
    return [nodes[position] for position in order]


def _cycle(waiting: Sequence[set[int]]) -> list[int]:
    """Every node that still waits does so for another such node, so following them comes round."""
    path: dict[int, int] = {}
    position = next(position for position, sources in enumerate(waiting) if sources)
    while position not in path:
        path[position] = len(path)
        position = min(waiting[position])
    return list(path)[path[position] :][::-1]
