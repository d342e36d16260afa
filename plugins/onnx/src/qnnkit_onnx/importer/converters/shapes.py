"""Ops that give the same elements another shape or order."""

from collections.abc import Sequence
from typing import Literal

from qnnkit import DType, Size, Tensor, ops, sizes
from qnnkit.extend import format_shape
from qnnkit.sizes import Expr
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.emitter import Emitter, axes_of, axis_of
from qnnkit_onnx.importer.registry import converts


@converts("Identity")
def identity(g: Emitter, x: Tensor) -> Tensor:
    return x


@converts("Dropout")
def dropout(
    g: Emitter,
    x: Tensor,
    rate: Tensor | None = None,
    training: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
    opset: int,
    wanted: int,
) -> Tensor | tuple[Tensor, Tensor]:
    drops = training and g.array(training, "training_mode").item() and (not rate or rate.scalar != 0)
    require(not drops, "it is in training mode: export the model after `model.eval()`.")
    return (x, g.full(x.shape, True, DType.BOOL if opset >= 10 else x.dtype)) if wanted > 1 else x


@converts("Reshape")
def reshape(g: Emitter, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    target = g.integers(shape, "shape")
    misfit = f"{x.type} cannot take the shape {format_shape(tuple(target))}."
    for axis, size in enumerate(target):
        if size == 0 and not allowzero:
            require(axis < x.rank, misfit)
            target[axis] = x.shape[axis]
        elif isinstance(size, Expr) and not _vanishes_with(x, axis, size):
            g.assume_at_least(size, 0 if allowzero else 1, f"the size {size}")  # Or it would mean something else.
    if -1 in target:
        rest = sizes.product(size for size in target if size != -1)
        require(target.count(-1) == 1 and rest != 0, misfit)
        target[target.index(-1)] = x.size // rest
    require(all(sizes.bounds(size)[1] >= 0 for size in target), misfit)
    require(isinstance(excess := sizes.product(target) - x.size, Expr) or excess == 0, misfit)
    return _shuffled_channels(g, x, target) or g.reshape(x, target)


def _vanishes_with(x: Tensor, axis: int, size: Size) -> bool:
    """Whether an axis is empty whenever a size is 0, so that copying it in place of that 0 changes nothing."""
    return axis < x.rank and isinstance(ratio := sizes.exact_quotient(x.shape[axis], size), int) and ratio > 0


def _shuffled_channels(g: Emitter, x: Tensor, target: Sequence[Size]) -> Tensor | None:
    """Joining two swapped halves of an NHWC image's channel axis is QNN's ChannelShuffle, and keeps the layout."""
    halves, perm = g.stored(x)
    if perm != (0, 4, 3, 1, 2) or [*target] != [x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:]]:
        return None
    image = g.reshape(halves, (*halves.shape[:3], target[1]))
    return g.channels_first(g.ChannelShuffle(image, num_groups=halves.shape[3], axis=3))


@converts("Flatten")
def flatten(g: Emitter, x: Tensor, *, axis: int = 1) -> Tensor:
    require(-x.rank <= axis <= x.rank, f"a tensor of rank {x.rank} has no axis {axis}.")
    return g.reshape(x, (sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])))


@converts("Squeeze")
def squeeze(g: Emitter, x: Tensor, given: Tensor | None = None, *, axes: Sequence[Size] = ()) -> Tensor:
    dropped = axes_of(g.integers(given, "axes") if given else axes, x.rank)
    if not dropped:
        return g.reshape(x, [size for size in x.shape if int(size) != 1])
    for axis in dropped:
        g.same(x.shape[axis], 1, broadcasts=False)
    return g.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@converts("Unsqueeze")
def unsqueeze(g: Emitter, x: Tensor, given: Tensor | None = None, *, axes: Sequence[Size] = ()) -> Tensor:
    axes = g.integers(given, "axes") if given else axes
    shape = list(x.shape)
    for axis in sorted(axes_of(axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return g.reshape(x, shape)


@converts("Transpose")
def transpose(g: Emitter, x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return g.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@converts("Expand")
def expand(g: Emitter, x: Tensor, shape: Tensor) -> Tensor:
    if (mask := _counted_mask(shape)) and g.comes_from_data(mask):
        return g.expand(x, g.places(mask).shape)
    return g.expand(x, tuple(g.integers(shape, "shape")))


def _counted_mask(count: Tensor) -> Tensor | None:
    """The flags of which a tensor is the sum. That is how torch.export sizes the values of `x[mask] = values`."""
    if not isinstance(total := count.producer, ops.ReduceSum) or not isinstance(cast := total.x.producer, ops.Cast):
        return None
    return cast.x if cast.x.dtype is DType.BOOL and cast.x.rank == 1 and count.dtype is DType.INT64 else None


@converts("Tile")
def tile(g: Emitter, x: Tensor, repeats: Tensor) -> Tensor:
    return g.tile(x, g.integers(repeats, "repeats"))


@converts("Concat")
def concat(g: Emitter, *parts: Tensor, axis: int) -> Tensor:
    return g.concat(parts, axis_of(axis, max(each.rank for each in parts)))


@converts("DepthToSpace")
def depth_to_space(g: Emitter, x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    return g.channels_first(g.DepthToSpace(g.channels_last(x), block_size=(blocksize, blocksize), mode=mode))


@converts("SpaceToDepth")
def space_to_depth(g: Emitter, x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    return g.channels_first(g.SpaceToDepth(g.channels_last(x), block_size=(blocksize, blocksize), mode=mode))
