"""Norms and softmaxes, each on the last axis, where the HTP wants them."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from qnnkit import DType, Tensor, ops, sizes
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.converters.reductions import softmax_axis
from qnnkit_onnx.importer.emitter import Emitter, axes_of, axis_of
from qnnkit_onnx.importer.registry import converts
from qnnkit_onnx.reader.tensors import element_type


def _softmax(op_type: str, g: Emitter, x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    rows, axis = softmax_axis(g, x, axis, opset)
    return g.reshape(g.along_last(rows, axis, lambda x: g.op(op_type, x, axis=-1)), x.shape)


softmax = converts("Softmax")(partial(_softmax, "Softmax"))
converts("LogSoftmax")(partial(_softmax, "LogSoftmax"))


def trailing_norm(
    g: Emitter, op_type: str, x: Tensor, gamma: Tensor | None, beta: Tensor | None, axis: int, epsilon: float
) -> Tensor:
    """A LayerNorm or RmsNorm over an axis and all after it."""
    axis = axis_of(axis, x.rank)
    inner = x.shape[axis:]
    length = sizes.product(inner)
    if any(each and sizes.product(each.shape[: -len(inner)]) != 1 for each in (gamma, beta)):
        y = trailing_norm(g, op_type, x, None, None, axis, epsilon)
        y = g.mul(y, gamma) if gamma else y
        return g.add(y, beta) if beta else y
    weights = [each and g.reshape(g.expand(each, inner), (length,)) for each in (gamma, beta)]
    rows = g.reshape(x, (*x.shape[:axis], length))
    return g.reshape(g.op(op_type, rows, *weights, axes=[axis], epsilon=epsilon), x.shape)


@converts("LayerNormalization")
def layer_norm(
    g: Emitter,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    wanted: int,
) -> Tensor | tuple[Tensor, ...]:
    y = trailing_norm(g, "LayerNorm", x, gamma, beta, axis, epsilon)
    if wanted == 1:
        return y
    axes, x = range(axis_of(axis, x.rank), x.rank), g.cast(x, element_type(stash_type))
    mean = g.reduce("ReduceMean", x, axes)
    variance = g.reduce("ReduceMean", g.elementwise("ElementWiseSquaredDifference", x, mean), axes)
    return y, mean, g.elementwise("ElementWiseRsqrt", g.add(variance, epsilon))


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    g: Emitter, x: Tensor, gamma: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    if gamma.dtype is not x.dtype:
        return g.mul(g.cast(trailing_norm(g, "RmsNorm", x, None, None, axis, epsilon), gamma.dtype), gamma)
    return trailing_norm(g, "RmsNorm", x, gamma, None, axis, epsilon)


@converts("BatchNormalization")
def batch_norm(
    g: Emitter,
    x: Tensor,
    *statistics: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
) -> Tensor:
    constant = all(each.data is not None for each in statistics)
    gamma, beta, mean, variance = (g.cast(each, DType.FLOAT64 if constant else x.dtype) for each in statistics)
    weights = g.mul(gamma, g.elementwise("ElementWiseRsqrt", g.add(variance, epsilon)))
    weights, bias = g.cast(weights, x.dtype), g.cast(g.sub(beta, g.mul(mean, weights)), x.dtype)
    if x.rank > 1 and x.shape[1] != 1 and g.stored(x)[1][1] != x.rank - 1:  # Two passes beat two transpositions.
        return g.add(g.mul(x, g.along(weights, 1, x.rank)), g.along(bias, 1, x.rank))
    rows = x if x.rank > 1 else g.reshape(x, (x.size, 1))
    return g.reshape(g.along_last(rows, 1, lambda x: g.Batchnorm(x, weights, bias)), x.shape)


@converts("InstanceNormalization")
def instance_norm(g: Emitter, x: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    require(x.rank > 2, "its input has no spatial axis.")
    if g.stored(x)[0] is x and x.rank == 3:  # PyTorch's GroupNorm, with a row for each group.
        if image := _grouped_image(g, x):
            y = g.reshape(_on_image(g, "GroupNorm", image, epsilon=epsilon, group=x.shape[1]), x.shape)
        else:
            y = trailing_norm(g, "LayerNorm", x, None, None, 2, epsilon)
        y = y if _is_all(gamma, 1) else g.mul(y, g.along(gamma, 1, 3))
        return y if _is_all(beta, 0) else g.add(y, g.along(beta, 1, 3))
    return _on_image(g, "InstanceNorm", x, gamma, beta, epsilon=epsilon)


def _grouped_image(g: Emitter, rows: Tensor) -> Tensor | None:
    """The image, stored channel-last, of whose channels each row holds a group."""
    if not isinstance(rows.producer, ops.Reshape) or (image := rows.producer.x).rank < 3:
        return None
    whole_groups = isinstance(rows.shape[1], int) and sizes.exact_quotient(image.shape[1], rows.shape[1]) is not None
    return (
        image if whole_groups and image.shape[0] == rows.shape[0] and g.stored(image)[1][1] == image.rank - 1 else None
    )


@converts("GroupNormalization")
def group_norm(
    g: Emitter, x: Tensor, *weights: Tensor, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Before opset 21 there is a weight for each group, not for each channel."""
    rows = (g.tile(g.reshape(each, (each.size, 1)), (1, x.shape[1] // each.size)) for each in weights)
    return _on_image(
        g, "GroupNorm", x, *(g.reshape(each, x.shape[1:2]) for each in rows), epsilon=epsilon, group=num_groups
    )


@converts("LRN")
def local_response_norm(
    g: Emitter, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require(size % 2, "QNN's Lrn has no windows of even size.")
    return _on_image(g, "Lrn", x, radius=size // 2, alpha=alpha / size, beta=beta, bias=bias)


@converts("LpNormalization")
def lp_norm(g: Emitter, x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    axis = axis_of(axis, x.rank)
    if p == 2:
        return g.along_last(x, axis, lambda x: g.L2Norm(x, axis=-1, epsilon=1e-30))  # type: ignore[no-any-return]
    mean = g.reduce("ReduceMean", g.elementwise("ElementWiseAbs", x), [axis])  # The sum could overflow.
    return g.where(g.elementwise("ElementWiseEqual", mean, 0.0), 0.0, g.scale(g.div(x, mean), 1 / int(x.shape[axis])))


@converts("MeanVarianceNormalization")
def mean_variance_norm(g: Emitter, x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    reduced = axes_of(axes, x.rank) or [*range(x.rank)]
    centred = g.sub(x, g.reduce("ReduceMean", x, reduced))
    spread = g.elementwise("ElementWiseSquareRoot", g.reduce("ReduceMean", g.mul(centred, centred), reduced))
    return g.where(g.elementwise("ElementWiseEqual", centred, 0.0), 0.0, g.div(centred, g.add(spread, epsilon)))


def _on_image(g: Emitter, op_type: str, x: Tensor, *weights: Tensor, **params: Any) -> Tensor:
    """A norm that does not mind how the spatial axes are arranged, at the rank of 4 that the HTP wants."""
    moved = g.channels_last(x)
    image = moved if x.rank == 4 else g.reshape(moved, (x.shape[0], 1, sizes.product(x.shape[2:]), x.shape[1]))
    return g.channels_first(g.reshape(g.op(op_type, image, *weights, **params), moved.shape))


def _is_all(x: Tensor, value: float) -> bool:
    return x.data is not None and bool(np.all(x.data == value))
