"""Reads a model through the importer plugins, and gives one of any format the graph that a check reasons about."""

import copy
import os
from collections.abc import Mapping
from typing import TypeAlias

from onnx.helper import np_dtype_to_tensor_dtype

import qnnkit_onnx
from qnnkit import Array, Node, Plugins, TensorType
from qnnkit.extend import Catalog, Program, Shapes, SourceModel, files, with_shapes
from qnnkit.probing import RunConfig
from qnnkit.tooling import named_shapes
from qnnkit_onnx.api import OnnxGraph, OnnxModel, OnnxNode, Stored

_ONNX_NAMES = {
    "Argmax": "ArgMax",
    "Argmin": "ArgMin",
    "Divide": "Div",
    "Maximum": "Max",
    "Minimum": "Min",
    "Multiply": "Mul",
    "Power": "Pow",
    "Select": "Where",
    "StridedSlice": "Slice",
    "Subtract": "Sub",
}
"""What ops do to large values is known under ONNX's names. Most others are the same in QNN."""


class ImportedModel(SourceModel):
    """A model of another format than ONNX. The QNN nodes that it builds stand for its own."""

    def __init__(self, model: SourceModel, catalog: Catalog, shapes: Shapes) -> None:
        self._model = model
        self.inputs = model.inputs
        self.graph = _graph_of(self.build(catalog, with_shapes(model.inputs, named_shapes(shapes, model.inputs))))
        self.tensor_names = [name for node in self.graph.nodes for name in node.outputs]

    def build(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> Program:
        """The program, with a source of its own for each node, and with its edges' names on their tensors."""
        program, sources = self._model.build(catalog, inputs), set()
        for node in program:
            if not node.source or node.source in sources:
                node.source = node.name
            sources.add(node.source)
        for name, tensor in (*program.outputs.items(), *program.inputs.items()):
            tensor.name = name
        return program

    def with_constants(self, values: Mapping[str, Array]) -> "ImportedModel":
        duplicate = copy.copy(self)
        duplicate._model = self._model.with_constants(values)
        duplicate.inputs = duplicate._model.inputs
        return duplicate


CheckedModel: TypeAlias = OnnxModel | ImportedModel


def opened(source: object, engine: RunConfig, shapes: Shapes) -> CheckedModel:
    """A model, read by the importer that `load` would choose, if it has not been read."""
    if isinstance(source, str | os.PathLike):
        source = files.existing_file(source)
    if not isinstance(source, SourceModel):
        importers = (engine.plugins or Plugins.installed()).importers
        importer = next((importer for importer in importers if importer.accepts(source)), None)
        source = importer.read(source) if importer else qnnkit_onnx.read(source)  # The latter says what is wrong.
    return source if isinstance(source, CheckedModel) else ImportedModel(source, engine.catalog(), shapes)


def with_fixed_inputs(
    source: object, model: CheckedModel, constants: Mapping[str, Array], engine: RunConfig
) -> tuple[object, CheckedModel]:
    """A model with those of the constants that it has inputs for, and what a worker reads to get the same."""
    if own := {name: value for name, value in constants.items() if name in model.inputs}:
        model = model.with_constants(own)
    if not isinstance(model, OnnxModel):
        return model if own else source, model
    if own:
        from qnnkit_onnx.edit import specialized

        model = specialized(model, engine.catalog(), model.inputs)
    return model.proto if own or _is_exported(source) else source, model


def _is_exported(source: object) -> bool:
    """Whether another importer made ONNX of a source, which no worker should have to do again."""
    found = files.existing_file(source) if isinstance(source, str | os.PathLike) else source
    return not isinstance(found, SourceModel) and not qnnkit_onnx.OnnxImporter().accepts(found)


def _graph_of(program: Program) -> OnnxGraph:
    nodes = [_node_of(node, position) for position, node in enumerate(program)]
    for name, tensor in program.outputs.items():
        if name != tensor.name:  # It has a second name.
            nodes.append(OnnxNode(name, len(nodes), "", "Identity", "", (tensor.name,), (name,), {}))
    constants = {
        x.name: Stored(np_dtype_to_tensor_dtype(x.data.dtype), x.data)
        for node in program
        for x in node.operands
        if x.data is not None and not x.quantization
    }
    needed = frozenset(name for node in nodes for name in (*node.inputs, *node.outputs))
    return OnnxGraph(tuple(program.inputs), tuple(program.outputs), constants, tuple(nodes), needed, ())


def _node_of(node: Node, position: int) -> OnnxNode:
    op_type = node.op_type.removeprefix("ElementWise")
    inputs, outputs = (tuple(x.name for x in tensors) for tensors in (node.operands, node.outputs))
    return OnnxNode(node.source, position, "", _ONNX_NAMES.get(op_type, op_type), "", inputs, outputs, {})
