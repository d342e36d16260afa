"""The HTP has 64-bit tensors only at a graph's edges, so everything between them is computed in 32 bits."""

from typing import Any

import numpy as np

from qnnkit import Builder, DType, OpDef, Pass, Pattern, Rule, Tensor, ops, rule
from qnnkit.extend import STANDARD_PACKAGE
from qnnkit.passes import retyped, rule_for

_NARROW = {DType.INT64: DType.INT32, DType.UINT64: DType.UINT32, DType.FLOAT64: DType.FLOAT32}


def _is_wide(node: OpDef) -> bool:
    dtypes = {tensor.dtype for tensor in (*node.operands, *node.outputs)}
    is_edge = isinstance(node, ops.Cast) and any(dtypes == set(pair) for pair in _NARROW.items())
    return node.package == STANDARD_PACKAGE and not is_edge and not dtypes.isdisjoint(_NARROW)


@rule_for(OpDef, _is_wide, Pass.GRAPH_CLEANUP)
def in_32_bits(g: Builder, node: OpDef) -> list[Tensor]:
    changes = {"dtype": _NARROW[dtype]} if (dtype := node.params.get("dtype")) in _NARROW else {}
    return retyped(g, node, lambda x: _narrowed(g, x), **changes)


@rule(Pass.GRAPH_CLEANUP + 1)
class SkipNeedlessCasts(Rule):
    """To 64 bits and back, or to the type that a tensor has."""

    def match(self, g: Pattern, x: Tensor) -> Any:
        return [g.Cast(g.Cast(x)), g.Cast(x)]

    def constraint(self, node: ops.Cast, x: Tensor, out: Tensor) -> bool:
        return x.type == out.type and (node.x is x or _NARROW.get(node.x.dtype) is x.dtype)

    def replace(self, g: Builder, x: Tensor) -> Tensor:
        return x


def _narrowed(g: Builder, tensor: Tensor) -> Any:
    if not (narrow := _NARROW.get(tensor.dtype)):
        return tensor
    if tensor.data is None:
        return g.Cast(tensor, dtype=narrow)
    # An integer out of range usually stands for "no limit", so it must not wrap around.
    data = tensor.data.clip(*narrow.limits) if narrow.is_integer else tensor.data
    with np.errstate(over="ignore"):
        return g.constant(np.asarray(data, narrow.numpy), name=tensor.name)
