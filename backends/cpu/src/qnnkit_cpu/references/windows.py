"""Ops that slide a window over an image: convolutions, pools and patches."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from qnnkit import Array, TensorType, ops, reference
from qnnkit.extend import Entries
from qnnkit_cpu.references.reductions import extremes
from qnnkit_cpu.references.sparse import by_site, firsts

Windows = Sequence[ops.Window]
Tap = tuple[int, ...]


def _taps(windows: Windows, counts: Sequence[Any]) -> Iterator[tuple[Tap, tuple[slice, ...]]]:
    """Each place in the window, with the pixels of the padded image that it meets as the window slides."""
    for tap in itertools.product(*(range(window.size) for window in windows)):
        columns = zip(tap, windows, counts, strict=True)
        pixels = (slice(i * w.dilation, i * w.dilation + n * w.stride, w.stride) for i, w, n in columns)
        yield tap, (slice(None), *pixels)


def _padded(x: Array, windows: Windows, value: Any = 0, beyond: Any = None) -> Array:
    """x with its padding and, if `beyond` is given, with that value where a last window may overhang."""
    x = np.pad(
        x, [(0, 0), *((int(w.before), int(w.after)) for w in windows), (0, 0)], constant_values=x.dtype.type(value)
    )
    if beyond is None:
        return x
    return np.pad(x, [(0, 0), *((0, w.stride - 1) for w in windows), (0, 0)], constant_values=x.dtype.type(beyond))


def _mixed(pixels: Array, weights: Array) -> Array:
    """[..., groups * in] times [groups, in, out], as [..., groups * out]."""
    groups, depth, width = weights.shape
    rows = pixels.reshape(math.prod(pixels.shape[:-1]), groups, depth)
    y = rows * weights[:, 0] if depth == 1 else (rows.swapaxes(0, 1) @ weights).swapaxes(0, 1)
    return y.reshape(*pixels.shape[:-1], groups * width)


def _by_group(filter: Array, groups: int) -> Array:
    """[*taps, in, groups * out] as [*taps, groups, in, out]."""
    return filter.reshape(*filter.shape[:-1], groups, filter.shape[-1] // groups).swapaxes(-2, -3)


def convolution(
    x: Array | Entries, filter: Array, bias: Array | None, *, node: Any, windows: Windows, out: TensorType
) -> Array | Entries:
    """The sum, over the filter's taps, of a matrix product."""
    weights = _by_group(filter, node.groups)
    if isinstance(x, Entries):
        return _sparse_convolution(
            by_site(x, out.rank, filter.shape[-2] * node.groups), weights, bias, node, windows, out
        )
    padded, y = _padded(x, windows), np.zeros(out.shape)
    for tap, pixels in _taps(windows, out.shape[1:-1]):
        y += _mixed(padded[pixels], weights[tap])
    return y if bias is None else y + bias


def _sparse_convolution(
    x: Entries, weights: Array, bias: Array | None, node: ops.Convolution, windows: Windows, out: TensorType
) -> Entries:
    """Each entry adds to the output site at which each tap meets it."""
    sites, contributions = [], []
    _, stride, dilation, before, _ = np.array([(1, 1, 1, 0, 0), *windows]).T
    for tap, _ in _taps(windows, out.shape[1:-1]):
        site, remainder = np.divmod(x.indices + before - (0, *tap) * dilation, stride)
        met = ((remainder == 0) & (site >= 0) & (site < out.shape[:-1])).all(1)
        sites.append(site[met])
        contributions.append(_mixed(x.values[met], weights[tap]))
    stored = x.indices if node.keeps_sites else np.unique(np.concatenate(sites), axis=0)
    rows = firsts(np.concatenate([stored, *sites]))
    sums = np.zeros((len(rows), out.shape[-1]))
    np.add.at(sums, rows[len(stored) :], np.concatenate(contributions))
    if bias is not None:
        sums[rows] += bias
    return Entries(stored, sums[: len(stored)])


