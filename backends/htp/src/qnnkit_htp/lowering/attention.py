"""Attention as one step, which reads keys and values where they lie."""

from qnnkit import Builder, Tensor, ops, sizes
from qnnkit_htp.ir.primitives import arithmetic, dense, elementwise, moved, read, value
from qnnkit_htp.ir.strides import Access
from qnnkit_htp.ir.terms import REAL, Read
from qnnkit_htp.lowering.declaration import lowers
from qnnkit_htp.native import lib

_HEADS_FIRST = (0, 2, 1, 3)


def _fits(node: ops.Attention) -> bool:
    """A size with no maximum is checked when the graph runs."""
    widths = (node.query.shape[3], node.value.shape[3])
    narrow = all(isinstance(width, int) and 0 < width <= lib.QK_MAX_HEAD for width in widths)
    return narrow and sizes.bounds(node.length)[0] <= lib.QK_MAX_ROW


@lowers(ops.Attention, accepts=_fits, widen=False)
def grouped_attention(g: Builder, node: ops.Attention) -> Tensor:
    (batch, heads, steps, channels), (_, groups, keys, features) = node.out.shape, node.key.shape
    reads = [x and read(x) for x in (node.query, node.key, node.value, node.past_key, node.past_value, node.mask)]
    *_, mask = reads
    if mask:
        reads[-1] = Read(mask.source, mask.access.broadcast_to((batch, heads, steps, node.length)))
    inputs = [*(found.tensor if found else None for found in reads), node.positions and dense(node.positions)]
    accesses = [found.access if found else Access.dense((0,) * 4) for found in reads]
    # Steps before heads is the order in which the next product wants the result.
    space = (batch, steps, heads, channels)
    parameters = (features, groups, keys, node.length, node.window, tuple(accesses))
    y = arithmetic(g, "grouped_attention", inputs, space, space, parameters, [node.scale])
    if node.out.dtype is not REAL:
        y = elementwise(g, value(y), node.out.dtype)
    return moved(g, Read(y, Access.dense(space).permuted(_HEADS_FIRST)), node.out.type)
