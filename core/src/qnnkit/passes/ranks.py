"""Rules that merge neighbouring axes, wherever a node treats them alike, until its rank is one that the HTP takes."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from qnnkit import ops, sizes
from qnnkit.ir.builder import Builder, results_of
from qnnkit.ir.opdef import OpDef
from qnnkit.ir.program import Node, Tensor
from qnnkit.ops.axes import inverse, keeps_order, permuted, reshaped
from qnnkit.rewrite.rules import Pass, Rule, rule_for
from qnnkit.sizes import Shape
from qnnkit.targets import htp_limits

Groups = list[list[int]]

RANK_ALWAYS_TAKEN, _RANK_SOMETIMES_TAKEN = 4, 5
_ELEMENTWISE = (ops.Unary, ops.Binary, ops.ElementWiseSelect, ops.ElementWiseNeuron, ops.Prelu)
_CONVERSIONS = (ops.Cast, ops.Convert, ops.Quantize, ops.Dequantize)
_ALONG_ONE_AXIS = (ops.Softmax, ops.LogSoftmax, ops.L2Norm, ops.CumulativeSum, ops.ArgReduction, ops.Concat, ops.Split)
_ROW_BY_AXIS = {ops.StridedSlice: "ranges", ops.Pad: "pad_amount", ops.Tile: "multiples"}


def _groups(keys: Sequence[object]) -> Groups:
    return [list(axes) for _, axes in groupby(range(len(keys)), keys.__getitem__)]


def _padded(shape: Shape, rank: int) -> Shape:
    return (*[1] * (rank - len(shape)), *shape)


def _grouped(g: Builder, x: Tensor, groups: Groups) -> Any:
    shape = _padded(x.shape, groups[-1][-1] + 1)
    return reshaped(g, x, (sizes.product(permuted(shape, group)) for group in groups))


def _broadcast_keys(shapes: Sequence[Shape], result: Shape) -> list[object]:
    """Which operands broadcast along each axis. An axis of size 1 goes with its neighbour."""
    columns = zip(*(_padded(shape, len(result)) for shape in shapes), strict=True)
    keys: list[object] = []
    for axis, (size, column) in enumerate(zip(result, columns, strict=True)):
        plain = all(own in (1, size) for own in column)
        keys.append(keys[-1] if size == 1 and keys else [own == 1 for own in column] if plain else axis)
    leading = next((axis for axis, size in enumerate(result) if size != 1), 0)
    return keys[leading : leading + 1] * leading + keys[leading:]


def _elementwise_keys(node: Node) -> Sequence[object]:
    return _broadcast_keys([x.shape for x in node.operands], node.out.shape)


def _elementwise(g: Builder, node: Node, groups: Groups) -> Any:
    return g.like(node, *(_grouped(g, x, groups) for x in node.operands))


def _matmul_keys(node: ops.MatMul) -> Sequence[object]:
    return [*_broadcast_keys([node.a.shape[:-2], node.b.shape[:-2]], node.out.shape[:-2]), "rows", "columns"]


def _matmul(g: Builder, node: ops.MatMul, groups: Groups) -> Any:
    return g.like(node, *(x if x.rank == 2 else _grouped(g, x, groups) for x in (node.a, node.b)), node.bias)


def _one_axis_keys(node: Node) -> Sequence[object]:
    """The axes before the one that a node works along, and those after it."""
    rank = node.operands[0].rank
    along = node.params.get("axis", rank - 1)
    return range(rank) if node.params.get("axes") else [(axis < along, axis > along) for axis in range(rank)]


def _one_axis(g: Builder, node: Node, groups: Groups) -> Any:
    changes = {"axis": groups.index([node.params["axis"]])} if "axis" in node.params else {}
    if isinstance(node, ops.Gather):
        return g.like(node, _grouped(g, node.x, groups), reshaped(g, node.indices, (node.indices.size,)), **changes)
    return g.like(node, *(_grouped(g, x, groups) for x in node.operands), **changes)


def _reduction_keys(node: Node) -> Sequence[object]:
    """Axes that are all reduced, or all kept. A norm's weights keep apart the axes that they lie along."""
    reduced = node.params["axes"]
    weighted = any(weights.rank > 1 for weights in node.operands[1:]) or (len(reduced) > 1 and node.operands[1:])
    return [axis if weighted else axis in reduced for axis in range(node.operands[0].rank)]


def _reduction(g: Builder, node: Node, groups: Groups) -> Any:
    axes = [index for index, group in enumerate(groups) if group[0] in node.params["axes"]]
    return g.like(node, _grouped(g, node.operands[0], groups), *node.inputs[1:], axes=axes)


def _neutral_row(node: Node, size: sizes.Size) -> object:
    return {"StridedSlice": (0, size, 1), "Pad": (0, 0), "Tile": 1}[node.op_type]


def _untouched_keys(node: Any) -> Sequence[object]:
    """Axes that a slice, a padding or a tiling leaves alone."""
    if any(value for name, value in node.params.items() if name.endswith(("_mask", "_axes"))):
        return range(node.x.rank)
    rows = zip(node.params[_ROW_BY_AXIS[type(node)]], node.x.shape, strict=True)
    return [None if row == _neutral_row(node, size) else axis for axis, (row, size) in enumerate(rows)]