def transpose_convolution(
    x: Array, filter: Array, bias: Array | None, *, groups: int, windows: Windows, out: TensorType
) -> Array:
    """Each tap's matrix product, added at that tap's pixels."""
    weights = filter.reshape(*filter.shape[:-2], groups, filter.shape[-2] // groups, filter.shape[-1])
    y = _padded(np.zeros(out.shape), windows)
    for tap, pixels in _taps(windows, x.shape[1:-1]):
        y[pixels] += _mixed(x, weights[tap])
    y = _cropped(y, windows)
    return y if bias is None else y + bias


def _cropped(y: Array, windows: Windows) -> Array:
    return y[:, *(slice(w.before, size - w.after) for w, size in zip(windows, y.shape[1:-1], strict=True))]


def _pooled(combine: np.ufunc, padded: Array, windows: Windows, out: TensorType) -> Array:
    return functools.reduce(combine, (padded[pixels] for _, pixels in _taps(windows, out.shape[1:-1])))


def _within(x: Array, windows: Windows) -> Windows:
    return [window.within(length) for window, length in zip(windows, x.shape[1:-1], strict=True)]


def pool_max(x: Array, *, windows: Windows, out: TensorType) -> Array:
    """The largest of the taps."""
    windows = _within(x, windows)
    lowest, _ = extremes(x.dtype)
    return _pooled(np.maximum, _padded(x, windows, lowest, lowest), windows, out)


def pool_avg(x: Array, count_pad_for_edges: bool, *, windows: Windows, out: TensorType) -> Array:
    """The sum of the taps, over the number that count."""
    windows = _within(x, windows)
    counted = _padded(np.ones((1, *x.shape[1:-1], 1)), windows, count_pad_for_edges, 0)
    counts = np.maximum(_pooled(np.add, counted, windows, out), 1)
    return _pooled(np.add, _padded(x, windows, 0, 0), windows, out) / counts


TABLE = [
    *(
        reference(op)(convolution)
        for op in (ops.Conv1d, ops.Conv2d, ops.Conv3d, ops.DepthWiseConv1d, ops.DepthWiseConv2d)
    ),
    *(reference(op)(transpose_convolution) for op in (ops.TransposeConv1d, ops.TransposeConv2d, ops.TransposeConv3d)),
    *(reference(op)(pool_max) for op in (ops.PoolMax2d, ops.PoolMax3d)),
    *(reference(op)(pool_avg) for op in (ops.PoolAvg2d, ops.PoolAvg3d)),
]


@reference(ops.L2Pool2d)
def l2_pool(x: Array, *, windows: Windows, out: TensorType) -> Array:
    return np.sqrt(_pooled(np.add, _padded(x * x, windows), windows, out))


@reference(ops.ExtractPatches)
def extract_patches(x: Array, *, windows: Windows, out: TensorType) -> Array:
    padded = _padded(x, windows)
    return np.concatenate([padded[pixels] for _, pixels in _taps(windows, out.shape[1:-1])], -1)


def _counts(padded: Array, windows: Windows) -> list[Any]:
    return [(size - w.span) // w.stride + 1 for size, w in zip(padded.shape[1:-1], windows, strict=True)]


@reference(ops.Im2Col)
def im2col(x: Array, *, windows: Windows, out: TensorType) -> Array:
    padded = _padded(x, windows)
    patches = np.stack([padded[pixels] for _, pixels in _taps(windows, _counts(padded, windows))], -1)
    return patches.transpose(0, 3, 4, 1, 2).reshape(out.shape)


@reference(ops.Col2Im)
def col2im(x: Array, kernel_size: Tap, *, windows: Windows, out: TensorType) -> Array:
    y = _padded(np.zeros(out.shape, x.dtype), windows)
    counts = _counts(y, windows)
    patches = x.reshape(len(x), out.shape[-1], *kernel_size, *counts).transpose(2, 3, 0, 4, 5, 1)
    for tap, pixels in _taps(windows, counts):
        y[pixels] += patches[tap]
    return _cropped(y, windows)
