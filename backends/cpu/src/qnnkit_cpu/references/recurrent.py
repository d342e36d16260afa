"""Recurrent layers, step by step."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from qnnkit import Array, OpDef, TensorType, ops, reference
from qnnkit_cpu.references.activations import sigmoid
from qnnkit_cpu.references.normalization import standardized


def _given(node: OpDef, inputs: tuple[Array | None, ...]) -> dict[str, Array]:
    return {slot.name: value for slot, value in zip(node.slots, inputs, strict=True) if value is not None}


def _steps(node: ops.Recurrence, x: Array, y: Array) -> Iterator[tuple[Array, Array]]:
    """Each step's input and a view of its output, in the order in which they are computed."""
    if x.ndim == 2:
        x, y = x[None], y[None]
    elif not node.time_major:
        x, y = x.swapaxes(0, 1), y.swapaxes(0, 1)
    direction = -1 if node.direction is ops.Direction.REVERSE else 1
    return zip(x[::direction], y[::direction], strict=True)


def _clipped(x: Array, threshold: float) -> Array:
    return np.clip(x, -threshold, threshold) if threshold > 0 else x


@reference(ops.Lstm)
def lstm(*inputs: Array | None, node: ops.Lstm, batch: int, out: TensorType, state: Any) -> tuple[Array, ...]:
    given = _given(node, inputs)

    def gate(name: str, x: Array, h: Array, c: Array) -> Array:
        total = x @ given[f"w_x{name}"].T + h @ given[f"w_h{name}"].T
        if f"w_c{name}" in given:
            total += given[f"w_c{name}"] * c
        if f"ln_{name}" in given:
            total = standardized(total, (1,), node.NORM_EPSILON) * given[f"ln_{name}"]
        return total + given.get(f"b_{name}", 0)

    units, outputs = given["w_hf"].shape
    h, c = given.get("h_in", np.zeros((batch, outputs))), given.get("c_in", np.zeros((batch, units)))
    if state and not given["reset"].any():
        h, c = state["h"], state["c"]
    y = np.zeros(out.shape)
    for x, output in _steps(node, given["x"], y):
        forget = sigmoid(gate("f", x, h, c))
        admit = sigmoid(gate("i", x, h, c)) if node.w_xi else 1 - forget
        c = _clipped(forget * c + admit * np.tanh(gate("c", x, h, c)), node.cell_clip_threshold)
        h = sigmoid(gate("o", x, h, c)) * np.tanh(c)
        if node.w_proj:
            h = _clipped(h @ given["w_proj"].T + given.get("b_proj", 0), node.output_clip_threshold)
        output[...] = h
    if state is not None:
        state.update(h=h, c=c)
    return y, c, h


@reference(ops.Gru)
def gru(*inputs: Array | None, node: ops.Gru, batch: int, out: TensorType, state: Any) -> tuple[Array, Array]:
    given = _given(node, inputs)

    def linear(name: str, v: Array) -> Array:
        return v @ given[f"w_{name}"].T + given.get(f"b_{name}", 0)

    h = given.get("initial_h", np.zeros((1, batch, out.shape[-1])))[0]
    if state and not given["reset"].any():
        h = state["h"]
    y = np.zeros(out.shape)
    for x, output in _steps(node, given["x"], y):
        update, reset = sigmoid(linear("xz", x) + linear("hz", h)), sigmoid(linear("xr", x) + linear("hr", h))
        new = np.tanh(
            linear("xn", x) + (reset * linear("hn", h) if node.linear_before_reset else linear("hn", reset * h))
        )
        output[...] = h = (1 - update) * new + update * h
    if state is not None:
        state.update(h=h)
    return y, h[None]