def _untouched(g: Builder, node: Any, groups: Groups) -> Any:
    x, name = _grouped(g, node.x, groups), _ROW_BY_AXIS[type(node)]
    pairs = zip(groups, x.shape, strict=True)
    rows = [_neutral_row(node, size) if group[1:] else node.params[name][group[0]] for group, size in pairs]
    return g.like(node, x, **{name: rows})


class _Family(NamedTuple):
    """Ops whose axes merge in the same way."""

    ops: tuple[type[OpDef], ...]
    keys: Callable[[Any], Sequence[object]]
    """For each axis, something that is equal only for axes that may merge."""
    merged: Callable[[Builder, Any, Groups], Any]
    """The node's results, in any shape."""


_FAMILIES = (
    _Family((*_ELEMENTWISE, *_CONVERSIONS), _elementwise_keys, _elementwise),
    _Family((ops.MatMul,), _matmul_keys, _matmul),
    _Family((*_ALONG_ONE_AXIS, ops.Gather, ops.TopK), _one_axis_keys, _one_axis),
    _Family((ops.Reduction, ops.LayerNorm, ops.RmsNorm), _reduction_keys, _reduction),
    _Family(tuple(_ROW_BY_AXIS), _untouched_keys, _untouched),
)
_MERGEABLE_OPS = tuple(definition for family in _FAMILIES for definition in family.ops)


def _family(node: Node) -> _Family:
    return next(family for family in _FAMILIES if isinstance(node, family.ops))


def _has_one_encoding(node: Node) -> bool:
    return not any(x.quantization and x.quantization.axis is not None for x in (*node.operands, *node.outputs))


def _rank(node: Node) -> int:
    return max([len(x.type.shape) for x in (*node.operands, *node.outputs)])


def can_merge_axes(node: Node) -> bool:
    """Whether a node has a rank above 4, and neighbouring axes that it treats alike."""
    if _rank(node) <= RANK_ALWAYS_TAKEN or not isinstance(node, _MERGEABLE_OPS) or not _has_one_encoding(node):
        return False
    keys = _family(node).keys(node)
    return len(_groups(keys)) < len(keys)


def with_merged_axes(g: Builder, node: Node) -> list[Tensor]:
    """Build such a node again between Reshapes, on as few axes as it can have."""
    family = _family(node)
    built = family.merged(g, node, _groups(family.keys(node)))
    return [reshaped(g, new, old.shape) for new, old in zip(results_of(built), node.outputs, strict=True)]


@rule_for(ops.Transpose, lambda node: keeps_order(node.x.shape, node.perm) and _only_rearranges(node), Pass.LATE)
def transpose_of_ones(g: Builder, node: ops.Transpose) -> Any:
    """A transposition that moves only axes of size 1 is a reshape."""
    return g.Reshape(node.x, shape=node.out.shape)


@rule_for(ops.Transpose, lambda node: node.x.rank > _RANK_SOMETIMES_TAKEN and _only_rearranges(node), Pass.LATE)
def merge_transposed_axes(g: Builder, node: ops.Transpose) -> Any:
    """Axes that stay together merge. If too many remain, one is moved into place first."""
    x = node.x
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    perm = [kept.index(axis) for axis in node.perm if axis in kept]
    groups = _groups([place - axis for axis, place in enumerate(inverse(perm))])
    y = reshaped(g, x, (sizes.product(x.shape[kept[axis]] for axis in group) for group in groups))
    order = inverse([perm.index(group[0]) for group in groups])
    if len(order) > _RANK_SOMETIMES_TAKEN:
        place = next(place for place, axis in enumerate(order) if axis != place)
        step = [*order[: place + 1], *sorted(order[place + 1 :])]
        y, order = g.Transpose(y, perm=step), permuted(inverse(step), order)
    return reshaped(g, g.Transpose(y, perm=order), node.out.shape)


def _only_rearranges(node: ops.Movement) -> bool:
    return _has_one_encoding(node) and (node.x.dtype, node.x.quantization) == (node.out.dtype, node.out.quantization)


def _follows_a_reshape(node: ops.Reshape) -> bool:
    earlier = node.x.producer
    return isinstance(earlier, ops.Reshape) and _only_rearranges(earlier) and _only_rearranges(node)


@rule_for(ops.Reshape, _follows_a_reshape, Pass.LATE)
def merge_reshapes(g: Builder, node: Any) -> Any:
    """Only the last of several reshapes matters, and none if it restores the shape."""
    x = node.x.producer.x
    return x if x.shape == node.out.shape else g.Reshape(x, shape=node.out.shape)


def _exceeds_its_rank(node: Node) -> bool:
    return can_merge_axes(node) and (_rank(node) > _RANK_SOMETIMES_TAKEN or bool(htp_limits.violations(node)))


MOVEMENT_RULES: list[type[Rule]] = [transpose_of_ones, merge_reshapes, merge_transposed_axes]
"""The rules for Transposes and Reshapes alone."""
RANK_RULES: list[type[Rule]] = [
    *MOVEMENT_RULES,
    rule_for(_MERGEABLE_OPS, _exceeds_its_rank, Pass.LATE)(with_merged_axes),
]
"""Those, and the rule for any other node that exceeds a documented limit."""
