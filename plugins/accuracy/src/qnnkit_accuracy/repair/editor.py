"""Rebuilds an ONNX model node by node, keeping track of the power of two by which each tensor is divided."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from qnnkit import Array, DType
from qnnkit_onnx.api import OnnxGraph, OnnxNode, domain_of

_WIDEST_STEP = 14  # 2 to this power, and its inverse, are normal float16 numbers.
_FREE_INITIALIZERS = 4  # From this IR version on, an initializer need not be an input too.
_COPYING = ("Cast", "CastLike", "Identity")


class NoRepairError(Exception):
    """Says why no rescaling can help."""


@dataclass
class _Scope:
    """The main graph or a body, and the tensors that a node in it can read."""

    original: onnx.GraphProto
    graph: OnnxGraph
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    versions: dict[str, dict[int, str]] = field(default_factory=dict)
    casts: dict[tuple[str, DType], str] = field(default_factory=dict)
    """The first cast of a tensor to each type."""


class Editor:
    """A tensor's version with exponent `e` holds its values divided by `2**e`."""

    def __init__(
        self, original: onnx.ModelProto, graph: OnnxGraph, constants: Mapping[str, Array], types: Mapping[str, DType]
    ) -> None:
        self.opset = next(each.version for each in original.opset_import if not domain_of(each.domain))
        self.exponents: dict[str, int] = {}
        """The exponent with which each tensor is computed; 0 if it is absent."""
        self.inserted: list[onnx.NodeProto] = []
        self.folded: dict[tuple[str, int], str] = {}
        """The version of each constant that was rescaled."""
        self._original = original
        self._stored = constants
        listed = {declared.name for declared in original.graph.input}
        self._defaults = listed.intersection(graph.constants) if original.ir_version >= _FREE_INITIALIZERS else set()
        self.constants = {name: array for name, array in constants.items() if name not in self._defaults}
        """Those that no caller can override: an input's default is not one."""
        self._types = types
        self._scopes = [_Scope(original.graph, graph)]
        self._originals: dict[str, str] = {}
        """For a copy of a tensor, the first with its values and type. They share their further versions."""
        self._arrays: dict[str, tuple[Array, int]] = {}
        self._numbers: dict[tuple[float, DType], str] = {}
        self._taken = {*_names_in(original.graph), *types}
        self._outputs = frozenset(graph.outputs)

    @property
    def _scope(self) -> _Scope:
        return self._scopes[-1]

    def is_constant(self, name: str) -> bool:
        """Whether a factor can be folded into a tensor."""
        return self._originals.get(name, name) in self.constants

    def is_exact(self, name: str, exponent: int) -> bool:
        """Whether a version keeps every digit. A float16 constant's small values have none to spare."""
        array = self.constants.get(self._originals.get(name, name))
        if array is None or array.dtype != np.float16 or exponent <= 0:
            return True
        return bool(np.array_equal(np.ldexp(np.ldexp(array, -exponent), exponent), array))

    def exponents_of(self, name: str) -> list[int]:
        """The versions of a tensor that a run computes so far."""
        return [*self._versions(name), *self._versions(self._originals.get(name, name))]

    def version(self, name: str, exponent: int) -> str:
        """The name of a tensor's version: a new constant or a product, if it does not exist yet."""
        versions = self._versions(name)
        if exponent in versions:
            return versions[exponent]
        if name in self._originals:
            return self.version(self._originals[name], exponent)
        if name in self.constants:
            if (name, exponent) not in self.folded:
                self.folded[name, exponent] = self.constant(self.constants[name], f"{name}_scaled", exponent)
            return self.folded[name, exponent]
        own = self.exponents.get(name, 0)
        versions[exponent] = self.shifted(versions[own], own - exponent, self._types[name])
        return versions[exponent]

    def shifted(self, tensor: str, power: int, dtype: DType, result: str | None = None) -> str:
        """A tensor times `2**power`."""
        while power:
            step = max(-_WIDEST_STEP, min(power, _WIDEST_STEP))
            power -= step
            tensor = self.add("Mul", [tensor, self.number(2.0**step, dtype)], None if power else result)
        return tensor

    def number(self, value: float, dtype: DType) -> str:
        """A scalar constant."""
        if (value, dtype) not in self._numbers:
            self._numbers[value, dtype] = self.constant(np.array(value, dtype.numpy), f"constant_{value:g}")
        return self._numbers[value, dtype]

    def constant(self, array: Array, stem: str, exponent: int = 0) -> str:
        """A new constant."""
        self._arrays[name := self.fresh(stem)] = (array, exponent)
        return name

    def fresh(self, stem: str) -> str:
        """A name that nothing has."""
        name, number = stem, 1
        while name in self._taken:
            name = f"{stem}_{(number := number + 1)}"
        self._taken.add(name)
        return name

    def add(self, op_type: str, inputs: list[str], result: str | None = None, **attributes: Any) -> str:
        """Insert a node, and return its result's name."""
        result = result or self.fresh(f"{inputs[0]}_{op_type.lower()}")
        node = helper.make_node(op_type, inputs, [result], self.fresh(f"{inputs[0]}/Rescale{op_type}"), **attributes)
        self._scope.nodes.append(node)
        self.inserted.append(node)
        return result

    def keep(self, node: OnnxNode, inputs: Iterable[str], exponents: Iterable[int], **attributes: Any) -> None:
        """Copy a node, with other inputs and attributes. Its results have these exponents."""
        duplicate = onnx.NodeProto()
        duplicate.CopyFrom(self._scope.original.node[node.position])
        duplicate.input[:], duplicate.output[:] = inputs, node.outputs
        kept = [each for each in duplicate.attribute if each.name not in attributes]
        del duplicate.attribute[:]
        duplicate.attribute.extend([*kept, *(helper.make_attribute(*each) for each in attributes.items())])
        self._scope.nodes.append(duplicate)
        for number, (name, exponent) in enumerate(zip(node.outputs, exponents, strict=True)):
            if name and exponent:
                duplicate.output[number] = self.fresh(f"{name}_scaled") if name in self._outputs else name
                self.define(name, duplicate.output[number], exponent)
        if node.qualified_op in _COPYING and self._types.keys() >= {node.inputs[0], node.outputs[0]}:
            self._note_copy(node.inputs[0], node.outputs[0])

    def define(self, name: str, version: str, exponent: int) -> None:
        """Say that a tensor is computed as this version. An output's name goes to its true values."""
        self._scope.versions[name] = {exponent: version}
        if exponent:
            self.exponents[name] = exponent
        if name in self._outputs:
            dtype = self._types[name]
            true = self.shifted(version, exponent, dtype, name) if exponent else self.add("Identity", [version], name)
            self._scope.versions[name][0] = true

    def enter(self, node: OnnxNode, attribute: str, exponents: Mapping[str, int]) -> None:
        """Go on inside one of a node's bodies, whose inputs have these exponents."""
        outer = self._scope
        original = next(each.g for each in outer.original.node[node.position].attribute if each.name == attribute)
        versions = {name: dict(each) for name, each in outer.versions.items()}
        self._scopes.append(_Scope(original, node.attributes[attribute].value, [], versions, dict(outer.casts)))
        for name, exponent in exponents.items():
            if exponent:
                self.define(name, name, exponent)

    def leave(self, results: Sequence[str]) -> onnx.GraphProto:
        """The new body, which gives these tensors."""
        computed = {name for node in self._scope.nodes for name in node.output}
        outputs = []
        for name in results:  # A body must compute each of its outputs itself.
            outputs.append(name if name in computed else self.add("Identity", [name]))
            computed.discard(name)
        body = onnx.GraphProto()
        self._assemble(body, outputs)
        self._scopes.pop()
        return body

    def finish(self) -> onnx.ModelProto:
        """The new model."""
        model = onnx.ModelProto()
        model.CopyFrom(self._original)
        model.ir_version = max(model.ir_version, _FREE_INITIALIZERS)
        read = self._assemble(model.graph, self._scope.graph.outputs)
        for name, (array, exponent) in self._arrays.items():
            if name in read:
                scaled = _rescaled(name, array, exponent) if exponent else array
                model.graph.initializer.append(numpy_helper.from_array(scaled, name))
        return model

    def _assemble(self, target: onnx.GraphProto, outputs: Sequence[str]) -> set[str]:
        """Write out what the scope's outputs need, and return the names that are read."""
        scope, read, nodes = self._scope, set(outputs), []
        for node in reversed(scope.nodes):
            if not read.isdisjoint(filter(None, node.output)):
                read.update(_reads(node))
                nodes.append(node)
        computed = {name for node in nodes for name in node.output}
        defaults = {each.name for each in scope.original.initializer}
        target.CopyFrom(scope.original)
        del target.node[:], target.initializer[:], target.input[:], target.value_info[:]
        target.node.extend(reversed(nodes))
        target.value_info.extend(each for each in scope.original.value_info if each.name in computed)
        kept = self._defaults if scope is self._scopes[0] else set()
        read |= kept
        target.input.extend(each for each in scope.original.input if each.name in kept or each.name not in defaults)
        required = (declared for declared in target.input if declared.name not in kept)
        for declared, name in zip((*required, *target.output), (*scope.graph.inputs, *outputs), strict=True):
            declared.name = name
        for stored, name in zip(scope.original.initializer, scope.graph.constants, strict=False):
            if name in read:  # The original holds the data only of what the constants cannot say.
                from_array = not stored.data_type or name in self._types
                target.initializer.append(numpy_helper.from_array(self._stored[name]) if from_array else stored)
                target.initializer[-1].name = name
        return read

    def _versions(self, name: str) -> dict[int, str]:
        return self._scope.versions.setdefault(name, {0: name})

    def _note_copy(self, source: str, copy: str) -> None:
        """Exporters cast a norm's input once for its square and once for its quotient. It fuses if they stay alike."""
        first = self._originals.get(source, source)
        if self._types[source] is not self._types[copy]:
            first = self._scope.casts.setdefault((first, self._types[copy]), copy)
        if first != copy:
            self._originals[copy] = first


