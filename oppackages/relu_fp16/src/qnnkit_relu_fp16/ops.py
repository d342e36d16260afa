"""The package's ops. Each says how to build it from standard ones, for a graph that should not need the package."""

from typing import Any

from qnnkit import Builder, DType, Input, OpDef, TensorType, Tiling, op

_REALS = frozenset({DType.FLOAT16, DType.FLOAT32, DType.UFIXED8, DType.UFIXED16})


@op("ReluFp16::Relu")
class Relu(OpDef):
    """max(x, 0)."""

    x = Input(_REALS)
    tiling = Tiling("x")

    def decompose(self, g: Builder) -> Any:
        return g.Relu(self.x)


@op("ReluFp16::Relu1")
class Relu1(OpDef):
    """x clamped to [-1, 1]."""

    x = Input(_REALS)
    tiling = Tiling("x")

    def decompose(self, g: Builder) -> Any:
        return g.ReluMinMax(self.x, min_value=-1, max_value=1)


@op("ReluFp16::ReluX")
class ReluX(OpDef):
    """x clamped to [0, x_val]."""

    x = Input(_REALS)
    x_val: float
    tiling = Tiling("x")

    def infer(self) -> TensorType:
        self.require(self.x_val >= 0, f"x_val cannot be negative, and is {self.x_val}.")
        return self.x.type

    def decompose(self, g: Builder) -> Any:
        return g.ReluMinMax(self.x, min_value=0, max_value=self.x_val)
