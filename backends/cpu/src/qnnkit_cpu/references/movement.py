"""Ops that arrange elements. Those without a reference here decompose into these."""

from typing import Any

import numpy as np

from qnnkit import Array, TensorType, ops, reference

_PAD_MODES: dict[ops.PadScheme, Any] = {
    ops.PadScheme.MIRROR_SYMMETRIC: "symmetric",
    ops.PadScheme.MIRROR_REFLECT: "reflect",
    ops.PadScheme.EDGE: "edge",
}


@reference(ops.Reshape)
def reshape(x: Array, new_shape: Array | None, *, out: TensorType) -> Array:
    return x.reshape(out.shape)


@reference(ops.Transpose)
def transpose(x: Array, perm: tuple[int, ...]) -> Array:
    return x.transpose(perm)


@reference(ops.Shape)
def shape(x: Array, start: int, end: int | None) -> Array:
    return np.array(x.shape[start:end])


@reference(ops.ConstantOfShape)
def constant_of_shape(new_shape: Array | None, value: float, *, out: TensorType) -> Array:
    return np.full(out.shape, value)


@reference(ops.StridedSlice)
def strided_slice(x: Array, *, spans: list[ops.Span], out: TensorType) -> Array:
    starts = x[*(slice(span.begin, None, span.stride) for span in spans)]
    return starts[*(slice(span.length) for span in spans)].reshape(out.shape)


@reference(ops.Concat)
def concat(*xs: Array, axis: int) -> Array:
    return np.concatenate(xs, axis)


@reference(ops.Tile)
def tile(x: Array, multiples: tuple[int, ...]) -> Array:
    return np.tile(x, multiples)


@reference(ops.Pad)
def pad(x: Array, scheme: ops.PadScheme, pad_amount: tuple[tuple[int, int], ...], pad_constant_value: float) -> Array:
    if not x.ndim:
        return x
    if scheme is ops.PadScheme.CONSTANT:
        return np.pad(x, pad_amount, constant_values=x.dtype.type(pad_constant_value))
    return np.pad(x, pad_amount, _PAD_MODES[scheme])
