"""Buffers of frames, Fourier transforms and position encodings."""

from typing import Any

import numpy as np

from qnnkit import Builder, Tensor, ops
from qnnkit.extend import slice_along
from qnnkit_htp.ir.primitives import along, elementwise, primitive, read, value
from qnnkit_htp.ir.strides import Access
from qnnkit_htp.ir.terms import REAL, Read, constant, load
from qnnkit_htp.lowering.declaration import lowers
from qnnkit_htp.lowering.matrices import gemm


@lowers(ops.Buffer)
def buffer(g: Builder, node: ops.Buffer) -> Any:
    padding = elementwise(g, constant(node.buffer_padding, node.x.dtype), node.x.type.with_shape(()))
    parameters = (*along(node.x.shape, node.buffer_dim), node.buffer_size, node.stride, int(node.mode))
    return primitive(g, "buffer", [node.x, padding, node.reset], node.out.type, parameters=parameters, stateful=True)


@lowers(ops.Stft, widen=False)
def short_time_fourier_transform(g: Builder, node: ops.Stft) -> Tensor:
    """The frames times the transform's matrix."""
    (batch, count, bins, _), length = node.out.shape, node.length
    parts = int(node.x.shape[2]) if node.x.rank == 3 else 1
    strides = (node.x.shape[1] * parts, node.frame_step * parts, parts, 1)
    frames = load(Read(node.x, Access((batch, count, length, parts), strides)))
    windowed = elementwise(g, frames * value(node.window, (length, 1)) if node.window else frames, REAL)
    turns = np.exp(-2j * np.pi * np.arange(length) / length).astype(np.complex64)
    of_real = turns[np.outer(np.arange(length), np.arange(int(bins))) % length]
    matrix = np.stack([of_real, of_real * np.complex64(1j)][:parts], 1).view(np.float32).reshape(length * parts, -1)
    return gemm(g, read(windowed, (batch * count, length * parts)), read(g.constant(matrix)), None, node.out.shape)


@lowers(ops.RotaryEmbedding, widen=False)
def rotary_embedding(g: Builder, node: ops.RotaryEmbedding) -> Any:
    (batch, heads, steps, features), pairs = node.x.shape, node.pairs
    axis, angles = (4, (pairs, 1)) if node.interleaved else (3, (1, pairs))
    caches = (
        g.Gather(cache, node.position_ids) if node.position_ids else cache for cache in (node.cos_cache, node.sin_cache)
    )
    cos, sin = (value(cache, (batch, 1, steps, *angles)) for cache in caches)
    paired = g.Reshape(
        slice_along(g, node.x, 3, 0, 2 * pairs),
        shape=(batch, heads, steps, *((pairs, 2) if node.interleaved else (2, pairs))),
    )
    signs = g.constant(np.array([-1, 1], np.float32).reshape(2, *[1] * (4 - axis)))
    turned = elementwise(
        g, value(paired) * cos + value(slice_along(g, paired, axis, 1, -1, -1)) * value(signs) * sin, paired.type
    )
    y = g.Reshape(turned, shape=(batch, heads, steps, 2 * pairs))
    return y if features == 2 * pairs else g.Concat(y, slice_along(g, node.x, 3, 2 * pairs, features))
