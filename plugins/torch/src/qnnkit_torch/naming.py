"""Gives an exported model the names that its author knows."""

import ast
from collections import Counter
from typing import Any

import onnx_ir as ir

_SCOPES = "pkg.torch.onnx.name_scopes"
"""The exporter's note on a node: the paths of the modules around it, and last the name of the traced call."""


def name_after_modules(model: ir.Model) -> None:
    """Name each node as `encoder.layer.3.output.dense/MatMul`, so that findings and profiles point into the module."""
    counts: Counter[str] = Counter()
    for node in model.graph.all_nodes():
        name = "/".join(filter(None, [_module_of(node), node.op_type]))
        node.name = f"{name}_{counts[name]}" if counts[name] else name
        counts[name] += 1
        node.metadata_props.clear()  # They hold stack traces, with the paths of the author's files.


def name_outputs(model: ir.Model, program: Any) -> None:
    """The exporter names an output after its last op. Use a returned dict's keys, or else `output` or `output_N`."""
    from torch.utils import _pytree as pytree

    outputs, returned = model.graph.outputs, program.call_spec.out_spec
    if returned.num_leaves != len(outputs):  # It also returns what is no tensor, or changes its buffers.
        return
    leaves, _ = pytree.tree_flatten_with_path(pytree.tree_unflatten(range(len(outputs)), returned))
    values = (*model.graph.inputs, *(value for node in model.graph.all_nodes() for value in node.outputs))
    taken = {*model.graph.initializers, *(value.name for value in values)}
    for path, position in leaves:
        keys = [str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", "")))) for key in path]
        name = "_".join(keys if keys and not keys[0].isdigit() else ["output", *keys])
        if name not in taken and not outputs[position].is_graph_input():
            outputs[position].name = name
            taken.add(name)


def _module_of(node: ir.Node) -> str:
    """The optimizer's own nodes have no note. One that reads a parameter belongs to that parameter's module."""
    if scopes := node.metadata_props.get(_SCOPES):
        modules: list[str] = ast.literal_eval(scopes)[:-1]
        return modules[-1] if modules else ""
    parameters = (str(value.name) for value in node.inputs if value is not None and value.is_initializer())
    return next((name.rpartition(".")[0] for name in parameters if "." in name), "")
