"""The package's rewrite rules."""

from typing import Any

from qnnkit import Builder, DType, Flag, OpDef, Pass, Pattern, Rule, Tensor, float16_rule, rule
from qnnkit_relu_fp16.ops import Relu, Relu1, ReluX


@rule(priority=Pass.GRAPH_CLEANUP, flag=Flag.RELAXED_PRECISION)
class ReluInFloat16(Rule):
    """Compute a float32 Relu in float16; its neighbours still see float32.

    This is `float16_rule` spelt out. A later pass cancels the casts that meet between two such nodes.
    """

    def match(self, g: Pattern, x: Tensor) -> Any:
        return [g.Relu(x), g.op(Relu, x)]

    def constraint(self, x: Tensor, out: Tensor) -> bool:
        return x.dtype == out.dtype == DType.FLOAT32

    def replace(self, g: Builder, x: Tensor, node: OpDef) -> Any:
        half = g.Cast(x, dtype=DType.FLOAT16)
        return g.Cast(g.like(node, half), dtype=DType.FLOAT32)


RULES: list[type[Rule]] = [ReluInFloat16, float16_rule(Relu1, ReluX)]
