"""The package's ops. Each says how to build it from standard ones, for backends that cannot load the package."""

from typing import Any

from qnnkit import Builder, DType, Input, OpDef, TensorType, op

_FLOATS = frozenset({DType.FLOAT16, DType.FLOAT32})


@op("ReluFp16::Relu")
class Relu(OpDef):
    """max(x, 0)."""

    x = Input(_FLOATS)

    def decompose(self, g: Builder) -> Any:
        return g.Relu(self.x)


@op("ReluFp16::Relu1")
class Relu1(OpDef):
    """x clamped to [-1, 1]."""

    x = Input(_FLOATS)

    def decompose(self, g: Builder) -> Any:
        return g.ReluMinMax(self.x, min_value=-1, max_value=1)


@op("ReluFp16::ReluX")
class ReluX(OpDef):
    """x clamped to [0, x_val]."""

    x = Input(_FLOATS)
    x_val: float

    def infer(self) -> TensorType:
        self.require(self.x_val >= 0, f"x_val cannot be negative, and is {self.x_val}.")
        return self.x.type

    def decompose(self, g: Builder) -> Any:
        return g.ReluMinMax(self.x, min_value=0, max_value=self.x_val)
