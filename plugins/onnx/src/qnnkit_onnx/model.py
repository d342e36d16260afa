"""An ONNX model that has been read, and its translation into a QNN program."""

from __future__ import annotations

import contextlib
import copy
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

from qnnkit import Array, DType, Tensor, TensorType, sizes
from qnnkit.extend import Catalog, Program, SourceModel, Translation, ValueLocation, files, listed
from qnnkit.passes import RANK_ALWAYS_TAKEN, RANK_RULES, clean_up, merge_reshapes, rewrite
from qnnkit_onnx.base.errors import Diagnostic, InvalidModelError, UnsupportedError, misfit, refusal, undecided
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.placeholders import decompose_placeholder
from qnnkit_onnx.importer.translator import Translator
from qnnkit_onnx.passes.float64 import narrow_detours
from qnnkit_onnx.passes.fusions import FUSIONS
from qnnkit_onnx.passes.precision import mark_precision
from qnnkit_onnx.reader.messages import as_onnx, decode_model
from qnnkit_onnx.reader.structure import Parser, check_expansion, domain_of, opsets_of, text
from qnnkit_onnx.reader.tensors import (
    ELEMENT_TYPES,
    LFS_POINTER,
    LFS_REMEDY,
    ONNX_TYPES,
    Stored,
    TensorReader,
    element_type,
)
from qnnkit_onnx.reader.wire import lift_weights

if TYPE_CHECKING:
    import onnx

_UNNAMED_SIZES = ("", "?", "-1", "None", "unk")
_LEGALIZATIONS = [decompose_placeholder, *RANK_RULES]
_WITHOUT_MERGING = [rule for rule in _LEGALIZATIONS if rule is not merge_reshapes]


class Survey(NamedTuple):
    """What a translation finds out, under the model's own names."""

    types: Mapping[str, TensorType]
    """Of the inputs and the nodes' results. A sequence has none, nor has a tensor behind a refused node."""
    constants: Mapping[str, Array]
    """The results that are the same in every run."""
    refused: Mapping[str, str]
    """Why each node that cannot be imported cannot."""