def _rescaled(name: str, array: Array, exponent: int) -> Array:
    """A constant divided by `2**exponent`, if its type can hold that."""
    with np.errstate(over="ignore"):
        scaled = np.asarray(np.ldexp(array, -exponent), array.dtype)
    # A lone number, such as an epsilon, decides the result for some inputs, even if no sample shows it.
    loses_digits = array.size == 1 and not np.array_equal(np.ldexp(scaled, exponent), array, equal_nan=True)
    if loses_digits or (np.isinf(scaled) != np.isinf(array)).any():
        advice = " Repair the float32 model, and convert that." if array.dtype == np.float16 else ""
        factor = power_text(exponent)
        raise NoRepairError(f"{array.dtype} cannot hold the constant '{name}' times {factor}.{advice}")
    return scaled


def _bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (each.g for each in node.attribute if each.HasField("g"))


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    yield from (name for body in _bodies(node) for inner in body.node for name in _reads(inner))


def _names_in(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (each.name for each in (*graph.input, *graph.initializer, *graph.node))
    for node in graph.node:
        yield from node.output
        yield from (name for body in _bodies(node) for name in _names_in(body))


def power_text(exponent: int) -> str:
    """The factor `2**-exponent` as a list of changes shows it."""
    size = f"{2 ** abs(exponent)}" if abs(exponent) <= 16 else f"2^{abs(exponent)}"
    return size if exponent < 0 else f"1/{size}"
