"""Recurrent layers: QNN's Lstm and Gru where they mean the same, and otherwise one step after another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

from qnnkit import DType, Tensor
from qnnkit.extend import listed
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.base.limits import MAX_UNROLLED_STEPS
from qnnkit_onnx.importer.converters.activations import ACTIVATIONS
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.folding import is_known
from qnnkit_onnx.importer.registry import converts, forwards_to

State: TypeAlias = Sequence[Tensor]
"""The hidden state and, in an LSTM, the cell state."""

Activation: TypeAlias = Callable[[Emitter, Tensor], Tensor]


@dataclass(frozen=True)
class Cell:
    """One direction of a layer. Each of its weights has a part for each gate, in ONNX's order."""

    g: Emitter
    w: Sequence[Tensor]
    r: Sequence[Tensor]
    w_bias: Sequence[Tensor]
    r_bias: Sequence[Tensor]
    peepholes: Sequence[Tensor]
    activations: Sequence[Activation]
    clip: float | None
    linear_before_reset: int

    def linear(self, gate: int, x: Tensor, h: Tensor) -> Tensor:
        """What a gate reads from the input and the hidden state."""
        return self.g.add(self.from_input(gate, x), self.from_state(gate, h))

    def from_input(self, gate: int, x: Tensor) -> Any:
        return self.g.FullyConnected(x, self.w[gate], self.w_bias[gate])

    def from_state(self, gate: int, h: Tensor) -> Any:
        return self.g.FullyConnected(h, self.r[gate], self.r_bias[gate])

    def activated(self, index: int, x: Tensor) -> Tensor:
        """One of the activation functions, after the clip."""
        x = x if self.clip is None else self.g.elementwise("ReluMinMax", x, min_value=-self.clip, max_value=self.clip)
        return self.activations[index](self.g, x)


def _rnn_step(cell: Cell, x: Tensor, h: Tensor) -> State:
    return [cell.activated(0, cell.linear(0, x, h))]


def _gru_step(cell: Cell, x: Tensor, h: Tensor) -> State:
    g = cell.g
    update, reset = (cell.activated(0, cell.linear(gate, x, h)) for gate in (0, 1))
    recalled = g.mul(reset, cell.from_state(2, h)) if cell.linear_before_reset else cell.from_state(2, g.mul(reset, h))
    candidate = cell.activated(1, g.add(cell.from_input(2, x), recalled))
    return [g.add(g.mul(g.sub(1.0, update), candidate), g.mul(update, h))]


def _lstm_step(cell: Cell, x: Tensor, h: Tensor, c: Tensor) -> State:
    g = cell.g

    def gate(index: int, seen: Tensor) -> Tensor:
        total = cell.linear(index, x, h)
        return cell.activated(0, g.add(total, g.mul(cell.peepholes[index], seen)) if cell.peepholes else total)

    c = g.add(g.mul(gate(2, c), c), g.mul(gate(0, c), cell.activated(1, cell.linear(3, x, h))))
    return [g.mul(gate(1, c), cell.activations[2](g, c)), c]


def _whole_gru(cell: Cell, x: Tensor, state: State, direction: str) -> tuple[Tensor, State]:
    g, (h,) = cell.g, state
    weights = (*cell.w, *cell.r, *cell.w_bias, *cell.r_bias, g.reshape(h, (1, *h.shape)))
    y, last = g.Gru(x, *weights, direction=direction, linear_before_reset=cell.linear_before_reset)
    return y, [g.reshape(last, h.shape)]


def _whole_lstm(cell: Cell, x: Tensor, state: State, direction: str) -> tuple[Tensor, State]:
    bias = [cell.g.add(a, b) for a, b in zip(cell.w_bias, cell.r_bias, strict=True)]
    required = [each[gate] for each in (cell.w, cell.r, bias) for gate in (2, 3, 1)]  # Forget, cell, output.
    peepholes = [cell.peepholes[gate] if cell.peepholes else None for gate in (0, 2, 1)]
    no_norms = [None] * 4
    y, c, h = cell.g.Lstm(
        x, *required, *state, *no_norms, cell.w[0], cell.r[0], *peepholes, bias[0], direction=direction
    )
    return y, [h, c]


@dataclass(frozen=True)
class Kind:
    """What sets RNN, GRU and LSTM apart."""

    gates: int
    states: int
    activations: tuple[str, ...]
    step: Callable[..., State]
    whole: Callable[[Cell, Tensor, State, str], tuple[Tensor, State]] | None = None


