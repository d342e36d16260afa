"""The fused attention and embedding ops of ONNX Runtime's transformer optimiser and model builder."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from qnnkit import DType, Size, Tensor, ops, sizes
from qnnkit.sizes import Expr
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.converters.matrices import matmul, swapped
from qnnkit_onnx.importer.converters.normalization import trailing_norm
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.registry import converts

_SWAP_STEPS_AND_HEADS = (0, 2, 1, 3)
_STEPS = 2
"""The axis of the steps in [batch, heads, steps, width], the layout in which attention is computed."""


@converts("com.microsoft::Attention")
def attention(
    g: Emitter,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Sequence[Size] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    wanted: int,
) -> Tensor | tuple[Tensor, Tensor]:
    projected = g.MatMul(x, weights, bias)
    parts = g.split(projected, 2, qkv_hidden_sizes or [weights.shape[1] // 3] * 3)
    query, key, value = (_by_head(g, each, num_heads) for each in parts)
    if past:
        key, value = (g.concat([g.pick(past, 0, row), new], _STEPS) for row, new in enumerate((key, value)))
    scores = _scores(g, query, key, scale, attention_bias)
    scores = _masked(g, scores, mask, mask_filter_value)
    y = _blend(g, _causal(g, scores, past.shape[3] if past else 0) if unidirectional else scores, value)
    return (y, g.stack([key, value], 0)) if wanted > 1 else y


@converts("com.microsoft::MultiHeadAttention")
def multi_head_attention(
    g: Emitter,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *shared_buffer: Tensor | None,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    require(key and value and key.rank < 5, "its packed form is not supported.")
    require(not any(shared_buffer), "its input past_sequence_length is not supported.")
    assert key and value
    parts = [query, key, value]
    if bias:  # A key and a value that are already split into heads come from a cache, and have had theirs.
        biases = g.split(bias, 0, [query.shape[2], query.shape[2], bias.size - 2 * query.shape[2]])
        parts = [g.add(x, own) if x.rank == 3 else x for x, own in zip(parts, biases, strict=True)]
    require(key.rank == 3 or not past_key, "it cannot have a past beside keys that are already split into heads.")
    query, key, value = (_by_head(g, each, num_heads) for each in parts)
    if past_key and past_value:
        key, value = g.concat([past_key, key], _STEPS), g.concat([past_value, value], _STEPS)
    scores = _masked(g, _scores(g, query, key, scale, attention_bias), mask, mask_filter_value)
    scores = _causal(g, scores, past_key.shape[_STEPS] if past_key else 0) if unidirectional else scores
    return _blend(g, scores, value), key, value


@converts("com.microsoft::GroupQueryAttention")
def group_query_attention(
    g: Emitter,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_steps: Tensor,
    total_length: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    *others: Tensor | None,
    num_heads: int,
    kv_num_heads: int,
    causal: Literal[1] = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 1e-6,  # The epsilons and the bit width belong to inputs that are refused.
    k_quant_type: Literal["NONE"] = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 1e-6,
    qk_norm_epsilon: float = 1e-6,
    qk_output: Literal[0] = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: Literal[0] = 0,
    smooth_softmax: Literal[-1, 0] = 0,
    softcap: float = 0.0,
    v_quant_type: Literal["NONE"] = "NONE",
) -> tuple[Tensor, ...]:
    """Each sequence's new steps end at its entry in `last_steps`; a first prompt is padded beyond that."""
    require(not any(others), "its inputs after sin_cache are not supported.")
    if not (key and value):
        width = query.shape[2] // (num_heads + 2 * kv_num_heads)
        query, key, value = g.split(query, 2, [width * num_heads, width * kv_num_heads, width * kv_num_heads])
    query, key, value = _by_head(g, query, num_heads), _by_head(g, key, kv_num_heads), _by_head(g, value, kv_num_heads)
    batch, _, steps, _ = query.shape
    last_steps = g.reshape(last_steps, (batch, 1))
    first_steps = g.elementwise("ElementWiseMaximum", g.sub(last_steps, g.sizes(steps - 1, last_steps.dtype)), 0)
    positions = g.add(first_steps, g.arange(steps, last_steps.dtype))
    if do_rotary:
        require(cosines and sines, "it has no cos_cache and sin_cache to rotate by.")
        assert cosines and sines
        query, key = (_rotated(g, x, positions, cosines, sines, rotary_interleaved) for x in (query, key))

    (total,) = g.integers(total_length, "total_sequence_length")
    start = g.reshape(first_steps, (batch,))
    key, value = _cached(g, past_key, key, start, total), _cached(g, past_value, value, start, total)
    newest = g.elementwise("ElementWiseMinimum", positions, last_steps)
    columns, penalties = g.arange(key.shape[_STEPS], positions.dtype), None
    too_old = g.sub(g.reshape(positions, (batch, 1, steps, 1)), local_window_size)
    if local_window_size >= 0:  # A mask, since padding's window does not end at the newest key that it sees.
        penalties = _penalties(g, g.elementwise("ElementWiseGreater", columns, too_old), query.dtype)
    if softcap > 0:
        scores = _scores(g, query, _repeated(g, key, num_heads), scale, None)
        scores = g.scale(g.elementwise("Tanh", g.scale(scores, 1 / softcap)), softcap)
        seen = g.elementwise("ElementWiseLessEqual", columns, g.reshape(newest, (batch, 1, steps, 1)))
        scores = _only(g, g.add(scores, penalties) if penalties else scores, seen)
        y = _blend(g, scores, _repeated(g, value, num_heads))
    else:
        scale = scale or int(query.shape[3]) ** -0.5
        y = _joined(g, g.op(ops.Attention, query, key, value, penalties, newest, scale=scale))
    if local_window_size >= 0:  # Far padding sees no key at all.
        sees_any = g.elementwise("ElementWiseGreater", newest, g.reshape(too_old, (batch, steps)))
        y = g.where(g.reshape(sees_any, (batch, steps, 1)), y, 0.0)
    return y, key, value


