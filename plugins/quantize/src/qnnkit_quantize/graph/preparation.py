"""Rewrites a float model so that each node is one of QNN's ops, which is where encodings go."""

import math
from collections.abc import Container

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike
from onnx_ir.passes.common import IdentityEliminationPass

from qnnkit import Array, DType, ops
from qnnkit.extend import Translation, ValueLocation
from qnnkit.probing import RunConfig
from qnnkit_accuracy.api import MASK_FLOOR, attribute
from qnnkit_onnx.api import OnnxModel, OnnxNode
from qnnkit_onnx.edit import Editor, with_functions_inlined, with_opset
from qnnkit_quantize.graph.affine import centred_in_3x3, fold_affine_ops
from qnnkit_quantize.graph.outline import Outline, Sample, translated

_OPSET = 21  # The first with 16-bit and 4-bit integers, and with blocks.
_OPSET_WITH_SOFTMAX_AXIS = 13
_OPSET_WITH_RMS_NORM = 23
_FUSED_OPS = {
    "Gelu": "Gelu",
    "LayerNorm": "LayerNormalization",
    "RmsNorm": "RMSNormalization",
    "L2Norm": "LpNormalization",
}
_NEGLIGIBLE_EPSILON = 1e-6
_LARGEST_GROWTH = 1 << 20  # Elements that folding may add to a file, as an Expand would.


def prepare(model: OnnxModel, sample: Sample, config: RunConfig, keep: Container[str] = ()) -> Outline:
    """The same function, ready to be quantized. The tensors to `keep` stay as they are."""
    model = with_opset(_with_plain_softmaxes(with_functions_inlined(model), sample, config), _OPSET)
    if any(isinstance(node, ops.RmsNorm) for node in translated(model, sample, config).program):
        model = with_opset(model, _OPSET_WITH_RMS_NORM)
    outline = Outline(model, sample, config)
    for step in (_settle_edges, _widen_float16, _fold_constants, _fuse_ops, _simplify_ops, fold_affine_ops):
        editor = Editor(outline.model)
        if step(outline, editor, keep):
            outline = reread(outline, editor)
    return outline


def reread(outline: Outline, editor: Editor) -> Outline:
    """The outline of an edited model."""
    editor.remove_unused()
    return Outline(OnnxModel(editor.to_proto()), outline.sample, outline.config)


def _with_plain_softmaxes(model: OnnxModel, sample: Sample, config: RunConfig) -> OnnxModel:
    """An old Softmax flattens its input. Unless its axis is -1, ONNX's converter spells that out in Reshapes."""
    softmaxes = [node for node in model.graph.nodes if node.qualified_op in ("Softmax", "LogSoftmax")]
    if not softmaxes or (editor := Editor(model)).opset >= _OPSET_WITH_SOFTMAX_AXIS:
        return model
    outline = Outline(model, sample, config)
    for node in softmaxes:
        if attribute(node, "axis", 1) == len(outline.shape(node.outputs[0])) - 1:
            editor.nodes[node].attributes.add(ir.AttrInt64("axis", -1))
    return OnnxModel(editor.to_proto())


def _settle_edges(outline: Outline, editor: Editor, keep: Container[str]) -> bool:
    """Give every node a name of its own, and make constants of the inputs that have defaults."""
    graph = editor.model.graph
    renamed = [node for node in outline.nodes if editor.nodes[node].name != node.name]
    for node in renamed:
        editor.nodes[node].name = node.name
    defaults = [value for value in graph.inputs if value.is_initializer()]
    for value in defaults:
        graph.inputs.remove(value)
    return bool(renamed or defaults)


def _widen_float16(outline: Outline, editor: Editor, keep: Container[str]) -> bool:
    """Float16 is too coarse for scales, so only the model's edges stay in it."""
    narrow = [name for name, declared in outline.types.items() if declared.dtype is DType.FLOAT16]
    graph = editor.model.graph
    for node in graph.all_nodes() if narrow else ():
        for name, given in list(node.attributes.items()):
            if name in ("to", "dtype") and given.value == ir.DataType.FLOAT16:
                node.attributes[name] = ir.AttrInt64(name, ir.DataType.FLOAT)
            elif given.type is ir.AttributeType.TENSOR and given.value.dtype == ir.DataType.FLOAT16:
                node.attributes[name] = ir.AttrTensor(name, ir.Tensor(given.value.numpy().astype(np.float32)))
    for value in editor.values.values() if narrow else ():
        if value.const_value and value.const_value.dtype == ir.DataType.FLOAT16:
            value.const_value = ir.Tensor(value.const_value.numpy().astype(np.float32))
        if value.dtype != ir.DataType.FLOAT16:
            continue
        if value in graph.inputs:
            readers = list(value.uses())
            wide = editor.add_after(value, "Cast", [], f"{value.name}_float32", to=ir.DataType.FLOAT)
            for reader, position in readers:
                reader.replace_input_with(position, wide)
            continue
        if value in graph.outputs:
            edge = editor.add(graph, "Cast", [value], f"{value.name}_float16", to=ir.DataType.FLOAT16)
            editor.pass_name(value, edge, f"{value.name}_float32")
        value.type = ir.TensorType(ir.DataType.FLOAT)
    return bool(narrow)


