"""Reductions, norms and softmax."""

import itertools
import math
from collections.abc import Callable, Collection

from qnnkit import Builder, DType, OpDef, Size, Tensor, TensorType, ops, sizes
from qnnkit.sizes import Expr, Guard
from qnnkit_htp.ir.parameters import Mode
from qnnkit_htp.ir.primitives import along, arithmetic, dense, elementwise, primitive, reshaped, value
from qnnkit_htp.ir.terms import REAL, Term
from qnnkit_htp.lowering.declaration import lowers
from qnnkit_htp.native import lib

_FOLDS = {ops.ReduceSum: "SUM", ops.ReduceProd: "PRODUCT", ops.ReduceMax: "MAX", ops.ReduceMin: "MIN"}


def folded(g: Builder, x: Tensor, axes: Collection[int], fold: str, dtype: DType | None = None) -> Tensor:
    """One of qnnkit_plan.h's QK_FOLDs over axes, which stay with size 1. Floats give float32."""
    dtype = dtype or (REAL if x.dtype.is_float else x.dtype)
    for reduced, run in itertools.groupby(range(x.rank), key=lambda axis: axis in axes):
        if reduced:
            adjacent = list(run)
            out = TensorType(tuple(1 if axis in adjacent else size for axis, size in enumerate(x.shape)), dtype)
            parameters = (*along(x.shape, adjacent[0], adjacent[-1] + 1), Mode("FOLD", fold))
            x = primitive(g, "reduce", [dense(x)], out, parameters=parameters)
    return x


def _count(x: Tensor, axes: Collection[int]) -> Size:
    return sizes.product(x.shape[axis] for axis in axes)


def _mean(g: Builder, x: Tensor, axes: Collection[int]) -> Term:
    return value(folded(g, x, axes, "SUM")) / _count(x, axes)


@lowers(ops.Reduction, accepts=lambda node: type(node) in _FOLDS, widen=False)
def reduction(g: Builder, node: ops.Reduction) -> Tensor:
    return reshaped(g, folded(g, node.x, node.axes, _FOLDS[type(node)]), node.out.shape)


@lowers(ops.ReduceMean, widen=False)
def mean(g: Builder, node: ops.ReduceMean) -> Tensor:
    x = node.x
    if x.dtype.is_integer and x.dtype.bits < 64:  # The sum may not fit, though the mean does.
        x = elementwise(g, value(x), x.type.with_dtype(DType.INT64))
    sums = value(folded(g, x, node.axes, "SUM"), node.out.shape)
    return elementwise(g, sums / _count(x, node.axes), node.out.type)


@lowers(ops.ArgReduction, widen=False)
def arg_reduction(g: Builder, node: ops.ArgReduction) -> Tensor:
    return reshaped(g, folded(g, node.x, [node.axis], node.op_name.upper(), node.dtype), node.out.shape)


def _by_rows(g: Builder, node: OpDef, axes: Collection[int], norm: str, constant: float) -> Tensor | None:
    """A norm in one step, if its axes are the last and its rows fit a thread's scratch memory."""
    x = node.operands[0]
    first = min(axes)
    rows, length, inner = along(x.shape, first, max(axes) + 1)
    longest = sizes.bounds(length)[1]
    if inner != 1 or length != _count(x, axes) or lib.QK_MAX_ROW < longest < math.inf:
        return None
    if math.isinf(longest) and isinstance(margin := lib.QK_MAX_ROW - length, Expr):
        reason = f"{node}: rows of dynamic length are limited to {lib.QK_MAX_ROW} elements."
        g.program.guards[Guard(margin, reason)] = None
    return arithmetic(g, "normalize", [dense(x)], (rows, length), x.shape, (Mode("NORM", norm),), [constant])


@lowers(OpDef, accepts=lambda node: isinstance(node, ops.Softmax | ops.LogSoftmax), widen=False)
def softmax(g: Builder, node: ops.Softmax | ops.LogSoftmax) -> Tensor:
    logarithmic, axes, wide = isinstance(node, ops.LogSoftmax), [node.axis], node.x.type.with_dtype(REAL)
    if result := _by_rows(g, node, axes, "LOG_SOFTMAX" if logarithmic else "SOFTMAX", node.beta):
        return result
    peak = value(folded(g, node.x, axes, "MAX" if node.beta >= 0 else "MIN"))
    shifted = (value(node.x) - peak) * node.beta
    weights = elementwise(g, shifted.apply("EXP"), wide)
    total = value(folded(g, weights, axes, "SUM"))
    return elementwise(g, shifted - total.apply("LOG") if logarithmic else value(weights) / total, node.out.type)


@lowers(ops.AxesNormalization, widen=False)
def normalization(g: Builder, node: ops.AxesNormalization) -> Tensor:
    centred, epsilon = isinstance(node, ops.LayerNorm), node.params["epsilon"]
    if unit := _by_rows(g, node, node.axes, "LAYER" if centred else "RMS", epsilon):
        y = value(unit)
    else:
        y = _to_unit(g, node.x, lambda x: _mean(g, x, node.axes), epsilon, centred=centred)
    return _scaled(g, node, y)


@lowers(ops.GroupNorm, widen=False)
def group_norm(g: Builder, node: ops.GroupNorm) -> Tensor:
    """Works on whole pixels, because a group's few channels would not fill a vector."""
    batch, *spatial, channels = node.x.shape
    groups = (batch, node.group, channels // node.group)

    def mean_for_each_channel(x: Tensor) -> Term:
        sums = folded(g, reshaped(g, folded(g, x, range(1, x.rank - 1), "SUM"), groups), [2], "SUM")
        means = elementwise(g, value(sums) / (sizes.product(spatial) * groups[2]), REAL, groups)
        return value(means, (batch, *[1] * len(spatial), channels))

    return _scaled(g, node, _to_unit(g, node.x, mean_for_each_channel, node.epsilon))


def _to_unit(g: Builder, x: Tensor, mean_of: Callable[[Tensor], Term], epsilon: float, *, centred: bool = True) -> Term:
    y = value(x) - mean_of(x) if centred else value(x)
    squares = elementwise(g, y * y, x.type.with_dtype(REAL))
    return y * value(elementwise(g, 1 / (mean_of(squares) + epsilon).apply("SQRT")))


def _scaled(g: Builder, node: ops.Normalization, y: Term) -> Tensor:
    if node.gamma:
        y *= value(node.gamma, node.aligned(node.gamma))
    return elementwise(g, y + value(node.beta, node.aligned(node.beta)) if node.beta else y, node.out.type)


@lowers(ops.L2Norm)
def l2_norm(g: Builder, node: ops.L2Norm) -> Tensor:
    result: Tensor = _by_rows(g, node, node.reduced_axes, "L2", node.epsilon) or node.decompose(g)
    return result
