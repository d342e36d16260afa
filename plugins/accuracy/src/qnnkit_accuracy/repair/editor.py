"""Rebuilds an ONNX model node by node, keeping track of the power of two by which each tensor is divided."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from qnnkit.dtypes import Array
from qnnkit_accuracy.topology import Topology
from qnnkit_onnx.structure import OnnxNode, domain_of

_WIDEST_STEP = 14  # 2 to this power, and its inverse, are normal float16 numbers.
_FREE_INITIALIZERS = 4  # From this IR version on, an initializer need not be an input too.


class Editor:
    """A tensor's version with exponent `e` holds its values divided by `2**e`."""

    def __init__(self, original: onnx.ModelProto, topology: Topology, constants: Mapping[str, Array]) -> None:
        self.opset = next(each.version for each in original.opset_import if not domain_of(each.domain))
        self.exponents: dict[str, int] = {}
        """The exponent with which each tensor is computed; 0 if it is absent."""
        self.inserted: list[onnx.NodeProto] = []
        self.folded: dict[str, int] = {}
        """The constants that were rescaled, each with one of its exponents."""
        self._original = original
        self._topology = topology
        self._constants = constants
        self._versions: dict[str, dict[int, str]] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._arrays: dict[str, tuple[Array, int]] = {}
        self._numbers: dict[float, str] = {}
        self._taken = set(_names_in(original.graph))
        captured = (name for node in topology.nodes for name in node.reads if name not in node.inputs)
        self._pinned = {*topology.outputs, *captured}

    def exponents_of(self, name: str) -> list[int]:
        """The versions of a tensor that exist so far."""
        return list(self._versions.get(name, {0: name}))

    def version(self, name: str, exponent: int) -> str:
        """The name of a tensor's version: a new constant or a product, if it does not exist yet."""
        versions = self._versions.setdefault(name, {0: name})
        if exponent in versions:
            return versions[exponent]
        if name in self._constants:
            versions[exponent] = self._fresh(f"{name}_scaled")
            self._arrays[versions[exponent]] = (self._constants[name], exponent)
            self.folded[name] = exponent
        else:
            own = self.exponents.get(name, 0)
            final = name if exponent == 0 and name in self._pinned else None
            versions[exponent] = self.shifted(versions[own], own - exponent, final)
        return versions[exponent]

    def shifted(self, tensor: str, power: int, result: str | None = None) -> str:
        """A tensor times `2**power`."""
        while power:
            step = max(-_WIDEST_STEP, min(power, _WIDEST_STEP))
            power -= step
            tensor = self.add("Mul", [tensor, self.number(2.0**step)], None if power else result)
        return tensor

    def number(self, value: float) -> str:
        """A float32 constant."""
        if value not in self._numbers:
            self._numbers[value] = self.constant(np.array(value, np.float32), f"constant_{value:g}")
        return self._numbers[value]

    def constant(self, array: Array, stem: str) -> str:
        """A new constant."""
        self._arrays[name := self._fresh(stem)] = (array, 0)
        return name

    def add(self, op_type: str, inputs: list[str], result: str | None = None, **attributes: Any) -> str:
        """Insert a node, and return its result's name."""
        result = result or self._fresh(f"{inputs[0]}_{op_type.lower()}")
        node = helper.make_node(op_type, inputs, [result], self._fresh(f"{inputs[0]}/Rescale{op_type}"), **attributes)
        self._nodes.append(node)
        self.inserted.append(node)
        return result

    def keep(self, node: OnnxNode, inputs: Iterable[str], exponents: Iterable[int], **attributes: Any) -> None:
        """Copy a node, with other inputs and attributes. Its results have these exponents."""
        twin = onnx.NodeProto()
        twin.CopyFrom(self._original.graph.node[node.position])
        twin.input[:] = inputs
        kept = [each for each in twin.attribute if each.name not in attributes]
        del twin.attribute[:]
        twin.attribute.extend([*kept, *(helper.make_attribute(*each) for each in attributes.items())])
        self._nodes.append(twin)
        scaled = [(i, name, e) for i, (name, e) in enumerate(zip(node.outputs, exponents, strict=True)) if name and e]
        for number, name, exponent in scaled:
            twin.output[number] = self._fresh(f"{name}_scaled") if name in self._pinned else name
            self.exponents[name], self._versions[name] = exponent, {exponent: twin.output[number]}
            if name in self._pinned:
                self.version(name, 0)

    def finish(self) -> onnx.ModelProto:
        """The new model. The original's initializers hold no data; the topology has it."""
        model = onnx.ModelProto()
        model.CopyFrom(self._original)
        model.ir_version = max(model.ir_version, _FREE_INITIALIZERS)
        graph, read = model.graph, self._pinned.union(*(node.input for node in self._nodes))
        del graph.node[:], graph.initializer[:]
        graph.node.extend(node for node in self._nodes if node.op_type != "Constant" or node.output[0] in read)
        for stored in self._original.graph.initializer:
            if stored.name in read:
                array = None if stored.data_type else self._constants[stored.name]
                graph.initializer.append(stored if array is None else numpy_helper.from_array(array, stored.name))
        for name, (array, exponent) in self._arrays.items():
            if name in read:
                scaled = np.asarray(np.ldexp(array, -exponent), array.dtype) if exponent else array
                graph.initializer.append(numpy_helper.from_array(scaled, name))
        # A default that a caller could override would no longer fit its rescaled neighbours.
        inputs = [each for each in graph.input if each.name in self._topology.graph.inputs]
        computed = {name for node in graph.node for name in node.output}
        described = [each for each in graph.value_info if each.name in computed]
        del graph.input[:], graph.value_info[:]
        graph.input.extend(inputs)
        graph.value_info.extend(described)
        return model

    def _fresh(self, stem: str) -> str:
        name, number = stem, 1
        while name in self._taken:
            name = f"{stem}_{(number := number + 1)}"
        self._taken.add(name)
        return name


def _names_in(graph: onnx.GraphProto) -> Iterable[str]:
    yield from (each.name for each in (*graph.input, *graph.initializer, *graph.node))
    for node in graph.node:
        yield from node.output
        yield from (name for each in node.attribute if each.HasField("g") for name in _names_in(each.g))


def power_text(exponent: int) -> str:
    """The factor `2**-exponent` as a list of changes shows it."""
    size = f"{2 ** abs(exponent)}" if abs(exponent) <= 16 else f"2^{abs(exponent)}"
    return size if math.copysign(1, exponent) < 0 else f"1/{size}"
