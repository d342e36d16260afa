"""Ops that read a channel-last image between its pixels."""

from enum import IntEnum
from typing import Annotated, Any, ClassVar

import numpy as np

from qnnkit import sizes
from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import INTEGERS, REALS, Array
from qnnkit.ir.opdef import Input, OpDef, op
from qnnkit.ir.params import USize
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops import checks
from qnnkit.ops.resampling import Resampler
from qnnkit.ops.windows import Pair


class TransformationMode(IntEnum):
    """Where in the input an output pixel lies."""

    HALF_PIXEL = 0
    PYTORCH_HALF_PIXEL = 1
    ALIGN_CORNERS = 2
    ASYMMETRIC = 3


class InterpolationMode(IntEnum):
    """How a Resize blends pixels."""

    NEAREST = 0
    LINEAR = 1
    CUBIC = 2


class NearestMode(IntEnum):
    """Which pixel counts as the nearest."""

    ROUND_PREFER_FLOOR = 0
    ROUND_PREFER_CEIL = 1
    FLOOR = 2
    CEIL = 3


class Resizing(OpDef):
    """Scales the spatial axes of [batch, *spatial, channels] to those of `shape`."""

    x = Input(min_rank=3)
    shape: tuple[USize, ...]

    def infer(self) -> TensorType:
        checks.one_per_axis(self, "shape", self.x.rank)
        ends = (self.shape[0], self.shape[-1]), (self.x.shape[0], self.x.shape[-1])
        batch, channels = checks.same_shape(self, *ends, "the batch and channels of 'shape' and 'x'")
        for size in (*self.x.shape[1:-1], *self.shape[1:-1]):
            self.require_at_least(size, 1, "a spatial axis is empty.")
        return self.x.type.with_shape((batch, *self.shape[1:-1], channels))


@op("Resize")
class Resize(Resizing):
    """Scales an image of any rank to `shape`. The scale is the ratio of the sizes."""

    exclude_outside: bool = False
    transformation_mode: TransformationMode = TransformationMode.HALF_PIXEL
    interpolation_mode: InterpolationMode = InterpolationMode.NEAREST
    nearest_mode: NearestMode = NearestMode.ROUND_PREFER_FLOOR
    cubic_coeff: float = -0.75

    def infer(self) -> TensorType:
        if self.interpolation_mode and self.x.dtype not in REALS:
            self.refuse(f"{self.x.dtype} can be resized only with NEAREST.", "insert a Cast.")
        return super().infer()

    def decompose(self, g: Builder) -> Any:
        modes = self.interpolation_mode.name.lower(), self.nearest_mode.name.lower()
        resampler, y = Resampler(*modes, self.cubic_coeff, self.exclude_outside), self.x
        for axis in range(1, self.x.rank - 1):
            if self.x.shape[axis] != self.shape[axis]:
                y = resampler.along(g, y, axis, self._places(int(self.x.shape[axis]), int(self.shape[axis])))
        return y

    def _places(self, old: int, new: int) -> Array:
        """Where in the input each output pixel lies. Each is one quotient of integers, so that ties are exact."""
        pixels = np.arange(new)
        match self.transformation_mode:
            case TransformationMode.ASYMMETRIC:
                return pixels * old / new
            case TransformationMode.ALIGN_CORNERS:
                return pixels * (old - 1) / max(new - 1, 1)
            case TransformationMode.PYTORCH_HALF_PIXEL if new == 1:
                return np.zeros(1)
        return ((2 * pixels + 1) * old - new) / (2 * new)


class Resizing2d(Resizing):
    """TensorFlow's form of a Resize."""

    align_corners: bool = False
    half_pixel_centers: bool = False

    def infer(self) -> TensorType:
        self.require(self.x.rank == 4, "'x' must have rank 4: [batch, height, width, channels].")
        self.require(not (self.align_corners and self.half_pixel_centers), "align_corners excludes half_pixel_centers.")
        return super().infer()

    def _resized(self, g: Builder, **params: Any) -> Any:
        mode = "ALIGN_CORNERS" if self.align_corners else "HALF_PIXEL" if self.half_pixel_centers else "ASYMMETRIC"
        return g.Resize(self.x, shape=self.shape, transformation_mode=mode, **params)


@op("ResizeBilinear")
class ResizeBilinear(Resizing2d):
    """A linear Resize of an NHWC image."""

    x = Input(REALS)
    antialias: bool = False

    def infer(self) -> TensorType:
        self.require(not self.antialias, "antialias is not supported.")
        return super().infer()

    def decompose(self, g: Builder) -> Any:
        return self._resized(g, interpolation_mode=InterpolationMode.LINEAR)


@op("ResizeNearestNeighbor")
class ResizeNearestNeighbor(Resizing2d):
    """A Resize of an NHWC image to the nearest pixel."""

    moves_data = True

    def decompose(self, g: Builder) -> Any:
        rounds = self.align_corners or self.half_pixel_centers
        return self._resized(g, nearest_mode=NearestMode.ROUND_PREFER_CEIL if rounds else NearestMode.FLOOR)


class GridSampleMode(IntEnum):
    """How a GridSample blends pixels."""

    BILINEAR = 0
    NEAREST = 1