def _fold_constants(outline: Outline, editor: Editor, keep: Container[str]) -> bool:
    """Make initializers of the float constants that nodes compute, such as transposed weights."""
    dynamic = any(any(declared.dynamic) for declared in outline.model.inputs.values())
    sizes = [name for node in outline.nodes if dynamic and node.op_type in ("Shape", "Size") for name in node.outputs]
    unknown = outline.varying.union(outline.downstream(sizes))
    stored = sum(array.size for array in outline.constants.values())
    read = (name for node in outline.nodes if not unknown.isdisjoint(node.outputs) for name in node.inputs)
    names = [
        name
        for name in dict.fromkeys(read)
        if name in outline.producers and name not in unknown and name not in outline.outputs
        if outline.is_float(name) and math.prod(outline.shape(name)) <= stored + _LARGEST_GROWTH
    ]
    for name, array in outline.evaluate(names).items() if names else ():
        editor.replace(editor.values[name], editor.constant(array, name))
    return bool(names)


def _fuse_ops(outline: Outline, editor: Editor, keep: Container[str]) -> bool:
    """Write as one node what the importer recognises as one op, such as a decomposed norm."""
    translation, done = translated(outline.model, outline.sample, outline.config), set()
    changed = False
    for name in outline.model.tensor_names:
        place = translation.tensors.get(name)
        if not place or not (fused := place.tensor.producer) or fused.op_type not in _FUSED_OPS or fused in done:
            continue
        done.add(fused)
        last, op_type = outline.producers[name], _FUSED_OPS[fused.op_type]
        source, inner = _find_source(outline, translation, name, ValueLocation(fused.operands[0], place.perm))
        parameters = [tensor.data for tensor in fused.operands[1:]]
        axes = fused.params.get("axes") or [fused.params.get("axis", -1)]
        if (
            not source
            or (last.op_type == op_type and source == last.inputs[0])
            or any(tensor in keep for tensor in inner if tensor not in outline.constants)
            or any(array is None for array in parameters)
            or [axis % place.tensor.rank for axis in axes] != [place.tensor.rank - 1]
            or (op_type == "LpNormalization" and fused.params["epsilon"] > _NEGLIGIBLE_EPSILON)
        ):
            continue
        anchor, attributes = editor.nodes[last], {}
        x = editor.values[source]
        if moved := op_type != "Gelu" and place.perm[-1] != place.tensor.rank - 1:
            x = editor.add(anchor, "Transpose", [x], f"{source}_moved", perm=np.argsort(place.perm).tolist())
        if op_type in ("LayerNormalization", "RMSNormalization"):
            attributes = {"epsilon": float(fused.params["epsilon"])}
            parameters = parameters or [np.ones(int(place.tensor.shape[-1]), np.float32)]
        constants = [_constant_like(outline, editor, inner, np.asarray(array), name) for array in parameters]
        result = editor.add(anchor, op_type, [x, *constants], f"{name}_fused", **attributes)
        if moved:
            result = editor.add(anchor, "Transpose", [result], f"{name}_moved", perm=list(place.perm))
        editor.replace(editor.values[name], result)
        changed = True
    return changed


def _find_source(
    outline: Outline, translation: Translation, result: str, wanted: ValueLocation
) -> tuple[str, list[str]]:
    """The tensor that a fused op reads, and those on the way to its result; no name if it is not in the model."""
    edges = {name: ValueLocation.of(tensor) for name, tensor in translation.program.inputs.items()}
    source, inner, pending = "", list[str](), [result]
    while pending:
        node = outline.producers.get(pending.pop())
        for name in filter(None, node.inputs if node and node.op_type not in ("Shape", "Size") else ()):
            place = translation.tensors.get(name) or edges.get(name)
            if place == wanted:
                source = name
            elif place and name in outline.varying:
                return "", []
            elif name not in inner:
                inner.append(name)
                pending.append(name)
    return source, inner


