"""Rules that merge axes. The library takes no rank above 5, and for most float functions none above 4."""

import itertools
from typing import Any

from qnnkit import Builder, OpDef, Tensor, ops, sizes
from qnnkit_qualcomm.legalization import encoding, rebuild, when

_HIGHEST = 5
_UP_TO_HIGHEST = (ops.ElementWiseAdd, ops.ElementWiseSubtract, ops.ElementWiseMultiply, ops.Relu)


def _has_one_encoding(node: OpDef) -> bool:
    return all(not x.quantization or x.quantization.axis is None for x in (*node.operands, node.out))


@when(ops.Reshape, lambda node: node.x.rank > _HIGHEST and isinstance(node.x.producer, ops.Reshape))
def one_reshape_for_two(g: Builder, node: ops.Reshape) -> Any:
    assert isinstance(node.x.producer, ops.Reshape)
    return g.Reshape(node.x.producer.x, shape=node.out.shape, **encoding(node))


def _runs(node: ops.Transpose) -> list[list[int]]:
    """The input's axes in the output's order, grouped where they stay neighbours. Those of size 1 are left out."""
    kept = [axis for axis, size in enumerate(node.x.shape) if size != 1]
    moved = enumerate(axis for axis in node.perm if axis in kept)
    runs = itertools.groupby(moved, lambda pair: kept.index(pair[1]) - pair[0])
    return [[axis for _, axis in run] for _, run in runs]


@when(ops.Transpose, lambda node: node.x.rank > _HIGHEST >= len(_runs(node)) > 0 and _has_one_encoding(node))
def transpose_of_runs(g: Builder, node: ops.Transpose) -> Any:
    """Windowed attention and pixel shuffles pass through rank 6 on their way from one low rank to another."""
    runs = _runs(node)
    before = sorted(runs)
    x = g.Reshape(node.x, shape=[sizes.product([node.x.shape[axis] for axis in run]) for run in before])
    return g.Reshape(rebuild(g, node, x, perm=[before.index(run) for run in runs]), shape=node.out.shape)


def _merged_shapes(node: OpDef) -> list[list[sizes.Size]]:
    """Each operand's shape, with neighbouring axes merged where the same operands are broadcast along them."""
    shapes = [(1,) * (node.out.rank - x.rank) + x.shape for x in node.operands]
    axes = (axis for axis, size in enumerate(node.out.shape) if size != 1)
    groups = [list(group) for _, group in itertools.groupby(axes, lambda axis: [each[axis] == 1 for each in shapes])]
    return [[sizes.product([shape[axis] for axis in group]) for group in groups] for shape in shapes]


def _has_too_many_axes(node: OpDef) -> bool:
    highest = _HIGHEST if isinstance(node, _UP_TO_HIGHEST) else _HIGHEST - 1
    return node.out.rank > highest >= len(_merged_shapes(node)[0]) and _has_one_encoding(node)


@when((ops.Unary, ops.Binary), _has_too_many_axes)
def elementwise_on_fewer_axes(g: Builder, node: OpDef) -> Any:
    operands: list[Tensor] = [
        g.Reshape(x, shape=shape) for x, shape in zip(node.operands, _merged_shapes(node), strict=True)
    ]
    return g.Reshape(rebuild(g, node, *operands), shape=node.out.shape)
