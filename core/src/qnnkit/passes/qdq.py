"""QDQ fusion: rules that put a quantized model's ops on its fixed-point tensors, which is QNN's form.

ONNX writes such an op as a float one between Dequantize and Quantize. `QuantizedInFloat32` is the inverse.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from qnnkit import ops
from qnnkit.base.errors import QnnError
from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import DType
from qnnkit.ir.opdef import OpDef
from qnnkit.ir.program import Node, Tensor
from qnnkit.rewrite.rules import Pass, Rule, rule_for

Accepts: TypeAlias = Callable[[OpDef, OpDef], bool]

_RESHAPES = (ops.Reshape, ops.Squeeze, ops.ExpandDims)
_REARRANGES = (*_RESHAPES, ops.Transpose)
_SELECTS = (ops.StridedSlice, ops.Split, ops.Gather)
_WEIGHTED = (ops.MatMul, ops.FullyConnected, ops.Convolution, ops.TransposeConvolution)
_CLAMPS = (ops.Relu, ops.Relu1, ops.Relu6, ops.ReluMinMax)


def qdq_fusions(accepts: Accepts = lambda fused, original: True, *, weights: bool = False) -> list[type[Rule]]:
    """The rules that turn float ops between Dequantize and Quantize into ops on fixed-point tensors.

    `accepts(fused, original)` says whether a backend would rather have the one node than the other. With `weights`, an
    op on float activations also takes its quantized weights as they are.
    """

    def fuses(node: ops.Quantize) -> bool:
        return bool((fused := _on_fixed_point(node)) and accepts(fused, _producer(node.x)))

    @rule_for(ops.Quantize, fuses, priority=Pass.GRAPH_CLEANUP + 1)
    def fuse_qdq(g: Builder, node: ops.Quantize) -> Any:
        return _built(g, _on_fixed_point(node))

    def takes_weights(node: OpDef) -> bool:
        return bool((fused := _on_quantized_weights(node)) and accepts(fused, node))

    @rule_for((*_WEIGHTED, ops.Gather), takes_weights, priority=Pass.GRAPH_CLEANUP + 2)
    def fuse_quantized_weights(g: Builder, node: OpDef) -> Any:
        return _built(g, _on_quantized_weights(node))

    moves = [move_constant_before_dequantize, move_before_dequantize, quantize_earlier, fold_bias, requantize]
    return [*moves, fuse_qdq, *([fuse_quantized_weights] if weights else [])]


def may_stay_quantized(node: Node) -> bool:
    """Whether a node dequantizes a constant that a fusion may yet take as it is, so that it must not be folded."""
    return isinstance(node, ops.Dequantize) and _may_be_taken(node.out)


def _may_be_taken(tensor: Tensor) -> bool:
    return any(
        reader.keeps_precision
        or _weights_of(reader) is tensor
        or (isinstance(reader, ops.Cast) and _may_be_taken(reader.out))
        for reader in tensor.consumers
    )


def _producer(tensor: Tensor) -> OpDef:
    assert isinstance(tensor.producer, OpDef)
    return tensor.producer


def _stored(tensor: Tensor | None) -> Tensor | None:
    """The fixed-point tensor that a float one was dequantized from."""
    return tensor.producer.x if tensor and isinstance(tensor.producer, ops.Dequantize) else None


def _has_one_scale(tensor: Tensor | None) -> bool:
    return bool(tensor and tensor.quantization and tensor.quantization.axis is None)


def _weights_of(node: Node) -> Tensor | None:
    return node.inputs[1] if isinstance(node, _WEIGHTED) else node.x if isinstance(node, ops.Gather) else None


def _candidate(node: OpDef, inputs: list[Tensor | None], out: Tensor) -> OpDef | None:
    """A node on other inputs and with another output, if its op allows them. It is in no program."""
    candidate = node.with_inputs(inputs)
    try:
        candidate.infer_outputs()
    except QnnError:
        return None
    candidate.outputs = (out,)
    return candidate


def _built(g: Builder, candidate: OpDef | None) -> Any:
    assert candidate
    g.source = candidate.source
    encoding: dict[str, Any] = {"dtype": candidate.out.dtype, "quantization": candidate.out.quantization}
    return g.op(type(candidate), *candidate.inputs, **(candidate.params | encoding))


def _on_fixed_point(quantize: ops.Quantize) -> OpDef | None:
    """The op that a Quantize ends, on the fixed-point tensors. A bias may stay a float constant."""
    inner = quantize.x.producer
    if not isinstance(inner, OpDef) or inner.reads_encodings or len(inner.outputs) > 1 or quantize.x.uses > 1:
        return None
    has_constant_bias = isinstance(inner, _WEIGHTED) and inner.operands[-1].data is not None
    floats = [tensor for tensor in inner.inputs[: 2 if has_constant_bias else None] if tensor and tensor.dtype.is_float]
    if not floats or not all(map(_stored, floats)) or not _has_one_scale(quantize.out):
        return None
    return _candidate(inner, [_stored(tensor) or tensor for tensor in inner.inputs], quantize.out)


def _on_quantized_weights(node: OpDef) -> OpDef | None:
    weights = _weights_of(node)
    assert weights
    narrowed = isinstance(weights.producer, ops.Cast) and weights.dtype.is_float
    stored = _stored(_producer(weights).inputs[0] if narrowed else weights)
    if not stored or stored.data is None or not node.out.dtype.is_float:
        return None
    return _candidate(node, [stored if tensor is weights else tensor for tensor in node.inputs], node.out)


def _moved_constant(node: OpDef) -> tuple[Any, Any] | None:
    """The data and the encoding of a dequantized constant, after an op that rearranges it."""
    stored = _stored(node.inputs[0])
    if not stored or stored.data is None or not stored.quantization:
        return None
    if isinstance(node, ops.Transpose):
        return stored.data.transpose(node.perm), stored.quantization.transposed(node.perm)
    shape = tuple(size for size in node.out.shape if isinstance(size, int))
    encoding = stored.quantization.reshaped(stored.data.shape, shape) if len(shape) == node.out.rank else None
    return (stored.data.reshape(shape), encoding) if encoding else None


@rule_for(_REARRANGES, _moved_constant, priority=Pass.GRAPH_CLEANUP)
def move_constant_before_dequantize(g: Builder, node: OpDef) -> Any:
    """Weights stay quantized on their way to the op that uses them."""
    moved = _moved_constant(node)
    assert moved
    data, encoding = moved
    stored = _producer(node.operands[0]).operands[0]
    return g.Dequantize(g.constant(data, stored.dtype, name=stored.name, quantization=encoding), dtype=node.out.dtype)


@rule_for((*_REARRANGES, *_SELECTS), lambda node: _has_one_scale(_stored(node.inputs[0])), priority=Pass.GRAPH_CLEANUP)
def move_before_dequantize(g: Builder, node: OpDef) -> Any:
    """An op that only moves dequantized values moves the stored ones instead."""
    moved = g.like(node, _stored(node.inputs[0]), *node.inputs[1:])
    return [g.Dequantize(part, dtype=node.out.dtype) for part in (moved if isinstance(moved, tuple) else [moved])]


def clamp_bounds(node: Node) -> tuple[float, float]:
    """The interval of a Relu, Relu1, Relu6 or ReluMinMax."""
    if isinstance(node, ops.ReluMinMax):
        return node.min_value, node.max_value
    return (-1, 1) if isinstance(node, ops.Relu1) else (0, 6 if isinstance(node, ops.Relu6) else math.inf)


def _follows_quantized_op(node: Node | None) -> bool:
    """Whether a node only rearranges or clamps, for a single reader, what an op made of dequantized tensors."""
    if not isinstance(node, (*_REARRANGES, *_CLAMPS)) or node.out.uses > 1:
        return False
    x = node.operands[0]
    if not isinstance(source := x.producer, OpDef) or source.reads_encodings or x.uses > 1:
        return False
    return _follows_quantized_op(source) or _is_bias_add(source) or any(map(_stored, source.operands))


@rule_for(
    ops.Quantize,
    lambda node: _has_one_scale(node.out) and _follows_quantized_op(node.x.producer),
    priority=Pass.GRAPH_CLEANUP,
)
def quantize_earlier(g: Builder, node: ops.Quantize) -> Any:
    """Rounding commutes with moving and with clamping. A clamp that the encoding does anyway is dropped."""
    later = _producer(node.x)
    quantized = g.like(node, later.inputs[0])
    if isinstance(later, _CLAMPS):
        bounds = node.quantization.quantize(np.array(clamp_bounds(later), np.float64), node.dtype)
        if tuple(bounds) == node.dtype.limits:
            return quantized
    g.source = later.source
    return g.like(later, quantized, *later.inputs[1:])


def _is_bias_add(node: Node) -> bool:
    """Whether a node adds a constant vector to a MatMul of dequantized tensors that has no bias."""
    if not isinstance(node, ops.ElementWiseAdd):
        return False
    product, bias = sorted(node.operands, key=lambda tensor: not isinstance(tensor.producer, ops.MatMul))
    matmul = product.producer
    is_bare = isinstance(matmul, ops.MatMul) and not matmul.bias and product.uses == 1
    is_bias = (_stored(bias) or bias).data is not None and bias.shape == product.shape[-1:]
    return is_bare and is_bias and all(map(_stored, _producer(product).operands))


@rule_for(ops.ElementWiseAdd, _is_bias_add, priority=Pass.GRAPH_CLEANUP)
def fold_bias(g: Builder, node: ops.ElementWiseAdd) -> Any:
    """ONNX's MatMul has no bias, so quantizers leave its sums unrounded for an Add."""
    product, bias = sorted(node.operands, key=lambda tensor: not isinstance(tensor.producer, ops.MatMul))
    matmul = _producer(product)
    g.source = matmul.source
    return g.like(matmul, *matmul.inputs[:2], bias)


def _is_requantization(node: ops.Quantize) -> bool:
    stored = _stored(node.x)
    exact = node.x.dtype is not DType.FLOAT16 and not node.x.type.sparsity
    return (
        exact and _has_one_scale(stored) and _has_one_scale(node.out) and stored is not None and stored.dtype.bits < 32
    )


@rule_for(ops.Quantize, _is_requantization, priority=Pass.GRAPH_CLEANUP)
def requantize(g: Builder, node: ops.Quantize) -> Any:
    """A Quantize of what was just dequantized is a Convert, or nothing."""
    stored = _producer(node.x).operands[0]
    return (
        stored if stored.type == node.out.type else g.Convert(stored, dtype=node.dtype, quantization=node.quantization)
    )
