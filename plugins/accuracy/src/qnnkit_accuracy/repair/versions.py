"""Rewires an ONNX model node by node, keeping track of the power of two by which each tensor is divided."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from qnnkit import Array, DType
from qnnkit_onnx.api import OnnxNode
from qnnkit_onnx.edit import Editor

_WIDEST_STEP = 14  # 2 to this power, and its inverse, are normal float16 numbers.
_COPYING = ("Cast", "CastLike", "Identity")


class NoRepairError(Exception):
    """Says why no rescaling can help."""


@dataclass
class _Scope:
    """The main graph or a body, and the tensors that a node in it can read."""

    graph: ir.Graph
    versions: dict[str, dict[int, ir.Value]] = field(default_factory=dict)
    casts: dict[tuple[str, DType], str] = field(default_factory=dict)
    """The first cast of a tensor to each type."""


class Versions:
    """A tensor's version with exponent `e` holds its values divided by `2**e`."""

    def __init__(self, editor: Editor, constants: Mapping[str, Array], types: Mapping[str, DType]) -> None:
        self.editor = editor
        self.exponents: dict[str, int] = {}
        """The exponent with which each tensor is computed; 0 if it is absent."""
        self.inserted = Counter[str]()
        """How many nodes of each op were added."""
        self.folded: dict[tuple[str, int], ir.Value] = {}
        """The version of each constant that was rescaled."""
        self.constants = {name: array for name, array in constants.items() if not editor.values[name].is_graph_input()}
        """Those that no caller can override: an input's default is not one."""
        self._types = types
        self._scopes = [_Scope(editor.model.graph)]
        self._originals: dict[str, str] = {}
        """For a copy of a tensor, the first with its values and type. They share their further versions."""
        self._numbers: dict[tuple[float, DType], ir.Value] = {}
        self._outputs = {value.name for value in editor.model.graph.outputs}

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

    def version(self, name: str, exponent: int) -> ir.Value:
        """A tensor's version: a new constant or a product, if it does not exist yet."""
        versions = self._versions(name)
        if exponent in versions:
            return versions[exponent]
        if name in self._originals:
            return self.version(self._originals[name], exponent)
        if name in self.constants:
            if (name, exponent) not in self.folded:  # It is rescaled at the end, if it is still read then.
                self.folded[name, exponent] = self.editor.constant(self.constants[name], f"{name}_scaled")
            return self.folded[name, exponent]
        own = self.exponents.get(name, 0)
        versions[exponent] = self.shifted(versions[own], own - exponent, self._types[name])
        return versions[exponent]

    def shifted(self, tensor: ir.Value, power: int, dtype: DType) -> ir.Value:
        """A tensor times `2**power`."""
        while power:
            step = max(-_WIDEST_STEP, min(power, _WIDEST_STEP))
            power -= step
            tensor = self.add("Mul", [tensor, self.number(2.0**step, dtype)])
        return tensor

    def number(self, value: float, dtype: DType) -> ir.Value:
        """A scalar constant."""
        if (value, dtype) not in self._numbers:
            self._numbers[value, dtype] = self.editor.constant(np.array(value, dtype.numpy), f"constant_{value:g}")
        return self._numbers[value, dtype]

    def add(self, op_type: str, inputs: Sequence[ir.Value], **attributes: Any) -> ir.Value:
        """Insert a node, and return its result."""
        self.inserted[op_type] += 1
        return self.editor.add(self._scope.graph, op_type, inputs, f"{inputs[0].name}_rescale", **attributes)

    def keep(
        self, node: OnnxNode, inputs: Iterable[ir.Value | None], exponents: Iterable[int], **attributes: Any
    ) -> ir.Value:
        """Give a node other inputs and attributes, and return its first result. Its results have these exponents."""
        kept = self.editor.nodes[node]
        self._scope.graph.append(kept)  # It moves behind the nodes that were added for it.
        for position, value in enumerate(inputs):
            kept.replace_input_with(position, value)
        for attribute in ir.convenience.convert_attributes(attributes):
            kept.attributes.add(attribute)
        for name, result, exponent in zip(node.outputs, kept.outputs, exponents, strict=True):
            if name and exponent:
                self.define(name, result, exponent)
        if node.qualified_op in _COPYING and self._types.keys() >= {node.inputs[0], node.outputs[0]}:
            self._note_copy(node.inputs[0], node.outputs[0])
        return kept.outputs[0]

    def define(self, name: str, version: ir.Value, exponent: int) -> None:
        """Say that a tensor is computed as this version. An output's name goes to its true values."""
        self._scope.versions[name] = {exponent: version}
        if exponent:
            self.exponents[name] = exponent
        if name in self._outputs:
            self.editor.pass_name(self.editor.values[name], self.version(name, 0), f"{name}_scaled")

    def enter(self, node: OnnxNode, attribute: str, exponents: Mapping[str, int]) -> None:
        """Go on inside one of a node's bodies, whose inputs have these exponents."""
        body = self.editor.nodes[node].attributes[attribute].as_graph()
        visible = {name: dict(versions) for name, versions in self._scope.versions.items()}
        self._scopes.append(_Scope(body, visible, dict(self._scope.casts)))
        for name, exponent in exponents.items():
            if exponent:
                self.define(name, self.editor.values[name], exponent)

    def leave(self, results: Sequence[ir.Value]) -> None:
        """End a body, which gives these tensors."""
        self.editor.set_results(self._scopes.pop().graph, results)

    def finish(self) -> onnx.ModelProto:
        """The new model."""
        self.editor.remove_unused()
        for (name, exponent), value in self.folded.items():
            if value.uses():
                value.const_value = ir.Tensor(_rescaled(str(value.name), self.constants[name], exponent))
        return self.editor.to_proto()

    def _versions(self, name: str) -> dict[int, ir.Value]:
        return self._scope.versions.setdefault(name, {0: self.editor.values[name]})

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


def power_text(exponent: int) -> str:
    """The factor `2**-exponent` as a list of changes shows it."""
    size = f"{2 ** abs(exponent)}" if abs(exponent) <= 16 else f"2^{abs(exponent)}"
    return size if exponent < 0 else f"1/{size}"
