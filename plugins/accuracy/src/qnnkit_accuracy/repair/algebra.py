"""How each ONNX op answers when its operands are multiplied by a positive number. Any other op needs true values."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from onnx import TensorProto

from qnnkit import Array, DType
from qnnkit_accuracy.graph.topology import MOVING, SATURATING, attribute, op_set
from qnnkit_onnx.api import OnnxNode

FLOATS = {TensorProto.FLOAT16: DType.FLOAT16, TensorProto.FLOAT: DType.FLOAT32, TensorProto.DOUBLE: DType.FLOAT64}
"""The types that can be rescaled, by ONNX's code."""


class Law(Enum):
    """With `s` and `t` positive."""

    LINEAR = auto()
    """f(s a, s b) = s f(a, b)."""
    COMPARING = auto()
    """f(s a, s b) = f(a, b)."""
    PRODUCT = auto()
    """f(s a, t b, s t bias) = s t f(a, b, bias)."""
    QUOTIENT = auto()
    """f(s a, t b) = s / t f(a, b)."""
    POWER = auto()
    """f(s a) = s**p f(a)."""
    NORM = auto()
    """f(s x, t gamma, t beta; s**2 epsilon) = t f(x, gamma, beta; epsilon)."""
    BATCH_NORM = auto()
    """f(s x, t gamma, t beta, s mean, s**2 variance; s**2 epsilon) = t f(...)."""
    SATURATING = auto()
    """f(clip(x)) = f(x), for a wide enough clip."""
    RECTIFYING = auto()
    """f(x) = f(clip(x)) + relu(x - clip(x)), for a wide enough clip."""
    SOFTMAX = auto()
    """f(clip(x - max(x))) = f(x), for a wide enough clip."""
    OPAQUE = auto()


class Algebra(NamedTuple):
    """A node's law, the inputs that it speaks of, and for `Law.POWER` the power."""

    law: Law
    operands: tuple[int, ...] = ()
    power: float = 1.0


_FIRST_ONLY = MOVING | op_set("""
    Abs AveragePool Cast CastLike CumSum GlobalAveragePool GlobalMaxPool GridSample LeakyRelu MaxPool Neg PRelu
    ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum Relu RoiAlign TopK Upsample
""")
_LINEAR_IN = {"Where": (1, 2), "Pad": (0, 2), "ScatterND": (0, 2), "ScatterElements": (0, 2), "Resize": (0,)}
_LINEAR_IN_ALL = op_set("Add Clip Concat Max Mean Min Sub Sum")
_COMPARING = op_set("""
    ArgMax ArgMin Equal Greater GreaterOrEqual Hardmax IsInf IsNaN Less LessOrEqual LpNormalization NonZero
    Shape Sign Size
""")
_PRODUCTS = op_set("Conv ConvTranspose Gemm MatMul Mul")
_NORMS = op_set("GroupNormalization InstanceNormalization LayerNormalization RMSNormalization")
_RECTIFYING = op_set("Elu Gelu HardSwish Mish Softplus")
_POWERS = {"Sqrt": 0.5, "Reciprocal": -1.0, "ReduceSumSquare": 2.0}


def algebra_of(node: OnnxNode, constants: Mapping[str, Array]) -> Algebra:
    """What a node on float tensors obeys."""
    op, every = node.qualified_op, tuple(number for number, name in enumerate(node.inputs) if name)
    if _has_fixed_value(node):
        return Algebra(Law.OPAQUE)
    if op in _FIRST_ONLY or op in _LINEAR_IN:
        return Algebra(Law.LINEAR, tuple(number for number in _LINEAR_IN.get(op, (0,)) if number in every))
    if op == "Pow" and (power := constants.get(node.inputs[1])) is not None and power.size == 1:
        whole_halves = float(2 * power.item()).is_integer() and power.item() != 0
        return Algebra(Law.POWER, (0,), power.item()) if whole_halves else Algebra(Law.OPAQUE)
    if op == "Mul" and node.inputs[0] == node.inputs[1]:
        return Algebra(Law.POWER, (0, 1), 2.0)
    if op == "Div" and (top := constants.get(node.inputs[0])) is not None and top.size == 1 == top.item():
        return Algebra(Law.POWER, (1,), -1.0)  # A norm is recognised by this 1, so no factor is folded into it.
    if op in _POWERS:
        return Algebra(Law.POWER, (0,), _POWERS[op])
    laws = {
        Law.LINEAR: _LINEAR_IN_ALL,
        Law.COMPARING: _COMPARING,
        Law.PRODUCT: _PRODUCTS if op != "Einsum" or len(every) != 2 else {op},
        Law.QUOTIENT: {"Div"},
        Law.NORM: _NORMS,
        Law.BATCH_NORM: {"BatchNormalization"},
        Law.SATURATING: SATURATING,
        Law.RECTIFYING: _RECTIFYING,
        Law.SOFTMAX: {"Softmax"},
    }
    return next((Algebra(law, every) for law, members in laws.items() if op in members), Algebra(Law.OPAQUE))


def linear_operands(node: OnnxNode, constants: Mapping[str, Array]) -> tuple[int, ...]:
    """The positions of the inputs whose common positive factor passes through a node, if one does."""
    algebra = algebra_of(node, constants)
    return algebra.operands if algebra.law is Law.LINEAR else ()


def _has_fixed_value(node: OnnxNode) -> bool:
    """Whether an attribute or a further result spoils the law of its op."""
    if node.op_type in _NORMS | {"BatchNormalization"}:
        return any(node.outputs[1:])
    holds_value = any(attribute(node, name) for name in ("value", "min", "max", "extrapolation_value"))
    return (
        holds_value or attribute(node, "to", TensorProto.FLOAT) not in FLOATS or attribute(node, "reduction") == "mul"
    )