def _layer(
    kind: Kind,
    g: Emitter,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    *optional: Tensor | None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int = 0,
    input_forget: Literal[0] = 0,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    bias, lengths, initial_h, initial_c, peepholes = [*optional, *[None] * 5][:5]
    directions = ["forward", "reverse"] if direction == "bidirectional" else [direction]
    names = activations or kind.activations * len(directions)
    needed = len(kind.activations) * len(directions)
    require(len(names) >= needed, f"it needs {needed} activations, and names {len(names)}.")
    chosen = _activations(names, activation_alpha, activation_beta)
    require(x.rank == w.rank == r.rank == 3 and w.shape[0] == len(directions), "its weights do not fit its direction.")
    swapped: Callable[[Tensor], Tensor] = partial(g.transpose, perm=(1, 0, 2) if layout else (0, 1, 2))
    x, units = swapped(x), r.shape[2]
    zeros = g.full((len(directions), x.shape[1], units), 0, x.dtype)
    initial = [swapped(each) if each else zeros for each in (initial_h, initial_c)[: kind.states]]
    bias = bias or g.full((len(directions), 2 * kind.gates * units), 0, x.dtype)
    if lengths and is_known(lengths) and all(each == x.shape[0] for each in g.integers(lengths, "sequence_lens")):
        lengths = None
    runs = []
    for index, way in enumerate(directions):
        ws, rs, biases, peeps = (each and _gates(g, each, index, units) for each in (w, r, bias, peepholes))
        own = chosen[index * len(kind.activations) :][: len(kind.activations)]
        assert ws and rs and biases
        cell = Cell(g, ws, rs, biases[: kind.gates], biases[kind.gates :], peeps or (), own, clip, linear_before_reset)
        state = [g.pick(each, 0, index) for each in initial]
        if kind.whole and own == _activations(kind.activations) and clip is None and not lengths:
            runs.append(kind.whole(cell, x, state, way))
        else:
            runs.append(_unrolled(g, partial(kind.step, cell), x, state, way, lengths))
    y = g.stack([steps for steps, _ in runs], 1)
    finals = (swapped(g.stack(each, 0)) for each in zip(*(state for _, state in runs), strict=True))
    return g.transpose(y, (2, 0, 1, 3)) if layout else y, *finals


def _activations(names: Sequence[str], alphas: Sequence[float] = (), betas: Sequence[float] = ()) -> list[Activation]:
    """Each function that has an alpha or a beta takes the next one, or keeps its default if none is left."""
    known = {name.lower(): entry for name, entry in ACTIVATIONS.items()}
    unused = {"alpha": [*alphas], "beta": [*betas]}
    chosen: list[Activation] = []
    for name in names:
        require(name.lower() in known, f"its activation '{name}' is not one of {listed(ACTIVATIONS)}.")
        function, parameters = known[name.lower()]
        values = {parameter: unused[parameter].pop(0) for parameter in parameters if unused.get(parameter)}
        chosen.append(partial(function, **values) if values else function)
    return chosen


def _gates(g: Emitter, packed: Tensor, direction: int, units: Any) -> tuple[Tensor, ...]:
    return g.split(g.pick(packed, 0, direction), 0, [units] * int(packed.shape[1] // units))


def _unrolled(
    g: Emitter, step: Callable[..., State], x: Tensor, state: State, direction: str, lengths: Tensor | None
) -> tuple[Tensor, State]:
    """Beyond a sequence's length its state stands still, and its output is zero. So is an empty one's state."""
    count = int(x.shape[0])
    require(0 < count <= MAX_UNROLLED_STEPS, f"in this form it takes 1 to {MAX_UNROLLED_STEPS} steps.")
    outputs = {}
    for time in range(count)[:: 1 if direction == "forward" else -1]:
        new = step(g.pick(x, 0, time), *state)
        if lengths:
            active = g.along(g.elementwise("ElementWiseGreater", lengths, time), 0, 2)
            outputs[time] = g.where(active, new[0], 0.0)
            state = [g.where(active, after, before) for after, before in zip(new, state, strict=True)]
        else:
            outputs[time], state = new[0], new
    if lengths:
        state = [g.where(g.along(g.elementwise("ElementWiseGreater", lengths, 0), 0, 2), each, 0.0) for each in state]
    return g.stack([outputs[time] for time in range(count)], 0), state


converts("RNN")(partial(_layer, Kind(1, 1, ("Tanh",), _rnn_step)))
converts("GRU")(partial(_layer, Kind(3, 1, ("Sigmoid", "Tanh"), _gru_step, _whole_gru)))
_lstm = converts("LSTM")(partial(_layer, Kind(4, 2, ("Sigmoid", "Tanh", "Tanh"), _lstm_step, _whole_lstm)))


@converts("com.microsoft::DynamicQuantizeLSTM")
@forwards_to(_lstm)
def dynamic_quantize_lstm(g: Emitter, x: Tensor, *inputs: Any, **attributes: Any) -> tuple[Tensor, ...]:
    """The weights become floats. The input and the state stay floats, where ONNX Runtime rounds them to 8 bits."""
    w, r, *optional, w_scale, w_zero, r_scale, r_zero = inputs
    return _lstm(
        g, x, _dequantized(g, w, w_scale, w_zero), _dequantized(g, r, r_scale, r_zero), *optional, **attributes
    )


def _dequantized(g: Emitter, weights: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """Weights of [directions, inputs, gates], with an encoding for each direction or column, as LSTM takes them."""
    scale, zero = (g.reshape(part, (part.shape[0], 1, part.size // part.shape[0])) for part in (scale, zero))
    steps = g.sub(g.cast(weights, DType.FLOAT32), g.cast(zero, DType.FLOAT32))
    return g.transpose(g.mul(steps, scale), (0, 2, 1))