@converts("com.microsoft::RotaryEmbedding")
def rotary_embedding(
    g: Emitter,
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    require(scale == 1, "its scale must be 1.")
    heads = _by_head(g, x, num_heads or x.shape[-1] // (2 * cosines.shape[1]))
    if positions.rank < 2:  # Only the first is given.
        positions = g.add(g.reshape(positions, (1, 1)), g.arange(heads.shape[_STEPS], positions.dtype))
    if rotary_embedding_dim:
        cosines, sines = (g.narrow(each, 1, 0, rotary_embedding_dim // 2) for each in (cosines, sines))
    y: Tensor = _rotated(g, heads, positions, cosines, sines, interleaved)
    return y if x.rank == 4 else _joined(g, y)


@converts("com.microsoft::EmbedLayerNormalization")
def embed_layer_norm(
    g: Emitter,
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    total = g.add(g.take(words, ids, 0), g.take(places, positions or g.arange(ids.shape[1]), 0))
    if segments and segment_ids:
        total = g.add(total, g.take(segments, segment_ids, 0))
    kept = (
        g.cast(g.elementwise("ElementWiseEqual", mask, 1), DType.INT32) if mask else g.full(ids.shape, 0, DType.INT32)
    )
    lengths = g.reduce("ReduceSum", kept, [1], keep=False)
    return trailing_norm(g, "LayerNorm", total, gamma, beta, -1, epsilon), lengths, total


def _by_head(g: Emitter, x: Tensor, heads: Size) -> Tensor:
    if x.rank == 4:
        return x
    require(x.rank == 3 and x.shape[2] % heads == 0, f"{x.type} cannot be split into {heads} heads.")
    return g.transpose(g.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), _SWAP_STEPS_AND_HEADS)


def _joined(g: Emitter, x: Tensor) -> Tensor:
    batch, heads, steps, width = x.shape
    return g.reshape(g.transpose(x, _SWAP_STEPS_AND_HEADS), (batch, steps, heads * width))


def _repeated(g: Emitter, x: Tensor, heads: int) -> Tensor:
    """Each head of keys or values, once for each head of queries that shares it."""
    batch, own, steps, width = x.shape
    groups = g.tile(g.reshape(x, (batch, own, 1, steps * width)), (1, 1, heads // own, 1))
    return g.reshape(groups, (batch, heads, steps, width))


def _cached(g: Emitter, past: Tensor | None, new: Tensor, start: Tensor, total: Size) -> Tensor:
    """A cache with new rows written into it. It grows to `total` steps, unless it has room already."""
    if not past:
        return new
    room = sizes.maximum(total - past.shape[_STEPS], 0)
    grown = g.pad(past, [(0, 0), (0, 0), (0, room), (0, 0)])
    return g.op(ops.CacheUpdate, grown, new, start)  # type: ignore[no-any-return]


def _rotated(g: Emitter, x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, interleaved: int) -> Any:
    """Turn pairs of each head's first channels by the angles of their step."""
    positions = g.expand(positions, (x.shape[0], x.shape[_STEPS]))
    rotated = 2 * int(cosines.shape[1])
    return g.RotaryEmbedding(x, cosines, sines, positions, interleaved=bool(interleaved), rotary_embedding_dim=rotated)


def _scores(g: Emitter, query: Tensor, key: Tensor, scale: float, bias: Tensor | None) -> Tensor:
    """Scaling comes first, since the product could overflow."""
    scores = matmul(g, g.scale(query, scale or int(query.shape[3]) ** -0.5), swapped(g, key))
    return g.add(scores, bias) if bias else scores


def _masked(g: Emitter, scores: Tensor, mask: Tensor | None, filter_value: float) -> Tensor:
    """A mask has each sequence's length, a flag for each key, or a flag for each query and key."""
    if not mask:
        return scores
    require(mask.rank < 4, "a mask of rank 4 is not supported.")
    batch, _, _, keys = scores.shape
    if mask.rank == 1:
        require(
            isinstance(excess := mask.size - batch, Expr) or not excess, "a mask with start positions is not supported."
        )
        kept = g.elementwise("ElementWiseLess", g.arange(keys, mask.dtype), g.reshape(mask, (batch, 1, 1, 1)))
    else:
        rows = g.reshape(mask, (mask.shape[0], 1, mask.shape[1] if mask.rank == 3 else 1, mask.shape[-1]))
        kept = g.elementwise("ElementWiseGreater", rows, 0)
    return _only(g, scores, kept, filter_value)


def _causal(g: Emitter, scores: Tensor, past_steps: Size) -> Tensor:
    """Each query sees the past, and the new keys up to its own."""
    _, _, queries, keys = scores.shape
    spare = keys - past_steps - queries  # ONNX Runtime hides spare keys from every query but the last.
    require(isinstance(spare, Expr) or not spare, "with `unidirectional` it needs one new key for each query.")
    g.same(keys - past_steps, queries, broadcasts=False)
    last_seen = g.along(g.add(g.arange(queries), g.sizes(past_steps, DType.INT32)), 0, 2)
    return _only(g, scores, g.elementwise("ElementWiseLessEqual", g.arange(keys), last_seen))


def _only(g: Emitter, scores: Tensor, seen: Tensor, penalty: float | None = None) -> Tensor:
    return g.add(scores, _penalties(g, seen, scores.dtype, penalty))


def _penalties(g: Emitter, seen: Tensor, dtype: DType, penalty: float | None = None) -> Tensor:
    """What to add to the scores that are not seen: by default, their type's lowest number."""
    return g.where(seen, g.full((), 0, dtype), float(np.finfo(dtype.numpy).min) if penalty is None else penalty)


def _blend(g: Emitter, scores: Tensor, value: Tensor) -> Tensor:
    return _joined(g, matmul(g, g.Softmax(scores, axis=-1), value))
