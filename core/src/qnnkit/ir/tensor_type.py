"""What is known about a tensor before a graph runs: shape, element type and encoding."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qnnkit import sizes
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.base.limits import MAX_RANK, MAX_TENSOR_BYTES
from qnnkit.ir.dtypes import Array, DType
from qnnkit.sizes import Expr, Shape, Size, Symbol

_SIZE_TYPES = frozenset({int, Expr})


@dataclass(frozen=True, init=False)
class Quantization:
    """QNN's encoding, `real = (stored + offset) * scale`: one pair, or one for each index along `axis`.

    The offset is the negative of ONNX's zero point.
    """

    scale: tuple[float, ...]
    offset: tuple[int, ...]
    axis: int | None

    def __init__(self, scale: ArrayLike, offset: ArrayLike = 0, axis: int | None = None) -> None:
        try:
            scales, offsets = np.asarray(scale, np.float32).ravel(), np.asarray(offset, np.int64).ravel()
            axis = None if axis is None else operator.index(axis)
        except (TypeError, ValueError, OverflowError):
            raise _invalid_encoding("the scale must be made of numbers, and the offset and axis of integers.") from None
        if not np.all(np.isfinite(scales) & (scales > 0)) or offsets.size not in (1, scales.size):
            raise _invalid_encoding("scales must be finite and positive, with one offset for all or one for each.")
        if axis is not None and axis < 0:
            raise _invalid_encoding("its axis is counted from the first, and cannot be negative.")
        if not np.array_equal(offsets, np.ravel(offset)):
            raise _invalid_encoding("an offset must be a whole number of steps.")
        object.__setattr__(self, "scale", tuple(scales.tolist()))
        object.__setattr__(self, "offset", tuple(np.broadcast_to(offsets, scales.shape).tolist()))
        object.__setattr__(self, "axis", axis)

    def shape(self, rank: int) -> tuple[int, ...]:
        """The shape in which scales and offsets broadcast against a tensor of this rank."""
        return tuple(len(self.scale) if axis == self.axis else 1 for axis in range(rank))

    def broadcast(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The scales and offsets, as arrays that broadcast against a tensor of this shape."""
        return np.reshape(self.scale, self.shape(len(shape))), np.reshape(self.offset, self.shape(len(shape)))

    def transposed(self, perm: Sequence[int]) -> "Quantization":
        """The encoding of the tensor whose axis `i` is this one's axis `perm[i]`."""
        return self if self.axis is None else Quantization(self.scale, self.offset, perm.index(self.axis))

    def reshaped(self, old: tuple[int, ...], new: tuple[int, ...]) -> "Quantization | None":
        """The encoding of the tensor in another shape, if its axis is one of that shape's too."""
        if self.axis is None:
            return self
        place = math.prod(old[: self.axis]), old[self.axis]
        axis = next((axis for axis, size in enumerate(new) if (math.prod(new[:axis]), size) == place), None)
        return None if axis is None else Quantization(self.scale, self.offset, axis)

    def misfit(self, shape: Shape) -> str | None:
        """What does not fit a tensor of this shape, if anything."""
        scales = 1 if self.axis is None else dict(enumerate(shape)).get(self.axis)
        return None if scales == len(self.scale) else f"{len(self.scale)} scales along axis {self.axis}"

    def dequantize(self, stored: Array) -> Array:
        """The real numbers that stored values stand for, in float64."""
        scale, offset = self.broadcast(stored.shape)
        return np.asarray((stored + offset) * scale)

    def quantize(self, real: Array, dtype: DType) -> Array:
        """Real numbers as the stored values of a fixed-point type: ties go to even, and NaN gives 0."""
        scale, offset = self.broadcast(real.shape)
        with np.errstate(over="ignore"):
            steps = real / scale
            if dtype.bits <= 16:  # The quotient is a float32 on every backend, and that decides which values are ties.
                steps = steps.astype(np.float32).astype(np.float64)
        return np.asarray(np.nan_to_num(np.clip(np.rint(steps) - offset, *dtype.limits)), dtype.numpy)