def _constant_like(outline: Outline, editor: Editor, candidates: list[str], array: Array, stem: str) -> ir.Value:
    """The model's own constant with these values, so that it keeps its name; or else a new one."""
    same = (name for name in candidates if name in outline.constants and np.array_equal(outline.constants[name], array))
    return editor.values[name] if (name := next(same, None)) else editor.constant(array, f"{stem}_parameter")


def _simplify_ops(outline: Outline, editor: Editor, keep: Container[str]) -> bool:
    """Replace ops that do nothing, and those that QNN computes in several steps that would lack encodings."""
    changed = False
    for node in outline.nodes:
        if outline.is_float(name := node.outputs[0]) and name in outline.varying:
            result = _simplified(outline, editor, node)
            if result is not None:
                editor.replace(editor.values[name], result)
                changed = True
    if any(node.op_type == "Identity" and node.outputs[0].name in keep for node in editor.model.graph):
        return changed
    return IdentityEliminationPass()(editor.model).modified or changed


def _simplified(outline: Outline, editor: Editor, node: OnnxNode) -> ir.Value | None:
    anchor = editor.nodes[node]
    inputs = [value for value in anchor.inputs if value is not None]

    def add(op_type: str, *operands: ir.Value | ArrayLike | None, **attributes: object) -> ir.Value:
        stem = f"{node.outputs[0]}_{op_type.lower()}"
        values = [
            x if isinstance(x, ir.Value | None) else editor.constant(np.asarray(x, np.float32), stem) for x in operands
        ]
        return editor.add(anchor, op_type, values, stem, **attributes)

    constants = [outline.constants.get(name) for name in node.inputs]
    match node.qualified_op:
        case "Cast" | "CastLike" | "Dropout" if outline.is_float(node.inputs[0]) and not any(node.outputs[1:]):
            return add("Identity", inputs[0])
        case "Pow" if constants[1] is not None and constants[1].size == 1 and constants[1].item() in (0.5, 2, 3):
            if constants[1].item() == 0.5:
                return add("Sqrt", inputs[0])
            square = add("Mul", inputs[0], inputs[0])
            return square if constants[1].item() == 2 else add("Mul", square, inputs[0])
        case "Conv" if (
            constants[1] is not None and constants[1].shape[1:] == (1, 1, 1) and attribute(node, "group", 1) > 1
        ):
            pads = [pad + 1 for pad in attribute(node, "pads", (0,) * 4)]
            geometry = {"group": attribute(node, "group"), "strides": attribute(node, "strides", (1, 1)), "pads": pads}
            return add("Conv", inputs[0], centred_in_3x3(constants[1]), *inputs[2:], **geometry)
        case "LeakyRelu":
            return add("PRelu", inputs[0], [attribute(node, "alpha", 0.01)])
        case "Reciprocal":
            return add("Div", 1.0, inputs[0])
        case "Sum" | "Mean" | "Max" | "Min" if len(inputs) > 2 or node.op_type in ("Sum", "Mean"):
            total = inputs[0] if len(inputs) > 1 else add("Identity", inputs[0])
            for term in inputs[1:]:
                total = add(node.op_type if node.op_type in ("Max", "Min") else "Add", total, term)
            return add("Mul", total, 1 / len(inputs)) if node.op_type == "Mean" else total
        case "Pad" if (fill := (*constants, None, None)[2]) is not None and 0 < abs(fill.item()) < MASK_FLOOR:
            # A Pad keeps its input's encoding, which holds zero, and may not hold another value.
            anchor.replace_input_with(0, add("Sub", inputs[0], fill.item()))
            anchor.replace_input_with(2, None)
            return add("Add", add("Pad", *anchor.inputs, mode=attribute(node, "mode", "constant")), fill.item())
        case "Mish":
            return add("Mul", inputs[0], add("Tanh", add("Softplus", inputs[0])))
        case "BatchNormalization" if all(array is not None for array in constants[1:]) and not any(node.outputs[1:]):
            shape = (-1, *[1] * (len(outline.shape(node.inputs[0])) - 2))
            gamma, beta, mean, variance = (np.asarray(array, np.float64).reshape(shape) for array in constants[1:])
            factors = gamma / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
            return add("Add", add("Mul", inputs[0], factors), beta - mean * factors)
    return None
