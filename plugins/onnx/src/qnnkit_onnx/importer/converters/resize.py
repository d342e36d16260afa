"""Resize: QNN's op where it means the same, and otherwise gathered taps with constant weights."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from qnnkit import DType, Size, Tensor
from qnnkit.passes import Resampler
from qnnkit.sizes import Expr, Shape, exact_quotient
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.base.limits import MAX_UNROLLED_STEPS
from qnnkit_onnx.importer.emitter import Emitter, axes_of
from qnnkit_onnx.importer.registry import converts

_QNN_TRANSFORMATIONS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_PIXELS = (DType.UINT8, DType.INT8)


class Stretch(NamedTuple):
    """What happens to one axis."""

    old: Size
    new: Size
    given_scale: float | None = None
    """The scale, where that is not just the ratio of the sizes."""
    region: tuple[float, float] = (0.0, 1.0)

    @property
    def scale(self) -> float:
        return self.given_scale or int(self.new) / int(self.old)


@converts("Resize")
def resize(
    g: Emitter,
    x: Tensor,
    *given: Tensor | None,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ] = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
    opset: int,
) -> Tensor:
    transformation: str = coordinate_transformation_mode
    if opset < 11:
        given, transformation, nearest_mode = (None, *given), "asymmetric", "floor"
    roi, scales, targets = (each if each and each.size != 0 else None for each in [*given, None, None, None][:3])
    require(bool(scales) != bool(targets), "it needs either scales or sizes.")
    require(mode == "nearest" or x.dtype.is_float or x.dtype in _PIXELS, f"it cannot blend {x.dtype} values.")
    resized = axes_of(axes, x.rank) or [*range(x.rank)]
    lengths = [x.shape[axis] for axis in resized]
    if targets:
        stretches = _to_sizes(lengths, g.integers(targets, "sizes"), keep_aspect_ratio_policy)
    elif scales:
        stretches = [_by_scale(g, *pair) for pair in zip(lengths, g.array(scales, "scales").tolist(), strict=True)]
    if roi and transformation == "tf_crop_and_resize":
        regions = g.array(roi, "roi").reshape(2, -1).T.tolist()
        stretches = [Stretch(s.old, s.new, s.given_scale, (a, b)) for s, (a, b) in zip(stretches, regions, strict=True)]
    changed = {axis: s for axis, s in zip(resized, stretches, strict=True) if s != Stretch(s.old, s.old)}
    # A scale too near 1 to change a size is ignored by ONNX Runtime: on each axis with antialias, or else on all.
    moving = {axis: s for axis, s in changed.items() if s.new != s.old or transformation == "tf_crop_and_resize"}
    changed = moving if antialias or not moving else changed
    require(opset >= 11 or mode != "nearest" or all(each.scale >= 1 for each in changed.values()), "use opset 11.")
    if any(each.new == 0 for each in changed.values()):
        return g.full(_resized_shape(x, changed), 0, x.dtype)
    method = Method(mode, transformation, nearest_mode, cubic_coeff_a, bool(exclude_outside), bool(antialias))
    if mode == "nearest" or x.dtype.is_float:
        return _resampled(g, x, changed, method, extrapolation_value)
    low, high = x.dtype.limits
    with g.full_precision():
        blended = g.elementwise(
            "ElementWiseRound", _resampled(g, g.cast(x, DType.FLOAT32), changed, method, extrapolation_value)
        )
        return g.cast(g.elementwise("ReluMinMax", blended, min_value=low, max_value=high), x.dtype)


def _resampled(
    g: Emitter, x: Tensor, changed: dict[int, Stretch], method: "Method", extrapolation_value: float
) -> Tensor:
    if changed and (result := _with_qnn_op(g, x, changed, method)):
        return result
    for axis, stretch in changed.items():
        x = _by_taps(g, x, axis, stretch, method)
    for axis, stretch in changed.items() if method.transformation == "tf_crop_and_resize" else ():
        places = method.places(stretch)
        inside = g.constant((places >= 0) & (places <= int(stretch.old) - 1))
        x = g.where(g.along(inside, axis, x.rank), x, g.full((), extrapolation_value, x.dtype))
    return x


@converts("Upsample")
def upsample(
    g: Emitter,
    x: Tensor,
    given: Tensor | None = None,
    *,
    mode: Literal["nearest", "linear"] = "nearest",
    scales: Sequence[float] = (),
) -> Tensor:
    return resize(g, x, given or g.constant(scales), mode=mode, opset=10)


def _to_sizes(lengths: Sequence[Size], targets: Sequence[Size], policy: str) -> list[Stretch]:
    stretches = [Stretch(*pair) for pair in zip(lengths, targets, strict=True)]
    if policy == "stretch":
        return stretches
    scale = (min if policy == "not_larger" else max)(each.scale for each in stretches)
    return [Stretch(length, math.floor(int(length) * scale + 0.5), scale) for length in lengths]


def _by_scale(g: Emitter, length: Size, scale: float) -> Stretch:
    require(scale > 0, "its scales must be positive.")
    numerator, denominator = scale.as_integer_ratio()
    if isinstance(length, Expr) and denominator <= 32:
        return Stretch(length, g.same(length // denominator * denominator, length) // denominator * numerator)
    shrinkage = round(1 / scale)
    is_inverse = shrinkage > 1 and scale == np.float32(1 / shrinkage) and scale * shrinkage >= 1
    if isinstance(length, Expr) and is_inverse and (quotient := exact_quotient(length, shrinkage)) is not None:
        return Stretch(length, quotient)
    new = int(np.float32(int(length)) * np.float32(scale))
    return Stretch(length, new, None if new == int(length) * scale else scale)


class Method(NamedTuple):
    """How pixels are found and blended."""

    mode: str
    transformation: str
    rounding: str
    cubic_coefficient: float
    excludes_outside: bool
    antialias: bool

    def places(self, stretch: Stretch) -> Any:
        """Where in the input each output pixel lies. For the nearest pixel, float32 breaks ties as runtimes do."""
        old, new, (start, end) = int(stretch.old), int(stretch.new), stretch.region
        pixels: Any = np.arange(new, dtype=np.float32 if self.mode == "nearest" else np.float64)
        match self.transformation:
            case "asymmetric":
                return pixels / stretch.scale
            case "tf_half_pixel_for_nn":
                return (pixels + 0.5) / stretch.scale
            case "align_corners":
                return pixels * (old - 1) / max(new - 1, 1)
            case "tf_crop_and_resize" if new == 1:
                return pixels + (start + end) * (old - 1) / 2
            case "tf_crop_and_resize":
                return start * (old - 1) + pixels * (end - start) * (old - 1) / (new - 1)
            case "pytorch_half_pixel" if new == 1:
                return pixels
        shift = (old - new / stretch.scale) / 2 if self.transformation == "half_pixel_symmetric" else 0
        return (pixels + 0.5) / stretch.scale - 0.5 + shift

    @property
    def resampler(self) -> Resampler:
        return Resampler(self.mode, self.rounding, self.cubic_coefficient, self.excludes_outside)


def _with_qnn_op(g: Emitter, x: Tensor, changed: dict[int, Stretch], method: Method) -> Tensor | None:
    """QNN's Resize takes its scale from the sizes, and leaves the first and last axis alone."""
    if x.rank == 3 and changed.keys() == {2}:  # A line is an image of one row.
        row = _with_qnn_op(g, g.reshape(x, (*x.shape[:2], 1, x.shape[2])), {3: changed[2]}, method)
        return row and g.reshape(row, _resized_shape(x, changed))
    transformation, stretches = method.transformation, changed.values()
    if transformation not in _QNN_TRANSFORMATIONS or method.antialias or any(each.given_scale for each in stretches):
        return None
    dynamic = any(isinstance(size, Expr) for each in stretches for size in (each.old, each.new))
    rounding = method.rounding
    if method.mode == "nearest" and not dynamic:
        # The HTP's only rounding is down. Where that just repeats pixels, no tie can fall differently.
        if not all(_repeats_pixels(each, method) for each in stretches):
            return None
        transformation, rounding = "asymmetric", "floor"
    channels_last = x.rank - 1 not in changed and (1 in changed or g.stored(x)[0] is x)
    if x.rank not in (4, 5) or 0 in changed or (1 in changed and not channels_last):
        return None
    shape = _resized_shape(x, changed)
    y: Tensor = g.Resize(
        x if channels_last else g.channels_last(x),
        shape=shape if channels_last else (shape[0], *shape[2:], shape[1]),
        transformation_mode=transformation,
        interpolation_mode=method.mode,
        **({"nearest_mode": rounding} if method.mode == "nearest" else {}),
        **({"cubic_coeff": method.cubic_coefficient} if method.mode == "cubic" else {}),
        exclude_outside=method.excludes_outside and method.mode == "cubic",
    )
    return y if channels_last else g.channels_first(y)


def _resized_shape(x: Tensor, changed: dict[int, Stretch]) -> Shape:
    return tuple(changed[axis].new if axis in changed else size for axis, size in enumerate(x.shape))


def _repeats_pixels(stretch: Stretch, method: Method) -> bool:
    times, rest = divmod(int(stretch.new), int(stretch.old))
    if rest or not 0 < times <= 64:
        return False
    indices, _ = method.resampler.taps(method.places(stretch), int(stretch.old))
    return np.array_equal(indices[0], np.arange(int(stretch.new)) // times)


def _by_taps(g: Emitter, x: Tensor, axis: int, stretch: Stretch, method: Method) -> Tensor:
    g.reserve(64 * int(stretch.new))
    sharpness = min(stretch.scale, 1.0) if method.antialias and method.mode != "nearest" else 1.0
    require(2 / sharpness <= MAX_UNROLLED_STEPS, "it shrinks an axis too far to antialias.")
    stored, perm = g.stored(x)
    return g.transpose(method.resampler.along(g, stored, perm[axis], method.places(stretch), sharpness), perm)
