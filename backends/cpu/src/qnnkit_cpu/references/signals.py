"""Ops on sequences."""

from typing import Any

import numpy as np

from qnnkit import NOT_PRODUCED, Array, OpDef, TensorType, ops, reference
from qnnkit_cpu.references.indexing import checked


@reference(ops.Buffer)
def buffer(x: Array, reset: Array | None, *, node: ops.Buffer, state: dict[str, Any]) -> Any:
    if not state or (reset is not None and reset.any()):
        state.update(frames=[], has_filled=False)
    frames = state["frames"]
    if len(frames) == node.buffer_size:
        del frames[: node.stride]
    frames.extend(np.moveaxis(x, node.buffer_dim, 0).copy())
    gap = [np.full_like(frames[0], node.buffer_padding)] * (node.buffer_size - len(frames))
    state["has_filled"] |= not gap
    if gap and node.mode is ops.BufferMode.BLOCKING:
        return NOT_PRODUCED
    at_right = node.mode is ops.BufferMode.NON_BLOCKING_RIGHT and not state["has_filled"]
    return np.stack(gap + frames if at_right else frames + gap, node.buffer_dim)


@reference(ops.Stft)
def stft(x: Array, window: Array | None, frame_step: int, *, length: int, out: TensorType) -> Array:
    signal = x if x.ndim == 2 else x @ np.array([1, 1j])[: x.shape[2]]
    frames = np.lib.stride_tricks.sliding_window_view(signal, length, axis=1)[:, ::frame_step]
    spectra = np.fft.fft(frames if window is None else frames * window)[..., : out.shape[2]]
    return np.stack([spectra.real, spectra.imag], -1)


@reference(ops.RotaryEmbedding)
def rotary_embedding(
    x: Array, cos: Array, sin: Array, position_ids: Array | None, interleaved: bool, *, node: OpDef, pairs: int
) -> Array:
    turns = cos + 1j * sin
    if position_ids is not None:
        turns = turns[checked(node, position_ids, len(turns))]
    real = np.arange(pairs) * (1 + interleaved)
    imaginary = real + (1 if interleaved else pairs)
    rotated = (x[..., real] + 1j * x[..., imaginary]) * turns[:, None]
    y = x.copy()
    y[..., real], y[..., imaginary] = rotated.real, rotated.imag
    return y
