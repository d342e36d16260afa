"""Elementwise ops that take the function as a parameter. Each is an alias of a plainer op."""

from enum import IntEnum
from typing import Any

from qnnkit.ir.builder import Builder
from qnnkit.ir.opdef import Input, OpDef, op
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops import activations, elementwise


class UnaryOperation(IntEnum):
    """The function of an ElementWiseUnary."""

    ABS = 0
    ASIN = 1
    ATAN = 2
    CEIL = 3
    COS = 4
    EXP = 5
    FLOOR = 6
    LOG = 7
    NEG = 8
    NOT = 9
    RECIPROCAL = 10
    ROUND = 11
    RSQRT = 12
    SIGN = 13
    SIN = 14
    SQRT = 15


class BinaryOperation(IntEnum):
    """The function of an ElementWiseBinary."""

    ADD = 0
    AND = 1
    DIVIDE = 2
    EQUAL = 3
    FLOOR_DIV = 4
    FMOD = 5
    GREATER = 6
    GREATER_EQUAL = 7
    LESS = 8
    LESS_EQUAL = 9
    MAXIMUM = 10
    MINIMUM = 11
    MOD = 12
    MULTIPLY = 13
    NOT_EQUAL = 14
    OR = 15
    POWER = 16
    SQUARED_DIFFERENCE = 17
    SUBTRACT = 18
    XOR = 19


class NeuronOperation(IntEnum):
    """The function of an ElementWiseNeuron."""

    ELU = 0
    GELU = 1
    HARD_SIGMOID = 2
    HARD_SWISH = 3
    RELU = 4
    RELU_MIN_MAX = 5
    SIGMOID = 6
    SOFTPLUS = 7
    TANH = 8


class Alias(OpDef):
    """An op that is checked as, and decomposes into, the plainer one that its parameters select."""

    def plain(self) -> tuple[type[OpDef], dict[str, Any]]:
        """That op, and its parameters."""
        raise NotImplementedError

    def infer(self) -> list[TensorType]:
        definition, params = self.plain()
        duplicate = definition(self.inputs, params, self.source)
        types = duplicate.infer_outputs()
        self.guards += duplicate.guards
        return types

    def decompose(self, g: Builder) -> Any:
        definition, params = self.plain()
        return g.op(definition, *self.inputs, **params)


@op("ElementWiseUnary")
class ElementWiseUnary(Alias):
    """The unary op that `operation` names."""

    x = Input()
    operation: UnaryOperation

    def plain(self) -> tuple[type[OpDef], dict[str, Any]]:
        name = {"SQRT": "SquareRoot", "RECIPROCAL": "Rsqrt"}.get(self.operation.name, _camel_case(self.operation))
        return getattr(elementwise, f"ElementWise{name}"), {}

    def decompose(self, g: Builder) -> Any:
        if self.operation is UnaryOperation.RECIPROCAL:  # Only checked as an Rsqrt.
            return g.ElementWiseDivide(1.0, self.x)
        return super().decompose(g)


@op("ElementWiseBinary")
class ElementWiseBinary(Alias):
    """The binary op that `operation` names."""

    a = Input()
    b = Input()
    operation: BinaryOperation

    def plain(self) -> tuple[type[OpDef], dict[str, Any]]:
        return getattr(elementwise, f"ElementWise{_camel_case(self.operation)}"), {}


@op("ElementWiseNeuron")
class ElementWiseNeuron(Alias):
    """The activation that `operation` names. HARD_SIGMOID is clamp(alpha * x + beta, 0, 1), by default 0.2 and 0.5."""

    x = Input()
    operation: NeuronOperation
    alpha: float | None = None
    beta: float | None = None
    min_value: float | None = None
    max_value: float | None = None
    threshold: float | None = None

    def plain(self) -> tuple[type[OpDef], dict[str, Any]]:
        name = {"SOFTPLUS": "ElementWiseSoftplus", "HARD_SIGMOID": "Sigmoid"}.get(self.operation.name)
        definition = getattr(activations, name or _camel_case(self.operation))
        return definition, {key: self.params[key] for key in definition.declared_params if self.params[key] is not None}

    def decompose(self, g: Builder) -> Any:
        if self.operation is NeuronOperation.HARD_SIGMOID:  # Only checked as a Sigmoid.
            scaled = g.ElementWiseMultiply(self.x, 0.2 if self.alpha is None else self.alpha)
            shifted = g.ElementWiseAdd(scaled, 0.5 if self.beta is None else self.beta)
            return g.ReluMinMax(shifted, min_value=0, max_value=1)
        return super().decompose(g)


def _camel_case(operation: IntEnum) -> str:
    return operation.name.title().replace("_", "")
