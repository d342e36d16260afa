"""Rules that merge axes where a node's rank is more than the real HTP takes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from qnnkit import Builder, Node, Pass, Pattern, Rule, Tensor, ops, rule, sizes
from qnnkit.sizes import Shape
from qnnkit.targets import htp_limits
from qnnkit_onnx.importer.layout import inverse, keeps_order, permuted

Groups = list[list[int]]

ALWAYS_TAKEN, _SOMETIMES_TAKEN = 4, 5
_ELEMENTWISE = (ops.Unary, ops.Binary, ops.ElementWiseSelect, ops.ElementWiseNeuron, ops.Prelu, ops.Cast)
_ENCODERS = (ops.Quantize, ops.Dequantize)
_ALONG_ONE_AXIS = (ops.Softmax, ops.LogSoftmax, ops.L2Norm, ops.CumulativeSum, ops.ArgReduction, ops.Concat, ops.Split)
_ROW_BY_AXIS = {ops.StridedSlice: "ranges", ops.Pad: "pad_amount", ops.Tile: "multiples"}


class _MergesAxes(Rule):
    """Runs a node on tensors whose neighbouring axes are merged wherever it treats them alike."""

    def keys(self, node: Any) -> Sequence[object]:
        """For each axis, something that is equal only for axes that may merge."""
        raise NotImplementedError

    def merged(self, g: Builder, node: Any, groups: Groups) -> Any:
        """The node's results, in any shape."""
        raise NotImplementedError

    def constraint(self, node: Node) -> bool:
        rank = max(each.rank for each in (*node.operands, *node.outputs))
        if rank <= ALWAYS_TAKEN or (rank == _SOMETIMES_TAKEN and not htp_limits.violations(node)):
            return False
        per_axis = any(each.quantization and each.quantization.axis is not None for each in (*node.operands, node.out))
        return not per_axis and len(_groups(keys := self.keys(node))) < len(keys)

    def replace(self, g: Builder, node: Node) -> Any:
        built = self.merged(g, node, _groups(self.keys(node)))
        pairs = zip(built if isinstance(built, tuple) else [built], node.outputs, strict=True)
        return [_reshaped(g, new, old.shape) for new, old in pairs]


def _groups(keys: Sequence[object]) -> Groups:
    return [list(axes) for _, axes in groupby(range(len(keys)), keys.__getitem__)]


def _reshaped(g: Builder, x: Tensor, shape: Shape) -> Any:
    if x.data is not None:
        return Tensor(g.program, g.program.unique_name(x.name), replace(x.type, shape=shape), x.data.reshape(shape))
    return x if x.shape == shape else g.Reshape(x, shape=shape)


def _padded(x: Tensor, rank: int) -> Shape:
    return (*[1] * (rank - x.rank), *x.shape)


def _grouped(g: Builder, x: Tensor, groups: Groups) -> Any:
    shape = _padded(x, groups[-1][-1] + 1)
    return _reshaped(g, x, tuple(sizes.product(permuted(shape, group)) for group in groups))


def _broadcast_keys(operands: Sequence[Tensor], result: Shape) -> list[object]:
    """Which operands broadcast along each axis. An axis of size 1 goes with its neighbour."""
    columns = zip(*(_padded(each, len(result)) for each in operands), strict=True)
    keys: list[object] = []
    for axis, (size, column) in enumerate(zip(result, columns, strict=True)):
        plain = all(each in (1, size) for each in column)
        keys.append(keys[-1] if size == 1 and keys else [each == 1 for each in column] if plain else axis)
    leading = next((axis for axis, size in enumerate(result) if size != 1), 0)
    return keys[leading : leading + 1] * leading + keys[leading:]


@rule(Pass.LATE)
class MergeElementwiseAxes(_MergesAxes):
    """Axes along which the same operands broadcast."""

    def match(self, g: Pattern, *inputs: Tensor) -> Any:
        return g.op((*_ELEMENTWISE, *_ENCODERS), *inputs)

    def keys(self, node: Node) -> Sequence[object]:
        return _broadcast_keys(node.operands, node.out.shape)

    def merged(self, g: Builder, node: Node, groups: Groups) -> Any:
        return g.like(node, *(_grouped(g, each, groups) for each in node.operands))


@rule(Pass.LATE)
class MergeMatMulAxes(_MergesAxes):
    """Batch axes along which the same operands broadcast."""

    def match(self, g: Pattern, *inputs: Tensor) -> Any:
        return g.op(ops.MatMul, *inputs)

    def keys(self, node: ops.MatMul) -> Sequence[object]:
        batches = [Tensor(each.program, "", each.type.with_shape(each.shape[:-2])) for each in (node.a, node.b)]
        return [*_broadcast_keys(batches, node.out.shape[:-2]), "rows", "columns"]

    def merged(self, g: Builder, node: ops.MatMul, groups: Groups) -> Any:
        return g.like(node, *(x if x.rank == 2 else _grouped(g, x, groups) for x in (node.a, node.b)), node.bias)


