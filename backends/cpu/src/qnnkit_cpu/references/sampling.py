"""Ops that read an image between its pixels."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from qnnkit import Array, TensorType, ops, reference
from qnnkit_cpu.references.indexing import checked

_NEAREST: dict[ops.NearestMode, Callable[[Array], Array]] = {
    ops.NearestMode.ROUND_PREFER_FLOOR: lambda x: np.ceil(x - 0.5),
    ops.NearestMode.ROUND_PREFER_CEIL: lambda x: np.floor(x + 0.5),
    ops.NearestMode.FLOOR: np.floor,
    ops.NearestMode.CEIL: np.ceil,
}


@reference(ops.Resize)
def resize(x: Array, *, node: ops.Resize, out: TensorType) -> Array:
    for axis in range(1, x.ndim - 1):
        if (old := x.shape[axis]) == (new := int(out.shape[axis])):
            continue
        source = _source_coordinates(node.transformation_mode, old, new)
        if node.interpolation_mode is ops.InterpolationMode.NEAREST:
            x = x.take(_NEAREST[node.nearest_mode](source).astype(np.intp), axis=axis, mode="clip")
            continue
        linear = node.interpolation_mode is ops.InterpolationMode.LINEAR
        taps = np.floor(source).astype(np.intp) + np.c_[[0, 1] if linear else [-1, 0, 1, 2]]
        weights = 1 - abs(taps - source) if linear else _cubic(abs(taps - source), node.cubic_coeff)
        if node.exclude_outside:
            weights *= (taps >= 0) & (taps < old)
            weights /= weights.sum(0)
        rows = np.moveaxis(x, axis, -1)
        x = np.moveaxis((rows.take(taps, -1, mode="clip") * weights).sum(-2), -1, axis)
    return x


def _source_coordinates(mode: ops.TransformationMode, old: int, new: int) -> Array:
    """Each is one quotient of integers, so that whole and half positions are exact."""
    target = np.arange(new)
    if mode is ops.TransformationMode.ASYMMETRIC:
        return target * old / new
    if mode is ops.TransformationMode.ALIGN_CORNERS:
        return target * (old - 1) / max(new - 1, 1)
    if mode is ops.TransformationMode.PYTORCH_HALF_PIXEL and new == 1:
        return np.zeros(1)
    return ((2 * target + 1) * old - new) / (2 * new)


def _cubic(distance: Array, a: float) -> Array:
    near = (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    return np.where(distance <= 1, near, a * (distance**3 - 5 * distance**2 + 8 * distance - 4))


def _pixels(x: Array, batch: Array, coordinates: Sequence[Array]) -> Array:
    """The pixels at whole coordinates, which broadcast; zeros outside the image."""
    inside = [(at >= 0) & (at < size) for at, size in zip(coordinates, x.shape[1:-1], strict=True)]
    places = [np.where(valid, at, 0).astype(np.intp) for at, valid in zip(coordinates, inside, strict=True)]
    return np.where(np.all(np.broadcast_arrays(*inside), 0)[..., None], x[batch, *places], 0)


def _blended(x: Array, batch: Array, coordinates: Sequence[Array]) -> Array:
    """The linear blend of the pixels around each point."""
    neighbours = [[(np.floor(at), 1 - at % 1), (np.floor(at) + 1, at % 1)] for at in coordinates]
    total = np.zeros(())
    for corner in itertools.product(*neighbours):
        places, weights = zip(*corner, strict=True)
        total = total + _pixels(x, batch, places) * np.expand_dims(math.prod(weights), -1)
    return total


@reference(ops.GridSample)
def grid_sample(x: Array, grid: Array, *, node: ops.GridSample) -> Array:
    coordinates = []
    for size, position in zip(x.shape[1:-1], np.moveaxis(grid, -1, 0)[::-1], strict=True):
        low, length = (0, size - 1) if node.align_corners else (-0.5, size)
        at = low + (position + 1) / 2 * length
        if node.mode is ops.GridSampleMode.NEAREST:  # Before reflecting, which would turn a tie the other way.
            at = np.rint(at)
        if node.padding_mode is ops.GridPaddingMode.REFLECTION and length:
            at = low + length - abs((at - low) % (2 * length) - length)
        coordinates.append(at if node.padding_mode is ops.GridPaddingMode.ZEROS else np.clip(at, 0, size - 1))
    batch = np.arange(len(x)).reshape(len(x), *[1] * (x.ndim - 2))
    if node.mode is ops.GridSampleMode.NEAREST:
        return _pixels(x, batch, coordinates)
    return _blended(x, batch, coordinates)


@reference(ops.CropAndResize)
def crop_and_resize(x: Array, boxes: Array, batch_index: Array, *, node: ops.CropAndResize) -> Array:
    coordinates, inside = [], np.array(True)
    for axis, (size, count) in enumerate(zip(x.shape[1:3], node.resize_dims, strict=True)):
        fractions = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
        first, last = boxes[:, axis, None], boxes[:, axis + 2, None]
        at = np.expand_dims((first * (1 - fractions) + last * fractions) * (size - 1), 2 - axis)
        coordinates.append(at)
        inside = inside & (at >= 0) & (at <= size - 1)
    batch = checked(node, batch_index, len(x))[:, None, None]
    if node.interpolation_mode is ops.CropMode.BILINEAR:
        y = _blended(x, batch, coordinates)
    else:
        y = _pixels(x, batch, [np.floor(at + 0.5) for at in coordinates])
    return np.where(inside[..., None], y, node.extrapolation_value)


@reference(ops.ImageProjectionTransform)
def project(x: Array, transform: Array, interpolation_mode: ops.CropMode) -> Array:
    rows, columns = np.indices((1, *x.shape[1:3]))[1:]
    across, down, scale = np.tensordot(np.append(transform, 1).reshape(3, 3), [columns, rows, np.ones_like(rows)], 1)
    coordinates = [np.where(scale == 0, -2, at / scale) for at in (down, across)]  # A point at infinity is outside.
    batch = np.arange(len(x))[:, None, None]
    if interpolation_mode is ops.CropMode.BILINEAR:
        return _blended(x, batch, coordinates)
    return _pixels(x, batch, [np.floor(at + 0.5) for at in coordinates])


@reference(ops.ExtractGlimpse)
def extract_glimpse(x: Array, offsets: Array, size: tuple[int, int], centered: bool, normalized: bool) -> Array:
    image = np.array(x.shape[1:3])
    corners = offsets * (image / (1 + centered) if normalized else 1) + centered * image / 2
    top, left = np.trunc(corners - (centered and normalized) * np.array(size) / 2).T[..., None, None]
    rows, columns = np.indices(size)
    return _pixels(x, np.arange(len(x))[:, None, None], [top + rows, left + columns])


@reference(ops.RoiAlign)
def roi_align(x: Array, boxes: Array, batch_index: Array, *, node: ops.RoiAlign, out: TensorType) -> Array:
    y = np.zeros(out.shape)
    for image, box, source in zip(y, _in_pixels(node, boxes), checked(node, batch_index, len(x)), strict=True):
        start, end = box - 0.5 * node.aligned
        if node.allow_invalid_roi and (start == end).all():
            continue
        extent = end - start if node.aligned else np.maximum(end - start, 1)
        samples = node.num_samples_y, node.num_samples_x
        down, across = map(_cell_weights, start, extent, image.shape, samples, x.shape[1:3])
        rows, columns = down.any(0), across.any(0)
        image[...] = across[:, columns] @ np.tensordot(down[:, rows], x[source][np.ix_(rows, columns)], 1)
    return y


def _cell_weights(start: float, extent: float, cells: int, samples: int, size: int) -> Array:
    """How much each pixel along an axis adds to each cell: the mean of its weights in the cell's samples."""
    if samples <= 0:
        samples = math.ceil(min(extent / cells, ops.RoiAlign.MAX_SAMPLES)) if extent > 0 else 0
    at = start + extent / cells * (np.arange(cells)[:, None] + (np.arange(samples) + 0.5) / samples)
    weights = np.maximum(1 - abs(np.clip(at, 0, size - 1)[..., None] - np.arange(size)), 0)
    return np.where(((at >= -1) & (at <= size))[..., None], weights, 0).sum(1) / max(samples, 1)


@reference(ops.RoiPooling)
def roi_pooling(x: Array, boxes: Array, batch_index: Array, *, node: ops.RoiPooling, out: TensorType) -> Array:
    y = np.zeros(out.shape)
    corners = np.nan_to_num(_in_pixels(node, boxes)).clip(-(2**24), 2**24)
    corners = np.trunc(corners + np.copysign(0.5, corners)).astype(np.int64)
    for image, (start, end), source in zip(y, corners, checked(node, batch_index, len(x)), strict=True):
        extent, cells = np.maximum(end - start + 1, 1), image.shape[:2]
        for cell in np.ndindex(cells):
            top, left = np.maximum(start + extent * cell // cells, 0)
            bottom, right = np.maximum(start - -extent * np.add(cell, 1) // cells, 0)
            pixels = x[source, top:bottom, left:right]
            image[cell] = pixels.max((0, 1)) if pixels.size else 0
    return y


def _in_pixels(node: ops.RoiSampling, boxes: Array) -> Array:
    """Boxes as [[top, left], [bottom, right]] in the pixels of x."""
    return boxes.reshape(-1, 2, 2)[..., ::-1] / node.img_size_ratio
