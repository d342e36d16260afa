"""Recurrent layers."""

from enum import IntEnum
from typing import ClassVar

from qnnkit.ir.dtypes import BOOLEANS, REALS
from qnnkit.ir.opdef import Input, OpDef, OptionalInput, op
from qnnkit.ir.params import Number, UInt
from qnnkit.ir.program import Tensor
from qnnkit.ir.tensor_type import TensorType
from qnnkit.sizes import Size


class Direction(IntEnum):
    """The order in which a layer reads the steps. Its outputs keep the input's order."""

    FORWARD = 0
    REVERSE = 1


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
