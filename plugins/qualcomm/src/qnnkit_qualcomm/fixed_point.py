"""Rules that put a quantized model's ops on its fixed-point tensors, which is where the HTP is fast and exact.

ONNX writes such an op as a float one between Dequantize and Quantize. Left so, it would run in float16.
"""

from typing import Any

from qnnkit import Builder, OpDef, Pass, Tensor, ops
from qnnkit_qualcomm.legalization import encoding, rebuild, when


def _stored(tensor: Tensor | None) -> Tensor | None:
    """The fixed-point tensor that a float one was dequantized from."""
    return tensor.producer.x if tensor and isinstance(tensor.producer, ops.Dequantize) else None


def _only_moves_stored_values(node: OpDef) -> bool:
    stored = _stored(node.operands[0])
    return bool(stored and stored.quantization and stored.quantization.axis is None)


@when((ops.Reshape, ops.Squeeze, ops.ExpandDims, ops.Transpose), _only_moves_stored_values, Pass.GRAPH_CLEANUP)
def move_before_dequantizing(g: Builder, node: OpDef) -> Any:
    return g.Dequantize(rebuild(g, node, _stored(node.inputs[0]), *node.inputs[1:]), dtype=node.out.dtype)


def _clamps_at_zero_anyway(node: ops.Quantize) -> bool:
    return isinstance(node.x.producer, ops.Relu) and set(node.quantization.offset) == {-node.dtype.limits[0]}


@when(ops.Quantize, _clamps_at_zero_anyway, Pass.GRAPH_CLEANUP)
def without_relu(g: Builder, node: ops.Quantize) -> Any:
    assert node.x.producer
    return rebuild(g, node, node.x.producer.inputs[0])


def _ends_a_quantized_op(node: ops.Quantize) -> bool:
    inner = node.x.producer
    if not isinstance(inner, OpDef) or inner.reads_encodings or len(inner.outputs) > 1 or node.x.uses > 1:
        return False
    floats = [tensor for tensor in inner.operands if tensor.dtype.is_float]
    return bool(floats) and all(map(_stored, floats)) and node.quantization.axis is None


@when(ops.Quantize, _ends_a_quantized_op, Pass.GRAPH_CLEANUP + 1)
def on_fixed_point(g: Builder, node: ops.Quantize) -> Any:
    inner = node.x.producer
    assert isinstance(inner, OpDef)
    g.source = inner.source
    return g.op(type(inner), *(_stored(each) or each for each in inner.inputs), **(inner.params | encoding(node)))
