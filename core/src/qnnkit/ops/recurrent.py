"""Recurrent layers."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, ClassVar, TypeAlias

import numpy as np

from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import BOOLEANS, REALS
from qnnkit.ir.opdef import Input, OpDef, OptionalInput, op
from qnnkit.ir.params import Number, UInt
from qnnkit.ir.program import Tensor
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops.slices import slice_along
from qnnkit.sizes import Size

State: TypeAlias = Sequence[Tensor]
"""The hidden state and, in an LSTM, the cell state."""
Activations: TypeAlias = Sequence[Callable[[Tensor], Tensor]]
"""For the gates, for the candidate and, in an LSTM, for the output."""


class Direction(IntEnum):
    """The order in which a layer reads the steps. Its outputs keep the input's order."""

    FORWARD = 0
    REVERSE = 1


def unroll(
    g: Builder,
    x: Tensor,
    step: Callable[[Tensor, State], State],
    state: State,
    *,
    axis: int = 0,
    reverse: bool = False,
    lengths: Tensor | None = None,
) -> tuple[Tensor, State]:
    """Apply a recurrent step to each [batch, inputs] along an axis. Gives all the hidden states, and the last state.

    Beyond its entry in `lengths`, a sequence's state stands still and its output is zero. So is an empty one's state.
    """

    def while_running(time: int, running: Tensor, ended: Tensor | float) -> Any:
        if not lengths:
            return running
        return g.ElementWiseSelect(g.ExpandDims(g.ElementWiseGreater(lengths, time), axis=1), running, ended)

    times = range(int(x.shape[axis]))
    outputs = {}
    for time in reversed(times) if reverse else times:
        new = step(g.Reshape(slice_along(g, x, axis, time, time + 1), shape=(x.shape[1 - axis], x.shape[2])), state)
        outputs[time] = g.Reshape(
            while_running(time, new[0], 0.0), shape=(*new[0].shape[:axis], 1, *new[0].shape[axis:])
        )
        state = [while_running(time, after, before) for after, before in zip(new, state, strict=True)]
    y = g.Concat(*(outputs[time] for time in times), axis=axis) if len(times) > 1 else outputs[0]
    return y, [while_running(0, part, 0.0) for part in state]


def _clipped(g: Builder, x: Tensor, threshold: float) -> Any:
    return g.ReluMinMax(x, min_value=-threshold, max_value=threshold) if threshold > 0 else x


def _required(*shape: str | int) -> Input:
    return Input(REALS, like="x", shape=shape)


def _optional(*shape: str | int) -> OptionalInput:
    return OptionalInput(REALS, like="x", shape=shape)


class Recurrence(OpDef):
    """Reads [steps, batch, inputs], or [batch, steps, inputs] unless `time_major`.

    Where its last input, `reset`, is false, a run starts from the state in which the previous one ended.
    """

    x = Input(REALS)
    direction: Direction = Direction.FORWARD
    time_major: bool = True

    @property
    def stateful(self) -> bool:  # type: ignore[override]
        """Whether a run may go on from the previous one."""
        reset = self.inputs[-1]
        return reset is not None and not reset.scalar

    @property
    def batch(self) -> Size:
        """The number of sequences."""
        return self.x.shape[-2] if self.time_major else self.x.shape[0]

    def step(self, g: Builder, x: Tensor, state: State, activations: Activations) -> State:
        """The state after one [batch, inputs]."""
        raise NotImplementedError

    def _can_decompose(self) -> bool:
        return not self.stateful

    def _unrolled(self, g: Builder, *initial: tuple[Tensor | None, Size]) -> tuple[Tensor, State]:
        """Each part of the initial state comes with its width, for the zeros that stand in for it."""
        state = [
            g.Reshape(given, shape=(self.batch, width))
            if given
            else g.constant(np.zeros((int(self.batch), int(width))), self.x.dtype)
            for given, width in initial
        ]

        def step(x: Tensor, state: State) -> State:
            return self.step(g, x, state, (g.Sigmoid, g.Tanh, g.Tanh))

        if self.x.rank == 2:
            state = list(step(self.x, state))
            return state[0], state
        return unroll(
            g, self.x, step, state, axis=int(not self.time_major), reverse=self.direction is Direction.REVERSE
        )

    def _check_sizes(self, weights: Tensor, *states: Tensor | None) -> None:
        cause = f"the weights take {weights.shape[1]} inputs, and the last axis of 'x' has {self.x.shape[-1]}."
        self.require_equal(self.x.shape[-1], weights.shape[1], cause)
        for state in filter(None, states):
            self.require_equal(state.shape[-2], self.batch, f"'{state.name}' and 'x' have different batch sizes.")
        reset = self.inputs[-1]
        self.require(not reset or reset.size == 1, "'reset' must have one element.")
        self.require(not self.stateful or isinstance(self.batch, int), "to keep its state it needs a fixed batch size.")