class BlockQuantization(Quantization):
    """A constant's encoding with a scale and an offset for each block of `block_size` elements along `axis`.

    `scale` has the tensor's rank: along `axis` an entry for each block, of which the last may be short, and along the
    others the tensor's size or 1. `offset` broadcasts against it. A scale may be zero or negative.

    For LPBQ, `scale` has one entry along `axis`, and `factors` multiplies it by 1 to 16 for each block.
    """

    scale: Array  # type: ignore[assignment]
    """Each block's scale, its factor included."""
    offset: Array  # type: ignore[assignment]
    axis: int
    block_size: int
    channel_scale: Array
    """The scales as they were given."""
    factors: Array | None
    """LPBQ's integer factors."""

    # Passes compare and hash types all the time, and a large model has millions of blocks.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self, scale: ArrayLike, offset: ArrayLike = 0, *, axis: int, block_size: int, factors: ArrayLike | None = None
    ) -> None:
        try:
            given, offsets = np.asarray(scale, np.float32), np.asarray(offset)
            axis, block_size = operator.index(axis), operator.index(block_size)
            scales = given if factors is None else given * np.asarray(factors, np.float32)
            np.broadcast_to(offsets, scales.shape)
        except (TypeError, ValueError, OverflowError):
            cause = "it takes arrays of numbers that broadcast against each other, and a whole axis and block size."
            raise _invalid_encoding(cause) from None
        if not 0 <= axis < given.ndim or block_size < 1:
            raise _invalid_encoding(
                "its axis must be one of the scales', counted from the first, and blocks not empty."
            )
        if not np.isfinite(scales).all() or not np.array_equal(whole := offsets.astype(np.int32), offsets):
            raise _invalid_encoding("scales must be finite, and offsets whole numbers of steps.")
        if factors is not None:
            if given.shape[axis] != 1 or np.ndim(factors) != given.ndim or not np.isin(factors, range(1, 17)).all():
                raise _invalid_encoding("LPBQ has one scale along the axis, and a factor from 1 to 16 for each block.")
            factors = np.asarray(factors, np.uint8)
        whole = whole.reshape((1,) * (given.ndim - whole.ndim) + whole.shape)
        vars(self).update(scale=scales, offset=whole, axis=axis, block_size=block_size)
        vars(self).update(channel_scale=given, factors=factors)

    def __repr__(self) -> str:
        return f"<BlockQuantization in blocks of {self.block_size} along axis {self.axis}>"

    def grid(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """How many blocks a tensor of this shape has along each axis."""
        return tuple(-(-size // self.block_size) if axis == self.axis else size for axis, size in enumerate(shape))

    def broadcast(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        blocks = np.arange(shape[self.axis]) // self.block_size
        scale, offset = (values.take(blocks, self.axis, mode="clip") for values in (self.scale, self.offset))
        return scale, offset

    def transposed(self, perm: Sequence[int]) -> "BlockQuantization":
        factors = None if self.factors is None else self.factors.transpose(perm)
        scale, offset, axis = self.channel_scale.transpose(perm), self.offset.transpose(perm), perm.index(self.axis)
        return BlockQuantization(scale, offset, axis=axis, block_size=self.block_size, factors=factors)

    def reshaped(self, old: tuple[int, ...], new: tuple[int, ...]) -> None:
        return None

    def misfit(self, shape: Shape) -> str | None:
        fixed = tuple(size for size in shape if isinstance(size, int))
        if len(fixed) == len(shape) == self.scale.ndim:
            sizes_fit = all(have in (1, want) for have, want in zip(self.scale.shape, self.grid(fixed), strict=True))
            if sizes_fit and self.scale.shape[self.axis] == self.grid(fixed)[self.axis]:
                return None
        return f"scales {format_shape(self.scale.shape)} for blocks of {self.block_size} along axis {self.axis}"


@dataclass(frozen=True)
class Sparsity:
    """Hybrid COO: `count` stored elements, each indexed along the first `dimensions` axes and dense along the rest."""

    count: Size
    dimensions: int


@dataclass(frozen=True, init=False)
class TensorType:
    """A tensor's shape and element type."""

    shape: Shape
    dtype: DType
    quantization: Quantization | None = None
    sparsity: Sparsity | None = None

    def __init__(
        self, shape: Shape, dtype: DType, quantization: Quantization | None = None, sparsity: Sparsity | None = None
    ) -> None:
        # A shape and a type may come in any of numpy's spellings.
        if type(dtype) is not DType:
            dtype = DType.of(dtype)
        if type(shape) is not tuple or not _SIZE_TYPES.issuperset(map(type, shape)):
            shape = _as_shape(shape)
        self.__dict__.update(shape=shape, dtype=dtype, quantization=quantization, sparsity=sparsity)

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> Size:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dynamic(self) -> tuple[bool, ...]:
        """For each axis, whether its size varies from run to run."""
        return tuple([type(size) is Expr for size in self.shape])

    @property
    def max_shape(self) -> tuple[int | None, ...]:
        """The largest size of each axis; `None` where there is no limit."""
        highs = (sizes.bounds(size)[1] for size in self.shape)
        return tuple(None if math.isinf(high) else int(high) for high in highs)

    def with_shape(self, shape: Shape) -> "TensorType":
        """The same elements in another shape."""
        return TensorType(tuple(shape), self.dtype, self.quantization, self.sparsity)

    def with_dtype(self, dtype: DType, quantization: Quantization | None = None) -> "TensorType":
        """The same shape with other elements."""
        return TensorType(self.shape, dtype, quantization, self.sparsity)

    def substitute(self, known: Mapping[Symbol, Size]) -> "TensorType":
        """This type with values in place of symbols."""
        return self.with_shape(tuple(sizes.substitute(size, known) for size in self.shape)) if known else self

    def fault(self) -> str | None:
        """Why no tensor can have this type, if so."""
        fixed = [size for size in self.shape if isinstance(size, int)]
        if len(self.shape) > MAX_RANK:
            return f"its rank is {self.rank}, and the limit is {MAX_RANK}."
        if fixed and min(fixed) < 0:
            return f"its shape {format_shape(self.shape)} has a negative size."
        count = max(fixed, default=1) if self.sparsity else math.prod(filter(None, fixed))  # Even if it is empty.
        if count * self.dtype.numpy.itemsize > MAX_TENSOR_BYTES:
            return f"{self} is larger than the limit of {MAX_TENSOR_BYTES >> 30} GiB for one tensor."
        if self.dtype.is_quantized and not isinstance(self.quantization, Quantization):
            return f"{self.dtype} needs `quantization=Quantization(scale, offset)`."
        if self.quantization and not self.dtype.is_quantized:
            return f"{self.dtype} is not a fixed-point type, so it takes no quantization: use one such as ufixed8."
        if self.quantization and (misfit := self.quantization.misfit(self.shape)):
            return f"{misfit} do not fit {self}."
        return None

    def __str__(self) -> str:
        return f"{'sparse ' if self.sparsity else ''}{self.dtype}{format_shape(self.shape)}"


def _invalid_encoding(cause: str) -> QnnError:
    return QnnError(ErrorCode.TENSOR_ERROR_INVALID_TENSOR_PARAM, "this quantization is not valid.", cause)


def _as_shape(given: Iterable[Size]) -> Shape:
    try:
        return tuple(size if isinstance(size, Expr) else operator.index(size) for size in given)
    except TypeError:
        code, remedy = ErrorCode.TENSOR_ERROR_INVALID_TENSOR_PARAM, "give a tuple of integers; divide sizes with `//`."
        raise QnnError(code, f"{given!r} is not a shape.", remedy=remedy) from None


def format_shape(shape: Shape) -> str:
    """A shape as messages show it."""
    return f"[{', '.join(map(str, shape))}]"
