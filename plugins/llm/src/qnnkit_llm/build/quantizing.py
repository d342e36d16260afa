"""Rounds weights with the quantizer's GPTQ, one layer at a time, on what a text makes each matrix see."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qnnkit import Array, Backend, Tensor
from qnnkit.tooling import usage_error
from qnnkit_llm.graphs.angles import rotary_inputs
from qnnkit_llm.graphs.decoder import hidden_name
from qnnkit_llm.graphs.htp import POSITIONS, HtpDecoder
from qnnkit_llm.graphs.weights import RESIDUAL_SCALE, Layer, Linear, Matrix, Part
from qnnkit_llm.source.architecture import Architecture
from qnnkit_quantize.methods import Moments, RoundedWeights, round_weights

WINDOWS, WINDOW_TOKENS = 16, 512
BLOCK_SIZE = 32
_DAMPING = 0.01
_ROWS_AT_ONCE = 2048


class Quantizer:
    """Takes a model's layers in order, and carries the text's residual stream from each to the next."""

    def __init__(self, backend: Backend, model: Architecture, bits: int, tokens: Sequence[int]) -> None:
        self._backend, self._model, self._bits = backend, model, bits
        length = min(WINDOW_TOKENS, model.trained_context, len(tokens))
        windows = np.array(tokens[: len(tokens) - len(tokens) % length]).reshape(-1, length)
        count = min(WINDOWS, len(windows))
        self._windows = windows[(2 * np.arange(count) + 1) * len(windows) // (2 * count)]  # Spread over the text.
        self._hidden: Array = np.empty(0)

    def start(self, embedding: Array) -> None:
        self._hidden = embedding[self._windows] * np.float16(RESIDUAL_SCALE)

    def round_layer(self, layer: Layer) -> Layer:
        moments = self._observe(layer)
        return layer.with_matrices(
            {name: self._round(old.matrix, moments.pop(name)) for name, old in layer.linears.items()}
        )

    def _observe(self, layer: Layer) -> dict[str, Moments]:
        """Run the float layer on `htp`, and gather the moments of each matrix's input."""
        length, rotary = self._windows.shape[1], self._model.rotary
        positions = np.arange(length, dtype=np.int32)[None]
        feeds = {POSITIONS: positions, **rotary_inputs(positions, rotary.frequencies, rotary.amplitude)}
        seen: dict[str, list[Array]] = {name: [] for name in layer.linears}
        with self._backend.create_context() as context:
            decoder = _ObservedDecoder(context.create_graph("layer"), self._model, length, length)
            graph = decoder.build(Part(1, None, [layer], None, None))
            for hidden in self._hidden:
                results = graph.execute({**feeds, hidden_name(0): hidden[None]})
                hidden[:] = results[hidden_name(1)][0]
                for name, rows in seen.items():
                    rows.append(results[name][0])
        if not np.isfinite(self._hidden).all():
            raise usage_error(f"layer {layer.index} overflows float16 on this text.", "choose another model.")
        return {name: _moments(np.concatenate(rows)) for name, rows in seen.items()}

    def _round(self, matrix: Matrix, moments: Moments) -> RoundedWeights:
        assert isinstance(matrix, np.ndarray)
        inputs = matrix.shape[1]
        block_size = BLOCK_SIZE if self._bits == 4 and inputs % BLOCK_SIZE == 0 else 0
        # A short text says little about most directions, and rounding should not trust it there.
        damping = max(_DAMPING, 0.1 * inputs / moments.count)
        covariance = moments.covariance(centred=False)
        rounded = round_weights(
            matrix, self._bits if block_size else 8, covariance, block_size=block_size, lpbq=False, damping=damping
        )
        if rounded.block_scales is None:
            return rounded
        return replace(rounded, block_scales=rounded.block_scales.astype(np.float16))  # Half a bit a weight.


def round_table(table: Array) -> RoundedWeights:
    """An embedding or a head in 8 bits, whatever the scheme."""
    pieces = [round_weights(table[row : row + _ROWS_AT_ONCE], 8) for row in range(0, len(table), _ROWS_AT_ONCE)]
    integers, scales = zip(*((piece.integers, piece.scales) for piece in pieces), strict=True)
    return RoundedWeights(np.concatenate(integers), 8, np.concatenate(scales))


def _moments(rows: Array) -> Moments:
    moments = Moments(rows[:_ROWS_AT_ONCE])
    for first in range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE):
        moments.absorb(Moments(rows[first : first + _ROWS_AT_ONCE]))
    return moments


class _ObservedDecoder(HtpDecoder):
    """A layer without a cache, whose matrices' inputs are outputs too."""

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Any:
        return self.attention(layer, query, key, value)

    def end_layers(self) -> None:
        pass

    def linear(self, name: str, weights: Linear, x: Tensor) -> Any:
        self.graph.output(name.rpartition("/")[2], x)
        return super().linear(name, weights, x)