@op("Lstm")
class Lstm(Recurrence):
    """A long short-term memory layer: every step's output, the last cell state and the last output.

    An x of rank 2 is one step. Without `w_xi` the input gate is 1 minus the forget gate. Peepholes (`w_c*`), layer
    norms of the gates (`ln_*`) and a projection are optional. The `*_qscale` parameters have no effect.
    """

    NORM_EPSILON: ClassVar[float] = 1e-8
    w_xf = _required("units", "inputs")
    w_xc = _required("units", "inputs")
    w_xo = _required("units", "inputs")
    w_hf = _required("units", "outputs")
    w_hc = _required("units", "outputs")
    w_ho = _required("units", "outputs")
    b_f = _required("units")
    b_c = _required("units")
    b_o = _required("units")
    h_in = _optional("batch", "outputs")
    c_in = _optional("batch", "units")
    ln_i = _optional("units")
    ln_f = _optional("units")
    ln_c = _optional("units")
    ln_o = _optional("units")
    w_xi = _optional("units", "inputs")
    w_hi = _optional("units", "outputs")
    w_ci = _optional("units")
    w_cf = _optional("units")
    w_co = _optional("units")
    b_i = _optional("units")
    w_proj = _optional("outputs", "units")
    b_proj = _optional("outputs")
    reset = OptionalInput(BOOLEANS)
    cell_clip_threshold: float = 0.0
    output_clip_threshold: float = 0.0
    input_gate_qscale: float = 0.0
    forget_gate_qscale: float = 0.0
    cell_gate_qscale: float = 0.0
    output_gate_qscale: float = 0.0
    hidden_state_offset: Number = 0.0
    hidden_state_qscale: float = 0.0

    def infer(self) -> list[TensorType]:
        self.require(self.x.rank in (2, 3), "'x' must have rank 2 or 3.")
        self._check_sizes(self.w_xf, self.h_in, self.c_in)
        self.require(bool(self.w_xi) == bool(self.w_hi), "'w_xi' and 'w_hi' go together.")
        units, outputs = self.w_hf.shape
        if not self.w_proj:
            self.require_equal(units, outputs, "without 'w_proj', the weights 'w_h*' must be square.")
        return [
            self.x.type.with_shape((*self.x.shape[:-1], outputs)),
            (self.c_in or self.x).type.with_shape((self.batch, units)),
            self.x.type.with_shape((self.batch, outputs)),
        ]

    def step(self, g: Builder, x: Tensor, state: State, activations: Activations) -> State:
        (h, c), (on_gate, on_candidate, on_output) = state, activations

        def gate(name: str, cell: Tensor) -> Any:
            from_input = g.FullyConnected(x, getattr(self, f"w_x{name}"))
            total = g.ElementWiseAdd(from_input, g.FullyConnected(h, getattr(self, f"w_h{name}")))
            if peephole := getattr(self, f"w_c{name}", None):
                total = g.ElementWiseAdd(total, g.ElementWiseMultiply(peephole, cell))
            if gamma := getattr(self, f"ln_{name}"):
                total = g.LayerNorm(total, gamma, axes=[1], epsilon=self.NORM_EPSILON)
            return g.ElementWiseAdd(total, bias) if (bias := getattr(self, f"b_{name}")) else total

        forget = on_gate(gate("f", c))
        admit = on_gate(gate("i", c)) if self.w_xi else g.ElementWiseSubtract(1.0, forget)
        c = g.ElementWiseAdd(g.ElementWiseMultiply(forget, c), g.ElementWiseMultiply(admit, on_candidate(gate("c", c))))
        c = _clipped(g, c, self.cell_clip_threshold)
        y = g.ElementWiseMultiply(on_gate(gate("o", c)), on_output(c))
        if self.w_proj:
            y = _clipped(g, g.FullyConnected(y, self.w_proj, self.b_proj), self.output_clip_threshold)
        return y, c

    def decompose(self, g: Builder) -> Any:
        units, outputs = self.w_hf.shape
        y, (h, c) = self._unrolled(g, (self.h_in, outputs), (self.c_in, units))
        return y, c, h


@op("Gru")
class Gru(Recurrence):
    """A gated recurrent layer: every step's output, and the last one."""

    w_xz = _required("units", "inputs")
    w_xr = _required("units", "inputs")
    w_xn = _required("units", "inputs")
    w_hz = _required("units", "units")
    w_hr = _required("units", "units")
    w_hn = _required("units", "units")
    b_xz = _optional("units")
    b_xr = _optional("units")
    b_xn = _optional("units")
    b_hz = _optional("units")
    b_hr = _optional("units")
    b_hn = _optional("units")
    initial_h = _optional(1, "batch", "units")
    reset = OptionalInput(BOOLEANS)
    linear_before_reset: UInt = 0

    def infer(self) -> list[TensorType]:
        self.require(self.x.rank == 3, "'x' must have rank 3.")
        self._check_sizes(self.w_xz, self.initial_h)
        units = self.w_xz.shape[0]
        return [self.x.type.with_shape((*self.x.shape[:-1], units)), self.x.type.with_shape((1, self.batch, units))]

    def step(self, g: Builder, x: Tensor, state: State, activations: Activations) -> State:
        (h,), (on_gate, on_candidate, *_) = state, activations

        def linear(name: str, operand: Tensor) -> Any:
            return g.FullyConnected(operand, getattr(self, f"w_{name}"), getattr(self, f"b_{name}"))

        update = on_gate(g.ElementWiseAdd(linear("xz", x), linear("hz", h)))
        reset = on_gate(g.ElementWiseAdd(linear("xr", x), linear("hr", h)))
        if self.linear_before_reset:
            recalled = g.ElementWiseMultiply(reset, linear("hn", h))
        else:
            recalled = linear("hn", g.ElementWiseMultiply(reset, h))
        candidate = on_candidate(g.ElementWiseAdd(linear("xn", x), recalled))
        return [g.ElementWiseAdd(candidate, g.ElementWiseMultiply(update, g.ElementWiseSubtract(h, candidate)))]

    def decompose(self, g: Builder) -> Any:
        units = self.w_xz.shape[0]
        y, (h,) = self._unrolled(g, (self.initial_h, units))
        return y, g.Reshape(h, shape=(1, self.batch, units))
