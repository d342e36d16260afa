"""Attention and its cache. QNN has no such ops, so a backend without kernels for them uses their decompositions."""

from typing import Any

import numpy as np

from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import DType
from qnnkit.ir.opdef import Input, OpDef, OptionalInput, op
from qnnkit.ir.params import UInt
from qnnkit.ir.program import Tensor
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops import checks
from qnnkit.ops.slices import slice_along
from qnnkit.sizes import Size

_FLOATS = (DType.FLOAT16, DType.FLOAT32)


@op("Llm::CacheUpdate")
class CacheUpdate(OpDef):
    """A cache [batch, heads, capacity, features] with `rows` written into it, from each sequence's `start` on."""

    moves_data = True
    cache = Input(_FLOATS, shape=("batch", "heads", "capacity", "features"))
    rows = Input(_FLOATS, like="cache", shape=("batch", "heads", "steps", "features"))
    start = Input([DType.INT32], shape=("batch",))

    def decompose(self, g: Builder) -> Any:
        batch, heads, steps, features = self.rows.shape
        places = g.ElementWiseAdd(g.Reshape(self.start, shape=(batch, 1)), _count(g, steps))
        places = g.Tile(g.Reshape(places, shape=(batch, 1, steps, 1)), multiples=(1, heads, 1, features))
        return g.ScatterElements(self.cache, places, self.rows, axis=2)


@op("Llm::Attention")
class Attention(OpDef):
    """softmax(scale × query · keyᵀ + mask) · value, where a group of query heads shares each head of keys and values.

    With `positions`, a query sees only the keys up to its entry, and with a `window` only that many of them.
    With a past, the keys and values are its `CacheUpdate` by `key` and `value`, at each sequence's first position.
    """

    query = Input(_FLOATS, shape=("batch", "heads", "steps", "features"))
    key = Input(_FLOATS, like="query", shape=("batch", "groups", "keys", "features"))
    value = Input(_FLOATS, like="query", shape=("batch", "groups", "keys", "channels"))
    mask = OptionalInput(_FLOATS, like="query")
    positions = OptionalInput([DType.INT32], shape=("batch", "steps"))
    past_key = OptionalInput(_FLOATS, like="query", shape=("batch", "groups", "capacity", "features"))
    past_value = OptionalInput(_FLOATS, like="query", shape=("batch", "groups", "capacity", "channels"))
    scale: float = 1.0
    window: UInt = 0

    @property
    def length(self) -> Size:
        """How many keys there are, seen or not."""
        return (self.past_key or self.key).shape[2]

    def infer(self) -> TensorType:
        batch, heads, steps, _ = self.query.shape
        checks.divide(self, heads, self.key.shape[1], "the number of query heads")
        self.require(bool(self.past_key) == bool(self.past_value), "a past needs both its keys and its values.")
        self.require(self.positions or not (self.past_key or self.window), "a past or a window needs 'positions'.")
        if self.mask:
            checks.stretches(self, self.mask.shape, (batch, heads, steps, self.length), "mask")
        return self.query.type.with_shape((batch, heads, steps, self.value.shape[3]))

    def decompose(self, g: Builder) -> Any:
        (batch, heads, steps, features), groups, length = self.query.shape, self.key.shape[1], self.length
        key, value = self.key, self.value
        if self.positions and self.past_key:
            start = g.Reshape(slice_along(g, self.positions, 1, 0, 1), shape=(batch,))
            key, value = g.op(CacheUpdate, self.past_key, key, start), g.op(CacheUpdate, self.past_value, value, start)
        # A group's queries become rows of one matrix, so no key is repeated. Scaling first keeps the product finite.
        rows = (batch, groups, heads // groups * steps)
        query = g.Reshape(g.ElementWiseMultiply(self.query, self.scale), shape=(*rows, features))
        scores = g.Reshape(g.MatMul(query, key, transpose_in1=True), shape=(batch, heads, steps, length))
        if self.mask:
            scores = g.ElementWiseAdd(scores, self.mask)
        if self.positions:
            scores = g.ElementWiseAdd(scores, self._penalties(g, self.positions))
        weights = g.Reshape(g.Softmax(scores, axis=-1), shape=(*rows, length))
        return g.Reshape(g.MatMul(weights, value), shape=(batch, heads, steps, value.shape[3]))

    def _penalties(self, g: Builder, positions: Tensor) -> Any:
        batch, steps = positions.shape
        age = g.ElementWiseSubtract(g.Reshape(positions, shape=(batch, 1, steps, 1)), _count(g, self.length))
        seen = g.ElementWiseGreaterEqual(age, 0)
        if self.window:
            seen = g.ElementWiseAnd(seen, g.ElementWiseLess(age, self.window))
        dtype = self.query.dtype
        return g.ElementWiseSelect(seen, g.constant([0.0], dtype), g.constant([np.finfo(np.float16).min], dtype))


def _count(g: Builder, length: Size) -> Any:
    """0, 1, 2... below a length."""
    if isinstance(length, int):
        return g.constant(np.arange(length, dtype=np.int32))
    return g.CumulativeSum(g.ConstantOfShape(shape=(length,), value=1, dtype=DType.INT32), axis=0, exclusive=True)
