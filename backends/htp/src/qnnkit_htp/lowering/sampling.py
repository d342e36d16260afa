"""Ops that read an image at points that the data chooses."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from qnnkit import Builder, Tensor, ops, sizes
from qnnkit.extend import slice_along
from qnnkit.sizes import Shape
from qnnkit_htp.ir.primitives import dense, elementwise, primitive, value
from qnnkit_htp.ir.terms import REAL, Term, clamp, constant, position, select
from qnnkit_htp.lowering.declaration import lowers
from qnnkit_htp.lowering.indexing import INDEX
from qnnkit_htp.lowering.movement import taken


class Sampler:
    """Reads a channel-last image at points. Terms that describe the points broadcast to `shape` with one channel."""

    def __init__(self, g: Builder, x: Tensor, shape: Shape, batch: Term | None = None) -> None:
        self._g, self._x, self._shape = g, x, shape
        self.points = (*shape[:-1], 1)
        self._batch = batch or position(self.points, 0)

    def stored(self, term: Term) -> Term:
        """A value for each point, computed once."""
        return value(elementwise(self._g, term, term.dtype, self.points))

    def pixels(self, coordinates: Sequence[Term]) -> Term:
        """The pixels at whole coordinates; zeros outside the image."""
        offset, inside = self._batch, constant(1)
        for at, size in zip(coordinates, self._x.shape[1:-1], strict=True):
            offset = self.stored(offset * size + clamp(at.to(INDEX), 0, size - 1))
            inside = self.stored(inside & (at >= 0) & (at < size))
        around = (1, sizes.product(self._x.shape[:-1]), self._x.shape[-1])
        offsets = elementwise(self._g, offset, INDEX, self.points)
        return select(inside, value(taken(self._g, self._x, around, offsets, self._shape)), 0.0)

    def blend(self, coordinates: Sequence[Term]) -> Term:
        """The linear blend of the pixels around each point."""
        below = [at.apply("FLOOR") for at in coordinates]
        sides = [[(low, 1 - (at - low)), (low + 1, at - low)] for at, low in zip(coordinates, below, strict=True)]
        total = constant(0)
        for corner in itertools.product(*sides):
            weight = self.stored(math.prod((share for _, share in corner), start=constant(1)))
            total = value(
                elementwise(self._g, total + weight * self.pixels([at for at, _ in corner]), REAL, self._shape)
            )
        return total

    def read(self, coordinates: Sequence[Term], mode: ops.CropMode) -> Term:
        """The blend at each point, or the nearest pixel, with ties rounded up."""
        if mode is ops.CropMode.BILINEAR:
            return self.blend(coordinates)
        return self.pixels([(at + 0.5).apply("FLOOR") for at in coordinates])


def _column(g: Builder, x: Tensor, index: int, shape: Shape) -> Term:
    return value(slice_along(g, x, -1, index, index + 1), shape)


@lowers(ops.GridSample, widen=False)
def grid_sample(g: Builder, node: ops.GridSample) -> Tensor:
    sampler, coordinates = Sampler(g, node.x, node.out.shape), []
    nearest = node.mode is ops.GridSampleMode.NEAREST
    for axis, size in enumerate(node.x.shape[1:-1]):
        across = _column(g, node.grid, node.x.rank - 3 - axis, sampler.points) + 1
        low, length = (0, size - 1) if node.align_corners else (-0.5, size)
        at = across * 0.5 * length + low
        if nearest:  # Before reflecting, which would turn a tie the other way.
            at = at.apply("RINT")
        if node.padding_mode is ops.GridPaddingMode.REFLECTION:
            span = constant(sizes.maximum(length, 1))
            at = span - abs(abs(sampler.stored(at) - low) % (span * 2) - span) + low
        coordinates.append(
            sampler.stored(at if node.padding_mode is ops.GridPaddingMode.ZEROS else clamp(at, 0, size - 1))
        )
    y = sampler.pixels(coordinates) if nearest else sampler.blend(coordinates)
    return elementwise(g, y, node.out.type)


@lowers(ops.CropAndResize, widen=False)
def crop_and_resize(g: Builder, node: ops.CropAndResize) -> Tensor:
    batches, each_box = node.x.shape[0], (node.boxes.shape[0], 1, 1, 1)
    numbers = elementwise(g, position((batches,), 0))
    sampler = Sampler(g, node.x, node.out.shape, value(taken(g, numbers, (1, batches, 1), node.batch_index, each_box)))
    coordinates, inside = [], constant(1)
    for axis, (size, count) in enumerate(zip(node.x.shape[1:3], node.resize_dims, strict=True)):
        fraction = position(sampler.points, axis + 1).to(REAL) / (count - 1) if count > 1 else constant(0.5)
        first, last = (_column(g, node.boxes, column, each_box) for column in (axis, axis + 2))
        at = sampler.stored((first * (1 - fraction) + last * fraction) * (size - 1))
        coordinates.append(at)
        inside = sampler.stored(inside & (at >= 0) & (at <= size - 1))
    y = sampler.read(coordinates, node.interpolation_mode)
    return elementwise(g, select(inside, y, node.extrapolation_value), node.out.type)


@lowers(ops.ImageProjectionTransform, widen=False)
def projection(g: Builder, node: ops.ImageProjectionTransform) -> Tensor:
    sampler, transform = Sampler(g, node.x, node.out.shape), g.Reshape(node.transform, shape=(8,))
    matrix = [*(_column(g, transform, entry, (1,)) for entry in range(8)), constant(1)]
    row, column = position(sampler.points, 1), position(sampler.points, 2)
    across, down, scale = (matrix[i] * column + matrix[i + 1] * row + matrix[i + 2] for i in (0, 3, 6))
    scale = sampler.stored(scale)
    coordinates = [sampler.stored(select(scale.equals(0), -2.0, at / scale)) for at in (down, across)]
    return elementwise(g, sampler.read(coordinates, node.interpolation_mode), node.out.type)


@lowers(ops.ExtractGlimpse, widen=False)
def extract_glimpse(g: Builder, node: ops.ExtractGlimpse) -> Tensor:
    sampler, coordinates = Sampler(g, node.x, node.out.shape), []
    for axis, (size, count) in enumerate(zip(node.x.shape[1:3], node.size, strict=True)):
        offset = _column(g, node.offsets, axis, (node.offsets.shape[0], 1, 1, 1))
        if node.normalized:
            offset = offset * size / (1 + node.centered)
        start = offset + constant(size - count * node.normalized if node.centered else 0) / 2
        coordinates.append(sampler.stored(start - start % 1 + position(sampler.points, axis + 1)))
    return elementwise(g, sampler.pixels(coordinates), node.out.type)


@lowers(ops.RoiSampling)
def regions(g: Builder, node: ops.RoiSampling) -> Any:
    ratios = g.constant([*reversed(node.img_size_ratio)] * 2, REAL)
    boxes = elementwise(g, value(node.boxes) / value(ratios), node.boxes.type)
    samples = (max(node.params.get(name, 0), 0) for name in ("num_samples_y", "num_samples_x"))
    parameters = (
        int(isinstance(node, ops.RoiPooling)),
        int(node.params.get("aligned", 0)),
        *samples,
        ops.RoiAlign.MAX_SAMPLES,
    )
    inputs = [node.x, boxes, dense(node.batch_index)]
    images = primitive(g, "regions", inputs, node.out.type.with_dtype(REAL), parameters=parameters)
    if not node.params.get("allow_invalid_roi"):
        return images
    x1, y1, x2, y2 = (_column(g, boxes, column, (boxes.shape[0], 1, 1, 1)) for column in range(4))
    return elementwise(g, select(x1.equals(x2) & y1.equals(y2), 0.0, value(images)), images.type)
