"""Recurrent layers: one matrix product for what every step's input adds to the gates, then the steps themselves."""

import math
from collections.abc import Sequence
from typing import Any

from qnnkit import Builder, Tensor, TensorType, ops
from qnnkit.extend import slice_along
from qnnkit.sizes import Shape
from qnnkit_htp.ir.primitives import primitive, read, reshaped
from qnnkit_htp.ir.terms import REAL, Read
from qnnkit_htp.lowering.declaration import lowers
from qnnkit_htp.lowering.matrices import gemm, packed


@lowers(ops.Lstm, widen=False)
def lstm(g: Builder, node: ops.Lstm) -> list[Tensor]:
    (units, width), batch = node.w_hf.shape, node.batch

    def by_gate(stem: str) -> list[Any]:
        weights = [getattr(node, stem + gate, None) for gate in "ifco"]
        if not node.w_xi:  # 1 - sigmoid(f) is sigmoid(-f).
            weights[0] = weights[1] if stem == "ln_" else weights[1] and g.ElementWiseNeg(weights[1])
        return weights

    gains = by_gate("ln_")
    vectors = [
        _joined(g, weights, [(units,)] * 4, missing)
        for weights, missing in [(by_gate("w_c"), 0), (gains, 1), (by_gate("b_"), 0)]
    ]
    inputs = [
        _drive(g, node, g.Concat(*by_gate("w_x"), axis=0), None),
        packed(g, _transposed(g.Concat(*by_gate("w_h"), axis=0))),
        node.w_proj and packed(g, _transposed(node.w_proj)),
        node.b_proj,
        _joined(g, [node.h_in, node.c_in], [(batch * width,), (batch * units,)]),
        node.reset if node.stateful else None,
        g.Concat(*vectors),
    ]
    norms = sum(1 << gate for gate, gain in enumerate(gains) if gain)
    bounds = [bound if bound > 0 else math.inf for bound in (node.cell_clip_threshold, node.output_clip_threshold)]
    y, state = _steps(g, node, "lstm", inputs, norms, [*bounds, node.NORM_EPSILON])
    h, c = slice_along(g, state, 0, 0, batch * width), slice_along(g, state, 0, batch * width, state.size)
    return [y, reshaped(g, c, node.outputs[1].shape), reshaped(g, h, node.outputs[2].shape)]


@lowers(ops.Gru, widen=False)
def gru(g: Builder, node: ops.Gru) -> list[Tensor]:
    each_gate = [node.w_xz.shape[:1]] * 3
    biases = (_joined(g, side, each_gate) for side in ([node.b_xz, node.b_xr, node.b_xn], [node.b_hz, node.b_hr, None]))
    inputs = [
        _drive(g, node, g.Concat(node.w_xz, node.w_xr, node.w_xn, axis=0), g.ElementWiseAdd(*biases)),
        packed(g, _transposed(g.Concat(node.w_hz, node.w_hr, axis=0))),
        packed(g, _transposed(node.w_hn)),
        node.b_hn,
        _joined(g, [node.initial_h], [(node.outputs[1].size,)]),
        node.reset if node.stateful else None,
    ]
    y, state = _steps(g, node, "gru", inputs, node.linear_before_reset)
    return [y, reshaped(g, state, node.outputs[1].shape)]


def _transposed(weights: Tensor) -> Read:
    plain = read(weights)
    return Read(plain.source, plain.access.permuted((1, 0)))


def _joined(g: Builder, parts: Sequence[Tensor | None], shapes: Sequence[Shape], missing: float = 0) -> Any:
    """One float32 vector of tensors that are optional."""
    flat = (
        g.Cast(g.Reshape(part, shape=shape), dtype=REAL) if part else g.ConstantOfShape(shape=shape, value=missing)
        for part, shape in zip(parts, shapes, strict=True)
    )
    return g.Concat(*flat)


def _drive(g: Builder, node: ops.Recurrence, weights: Tensor, bias: Tensor | None) -> Tensor:
    """[steps, batch, gates * units]."""
    x = g.ExpandDims(node.x, axis=0) if node.x.rank == 2 else _swapped_unless_time_major(g, node, node.x)
    steps, batch, depth = x.shape
    return gemm(g, read(x, (steps * batch, depth)), _transposed(weights), bias, (steps, batch, weights.shape[0]))


def _swapped_unless_time_major(g: Builder, node: ops.Recurrence, x: Tensor) -> Any:
    return x if node.time_major else g.Transpose(x, perm=(1, 0, 2))


def _steps(
    g: Builder, node: ops.Recurrence, kernel: str, inputs: list[Any], option: int, floats: Sequence[float] = ()
) -> tuple[Tensor, Tensor]:
    """Every step's output, laid out as x is, and the last state. runtime/kernels/recur.c describes the inputs."""
    drive, first_state = inputs[0], inputs[4]
    types = (
        TensorType((*drive.shape[:2], node.out.shape[-1]), REAL),
        first_state.type,
        TensorType(drive.shape[1:], REAL),
    )
    parameters = int(node.direction), option
    y, state, _ = primitive(g, kernel, inputs, *types, parameters=parameters, floats=floats, stateful=node.stateful)
    return reshaped(g, y, node.out.shape) if node.x.rank == 2 else _swapped_unless_time_major(g, node, y), state
