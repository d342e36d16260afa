"""Relaxed precision: which float32 nodes move to float16, and what happens to their constants and casts."""

import math
from collections.abc import Iterable
from typing import Any

from qnnkit import Builder, DType, Flag, OpDef, Pass, Pattern, Rule, Tensor, ops, rule
from qnnkit.extend import FLOAT16_MAX, STANDARD_PACKAGE, Number
from qnnkit.passes import cancel_casts, in_float16, reads_float32

_WRAP_PASS = Pass.GRAPH_CLEANUP + 500


@rule(_WRAP_PASS, Flag.RELAXED_PRECISION)
class StandardOpInFloat16(Rule):
    """The wrap for every standard op. It comes a little late, so that packages' first rules see a float32 graph."""

    def match(self, g: Pattern, *inputs: Tensor) -> Any:
        return g.op(OpDef, *inputs)

    def constraint(self, node: OpDef) -> bool:
        is_built_in = node.package == STANDARD_PACKAGE or isinstance(node, ops.Attention | ops.CacheUpdate)
        return is_built_in and not node.reads_encodings and reads_float32(node)

    def replace(self, g: Builder, node: OpDef) -> list[Tensor]:
        # Taking a neighbour's float16 result directly saves making a cast only to cancel it.
        duplicate = node.with_inputs([x and _before_widening(x) for x in node.inputs])
        duplicate.outputs, duplicate.params = node.outputs, {**node.params, **_overflowed_values(node)}
        vars(duplicate).update(duplicate.params)
        return in_float16(g, duplicate)


def _before_widening(x: Tensor) -> Tensor:
    cast = x.producer
    widens = isinstance(cast, ops.Cast) and cast.x.dtype is DType.FLOAT16 and x.dtype is DType.FLOAT32
    return cast.operands[0] if cast and widens else x


@rule(_WRAP_PASS, Flag.RELAXED_PRECISION)
class FillInFloat16(Rule):
    """A fill of dynamic size is a constant that could not be folded, and is narrowed like one."""

    def match(self, g: Pattern, shape: Tensor) -> Any:
        return g.Cast(g.capture("filled", g.ConstantOfShape(shape, dtype=DType.FLOAT32)), dtype=DType.FLOAT16)

    def replace(self, g: Builder, filled: Tensor) -> Any:
        fill = filled.producer
        assert isinstance(fill, OpDef)
        return g.ConstantOfShape(
            **{**fill.params, **_overflowed_values(fill), "shape": filled.shape, "dtype": "float16"}
        )


def rules(package_rules: Iterable[type[Rule]]) -> list[type[Rule]]:
    """These rules, with casts cancelled after each pass that may have added some."""
    priorities = {max(each.priority, _WRAP_PASS) + 1 for each in package_rules} | {_WRAP_PASS + 1}
    return [StandardOpInFloat16, FillInFloat16, *map(cancel_casts, sorted(priorities))]


def _overflowed_values(node: OpDef) -> dict[str, float]:
    """The parameters that are element values, such as Pad's, and that are infinite in float16."""
    return {
        name: math.copysign(math.inf, value)
        for name, value in node.params.items()
        if node.declared_params[name].annotation is Number and abs(value) > FLOAT16_MAX
    }
