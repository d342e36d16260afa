"""Workarounds for ops on fixed-point tensors."""

from typing import Any

import numpy as np

from qnnkit import Builder, DType, OpDef, Pass, Quantization, Tensor, ops
from qnnkit.extend import FLOAT16_MAX
from qnnkit_qualcomm.workarounds.helpers import constant_like, converted, encoding, is_float, is_quantized, widened
from qnnkit_qualcomm.workarounds.table import Stage, workaround


def _real_range(x: Tensor) -> tuple[float, float]:
    assert x.quantization
    low, high = ((limit + x.quantization.offset[0]) * x.quantization.scale[0] for limit in x.dtype.limits)
    return low, high


def _is_left_beyond_float16(node: OpDef) -> bool:
    """Whether only its float constants keep an op off fixed-point tensors whose ranges float16 cannot hold."""
    stored = [x.producer.x for x in node.operands if isinstance(x.producer, ops.Dequantize)]
    constants = [x for x in node.operands if x.data is not None and x.dtype.is_float and np.isfinite(x.data).all()]
    readers = list(node.out.consumers)
    if not (stored and constants and len(stored + constants) == len(node.operands) == 2 and node.out.uses == 1):
        return False
    if not readers or not isinstance(readers[0], ops.Quantize):
        return False
    return any(max(map(abs, _real_range(x))) > FLOAT16_MAX for x in (*stored, readers[0].out))


@workaround((ops.Binary, ops.MatMul, ops.FullyConnected, ops.Filtering), _is_left_beyond_float16, stage=Stage.SOURCE)
def constants_in_fixed_point(g: Builder, node: OpDef) -> Any:
    """A quantized op with a float constant runs in float16, which its encodings can exceed.

    The constant is quantized too.
    """
    (activations,) = (x.producer.x for x in node.operands if isinstance(x.producer, ops.Dequantize))
    dtype = activations.dtype if isinstance(node, ops.Binary) else DType.SFIXED8
    lowest, highest = dtype.limits
    middle = (lowest + highest + 1) // 2

    def quantized(x: Tensor) -> Any:
        assert x.data is not None
        scale = float(np.abs(x.data).max() or 1) / (highest - middle)
        stored = np.asarray(np.rint(x.data / scale) + middle, dtype.numpy)
        return g.Dequantize(g.constant(stored, dtype, quantization=Quantization(scale, -middle)), dtype=x.dtype)

    return g.like(node, *(quantized(x) if x.data is not None else x for x in node.operands))


def _undoes_a_quantize(node: ops.Dequantize) -> bool:
    source = node.x.producer
    while isinstance(source, ops.Movement) or (
        isinstance(source, ops.Convert) and source.x.dtype.bits == source.dtype.bits
    ):
        source = source.x.producer
    if not isinstance(source, ops.Quantize) or source.quantization.axis is not None:
        return False
    return bool(source.x.producer or source is not node.x.producer or node.out.consumers)  # Not a graph of these two.


@workaround(
    ops.Dequantize, lambda node: _undoes_a_quantize(node) and node.x.dtype.bits == 8, priority=Pass.MIDDLE, once=True
)
def rounding_kept(g: Builder, node: ops.Dequantize) -> Any:
    """An 8-bit Quantize and a Dequantize in a row are dropped, with their rounding and clipping.

    A Convert to 16 bits between them.
    """
    return g.like(node, g.Convert(node.x, **widened(node.x)))


@workaround(
    ops.Dequantize, lambda node: _undoes_a_quantize(node) and node.x.dtype.bits > 8, priority=Pass.MIDDLE, once=True
)
def clipping_kept(g: Builder, node: ops.Dequantize) -> Any:
    """A 16-bit Quantize and a Dequantize in a row are dropped, with their clipping.

    A Maximum with the lowest value between them.
    """
    return g.like(node, g.ElementWiseMaximum(node.x, constant_like(g, _real_range(node.x)[0], node.x)))


_SELECTING = (ops.Resize, ops.Movement, ops.Gathering, ops.PoolMax2d, ops.ReduceMax, ops.ReduceMin)


def _changes_encoding(node: OpDef) -> bool:
    if isinstance(node, ops.Resize) and node.interpolation_mode is not ops.InterpolationMode.NEAREST:
        return False
    return len(node.outputs) == 1 and is_quantized(node) and encoding(node.operands[0]) != encoding(node.out)


@workaround(
    _SELECTING, lambda node: _changes_encoding(node) and not isinstance(node, ops.Pad), priority=Pass.GRAPH_CLEANUP
)
def encoding_changed_apart(g: Builder, node: OpDef) -> Any:
    """An op that only selects or moves elements ignores a new encoding on its output.

    A Convert after it.
    """
    return converted(g, g.op(type(node), *node.inputs, **node.params), node.out)


@workaround(ops.ElementWiseLog, lambda node: is_quantized(node) and node.x.dtype is node.out.dtype is DType.UFIXED16)
def signed_logarithm(g: Builder, node: ops.Unary) -> Any:
    """The Log of an unsigned 16-bit tensor is wrong where it is negative.

    A signed one between Converts.
    """

    def signed(x: Tensor) -> dict[str, Any]:
        assert x.quantization
        shifted = Quantization(x.quantization.scale, x.quantization.offset[0] + 2**15)
        return {"dtype": DType.SFIXED16, "quantization": shifted}

    return converted(g, g.ElementWiseLog(g.Convert(node.x, **signed(node.x)), **signed(node.out)), node.out)


@workaround(ops.ElementWiseSoftplus, lambda node: not is_float(node))
def softplus_as_a_neuron(g: Builder, node: ops.ElementWiseSoftplus) -> Any:
    """A fixed-point ElementWiseSoftplus is refused.

    An ElementWiseNeuron.
    """
    return g.ElementWiseNeuron(node.x, operation="SOFTPLUS", **node.params, **encoding(node.out))


@workaround(
    ops.Concat,
    lambda node: (
        all(x.quantization and x.quantization.axis is None for x in (*node.xs, node.out))
        and any(encoding(x) != encoding(node.out) for x in node.xs)
    ),
)
def parts_converted_first(g: Builder, node: ops.Concat) -> Any:
    """Concat is wrong for many parts whose encodings are not its output's.

    A Convert of each such part.
    """
    return g.like(node, *(converted(g, x, node.out) for x in node.xs))


def _scatters_across_encodings(node: ops.Scattering) -> bool:
    mixed = any(encoding(x) != encoding(node.out) for x in (node.x, node.updates))
    return is_quantized(node) and bool(node.updates.quantization) and mixed and not node.reduction


@workaround(ops.Scattering, _scatters_across_encodings)
def scatter_in_one_encoding(g: Builder, node: ops.Scattering) -> Any:
    """A scatter copies stored values, whatever their encodings.

    The tensor and the updates are converted first.
    """
    return g.like(node, converted(g, node.x, node.out), node.indices, converted(g, node.updates, node.out))


@workaround(ops.ReluMinMax, lambda node: is_quantized(node) and not node.min_value <= 0 <= node.max_value)
def clamp_by_two_bounds(g: Builder, node: ops.ReluMinMax) -> Any:
    """A fixed-point clamp to a range without zero ignores the bound that is nearer to zero.

    A Convert, a Maximum and a Minimum.
    """
    low, high = (constant_like(g, bound, node.out) for bound in (node.min_value, node.max_value))
    return g.ElementWiseMinimum(g.ElementWiseMaximum(converted(g, node.x, node.out), low), high)
