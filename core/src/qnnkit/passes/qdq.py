"""QDQ fusion: rules that put a quantized model's ops on its fixed-point tensors, which is QNN's form.

ONNX writes such an op as a float one between Dequantize and Quantize. `QuantizedInFloat32` is the inverse.
"""

from typing import Any

from qnnkit import ops
from qnnkit.ir.builder import Builder
from qnnkit.ir.opdef import OpDef
from qnnkit.ir.program import Tensor
from qnnkit.rewrite.patterns import Pattern
from qnnkit.rewrite.rules import Pass, Rule, rule


def _stored(tensor: Tensor | None) -> Tensor | None:
    """The fixed-point tensor that a float one was dequantized from."""
    return tensor.producer.x if tensor and isinstance(tensor.producer, ops.Dequantize) else None


@rule(Pass.GRAPH_CLEANUP)
class MoveBeforeDequantize(Rule):
    """An op that only rearranges dequantized values rearranges the stored ones instead."""

    def match(self, g: Pattern, *inputs: Tensor) -> Any:
        return g.op((ops.Reshape, ops.Squeeze, ops.ExpandDims, ops.Transpose), *inputs)

    def constraint(self, node: OpDef) -> bool:
        stored = _stored(node.inputs[0])
        return bool(stored and stored.quantization and stored.quantization.axis is None)

    def replace(self, g: Builder, node: OpDef) -> Any:
        return g.Dequantize(g.like(node, _stored(node.inputs[0]), *node.inputs[1:]), dtype=node.out.dtype)


@rule(Pass.GRAPH_CLEANUP)
class DropReluBeforeQuantize(Rule):
    """An encoding whose lowest value stands for zero clamps as a Relu does."""

    def match(self, g: Pattern, x: Tensor) -> Any:
        return g.Quantize(g.Relu(x))

    def constraint(self, node: ops.Quantize) -> bool:
        return set(node.quantization.offset) == {-node.dtype.limits[0]}

    def replace(self, g: Builder, x: Tensor, node: ops.Quantize) -> Any:
        return g.like(node, x)


@rule(Pass.GRAPH_CLEANUP + 1)
class FuseQdq(Rule):
    """Dequantize, a float op and Quantize become that op on the fixed-point tensors."""

    def match(self, g: Pattern, x: Tensor) -> Any:
        return g.Quantize(x)

    def constraint(self, x: Tensor, node: ops.Quantize) -> bool:
        inner = x.producer
        if not isinstance(inner, OpDef) or inner.reads_encodings or len(inner.outputs) > 1 or x.uses > 1:
            return False
        if not all(
            inner._takes(slot, x.dtype) for slot, x in zip(inner.slots, map(_stored, inner.inputs), strict=False) if x
        ):
            return False  # A package's op that is declared for floats alone.
        floats = [tensor for tensor in inner.operands if tensor.dtype.is_float]
        return bool(floats) and all(map(_stored, floats)) and node.quantization.axis is None

    def replace(self, g: Builder, x: Tensor, node: ops.Quantize) -> Any:
        inner = x.producer
        assert isinstance(inner, OpDef)
        g.source = inner.source
        inputs = (_stored(tensor) or tensor for tensor in inner.inputs)
        return g.op(type(inner), *inputs, **{**inner.params, "dtype": node.dtype, "quantization": node.quantization})


QDQ_FUSIONS: tuple[type[Rule], ...] = (MoveBeforeDequantize, DropReluBeforeQuantize, FuseQdq)
"""The rules that turn float ops between Dequantize and Quantize into ops on fixed-point tensors."""