class GridPaddingMode(IntEnum):
    """What a GridSample finds outside the image."""

    ZEROS = 0
    BORDER = 1
    REFLECTION = 2


@op("GridSample")
class GridSample(OpDef):
    """Reads x at each point of a grid: (x, y) or (x, y, z), from -1 to 1 across the image."""

    x = Input(REALS)
    grid = Input(REALS)
    align_corners: bool = False
    mode: GridSampleMode = GridSampleMode.BILINEAR
    padding_mode: GridPaddingMode = GridPaddingMode.ZEROS

    def infer(self) -> TensorType:
        self.require(self.x.rank == self.grid.rank in (4, 5), "'x' and 'grid' must both have rank 4, or rank 5.")
        batch = self.require_equal(self.x.shape[0], self.grid.shape[0], "'x' and 'grid' have different batch sizes.")
        self.require_equal(self.grid.shape[-1], self.x.rank - 2, f"a point needs {self.x.rank - 2} coordinates.")
        for size in self.x.shape[1:-1]:
            self.require_at_least(size, 1, "a spatial axis is empty.")
        return self.x.type.with_shape((batch, *self.grid.shape[1:-1], self.x.shape[-1]))


class RegionSampling(OpDef):
    """Makes a small image of each box, from the batch entry that `batch_index` names."""

    x = Input(REALS, shape=("batch", "height", "width", "channels"))
    boxes = Input(REALS, shape=("boxes", 4))
    batch_index = Input(INTEGERS, shape=("boxes",))

    def _images(self, height: sizes.Size, width: sizes.Size) -> TensorType:
        for size in (*self.x.shape[1:3], height, width):
            self.require_at_least(size, 1, "a spatial axis is empty.")
        return self.x.type.with_shape((self.boxes.shape[0], height, width, self.x.shape[3]))


class RoiSampling(RegionSampling):
    """Boxes are (x1, y1, x2, y2) in a picture that is `img_size_ratio` times as high and as wide as x."""

    img_size_ratio: tuple[float, float] = (1.0, 1.0)
    shape: tuple[USize, USize, USize, USize]

    def infer(self) -> TensorType:
        self.require(min(self.img_size_ratio) > 0, "img_size_ratio must be positive.")
        images = self._images(*self.shape[1:3])
        checks.same_shape(self, self.shape, images.shape, "'shape' and [boxes, height, width, channels]")
        return images


@op("RoiAlign")
class RoiAlign(RoiSampling):
    """Averages bilinear samples in each cell of a box; by default, as many along an axis as the cell has pixels.

    With `allow_invalid_roi`, a box that is a single point gives zeros.
    """

    MAX_SAMPLES: ClassVar[int] = 4096
    """The most samples that it chooses along one axis of a cell, however large a box is."""
    num_samples_y: int = -1
    num_samples_x: int = -1
    aligned: bool = False
    allow_invalid_roi: bool = False


@op("RoiPooling")
class RoiPooling(RoiSampling):
    """The largest pixel in each cell of a box; 0 for an empty cell."""


class CropMode(IntEnum):
    """How a CropAndResize or an ImageProjectionTransform blends pixels."""

    BILINEAR = 0
    NEAREST_NEIGHBOR = 1


@op("CropAndResize")
class CropAndResize(RegionSampling):
    """Samples each box, (y1, x1, y2, x2) from 0 to 1 across the image, from corner to corner."""

    resize_dims: Pair
    interpolation_mode: CropMode = CropMode.BILINEAR
    extrapolation_value: float = 0.0

    def infer(self) -> TensorType:
        return self._images(*self.resize_dims)


@op("ImageProjectionTransform")
class ImageProjectionTransform(OpDef):
    """Reads each pixel (x, y, 1) from where a 3 by 3 matrix, given without its last 1, takes it; zeros outside."""

    x = Input(REALS, shape=("batch", "height", "width", "channels"))
    transform = Input(REALS)
    interpolation_mode: CropMode = CropMode.BILINEAR

    def infer(self) -> TensorType:
        self.require_equal(self.transform.size, 8, "'transform' must have 8 elements.")
        return self.x.type


class GlimpseNoise(IntEnum):
    """What an ExtractGlimpse finds outside the image."""

    UNIFORM = 0
    GAUSSIAN = 1
    ZEROES = 2


@op("ExtractGlimpse")
class ExtractGlimpse(OpDef):
    """A window of `size` from each image, at its (y, x) offset. Only noise=ZEROES is supported.

    An offset that is both centered and normalized is that of the window's centre; any other, of its top left corner.
    """

    x = Input(REALS, shape=("batch", "height", "width", "channels"))
    offsets = Input(REALS, shape=("batch", 2))
    size: tuple[int, int]
    centered: bool = True
    normalized: bool = True
    noise: Annotated[GlimpseNoise, "signed"] = GlimpseNoise.UNIFORM

    def infer(self) -> TensorType:
        if self.noise is not GlimpseNoise.ZEROES:
            self.refuse("random noise is not supported.", 'pass `noise="ZEROES"`.')
        for size in (*self.x.shape[1:3], *self.size):
            self.require_at_least(size, 1, "a spatial axis is empty.")
        return self.x.type.with_shape((self.x.shape[0], *self.size, self.x.shape[3]))
