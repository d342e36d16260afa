"""Ops on sequences: buffers of frames, transforms and position encodings."""

from enum import IntEnum
from typing import Any

from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import BOOLEANS, INTEGERS, REALS
from qnnkit.ir.opdef import Input, OpDef, OptionalInput, op
from qnnkit.ir.params import Axis, Number, Positive, UInt
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops import checks
from qnnkit.ops.slices import slice_along


class BufferMode(IntEnum):
    """What a Buffer gives until it is full: nothing, or its frames so far, at the left or at the right."""

    BLOCKING = 0
    NON_BLOCKING_LEFT = 1
    NON_BLOCKING_RIGHT = 2


@op("Buffer")
class Buffer(OpDef):
    """Collects frames along `buffer_dim` from run to run. When frames reach a full buffer, the oldest `stride` leave.

    A true `reset` empties it first. While a BLOCKING buffer is not full, nothing that depends on it is produced.
    """

    moves_data = True
    stateful = True
    x = Input(min_rank=1)
    reset = OptionalInput(BOOLEANS)
    buffer_size: Positive
    buffer_dim: Axis
    stride: Positive = 1
    mode: BufferMode = BufferMode.BLOCKING
    buffer_padding: Number = 0

    def infer(self) -> TensorType:
        self.require(not any(self.x.type.dynamic), "its frames must have a fixed shape.")
        self.require(not self.reset or self.reset.size == 1, "'reset' must have one element.")
        frames = self.x.shape[self.buffer_dim]
        checks.divide(self, self.buffer_size, frames, "buffer_size")
        checks.divide(self, self.stride, frames, "stride")
        self.require(self.stride <= self.buffer_size, "stride must not exceed buffer_size.")
        checks.holds(self, self.x.dtype, "buffer_padding")
        return self.x.type.with_shape(checks.replaced(self.x.shape, self.buffer_dim, self.buffer_size))


@op("Stft")
class Stft(OpDef):
    """The Fourier transform of each frame of [batch, samples, 1 or 2], as [batch, frames, bins, 2]."""

    x = Input(REALS, min_rank=2)
    window = OptionalInput(REALS, like="x", shape=("length",))
    frame_step: Positive
    frame_length: Positive | None = None
    onesided: bool = True

    @property
    def length(self) -> int:
        """The number of samples in a frame."""
        return self.frame_length or int(self.window.shape[0] if self.window else self.x.shape[1])

    def infer(self) -> TensorType:
        self.require(self.x.shape[2:] in ((), (1,), (2,)), "'x' must be [batch, samples, 1], or 2 if it is complex.")
        if self.window:
            checks.same_shape(self, self.window.shape, (self.length,), "the window and frame_length")
        self.require(self.length, "its frames are empty.")
        batch, samples = self.x.shape[:2]
        self.require_at_least(samples, self.length, f"a frame has {self.length} samples, and the signal {samples}.")
        bins = self.length // 2 + 1 if self.onesided else self.length
        return self.x.type.with_shape((batch, (samples - self.length) // self.frame_step + 1, bins, 2))


@op("RotaryEmbedding")
class RotaryEmbedding(OpDef):
    """Rotates pairs among the first `rotary_embedding_dim` features of [batch, heads, steps, features].

    The caches are [positions, pairs], read at `position_ids` [batch, steps], or else [batch, steps, pairs].
    """

    x = Input(REALS, shape=("batch", "heads", "steps", "features"))
    cos_cache = Input(REALS, like="x")
    sin_cache = Input(REALS, like="x")
    position_ids = OptionalInput(INTEGERS, shape=("batch", "steps"))
    interleaved: bool = False
    rotary_embedding_dim: UInt = 0

    @property
    def pairs(self) -> int:
        """How many pairs of features it rotates."""
        return (self.rotary_embedding_dim or int(self.x.shape[3])) // 2

    def infer(self) -> TensorType:
        batch, _, steps, features = self.x.shape
        checks.divide(self, self.rotary_embedding_dim or features, 2, "the number of rotated features")
        self.require_at_least(features, 2 * self.pairs, "rotary_embedding_dim exceeds the number of features.")
        rows = self.cos_cache.shape[:1] if self.position_ids else (batch, steps)
        for cache in (self.cos_cache, self.sin_cache):
            checks.same_shape(self, cache.shape, (*rows, self.pairs), "the shapes of a cache and of the angles")
        return self.x.type

    def decompose(self, g: Builder) -> Any:
        (batch, heads, steps, features), pairs = self.x.shape, self.pairs
        caches = (self.cos_cache, self.sin_cache)
        angles = [g.Gather(cache, self.position_ids) for cache in caches] if self.position_ids else caches
        cos, sin = (g.Reshape(table, shape=(batch, 1, steps, pairs)) for table in angles)
        spans = [(0, 2 * pairs, 2), (1, 2 * pairs, 2)] if self.interleaved else [(0, pairs), (pairs, 2 * pairs)]
        a, b = (slice_along(g, self.x, 3, *span) for span in spans)
        times = g.ElementWiseMultiply
        parts = [g.ElementWiseSubtract(times(a, cos), times(b, sin)), g.ElementWiseAdd(times(a, sin), times(b, cos))]
        if self.interleaved:
            columns = (g.Reshape(part, shape=(batch, heads, steps * pairs, 1)) for part in parts)
            parts = [g.Reshape(g.Concat(*columns, axis=3), shape=(batch, heads, steps, 2 * pairs))]
        if features != 2 * pairs:
            parts.append(slice_along(g, self.x, 3, 2 * pairs, features))
        return g.Concat(*parts, axis=3) if len(parts) > 1 else parts[0]
