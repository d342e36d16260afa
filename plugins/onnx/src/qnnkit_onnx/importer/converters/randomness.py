"""Random numbers. They follow the distribution that ONNX asks for, and no runtime's sequence."""

import math
import zlib
from collections.abc import Sequence

from qnnkit import DType, Size, Tensor
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.registry import converts
from qnnkit_onnx.reader.tensors import element_type


@converts("RandomUniform", "RandomUniformLike")
def uniform(
    g: Emitter,
    like: Tensor | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return _draw(g, like.shape if like else shape, seed, low=low, high=high, dtype=_result_type(like, dtype))


@converts("RandomNormal", "RandomNormalLike")
def normal(
    g: Emitter,
    like: Tensor | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    """The Box-Muller transform of two uniform numbers."""
    wanted = like.shape if like else tuple(shape)
    with g.full_precision():
        first, second = (g.reshape(each, wanted) for each in g.split(_draw(g, (2, math.prod(wanted)), seed), 0, [1, 1]))
        radius = g.elementwise("ElementWiseSquareRoot", g.mul(g.elementwise("ElementWiseLog", g.sub(1.0, first)), -2.0))
        unit = g.mul(radius, g.elementwise("ElementWiseCos", g.mul(second, 2 * math.pi)))
        return g.cast(g.add(g.scale(unit, scale), mean), _result_type(like, dtype))


def _draw(g: Emitter, shape: Sequence[Size], seed: float | None, **params: object) -> Tensor:
    """QNN takes the shape as a constant input, which cannot hold a dynamic size."""
    new_shape = g.sizes(shape, DType.UINT32) if all(isinstance(size, int) for size in shape) else None
    if earlier := g.draws[g.source]:  # In an unrolled loop, the same seed would give every step the same numbers.
        seed = float(zlib.crc32(f"{g.source} {seed} {earlier}".encode()) >> 8)  # Float32 holds 24 bits.
    g.draws[g.source] += 1
    key = None if seed is None else g.constant(seed)
    return g.RandomUniformLike(new_shape, key, shape=shape, **params)  # type: ignore[no-any-return]


def _result_type(like: Tensor | None, code: int) -> DType:
    dtype = element_type(code) if code else like.dtype if like else DType.FLOAT32
    require(dtype.is_float, f"it cannot give {dtype} values.")
    return dtype
