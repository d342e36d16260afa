"""Writes encodings into a model as QuantizeLinear and DequantizeLinear nodes."""

import numpy as np
import onnx
import onnx_ir as ir

from qnnkit import Array
from qnnkit_accuracy.api import attribute
from qnnkit_onnx.api import OnnxNode
from qnnkit_onnx.edit import Editor
from qnnkit_quantize.encodings.tables import Encodings, Operand, QuantizedConstant
from qnnkit_quantize.graph.layers import clamp_bounds
from qnnkit_quantize.graph.outline import Outline
from qnnkit_quantize.methods import Encoding


def write_qdq(outline: Outline, encodings: Encodings) -> onnx.ModelProto:
    """The quantized model. A float tensor keeps its name before its QuantizeLinear; an output, after the pair."""
    return _Writer(outline).write(encodings)


class _Writer:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._editor = Editor(outline.model)
        self._nodes = {node.name: self._editor.nodes[node] for node in outline.nodes}
        self._parameters: dict[Encoding, list[ir.Value]] = {}
        self._stored: dict[QuantizedConstant, ir.Value] = {}

    def write(self, encodings: Encodings) -> onnx.ModelProto:
        editor = self._editor
        constants = dict(encodings.constants)
        for node in self._outline.nodes:
            if node.op_type == "Gemm" and (weights := constants.get((node.name, 1))) and weights.block_size:
                self._split_gemm(node, constants, encodings)
        for (name, position), constant in constants.items():
            reader = self._nodes[name]
            reader.replace_input_with(position, self._dequantized(constant, reader.inputs[position]))  # type: ignore[arg-type]
        for name, encoding in encodings.tensors.items():
            if self._is_needless_clamp(name, encodings):
                editor.replace(editor.values[name], editor.values[self._outline.producers[name].inputs[0]])
            value = editor.values[name]
            readers, rounded = list(value.uses()), self._rounded(value, encoding, name)
            for reader, position in readers:
                reader.replace_input_with(position, rounded)
            if name in self._outline.outputs and name in self._outline.producers:
                editor.pass_name(value, rounded, f"{name}_float")
        converted: dict[tuple[ir.Value, Encoding], ir.Value] = {}
        for (name, position), encoding in encodings.conversions.items():
            operand = self._nodes[name].inputs[position]
            assert operand is not None
            if (operand, encoding) not in converted:
                converted[operand, encoding] = self._rounded(operand, encoding, f"{operand.name}_{encoding.bits}")
            self._nodes[name].replace_input_with(position, converted[operand, encoding])
        editor.remove_unused()
        return editor.to_proto()

    def _split_gemm(self, node: OnnxNode, constants: dict[Operand, QuantizedConstant], encodings: Encodings) -> None:
        """ONNX Runtime's QNN provider takes weights in blocks only in a MatMul, so the bias gets an Add."""
        gemm, name, reader = self._nodes[node.name], node.outputs[0], self._outline.sole_reader(node.outputs[0])
        result = encodings.tensors.get(name) or (reader and encodings.tensors.get(reader.outputs[0]))
        if not result or (bias := constants.pop((node.name, 2), None)) is None:
            return
        if attribute(node, "transB", 0):
            constants[node.name, 1] = constants[node.name, 1].transposed()
        offsets, (low, high), product = bias.dequantize(), result.range, gemm.outputs[0]
        lowest, highest = float(offsets.min()), float(offsets.max())
        stored = QuantizedConstant.of(offsets, Encoding.covering(lowest, highest, result.bits))
        total = self._editor.add_after(product, "Add", [self._dequantized(stored, gemm.inputs[2])], f"{name}_biased")  # type: ignore[arg-type]
        self._editor.replace(product, total)
        rounded = self._rounded(
            product, Encoding.covering(low - highest, high - lowest, result.bits), f"{name}_product"
        )
        total.producer().replace_input_with(0, rounded)  # type: ignore[union-attr]
        gemm.op_type = "MatMul"
        gemm.attributes.clear()
        gemm.resize_inputs(2)

    def _is_needless_clamp(self, name: str, encodings: Encodings) -> bool:
        """Whether a tensor's encoding does the work of the Relu or Clip that computes it."""
        node, encoding = self._outline.producers.get(name), encodings.tensors[name]
        if not node or not (bounds := clamp_bounds(node, self._outline)) or (node.name, 0) in encodings.conversions:
            return False
        source, (low, high), slack = node.inputs[0], encoding.range, encoding.scale / 2
        is_inner = source in self._outline.producers and self._outline.sole_reader(source) is node
        return is_inner and source not in encodings.tensors and bounds[0] - slack < low and high < bounds[1] + slack

    def _rounded(self, value: ir.Value, encoding: Encoding, stem: str) -> ir.Value:
        if encoding not in self._parameters:
            self._parameters[encoding] = [
                self._editor.constant(np.array(encoding.scale, np.float32), f"{stem}_scale"),
                self._integers(encoding.quantize(np.zeros(())), encoding.bits, f"{stem}_zero_point"),
            ]
        stored = self._editor.add_after(value, "QuantizeLinear", self._parameters[encoding], f"{stem}_quantized")
        return self._editor.add_after(stored, "DequantizeLinear", self._parameters[encoding], f"{stem}_dequantized")

    def _dequantized(self, constant: QuantizedConstant, original: ir.Value) -> ir.Value:
        """Zero points are always written: without them, ONNX Runtime's QNN provider misreads 4-bit weights."""
        if constant in self._stored:
            return self._stored[constant]
        editor, name = self._editor, original.name
        attributes = {} if constant.axis is None else {"axis": constant.axis}
        if constant.block_size:
            attributes["block_size"] = constant.block_size
        scales = editor.constant(constant.scales, f"{name}_scale")
        if constant.block_scales is not None:
            factors = editor.constant(constant.block_scales, f"{name}_block_scale")
            zeros = editor.constant(np.zeros(constant.scales.shape, np.uint8), f"{name}_block_zero_point")
            scales = editor.add_after(
                factors, "DequantizeLinear", [scales, zeros], f"{name}_scales", axis=1 - attributes["axis"]
            )
        stored = self._integers(constant.integers, constant.bits, f"{name}_quantized")
        inputs = [stored, scales, self._integers(constant.zero_points, constant.bits, f"{name}_zero_point")]
        first_reader = next(node for node in editor.model.graph if original in node.inputs)
        self._stored[constant] = editor.add(
            first_reader, "DequantizeLinear", inputs, f"{name}_dequantized", **attributes
        )
        return self._stored[constant]

    def _integers(self, array: Array, bits: int, stem: str) -> ir.Value:
        narrow = ir.DataType.INT4 if array.dtype.kind == "i" else ir.DataType.UINT4
        return self._editor.constant(array, stem, narrow if bits == 4 else None)
