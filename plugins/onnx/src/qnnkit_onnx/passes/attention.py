"""Recognises a decoder's attention, which exporters write as two products and a softmax, with repeated keys.

An encoder's is left as it is: it has neither a cache nor grouped heads to gain from.
"""

import operator
from typing import Any, NamedTuple

from qnnkit import Builder, DType, Pass, Pattern, Rule, Tensor, ops, rule, sizes

_SWAP_LAST = (0, 1, 3, 2)


class _Operands(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    scale: float


@rule(Pass.EARLY)
class RecogniseAttention(Rule):
    """softmax(query · keyᵀ + mask) · value, wherever its scale is applied."""

    def match(self, g: Pattern, logits: Tensor, value: Tensor) -> Any:
        weights = g.capture("weights", g.Softmax(logits, axis=3, beta=1.0))
        # PyTorch gives zeros for a row that is masked throughout.
        forms = [weights, g.capture("zeroed", g.ElementWiseSelect(g.IsNan(weights), 0.0, weights))]
        return [g.MatMul(form, value, transpose_in0=False, transpose_in1=False) for form in forms]

    def constraint(self, logits: Tensor, weights: Tensor, value: Tensor, zeroed: Tensor | None = None) -> bool:
        private = len(weights.consumers) == (2 if zeroed else 1) and not weights.output_names
        return private and (not zeroed or zeroed.uses == 1) and _operands(logits, value) is not None

    def replace(self, g: Builder, logits: Tensor, value: Tensor, zeroed: Tensor | None = None) -> Any:
        found = _operands(logits, value)
        assert found
        y = g.op(ops.Attention, found.query, found.key, found.value, found.mask, scale=found.scale)
        return g.ElementWiseSelect(g.IsNan(y), g.constant(0.0, y.dtype), y) if zeroed else y


def _operands(logits: Tensor, repeated_value: Tensor) -> _Operands | None:
    if logits.uses != 1 or logits.rank != 4 or logits.dtype not in (DType.FLOAT16, DType.FLOAT32):
        return None
    choices: list[tuple[Tensor, Tensor | None]] = [(logits, None)]
    if isinstance(masked := logits.producer, ops.ElementWiseAdd):
        choices = [(masked.a, masked.b), (masked.b, masked.a)]
    for scores, mask in choices:
        product, scale = _unscaled(_unrenamed(scores))
        node = product.producer
        if not isinstance(node, ops.MatMul) or node.inputs[2] or node.transpose_in0 or product.uses != 1:
            continue
        (query, query_scale), (turned, key_scale) = map(_unscaled, node.operands)
        if not (repeated_key := turned if node.transpose_in1 else _untransposed(turned)):
            continue
        key, value = _unrepeated(repeated_key), _unrepeated(_unrenamed(repeated_value))
        whole = all(x.rank == 4 and x.shape[:2] == logits.shape[:2] for x in (query, repeated_key, repeated_value))
        if not whole or scores.shape != logits.shape or query.shape[2] != logits.shape[2]:
            continue  # Something is broadcast.
        if key.shape[1] == value.shape[1] and (key is not repeated_key or _extends_a_cache(key)):
            return _Operands(query, key, value, mask, scale * query_scale * key_scale)
    return None


def _unrenamed(x: Tensor) -> Tensor:
    """x before a Reshape that only calls a dynamic size by another name, such as the mask's for past + new."""
    node = x.producer
    if isinstance(node, ops.Reshape) and node.x.rank == x.rank and sum(map(operator.ne, node.x.shape, x.shape)) <= 1:
        return node.x
    return x


def _unscaled(x: Tensor) -> tuple[Tensor, float]:
    """x as a tensor of its shape, and a constant factor."""
    node = x.producer
    if isinstance(node, ops.ElementWiseMultiply):
        for other, factor in ((node.a, node.b), (node.b, node.a)):
            if factor.scalar is not None and other.shape == x.shape:
                return other, factor.scalar
    if isinstance(node, ops.ElementWiseDivide) and node.b.scalar and node.a.shape == x.shape:
        return node.a, 1 / node.b.scalar
    return x, 1.0


def _untransposed(x: Tensor) -> Tensor | None:
    return x.producer.x if isinstance(x.producer, ops.Transpose) and x.producer.perm == _SWAP_LAST else None


def _unrepeated(x: Tensor) -> Tensor:
    """The tensor of which x has each head several times in a row, or else x."""
    tile = _unreshaped(x).producer
    if not isinstance(tile, ops.Tile) or x.rank != 4:
        return x
    source, axes = _unreshaped(tile.x), [axis for axis, times in enumerate(tile.multiples) if times != 1]
    if source.rank != 4 or len(axes) != 1 or not isinstance(times := tile.multiples[axes[0]], int):
        return x
    batch, groups, *rest = source.shape
    whole_heads = sizes.product(tile.x.shape[: axes[0]]) == batch * groups
    return source if whole_heads and x.shape == (batch, groups * times, *rest) else x


def _unreshaped(x: Tensor) -> Tensor:
    while isinstance(x.producer, ops.Reshape):
        x = x.producer.x
    return x


def _extends_a_cache(x: Tensor) -> bool:
    if not isinstance(node := x.producer, ops.Concat) or node.axis != 2:
        return False
    return _unrenamed(node.operands[0]) in x.program.inputs.values()
