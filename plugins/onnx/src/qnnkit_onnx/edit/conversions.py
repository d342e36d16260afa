"""Changes to a whole model."""

import onnx
import onnx_ir as ir
from onnx import version_converter
from onnx_ir.passes.common import InlinePass

from qnnkit import ErrorCode, QnnError
from qnnkit_onnx.edit.editor import Editor
from qnnkit_onnx.model import OnnxModel

_LARGEST_SHOWN = 1024  # The converter reads small constants, such as axes. It cannot take more than 2 GiB.


def with_functions_inlined(model: OnnxModel) -> OnnxModel:
    """A model with each call of a local function replaced by its body."""
    if not model.proto.functions:
        return model
    editor = Editor(model)
    InlinePass()(editor.model)
    return OnnxModel(editor.to_proto())


def with_opset(model: OnnxModel, version: int) -> OnnxModel:
    """A model without local functions, in this version of ONNX's ops unless it has a later one."""
    model = with_functions_inlined(model)
    editor = Editor(model)
    if editor.opset >= version:
        return model
    graph = editor.model.graph
    weights = {name: value.const_value for name, value in graph.initializers.items() if value.const_value}
    hidden = {name: tensor for name, tensor in weights.items() if tensor.size > _LARGEST_SHOWN}
    for name, tensor in hidden.items():
        value = graph.initializers.pop(name)
        value.dtype, value.shape, tensor.name = tensor.dtype, tensor.shape, name  # type: ignore[assignment]
        if not value.is_graph_input():
            graph.inputs.append(value)
    try:
        proto = version_converter.convert_version(editor.to_proto(), version)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        summary = f"the model cannot be converted from opset {editor.opset} to {version}."
        remedy = f"export it with opset {version} or later."
        raise QnnError(ErrorCode.COMMON_ERROR_NOT_SUPPORTED, summary, str(error), remedy) from None
    del proto.graph.input[len(model.proto.graph.input) :], proto.graph.output[:], proto.graph.value_info[:]
    proto.graph.output.extend(model.proto.graph.output)  # As they were declared, not as they were inferred.
    proto.graph.initializer.extend(map(ir.serde.serialize_tensor, hidden.values()))
    proto.ir_version = max(proto.ir_version, onnx.helper.find_min_ir_version_for(proto.opset_import, True))
    return OnnxModel(proto)