class OnnxModel(SourceModel):
    """A checked model. Its weights are read once, however often it is translated."""

    def __init__(self, source: object, *, in_place: bool = False) -> None:
        path = files.existing_file(source) if isinstance(source, str | os.PathLike) else None
        self._subject = f"'{path}'" if path else "this model"
        try:
            proto, weights = _parse(files.map_file(path) if path else source)
            self._tensors = TensorReader(path, in_place=in_place)
            self._parser = Parser(self._tensors)
            self.graph = self._parser.main_graph(proto.graph, weights)
            self._functions = {
                (domain_of(local.domain), text(local.name), text(local.overload)): self._parser.function(local)
                for local in proto.functions
            }
            check_expansion(self.graph, self._functions)
        except InvalidModelError as fault:
            raise fault.about(self._subject) from None
        self._message = proto
        self.tensor_names = [name for node in self.graph.nodes for name in node.outputs if name]
        self._opsets = opsets_of(proto.opset_import)
        self._output_types = {text(each.name): each.type.tensor_type.elem_type for each in proto.graph.output}
        self._importable_with: WeakSet[Catalog] = WeakSet()
        self._diagnostics: list[Diagnostic] = []
        self.inputs = self._input_types({text(each.name): each.type for each in proto.graph.input})

    @cached_property
    def proto(self) -> onnx.ModelProto:
        """Its message, which may lack the weights: those are in `graph`."""
        try:
            return as_onnx(self._message)
        except InvalidModelError as fault:
            raise fault.about(self._subject) from None

    @cached_property
    def _declared(self) -> dict[str, onnx.TypeProto]:
        return _declared_types(self.proto)

    def build(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> Program:
        return self.translate(catalog, inputs).program

    def with_constants(self, values: Mapping[str, Array]) -> OnnxModel:
        stored = {name: Stored(ONNX_TYPES[self.inputs[name].dtype], array) for name, array in values.items()}
        duplicate = copy.copy(self)
        duplicate.inputs = {name: each for name, each in self.inputs.items() if name not in values}
        duplicate.graph = replace(
            self.graph, inputs=tuple(duplicate.inputs), constants={**self.graph.constants, **stored}
        )
        duplicate._subject += f", given {', '.join(f'{name} = {array.tolist()}' for name, array in values.items())},"
        duplicate._importable_with = WeakSet()
        return duplicate

    def with_outputs(self, names: Sequence[str]) -> OnnxModel:
        """The model with these tensors in place of its outputs. No op is fused across one."""
        duplicate = copy.copy(self)
        duplicate.graph = replace(self.graph, outputs=tuple(names), needed=self.graph.needed.union(names))
        duplicate._output_types = dict.fromkeys(names, 0)  # Not declared.
        duplicate._importable_with = WeakSet()
        return duplicate

    def part(
        self, given: Mapping[str, TensorType], outputs: Sequence[str], known: Mapping[str, Array] | None = None
    ) -> OnnxModel:
        """The nodes that compute some tensors from those `given`, and from those whose values are `known`."""
        stored = {name: Stored(ONNX_TYPES[DType.of(array.dtype)], array) for name, array in (known or {}).items()}
        graph = self.graph.between({**given, **stored}, outputs)
        duplicate = self.with_outputs(outputs)
        duplicate.inputs = {name: given[name] for name in graph.inputs if name not in stored}
        constants = {**graph.constants, **{name: stored[name] for name in graph.inputs if name in stored}}
        duplicate.graph = replace(graph, inputs=tuple(duplicate.inputs), constants=constants)
        duplicate.tensor_names = [name for node in graph.nodes for name in node.outputs if name]
        duplicate._diagnostics = [found for found in self._diagnostics if found.name in graph.needed]
        return duplicate

    def survey(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> Survey:
        """What can be told of each tensor and node, even in a model that cannot be imported whole."""
        inferred = cache(lambda: self._inferred_types(inputs))
        translator = Translator(Emitter(catalog, inputs), self._parser, self._functions)
        values = translator.main(self.graph, self._opsets, lambda name: _known_type(name, inferred().get(name)))
        tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
        return Survey(
            {**inputs, **{name: tensor.type for name, tensor in tensors.items()}},
            {name: tensor.data for name, tensor in tensors.items() if tensor.data is not None},
            {found.name: found.reason for found in (*translator.diagnostics, *(need for need, _ in translator.needs))},
        )

    def translate(self, catalog: Catalog, inputs: Mapping[str, TensorType], *, fuse: bool = True) -> Translation:
        """The program, and where each ONNX tensor is. Without `fuse`, no QNN node stands for two ONNX nodes.

        Nor is a computed result then lost among merged reshapes: it keeps a Reshape, which nothing may read.
        """
        g = Emitter(catalog, inputs)
        translator = Translator(g, self._parser, self._functions)
        values = translator.main(self.graph, self._opsets, self.declared_type)
        diagnostics = [*self._diagnostics, *translator.diagnostics]
        for name in self.graph.outputs:
            try:
                self._add_output(g, name, values[name])
            except UnsupportedError as reason:
                diagnostics.append(Diagnostic(name, "output", str(reason)))
        if diagnostics or translator.needs:
            diagnostics += translator.possible_diagnostics
        if diagnostics:
            only_sizes = catalog in self._importable_with
            raise misfit(self._subject, inputs, diagnostics) if only_sizes else refusal(self._subject, diagnostics)
        if translator.needs:
            raise undecided(self._subject, translator.needs)
        if translator.unknown_size:
            raise translator.unknown_size
        self._importable_with.add(catalog)
        # Rules replace tensors, and pass their names on.
        results = {name: value for name, value in values.items() if isinstance(value, Tensor) and value.producer}
        places = {name: [(each.name, perm) for each, perm in g.layouts(value)] for name, value in results.items()}
        stored = () if fuse else (g.stored(value)[0] for name, value in results.items() if name in self.graph.needed)
        outputs = dict(g.program.outputs)
        for tensor in filter(_may_merge_away, stored):
            g.program.set_output(g.program.unique_name(f"{tensor.name} kept"), tensor)
        g.program.remove_unused(g.program)
        narrow_detours(g.program, catalog)
        if fuse:
            clean_up(g.program)  # A decomposed norm may subtract its mean twice.
        mark_precision(g.program)
        rewrite(g.program, [*FUSIONS, *_LEGALIZATIONS] if fuse else _WITHOUT_MERGING, catalog)
        for name in g.program.outputs.keys() - outputs.keys():
            tensor = g.program.outputs.pop(name)
            tensor.output_names = tuple(other for other in tensor.output_names if other != name)
        # A node whose axes were merged keeps its name, so the rank has to match too.
        live = {(tensor.name, tensor.rank): tensor for node in g.program for tensor in node.outputs}
        held = {
            name: ValueLocation(live[stored_name, len(perm)], perm)
            for name, layouts in places.items()
            for stored_name, perm in layouts
            if (stored_name, len(perm)) in live
        }
        return Translation(g.program, held)

    def declared_type(self, name: str) -> TensorType | None:
        """An inner tensor's or an output's type, where the file gives it."""
        return _known_type(name, self._declared.get(name))

    def external_file(self, node: str, location: str) -> memoryview:
        """A file that a node names, which must lie in the model's folder."""
        try:
            return self._tensors.map_file(f"node '{node}'", location)
        except InvalidModelError as fault:
            raise fault.about(self._subject) from None

    def _inferred_types(self, inputs: Mapping[str, TensorType]) -> dict[str, onnx.TypeProto]:
        """By ONNX's own inference, which also knows the ops that QNN lacks."""
        import onnx

        proto = copy.deepcopy(self.proto)
        for declared in proto.graph.input:
            shape = inputs[declared.name].shape if declared.name in inputs else ()
            for axis, size in zip(declared.type.tensor_type.shape.dim, shape, strict=False):
                if isinstance(size, int):
                    axis.dim_value = size
        with contextlib.suppress(onnx.shape_inference.InferenceError, ValueError):
            proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
        return _declared_types(proto)

    def _input_types(self, declared: Mapping[str, onnx.TypeProto]) -> dict[str, TensorType]:
        types = {}
        for name in self.graph.inputs:
            try:
                types[name] = _input_type(name, declared[name])
            except UnsupportedError as reason:
                self._diagnostics.append(Diagnostic(name, "input", str(reason)))
        return types

    def _add_output(self, g: Emitter, name: str, value: object) -> None:
        if isinstance(value, UnsupportedError):
            raise value
        if value is None:  # A diagnostic upstream.
            return
        if not isinstance(value, Tensor):
            raise UnsupportedError("it is a sequence, and QNN's outputs are tensors.")
        _check_edge(value.type)
        if (declared := self._output_types[name]) and ELEMENT_TYPES.get(declared) is not value.dtype:
            raise UnsupportedError(f"it is declared as {element_type(declared)}, and computed as {value.dtype}.")
        g.source = name
        g.program.set_output(name, g.computed(value))


def _may_merge_away(x: Tensor) -> bool:
    """Whether a node's result ends in a Reshape of the node's own, or will once its axes are merged."""
    node = x.producer
    if node is None or x.dtype is DType.FLOAT64:
        return False
    if node.op_type != "Reshape":
        return x.rank > RANK_ALWAYS_TAKEN
    before = node.operands[0].producer
    return before is not None and before.source == node.source


def _declared_types(proto: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    return {text(declared.name): declared.type for declared in (*proto.graph.value_info, *proto.graph.output)}


def _parse(source: Any) -> tuple[onnx.ModelProto, dict[int, Array]]:
    weights: dict[int, Array] = {}
    if isinstance(source, bytes | memoryview):
        if source[: len(LFS_POINTER)] == LFS_POINTER:
            raise InvalidModelError("it is only a Git LFS pointer.", LFS_REMEDY)
        try:
            skeleton, weights = lift_weights(memoryview(source))
        except ValueError as reason:
            raise InvalidModelError(str(reason)) from None
        source = decode_model(skeleton)
    elif "onnx" not in sys.modules or not isinstance(source, sys.modules["onnx"].ModelProto):
        raise InvalidModelError(f"it is a {type(source).__name__}.", "pass a path or an `onnx.ModelProto`.")
    if not source.graph.output or not all(each.name for each in source.graph.output):
        raise InvalidModelError("its graph has no named outputs." if source.HasField("graph") else "it holds no graph.")
    if not source.opset_import:
        raise InvalidModelError("it names no opset: it may be cut short.")
    return source, weights


def _known_type(name: str, declared: onnx.TypeProto | None) -> TensorType | None:
    try:
        return None if declared is None else _input_type(name, declared)
    except UnsupportedError:
        return None


def _input_type(name: str, declared: onnx.TypeProto) -> TensorType:
    if not declared.HasField("tensor_type"):
        kind = as_onnx(declared).WhichOneof("value")
        raise UnsupportedError(f"its kind is {listed([kind])}, and QNN's inputs are tensors.")
    if not declared.tensor_type.HasField("shape"):
        raise UnsupportedError("the model does not give its rank.")
    shape = tuple(
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else sizes.symbol(f"{name}[{axis}]" if size.dim_param in _UNNAMED_SIZES else text(size.dim_param))
        for axis, size in enumerate(declared.tensor_type.shape.dim)
    )
    return _check_edge(TensorType(shape, element_type(declared.tensor_type.elem_type)))


def _check_edge(edge: TensorType) -> TensorType:
    if fault := "4-bit tensors can only be inner ones." if edge.dtype.bits == 4 else edge.fault():
        raise UnsupportedError(fault)
    return edge
