"""Attention and its cache."""

import numpy as np

from qnnkit import Array, OpDef, ops, reference
from qnnkit_cpu.references.indexing import checked


@reference(ops.CacheUpdate)
def cache_update(cache: Array, rows: Array, start: Array, *, node: OpDef) -> Array:
    return _updated(node, cache, rows, start)


@reference(ops.Attention)
def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    positions: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    scale: float,
    window: int,
    *,
    node: OpDef,
) -> Array:
    if past_key is not None and past_value is not None and positions is not None and positions.size:
        key, value = _updated(node, past_key, key, positions[:, 0]), _updated(node, past_value, value, positions[:, 0])
    key, value = (np.repeat(x, query.shape[1] // x.shape[1], axis=1) for x in (key, value))
    scores = scale * query @ key.mT + (0 if mask is None else mask)
    if positions is not None:
        age = _within(node, positions, key.shape[2])[:, None, :, None] - np.arange(key.shape[2])
        scores = np.where((age >= 0) & (age < (window or np.inf)), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis=-1, keepdims=True) @ value


def _updated(node: OpDef, cache: Array, rows: Array, start: Array) -> Array:
    places = _within(node, start[:, None] + np.arange(rows.shape[2]), cache.shape[2])
    updated = cache.copy()
    np.put_along_axis(updated, places[:, None, :, None], rows, axis=2)
    return updated


def _within(node: OpDef, positions: Array, length: int) -> Array:
    """A position does not count from the end, so a negative one is out of range too."""
    return checked(node, np.where(positions < 0, length, positions), length)
