"""An ONNX graph's connections, and what its ops do to very large values."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

import numpy as np

from qnnkit import Array
from qnnkit_onnx.api import OnnxGraph, OnnxNode, Stored


def op_set(names: str) -> frozenset[str]:
    """Op types, written with spaces between them."""
    return frozenset(names.split())


MOVING = op_set("""
    Compress DepthToSpace Dropout Expand Flatten Gather GatherElements GatherND Identity Reshape Slice SpaceToDepth
    Split Squeeze Tile Transpose Trilu Unsqueeze
""")
"""They only select and arrange the elements of their first input."""
SATURATING = op_set("Erf HardSigmoid Sigmoid Tanh")
"""In float32 they give the same for infinity as for any value that float16 cannot hold."""
SIZE_READING = op_set("Shape Size")


class Topology:
    """Who computes and who reads each tensor of a model's main graph."""

    def __init__(self, graph: OnnxGraph) -> None:
        self.graph = graph
        self.nodes = graph.nodes
        self.outputs = frozenset(graph.outputs)
        self.producers = {name: node for node in graph.nodes for name in node.outputs if name}
        self.readers: defaultdict[str, list[OnnxNode]] = defaultdict(list)
        self.constants = {name: each.array for name, each in graph.constants.items() if each.array is not None}
        self._named = {node.name: node for node in graph.nodes}
        self._places = {node.name: place for place, node in enumerate(graph.nodes)}
        for node in graph.nodes:
            for name in dict.fromkeys(node.reads if node.op_type not in SIZE_READING else ()):
                self.readers[name].append(node)
            if node.op_type == "Constant" and (array := stated_value(node)) is not None:
                self.constants[node.outputs[0]] = array

    @property
    def is_quantized(self) -> bool:
        """Whether the model has fixed-point tensors."""
        return any("quantize" in node.op_type.lower() or node.op_type.startswith("QLinear") for node in self.nodes)

    def place(self, node: str | None) -> int:
        """A node's index in the order of execution. What has no node comes last."""
        return self._places.get(node or "", len(self._places))

    def owner(self, source: str) -> OnnxNode | None:
        """The node that a QNN node came from. Inside a function or subgraph its source is `outer/inner`."""
        while source and source not in self._named:
            source = source.rpartition("/")[0]
        return self._named.get(source)

    def node_at(self, tensor: str) -> OnnxNode | None:
        """The node that computes a tensor or, for an input or constant, the first that reads it."""
        return self.producers.get(tensor) or next(iter(self.readers[tensor]), None)

    def nearest_sources(self, known: Container[str]) -> dict[str, tuple[str, ...]]:
        """For each node's result, the known tensors that it is computed from, looking through the others."""
        sources: dict[str, tuple[str, ...]] = {}
        for node in self.nodes:
            reads = node.reads if node.op_type not in SIZE_READING else ()
            found = (each for name in reads for each in ((name,) if name in known else sources.get(name, ())))
            sources.update(dict.fromkeys(node.outputs, tuple(dict.fromkeys(found))))
        return sources

    def downstream(self, starts: Iterable[str], passes: Callable[[str], bool] = lambda _: True) -> Iterator[str]:
        """These tensors and what is computed from them. The search stops at one that does not pass."""
        pending = list(starts)
        seen = set(pending)
        yield from pending
        while pending:
            for name in (name for reader in self.readers[pending.pop()] for name in reader.outputs):
                if name and name not in seen:
                    seen.add(name)
                    yield name
                    if passes(name):
                        pending.append(name)

    def ending_in(self, ends: Container[str], carries: Callable[[OnnxNode, str], bool]) -> set[str]:
        """The tensors from which every path leads, through nodes that carry them, into one of these op types."""
        found: set[str] = set()

        def leads_there(reader: OnnxNode, name: str) -> bool:
            results = [each for each in reader.outputs if each in self.graph.needed]
            return reader.qualified_op in ends or (carries(reader, name) and found.issuperset(results))

        for name in (*reversed(self.producers), *self.graph.inputs, *self.graph.constants):
            if name not in self.outputs and all(leads_there(reader, name) for reader in self.readers[name]):
                found.add(name)
        return found


def attribute(node: OnnxNode, name: str, default: object = None) -> Any:
    """An attribute's value."""
    return node.attributes[name].value if name in node.attributes else default


def stated_value(node: OnnxNode) -> Array | None:
    """The array in a Constant's or ConstantOfShape's attributes."""
    if isinstance(stored := attribute(node, "value"), Stored):
        return stored.array
    numbers = attribute(node, "value_float", attribute(node, "value_floats"))
    return None if numbers is None else np.array(numbers, np.float32)
