"""Recurrent layers step by step. The library cannot finalize an Lstm, and miscomputes a Gru of several steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qnnkit import Builder, Tensor, ops
from qnnkit.extend import slice_along
from qnnkit_qualcomm.legalization import is_float, when


def _can_be_unrolled(node: ops.Recurrence) -> bool:
    return is_float(node) and not node.stateful


@when(ops.Lstm, _can_be_unrolled)
def unrolled_lstm(g: Builder, node: Any) -> Any:
    units, outputs = node.w_hf.shape
    h, c = node.h_in or _zeros(g, node, outputs), node.c_in or _zeros(g, node, units)

    def gate(name: str, x: Tensor) -> Any:
        total = g.ElementWiseAdd(
            g.FullyConnected(x, getattr(node, f"w_x{name}")), g.FullyConnected(h, getattr(node, f"w_h{name}"))
        )
        if peephole := getattr(node, f"w_c{name}", None):
            total = g.ElementWiseAdd(total, g.ElementWiseMultiply(peephole, c))
        if gamma := getattr(node, f"ln_{name}"):
            total = g.LayerNorm(total, gamma, axes=[1], epsilon=node.NORM_EPSILON)
        return g.ElementWiseAdd(total, bias) if (bias := getattr(node, f"b_{name}")) else total

    def step(x: Tensor) -> Any:
        nonlocal h, c
        forget = g.Sigmoid(gate("f", x))
        admit = g.Sigmoid(gate("i", x)) if node.w_xi else g.ElementWiseSubtract(1.0, forget)
        c = g.ElementWiseAdd(g.ElementWiseMultiply(forget, c), g.ElementWiseMultiply(admit, g.Tanh(gate("c", x))))
        c = _clipped(g, c, node.cell_clip_threshold)
        h = g.ElementWiseMultiply(g.Sigmoid(gate("o", x)), g.Tanh(c))
        if node.w_proj:
            h = _clipped(g, g.FullyConnected(h, node.w_proj, node.b_proj), node.output_clip_threshold)
        return h

    y = _each_step(g, node, step)
    return y, c, h


@when(ops.Gru, _can_be_unrolled)
def unrolled_gru(g: Builder, node: Any) -> Any:
    units = node.w_xz.shape[0]
    h = g.Reshape(node.initial_h, shape=(node.batch, units)) if node.initial_h else _zeros(g, node, units)

    def linear(name: str, operand: Tensor) -> Any:
        return g.FullyConnected(operand, getattr(node, f"w_{name}"), getattr(node, f"b_{name}"))

    def step(x: Tensor) -> Any:
        nonlocal h
        update = g.Sigmoid(g.ElementWiseAdd(linear("xz", x), linear("hz", h)))
        reset = g.Sigmoid(g.ElementWiseAdd(linear("xr", x), linear("hr", h)))
        if node.linear_before_reset:
            recalled = g.ElementWiseMultiply(reset, linear("hn", h))
        else:
            recalled = linear("hn", g.ElementWiseMultiply(reset, h))
        new = g.Tanh(g.ElementWiseAdd(linear("xn", x), recalled))
        h = g.ElementWiseAdd(new, g.ElementWiseMultiply(update, g.ElementWiseSubtract(h, new)))
        return h

    y = _each_step(g, node, step)
    return y, g.Reshape(h, shape=node.outputs[1].shape)


def _each_step(g: Builder, node: ops.Recurrence, step: Callable[[Tensor], Tensor]) -> Any:
    """Apply a step to each [batch, inputs] in the layer's order, and join its results in the input's."""
    x = node.x
    if x.rank == 2:
        return step(x)
    axis = 0 if node.time_major else 1
    times = range(int(x.shape[axis]))
    results = {}
    for time in reversed(times) if node.direction is ops.Direction.REVERSE else times:
        rows = g.Reshape(slice_along(g, x, axis, time, time + 1), shape=(node.batch, x.shape[-1]))
        results[time] = g.ExpandDims(step(rows), axis=axis)
    return g.Concat(*(results[time] for time in times), axis=axis) if len(times) > 1 else results[0]


def _zeros(g: Builder, node: ops.Recurrence, width: int) -> Tensor:
    return g.constant(np.zeros((int(node.batch), width)), node.x.dtype)


def _clipped(g: Builder, x: Tensor, threshold: float) -> Any:
    return g.ReluMinMax(x, min_value=-threshold, max_value=threshold) if threshold > 0 else x
