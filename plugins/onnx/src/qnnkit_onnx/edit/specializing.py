"""A model for one use: with fixed inputs, without the branches that those rule out, or with channel-last edges."""

from collections.abc import Mapping

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from qnnkit import TensorType
from qnnkit.extend import Catalog
from qnnkit.tooling import FileFormat
from qnnkit_onnx.edit.editor import Editor
from qnnkit_onnx.model import OnnxModel

_CHANNELS_LAST = FileFormat(layout="nhwc")


def specialized(model: OnnxModel, catalog: Catalog, inputs: Mapping[str, TensorType]) -> OnnxModel:
    """A copy that declares these types of its inputs, in which each If that they decide is the branch that it takes.

    What `with_constants` fixed is part of its `proto`, which has all the weights.
    """
    while True:
        editor, taken = Editor(model), _decided_branches(model, catalog, inputs)
        _declare_inputs(editor, inputs)
        for node in [node for node in model.graph.nodes if node.name in taken]:
            _inline(editor, editor.nodes[node], taken[node.name])
        if taken:
            NameFixPass()(editor.model)  # Bodies may use one name for different tensors.
            editor.remove_unused()
        model = OnnxModel(editor.to_proto())
        if not taken or not any(node.op_type == "If" for node in model.graph.nodes):
            return model


def with_channels_last(model: OnnxModel, catalog: Catalog, inputs: Mapping[str, TensorType]) -> OnnxModel:
    """A copy for inputs of these types, whose inputs and outputs of rank 4 and 5 have their second axis last."""
    editor, types = Editor(model), model.survey(catalog, inputs).types
    _declare_inputs(editor, inputs)
    graph = editor.model.graph
    for name, declared in inputs.items():
        if perm := _channels_last(declared):
            edge, readers = editor.values[name], list(editor.values[name].uses())
            back = [perm.index(axis) for axis in range(len(perm))]
            inner = editor.add_after(edge, "Transpose", [], f"{name}_nchw", perm=back)
            for reader, position in readers:
                reader.replace_input_with(position, inner)
            _permute_shape(edge, perm)
    for name in dict.fromkeys(model.graph.outputs):
        if name not in inputs and (perm := _channels_last(types.get(name) or model.declared_type(name))):
            inner = editor.values[name]
            edge = editor.add(graph, "Transpose", [inner], f"{name}_nhwc", perm=perm)
            editor.pass_name(inner, edge, f"{name}_nchw")
            _permute_shape(edge, perm)
    proto = editor.to_proto()
    edges = {*inputs, *model.graph.outputs}
    kept = [declared for declared in proto.graph.value_info if declared.name not in edges]
    del proto.graph.value_info[:]
    proto.graph.value_info.extend(kept)
    return OnnxModel(proto)


def _channels_last(declared: TensorType | None) -> list[int] | None:
    axes = tuple(range(declared.rank if declared else 0))
    return list(moved) if (moved := _CHANNELS_LAST.file_shape(axes)) != axes else None


def _permute_shape(value: ir.Value, perm: list[int]) -> None:
    if value.shape is not None:
        value.shape = ir.Shape([value.shape[axis] for axis in perm])


def _declare_inputs(editor: Editor, inputs: Mapping[str, TensorType]) -> None:
    for name, declared in inputs.items():
        value = editor.values[name]
        assert value.shape is not None
        sizes = zip(declared.shape, value.shape, strict=True)
        value.shape = ir.Shape([fixed if isinstance(fixed, int) else left_open for fixed, left_open in sizes])


def _decided_branches(model: OnnxModel, catalog: Catalog, inputs: Mapping[str, TensorType]) -> dict[str, str]:
    """For each If whose condition is constant, the attribute that holds its branch."""
    choices = [node for node in model.graph.nodes if node.qualified_op == "If"]
    # An open size may look decided only because the importer assumes something of it, and checks that in each run.
    open_inputs = {name for name, declared in inputs.items() if any(declared.dynamic)}
    conditions = {
        node.name: node.inputs[0]
        for node in choices
        if open_inputs.isdisjoint(model.graph.between(inputs, node.inputs[:1]).inputs)
    }
    if not conditions:
        return {}
    part = model.part(inputs, list(conditions.values()))
    known = {name: stored.array for name, stored in model.graph.constants.items() if stored.array is not None}
    known |= part.survey(catalog, part.inputs).constants
    return {
        node: "then_branch" if known[condition].item() else "else_branch"
        for node, condition in conditions.items()
        if condition in known and known[condition].size == 1
    }


def _inline(editor: Editor, node: ir.Node, attribute: str) -> None:
    graph, branch = editor.model.graph, node.attributes[attribute].as_graph()
    results, nodes = list(branch.outputs), list(branch)
    branch.outputs.clear()
    branch.remove(nodes)
    graph.insert_before(node, nodes)
    for name in list(branch.initializers):
        value = branch.initializers.pop(name)
        value.name = editor.fresh(name) if name in graph.initializers else name
        graph.register_initializer(value)
    for old, result in zip(node.outputs, results, strict=True):
        if result.name == old.name:
            result.name = editor.fresh(f"{old.name}_taken")
        editor.replace(old, editor.add(node, "Identity", [result], f"{old.name}_result"))
    for body in node.attributes.values():
        for dead in body.as_graph().all_nodes():
            for position in range(len(dead.inputs)):
                dead.replace_input_with(position, None)
    graph.remove(node, safe=True)
