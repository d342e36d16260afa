"""The package's rewrite rules."""

import math
from typing import Any

from qnnkit import Builder, DType, Flag, OpDef, Pass, Pattern, Rule, Tensor, autosplit, float16_rule, ops, rule
from qnnkit_relu_fp16.ops import Relu, Relu1, ReluX

TILE_ELEMENTS = 1 << 21  # A tile's input and output then fill 8 MiB, the size of the HTP's fast memory.


@rule(priority=Pass.GRAPH_CLEANUP)
class SpecialiseClamp(Rule):
    """A clamp to [0, ∞), [-1, 1] or [0, X], however it is written, becomes Relu, Relu1 or ReluX."""

    def match(self, g: Pattern, x: Tensor, low: Tensor, high: Tensor) -> Any:
        return [
            g.op(("ReluMinMax", "Relu6"), x),
            g.ElementWiseNeuron(x, operation="RELU_MIN_MAX"),
            g.ElementWiseMinimum(g.ElementWiseMaximum(x, low), high),
            g.ElementWiseMaximum(g.ElementWiseMinimum(x, high), low),
        ]

    def constraint(self, x: Tensor, node: OpDef, low: Tensor | None = None, high: Tensor | None = None) -> bool:
        lowest, highest = _bounds(node, low, high)
        fits = x.dtype in (DType.FLOAT16, DType.FLOAT32) and x.type == node.out.type
        return fits and ((lowest, highest) == (-1, 1) or lowest == 0 <= highest)

    def replace(self, g: Builder, x: Tensor, node: OpDef, low: Tensor | None = None, high: Tensor | None = None) -> Any:
        lowest, highest = _bounds(node, low, high)
        if lowest == -1:
            return g.op(Relu1, x)
        return g.op(Relu, x) if highest == math.inf else g.op(ReluX, x, x_val=highest)


def _bounds(node: OpDef, low: Tensor | None, high: Tensor | None) -> tuple[float, float]:
    """A clamp's bounds; NaN for one that is not a constant number."""
    if low and high:
        return (math.nan, math.nan) if low.scalar is None or high.scalar is None else (low.scalar, high.scalar)
    return (0, 6) if isinstance(node, ops.Relu6) else (node.params["min_value"], node.params["max_value"])


@rule(priority=Pass.GRAPH_CLEANUP, flag=Flag.RELAXED_PRECISION)
class ReluInFloat16(Rule):
    """Compute a float32 Relu in float16; its neighbours still see float32.

    This is `float16_rule` written out. A later pass cancels the casts that meet between two such nodes.
    """

    def match(self, g: Pattern, x: Tensor) -> Any:
        return [g.Relu(x), g.op(Relu, x)]

    def constraint(self, x: Tensor, out: Tensor) -> bool:
        return x.dtype == out.dtype == DType.FLOAT32

    def replace(self, g: Builder, x: Tensor, node: OpDef) -> Any:
        half = g.Cast(x, dtype=DType.FLOAT16)
        return g.Cast(g.like(node, half), dtype=DType.FLOAT32)


@rule(priority=Pass.EARLY + 4)
class TileLargeTensors(Rule):
    """Cut a large node along its outermost axis. A tile that is still too large is matched again."""

    def match(self, g: Pattern, x: Tensor) -> Any:
        return g.op((Relu, Relu1, ReluX), x)

    def constraint(self, x: Tensor) -> bool:
        return x.dtype is DType.FLOAT16 and isinstance(x.size, int) and x.size > TILE_ELEMENTS

    def replace(self, g: Builder, x: Tensor, out: Tensor, node: OpDef) -> Tensor:
        axis = next(axis for axis, size in enumerate(x.shape) if size > 1)
        rows = max(TILE_ELEMENTS // int(x.size // x.shape[axis]), 1)
        return autosplit(g, out, axis, rows, lambda piece: g.like(node, piece.of(x)))


RULES: list[type[Rule]] = [SpecialiseClamp, ReluInFloat16, float16_rule(Relu1, ReluX), TileLargeTensors]
