"""Folds constant factors and offsets into the convolution or product before them, so that it rounds only once."""

import math
from collections.abc import Container
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from qnnkit import Array
from qnnkit_accuracy.api import attribute
from qnnkit_onnx.api import OnnxNode
from qnnkit_onnx.edit import Editor
from qnnkit_quantize.graph.outline import Outline


def output_axis(node: OnnxNode, outline: Outline) -> int | None:
    """The axis of a node's weights that runs over its output channels, if it has such constant weights."""
    if node.qualified_op not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or node.inputs[0] not in outline.varying:
        return None
    if not all(name in outline.constants and outline.is_float(name) for name in node.inputs[1:] if name):
        return None
    weights = outline.constants[node.inputs[1]]
    match node.op_type:
        case "Conv":
            return 0
        case "ConvTranspose":
            return 1 if attribute(node, "group", 1) == 1 else None
        case "MatMul":
            return 1 if weights.ndim == 2 else None
    axis = 0 if attribute(node, "transB", 0) else 1
    shapes = [outline.constants[name].shape for name in node.inputs[2:] if name]
    by_channel = all(math.prod(shape[:-1]) == 1 for shape in shapes)
    return axis if by_channel and not attribute(node, "transA", 0) else None


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return vector.reshape(-1, *[1] * (rank - axis - 1))


def centred_in_3x3(taps: Array) -> Array:
    """A depthwise filter of one tap, which the NPU miscomputes in 16 bits, for a convolution with one more pad."""
    return np.pad(taps.reshape(-1, 1, 1, 1), [(0, 0), (0, 0), (1, 1), (1, 1)])


@dataclass
class _Chain:
    """A layer and the arithmetic behind it: `result` = product × `factors` + `bias`."""

    result: str
    factors: Array
    bias: Array | None


def fold_affine_ops(outline: Outline, editor: Editor, keep: Container[str]) -> bool:
    """Also give every Conv and Gemm a bias, to correct; and make a Gemm of a MatMul that has one."""
    rows: dict[str, ir.Value] = {}
    changed = False
    for node in outline.nodes:
        if (axis := output_axis(node, outline)) is None:
            continue
        chain, layer = _follow(outline, node, axis, keep), editor.nodes[node]
        weights, (bias_name,) = outline.constants[node.inputs[1]], node.inputs[2:] or ("",)
        as_it_was = chain.result == node.outputs[0] and attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1
        if as_it_was and (outline.shape(bias_name) == chain.factors.shape if bias_name else node.op_type == "MatMul"):
            continue
        changed = True
        if np.any(chain.factors != 1):
            scaled = (weights * along(chain.factors, axis, weights.ndim)).astype(np.float32)
            layer.replace_input_with(1, editor.constant(scaled, f"{node.inputs[1]}_folded"))
        result = layer.outputs[0]
        if chain.bias is not None or node.op_type != "MatMul":
            bias = np.zeros_like(chain.factors) if chain.bias is None else chain.bias
            layer.resize_inputs(3)
            layer.replace_input_with(2, editor.constant(bias.astype(np.float32), f"{node.name}_bias"))
            for name in ("alpha", "beta"):
                layer.attributes.pop(name, None)
            if node.op_type == "MatMul":
                result = _as_gemm(outline, editor, node, rows)
        if chain.result != node.outputs[0]:
            editor.replace(editor.values[chain.result], result)
    return changed


def _follow(outline: Outline, node: OnnxNode, axis: int, keep: Container[str]) -> _Chain:
    channels, rank = outline.constants[node.inputs[1]].shape[axis], len(outline.shape(node.outputs[0]))
    channel_axis = 1 if node.op_type.startswith("Conv") else rank - 1
    chain = _Chain(node.outputs[0], np.full(channels, attribute(node, "alpha", 1.0), np.float64), None)
    if any(node.inputs[2:]):
        chain.bias = np.full(channels, attribute(node, "beta", 1.0)) * outline.constants[node.inputs[2]].reshape(-1)
    while chain.result not in keep and (reader := outline.sole_reader(chain.result)):
        op = reader.qualified_op
        if op not in ("Add", "Mul") and not (op in ("Sub", "Div") and reader.inputs[0] == chain.result):
            break
        constant = outline.constants.get(reader.inputs[reader.inputs[0] == chain.result])
        if constant is None or constant.ndim > rank or not np.isfinite(constant).all():
            break
        if constant.size > 1 and not constant.size == channels == ((1,) * rank + constant.shape)[channel_axis - rank]:
            break
        values = np.broadcast_to(constant.reshape(-1).astype(np.float64), channels)
        if op in ("Add", "Sub"):
            chain.bias = (0 if chain.bias is None else chain.bias) + (values if op == "Add" else -values)
        elif node.inputs[1] in keep or (op == "Div" and not values.all()):
            break
        else:
            factors = values if op == "Mul" else 1 / values
            chain.factors, chain.bias = chain.factors * factors, None if chain.bias is None else chain.bias * factors
        chain.result = reader.outputs[0]
    return chain


def _as_gemm(outline: Outline, editor: Editor, node: OnnxNode, rows: dict[str, ir.Value]) -> ir.Value:
    """Gemm takes only matrices. `rows` has those that were made already, which queries, keys and values share."""
    layer, name = editor.nodes[node], node.inputs[0]
    layer.op_type, x = "Gemm", layer.inputs[0]
    if len(outline.shape(name)) == 2:
        return layer.outputs[0]
    inputs, outputs = outline.constants[node.inputs[1]].shape

    def integers(*values: int) -> ir.Value:
        return editor.constant(np.array(values, np.int64), f"{node.name}_shape")

    if name not in rows:
        rows[name] = editor.add(layer, "Reshape", [x, integers(-1, inputs)], f"{name}_rows")
    layer.replace_input_with(0, rows[name])
    if any(any(declared.dynamic) for declared in (outline.types[name], *outline.model.inputs.values())):
        outer = editor.add(layer, "Shape", [x], f"{name}_outer_shape", end=-1)
        shape = editor.add(layer, "Concat", [outer, integers(outputs)], f"{node.name}_shape", axis=0)
    else:
        shape = integers(*outline.shape(node.outputs[0]))
    product = layer.outputs[0]
    product.name, product.shape = editor.fresh(f"{product.name}_rows"), None  # It has the bias now, too.
    return editor.add_after(product, "Reshape", [shape], f"{product.name}_reshaped")
