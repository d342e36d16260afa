"""Writes the EPContext model of a partition: the original, with one node in place of each graph for the NPU."""

from collections.abc import Mapping
from pathlib import PurePath

import onnx
import onnx_ir as ir

from qnnkit_onnx.edit import Editor
from qnnkit_qualcomm.compiling.partition import Partition
from qnnkit_qualcomm.compiling.report import CompiledGraph

_DOMAIN = "com.microsoft"


def wrap(
    partition: Partition, graphs: Mapping[str, CompiledGraph], binary: bytes | PurePath, build: str
) -> onnx.ModelProto:
    """`graphs` are the partition's own, in order. `binary` goes inside the model, or is the name of a file beside it.

    ONNX Runtime finds a graph by its node's name and a tensor by its name, and copies bytes: so the model keeps its
    own types and ranks where the binary has others.
    """
    editor = Editor(partition.model)
    graph = editor.model.graph
    for value in [value for value in graph.inputs if value.is_initializer()]:  # The binary has its default.
        graph.inputs.remove(value)
    for name, array in partition.folded.items():
        editor.replace(editor.values[name], editor.constant(array, name))
    content = binary if isinstance(binary, bytes) else binary.name.encode()
    for number, (name, compiled) in enumerate(graphs.items()):
        attributes: dict[str, int | str] = {
            "embed_mode": int(isinstance(binary, bytes)),
            "main_context": int(number == 0),
            "partition_name": name,
            "source": "QNNExecutionProvider",
            "ep_sdk_version": build,
        }
        for clash in (node for node in graph if node.name == name):
            clash.name = editor.fresh(name)
        inputs = [editor.values[edge] for edge in compiled.inputs]
        node = ir.node("EPContext", inputs, attributes, domain=_DOMAIN, num_outputs=len(compiled.outputs), name=name)
        for edge, result in zip(compiled.outputs, node.outputs, strict=True):
            editor.replace(editor.values[edge], result)
        graph.append(node)
    for edge in {edge for compiled in graphs.values() for edge in (*compiled.inputs, *compiled.outputs)}:
        value, declared = editor.values[edge], partition.types[edge]
        value.dtype = ir.DataType.from_numpy(declared.dtype.numpy)
        value.shape = ir.Shape([int(size) for size in declared.shape])
    for name, array in partition.folded.items():
        editor.values[name].shape = ir.Shape(array.shape)
    editor.remove_unused()
    graph.sort()
    used = {"", _DOMAIN, *(node.domain for node in graph.all_nodes())}
    for domain in [] if editor.model.functions else graph.opset_imports.keys() - used:
        del graph.opset_imports[domain]
    graph.opset_imports[_DOMAIN] = 1
    proto = editor.to_proto()
    if graphs:
        carrier = next(node for node in proto.graph.node if node.name == next(iter(graphs)))
        carrier.attribute.append(onnx.helper.make_attribute("ep_cache_context", content))
    return proto