@rule(Pass.LATE)
class MergeOtherAxes(_MergesAxes):
    """The axes before the one that a node works along, and those after it."""

    def match(self, g: Pattern, *inputs: Tensor) -> Any:
        return g.op((*_ALONG_ONE_AXIS, ops.Gather, ops.TopK), *inputs)

    def keys(self, node: Node) -> Sequence[object]:
        rank = node.operands[0].rank
        along = node.params.get("axis", rank - 1)
        return [(axis < along, axis > along) for axis in range(rank)]

    def merged(self, g: Builder, node: Node, groups: Groups) -> Any:
        params = {**node.params, **({"axis": groups.index([node.params["axis"]])} if "axis" in node.params else {})}
        if isinstance(node, ops.Gather):
            return g.Gather(_grouped(g, node.x, groups), _reshaped(g, node.indices, (node.indices.size,)), **params)
        return g.op(node.op_type, *(_grouped(g, each, groups) for each in node.operands), **params)


@rule(Pass.LATE)
class MergeReducedAxes(_MergesAxes):
    """Axes that are all reduced, or all kept."""

    def match(self, g: Pattern, *inputs: Tensor) -> Any:
        return g.op((ops.Reduction, ops.LayerNorm, ops.RmsNorm), *inputs)

    def keys(self, node: Node) -> Sequence[object]:
        return [axis in node.params["axes"] for axis in range(node.operands[0].rank)]

    def merged(self, g: Builder, node: Node, groups: Groups) -> Any:
        axes = [index for index, group in enumerate(groups) if group[0] in node.params["axes"]]
        x = _grouped(g, node.operands[0], groups)
        return g.op(node.op_type, x, *node.inputs[1:], **{**node.params, "axes": axes})


@rule(Pass.LATE)
class MergeUntouchedAxes(_MergesAxes):
    """Axes that a slice, a padding or a tiling leaves alone."""

    def match(self, g: Pattern, x: Tensor) -> Any:
        return g.op(tuple(_ROW_BY_AXIS), x)

    def keys(self, node: Any) -> Sequence[object]:
        rows = zip(node.params[_ROW_BY_AXIS[type(node)]], node.x.shape, strict=True)
        return [None if row == self._neutral(node, size) else axis for axis, (row, size) in enumerate(rows)]

    def merged(self, g: Builder, node: Any, groups: Groups) -> Any:
        x, name = _grouped(g, node.x, groups), _ROW_BY_AXIS[type(node)]
        pairs = zip(groups, x.shape, strict=True)
        rows = [self._neutral(node, size) if group[1:] else node.params[name][group[0]] for group, size in pairs]
        return g.op(node.op_type, x, **{**node.params, name: rows})

    @staticmethod
    def _neutral(node: Node, size: sizes.Size) -> object:
        return {"StridedSlice": (0, size, 1), "Pad": (0, 0), "Tile": 1}[node.op_type]


@rule(Pass.LATE)
class MergeTransposedAxes(Rule):
    """Axes that stay together merge. If too many remain, one is moved into place first."""

    def match(self, g: Pattern, x: Tensor) -> Any:
        return g.Transpose(x)

    def constraint(self, x: Tensor, node: ops.Transpose) -> bool:
        return x.rank > _SOMETIMES_TAKEN and not keeps_order(x.shape, node.perm) and not x.quantization

    def replace(self, g: Builder, x: Tensor, node: ops.Transpose, out: Tensor) -> Any:
        kept = [axis for axis, size in enumerate(x.shape) if size != 1]
        perm = [kept.index(axis) for axis in node.perm if axis in kept]
        groups = _groups([place - axis for axis, place in enumerate(inverse(perm))])
        y = _reshaped(g, x, tuple(sizes.product(x.shape[kept[axis]] for axis in group) for group in groups))
        order = inverse([perm.index(group[0]) for group in groups])
        if len(order) > _SOMETIMES_TAKEN:
            place = next(place for place, axis in enumerate(order) if axis != place)
            step = [*order[: place + 1], *sorted(order[place + 1 :])]
            y, order = g.Transpose(y, perm=step), permuted(inverse(step), order)
        return _reshaped(g, g.Transpose(y, perm=order), out.shape)


RANK_RULES: list[type[Rule]] = [
    MergeElementwiseAxes,
    MergeMatMulAxes,
    MergeOtherAxes,
    MergeReducedAxes,
    MergeUntouchedAxes,
    MergeTransposedAxes,
]
