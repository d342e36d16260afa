"""Rounds weights symmetrically, per channel or in blocks, passing each error on to the weights that remain (GPTQ)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qnnkit import Array

_PANEL = 64  # Errors reach later panels in one matrix product.
_SHRINKINGS = np.linspace(1, 0.4, 13)
_TINY_SCALE = 1e-20


@dataclass(frozen=True, eq=False)
class RoundedWeights:
    """real = integers × scales × block_scales, each spread over its channel or block."""

    integers: Array
    """[..., outputs, inputs], in int8 or int16."""
    bits: int
    scales: Array
    """[..., outputs], in float32."""
    block_scales: Array | None = None
    """[..., outputs, blocks]: for LPBQ uint8, from 1 to 16; otherwise float32, and `scales` are ones."""

    def dequantize(self) -> Array:
        """The real values, in float32."""
        return self.integers * _steps(self.scales, self.block_scales, self.integers.shape[-1])


def round_weights(
    weights: Array,
    bits: int,
    covariance: Array | None = None,
    *,
    block_size: int = 0,
    lpbq: bool = True,
    damping: float = 0.01,
    smallest_scales: ArrayLike = 0.0,
) -> RoundedWeights:
    """Round weights of shape [..., outputs, inputs], so that the layer's result changes least.

    `covariance` is that of the inputs, [..., inputs, inputs], or only equal squares along its diagonal,
    [..., squares, width, width]. Without it, each weight goes to the nearest value. `damping` is added to the diagonal,
    as a share of its mean. `block_size` must divide the inputs. `smallest_scales` bounds each channel's from below.
    """
    *groups, outputs, inputs = weights.shape
    if block_size and inputs % block_size:
        raise ValueError(f"blocks of {block_size} do not divide {inputs} inputs")
    energies = np.ones(inputs) if covariance is None else covariance.diagonal(0, -2, -1).reshape(*groups, 1, inputs)
    blocks = (-1, block_size or inputs)
    blocked = weights.astype(np.float32, copy=False).reshape(*groups, outputs, *blocks)
    scales = _search_scales(blocked, energies.reshape(*energies.shape[:-1], *blocks).astype(np.float32), bits)
    floor = np.maximum(smallest_scales, _TINY_SCALE).astype(np.float32)
    if not block_size:
        scales, block_scales = np.maximum(scales[..., 0], floor), None
    elif not lpbq:
        scales, block_scales = np.ones(scales.shape[:-1], np.float32), np.maximum(scales, floor[..., None])
    else:  # A weight times its block's factor has to fit 8 bits.
        largest = 2 ** (8 - bits)
        channel_scales = np.maximum(scales.max(axis=-1) / largest, floor)
        block_scales = np.clip(np.rint(scales / channel_scales[..., None]), 1, largest).astype(np.uint8)
        scales = channel_scales
    steps = np.broadcast_to(_steps(scales, block_scales, inputs), weights.shape)
    if covariance is None:
        integers = np.clip(np.rint(weights / steps), *_limits(bits))
    else:
        width = covariance.shape[-1]

        def by_input(array: Array) -> Array:
            return array.reshape(-1, outputs, inputs).mT.reshape(-1, width, outputs)

        integers = _compensate(by_input(weights), by_input(steps), covariance.reshape(-1, width, width), bits, damping)
        integers = integers.reshape(*groups, inputs, outputs).mT
    return RoundedWeights(
        np.ascontiguousarray(integers, np.int8 if bits <= 8 else np.int16), bits, scales, block_scales
    )


def _limits(bits: int) -> tuple[int, int]:
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


def _steps(scales: Array, block_scales: Array | None, inputs: int) -> Array:
    if block_scales is None:
        return scales[..., None]
    return np.repeat(scales[..., None] * block_scales, inputs // block_scales.shape[-1], axis=-1)


def _search_scales(blocks: Array, energies: Array, bits: int) -> Array:
    """Each block's scale. Below 8 bits it pays to clip, and an error counts by the energy of its input."""
    lowest, highest = _limits(bits)
    widest = np.maximum(np.maximum(blocks.max(axis=-1) / highest, blocks.min(axis=-1) / lowest), _TINY_SCALE)
    if bits >= 8:
        return np.asarray(widest)
    errors = []
    for shrinking in _SHRINKINGS.tolist():
        steps = blocks / (widest * shrinking)[..., None]
        steps -= np.clip(np.rint(steps), lowest, highest)
        errors.append(np.einsum("...i,...i,...i->...", steps, steps, energies) * shrinking**2)
    return np.asarray(widest * _SHRINKINGS[np.argmin(errors, axis=0)], np.float32)


def _compensate(weights: Array, steps: Array, covariance: Array, bits: int, damping: float) -> Array:
    """The integers for weights of shape [groups, inputs, outputs].

    With covariance = L Lᵀ, the result's error is |Lᵀ (weights - rounded)|². Its row j depends only on the inputs from j
    on. So they are rounded from the last to the first, each towards the value that cancels its row.
    """
    groups, width = np.arange(len(weights))[:, None], weights.shape[1]
    energies = covariance.diagonal(0, 1, 2)
    order = np.argsort(energies, axis=1, kind="stable")  # The strongest inputs go first, while most can make up.
    damped = np.asarray(covariance[groups[..., None], order[:, :, None], order[:, None, :]], np.float64)
    mean_energy = energies.mean(axis=1, keepdims=True, dtype=np.float64)
    damped[:, range(width), range(width)] += np.where(mean_energy > 0, damping * mean_energy, 1)
    feedback = np.linalg.cholesky(damped)
    feedback = (feedback / feedback.diagonal(0, 1, 2)[:, None, :]).mT
    errors, steps = weights[groups, order].astype(np.float64), steps[groups, order]
    integers, (lowest, highest) = np.empty(weights.shape, np.int16), _limits(bits)
    for end in range(width, 0, -_PANEL):
        start = max(end - _PANEL, 0)
        targets = errors[:, start:end] + feedback[:, start:end, end:] @ errors[:, end:]
        panel = np.ascontiguousarray(feedback[:, start:end, start:end])
        for row in range(end - 1, start - 1, -1):
            inner = row - start
            target = targets[:, inner] + (panel[:, inner, None, inner + 1 :] @ errors[:, row + 1 : end])[:, 0]
            rounded = np.minimum(np.maximum(np.rint(target / steps[:, row]), lowest), highest)
            errors[:, row] -= rounded * steps[:, row]
            integers[groups[:, 0], order[:, row]] = rounded
    return integers
