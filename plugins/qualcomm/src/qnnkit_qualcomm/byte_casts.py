"""The library's Cast to a byte saturates, where the other backends' wraps around.

The rule runs before the others, since the casts that they add are of values that fit.
"""

from typing import Any

from qnnkit import Builder, DType, ops
from qnnkit.passes import rule_for


def _may_not_fit(node: ops.Cast) -> bool:
    source = node.x.producer
    fits = isinstance(source, ops.ElementWiseMod) and source.b.scalar == 256
    return node.dtype is DType.UINT8 and node.x.dtype.is_integer and node.x.dtype.bits > 8 and not fits


@rule_for(ops.Cast, _may_not_fit)
def lowest_byte(g: Builder, node: ops.Cast) -> Any:
    return g.like(node, g.ElementWiseMod(g.Cast(node.x, dtype=DType.INT32), 256))
