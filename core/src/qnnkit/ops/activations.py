"""Activation functions."""

import math
from typing import Any

from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import NUMBERS
from qnnkit.ir.opdef import Input, OpDef, op
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops import checks
from qnnkit.ops.elementwise import Unary


@op("Relu")
class Relu(Unary):
    """max(x, 0)."""

    x = Input(NUMBERS, sparse=True)


@op("ReluMinMax")
class ReluMinMax(Unary):
    """x clamped to [min_value, max_value]."""

    x = Input(NUMBERS)
    min_value: float
    max_value: float

    @property
    def interval(self) -> tuple[float, float]:
        """The bounds; for an integer tensor, as whole numbers that its type can hold."""
        if not self.x.dtype.is_integer:
            return self.min_value, self.max_value
        lowest, highest = self.x.dtype.limits
        low, high = (min(max(bound, lowest), highest) for bound in (self.min_value, self.max_value))
        return math.trunc(low), math.trunc(high)

    def infer(self) -> TensorType:
        self.require(self.min_value <= self.max_value, "min_value must not exceed max_value.")
        return self.x.type

    def decompose(self, g: Builder) -> Any:
        low, high = self.interval
        return g.ElementWiseMinimum(g.ElementWiseMaximum(self.x, low), high)


@op("Relu1")
class Relu1(Unary):
    """x clamped to [-1, 1]."""

    x = Input(NUMBERS)

    def decompose(self, g: Builder) -> Any:
        return g.ReluMinMax(self.x, min_value=-1, max_value=1)


@op("Relu6")
class Relu6(Unary):
    """x clamped to [0, 6]."""

    x = Input(NUMBERS)

    def decompose(self, g: Builder) -> Any:
        return g.ReluMinMax(self.x, min_value=0, max_value=6)


@op("Sigmoid")
class Sigmoid(Unary):
    """1 / (1 + exp(-x))."""


@op("Tanh")
class Tanh(Unary):
    """The hyperbolic tangent."""


@op("Gelu")
class Gelu(Unary):
    """x * (1 + erf(x / sqrt(2))) / 2."""


@op("Elu")
class Elu(Unary):
    """x if it is positive, otherwise alpha * (exp(x) - 1)."""

    alpha: float = 1.0


@op("HardSwish")
class HardSwish(Unary):
    """x * clamp(x + 3, 0, 6) / 6."""

    def decompose(self, g: Builder) -> Any:
        gate = g.ReluMinMax(g.ElementWiseAdd(self.x, 3.0), min_value=0, max_value=6)
        return g.ElementWiseMultiply(self.x, g.ElementWiseDivide(gate, 6.0))


@op("ElementWiseSoftplus")
class ElementWiseSoftplus(Unary):
    """log(1 + exp(beta * x)) / beta; just x where beta * x exceeds a threshold that is not negative."""

    beta: float = 1.0
    threshold: float = -1.0

    def infer(self) -> TensorType:
        self.require(self.beta > 0, "beta must be positive.")
        return self.x.type


@op("Prelu")
class Prelu(OpDef):
    """x if it is not negative, otherwise slope * x."""

    x = Input(NUMBERS)
    slope = Input(NUMBERS, like="x")

    def infer(self) -> TensorType:
        checks.stretches(self, self.slope.shape, self.x.shape, "slope")
        return self.x.type

    def decompose(self, g: Builder) -> Any:
        return g.ElementWiseSelect(g.ElementWiseLess(self.x, 0), g.ElementWiseMultiply(self.x, self.slope), self.x)
