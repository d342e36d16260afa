"""Helpers for moving and merging axes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from qnnkit import sizes
from qnnkit.ir.builder import Builder
from qnnkit.ir.program import Tensor
from qnnkit.sizes import Shape, Size


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    """The permutation that undoes another."""
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def permuted(values: Sequence[Any], perm: Iterable[int]) -> tuple[Any, ...]:
    """One value for each axis, after a transposition."""
    return tuple(map(values.__getitem__, perm))


def keeps_order(shape: Shape, perm: Sequence[int]) -> bool:
    """Whether a transposition moves only axes of size 1, and so no data."""
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def reshaped(g: Builder, x: Tensor, shape: Iterable[Size]) -> Any:
    """A tensor in another shape. That takes no node if it has the shape already, or is a constant."""
    if (shape := tuple(shape)) == x.shape:
        return x
    if x.data is None:
        return g.Reshape(x, shape=shape)
    data = x.data.reshape([int(size) for size in shape])
    return Tensor(g.program, g.program.unique_name(x.name), replace(x.type, shape=data.shape), data)


def along_last_axis(g: Builder, x: Tensor, axes: Sequence[int], compute: Callable[[Tensor], Tensor]) -> Any:
    """Move some axes to the end and merge them, apply a function that keeps the shape, and undo the move."""
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    moved = x if order == sorted(order) else g.Transpose(x, perm=order)
    rows = reshaped(g, moved, (*moved.shape[: -len(axes)], sizes.product(moved.shape[-len(axes) :])))
    y = reshaped(g, compute(rows), moved.shape)
    return y if moved is x else g.Transpose(y, perm=inverse(order))
