"""Recurrent layers: QNN's Lstm and Gru where they mean the same, and otherwise one step after another."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

from qnnkit import DType, Tensor, ops
from qnnkit.extend import listed
from qnnkit.passes import unroll
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.base.limits import MAX_UNROLLED_STEPS
from qnnkit_onnx.importer.converters.activations import ACTIVATIONS
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.folding import is_known
from qnnkit_onnx.importer.registry import converts, forwards_to

State: TypeAlias = Sequence[Tensor]
Activation: TypeAlias = Callable[[Emitter, Tensor], Tensor]


class Cell(NamedTuple):
    """One direction of a layer. Each of its weights has a part for each gate, in ONNX's order."""

    g: Emitter
    w: Sequence[Tensor]
    r: Sequence[Tensor]
    w_bias: Sequence[Tensor]
    r_bias: Sequence[Tensor]
    peepholes: Sequence[Tensor]
    linear_before_reset: int


def _rnn_step(cell: Cell, g: Emitter, x: Tensor, state: State, activations: Any) -> State:
    from_input = g.FullyConnected(x, cell.w[0], cell.w_bias[0])
    return [activations[0](g.add(from_input, g.FullyConnected(state[0], cell.r[0], cell.r_bias[0])))]


def _gru(cell: Cell, x: Tensor, state: State, direction: str) -> ops.Gru:
    initial = cell.g.reshape(state[0], (1, *state[0].shape))
    inputs = (x, *cell.w, *cell.r, *cell.w_bias, *cell.r_bias, initial)
    return ops.Gru(inputs, {"direction": direction, "linear_before_reset": cell.linear_before_reset}, "")


def _lstm(cell: Cell, x: Tensor, state: State, direction: str) -> ops.Lstm:
    bias = [cell.g.add(a, b) for a, b in zip(cell.w_bias, cell.r_bias, strict=True)]
    required = [parts[gate] for parts in (cell.w, cell.r, bias) for gate in (2, 3, 1)]  # Forget, cell, output.
    peepholes = [cell.peepholes[gate] if cell.peepholes else None for gate in (0, 2, 1)]
    no_norms = [None] * 4
    inputs = (x, *required, *state, *no_norms, cell.w[0], cell.r[0], *peepholes, bias[0])
    return ops.Lstm(inputs, {"direction": direction}, "")


class Kind(NamedTuple):
    """What sets RNN, GRU and LSTM apart."""

    gates: int
    states: int
    activations: tuple[str, ...]
    layer: Callable[[Cell, Tensor, State, str], ops.Gru | ops.Lstm] | None = None
    """QNN's op for one direction, as a node that is in no program yet."""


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
    runs: list[tuple[Tensor, State]] = []
    for index, way in enumerate(directions):
        ws, rs, biases, peeps = (each and _gates(g, each, index, units) for each in (w, r, bias, peepholes))
        own = chosen[index * len(kind.activations) :][: len(kind.activations)]
        assert ws and rs and biases
        cell = Cell(g, ws, rs, biases[: kind.gates], biases[kind.gates :], peeps or (), linear_before_reset)
        state = [g.pick(part, 0, index) for part in initial]
        layer = kind.layer(cell, x, state, way) if kind.layer else None
        if layer and own == _activations(kind.activations) and clip is None and not lengths:
            steps, *last = g.op(type(layer), *layer.inputs, **layer.params)
            runs.append((steps, [g.reshape(part, state[0].shape) for part in reversed(last)]))
        else:
            step = layer.step if layer else partial(_rnn_step, cell)
            runs.append(_unrolled(g, x, partial(step, g, activations=_bound(g, own, clip)), state, way, lengths))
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


def _bound(g: Emitter, activations: Sequence[Activation], clip: float | None) -> list[Callable[[Tensor], Tensor]]:
    """The clip comes before each function but that of an LSTM's output."""

    def apply(index: int, x: Tensor) -> Tensor:
        if clip is not None and index < 2:
            x = g.elementwise("ReluMinMax", x, min_value=-clip, max_value=clip)
        return activations[index](g, x)

    return [partial(apply, index) for index in range(len(activations))]


def _unrolled(
    g: Emitter, x: Tensor, step: Callable[..., State], state: State, direction: str, lengths: Tensor | None
) -> tuple[Tensor, State]:
    require(0 < int(x.shape[0]) <= MAX_UNROLLED_STEPS, f"in this form it takes 1 to {MAX_UNROLLED_STEPS} steps.")
    return unroll(g, x, step, state, reverse=direction == "reverse", lengths=lengths)


converts("RNN")(partial(_layer, Kind(1, 1, ("Tanh",))))
converts("GRU")(partial(_layer, Kind(3, 1, ("Sigmoid", "Tanh"), _gru)))
lstm = converts("LSTM")(partial(_layer, Kind(4, 2, ("Sigmoid", "Tanh", "Tanh"), _lstm)))


@converts("com.microsoft::DynamicQuantizeLSTM")
@forwards_to(lstm)
def dynamic_quantize_lstm(g: Emitter, x: Tensor, *inputs: Any, **attributes: Any) -> tuple[Tensor, ...]:
    """The weights become floats. The input and the state stay floats, where ONNX Runtime rounds them to 8 bits."""
    w, r, *optional, w_scale, w_zero, r_scale, r_zero = inputs
    return lstm(g, x, _dequantized(g, w, w_scale, w_zero), _dequantized(g, r, r_scale, r_zero), *optional, **attributes)


def _dequantized(g: Emitter, weights: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """Weights of [directions, inputs, gates], with an encoding for each direction or column, as LSTM takes them."""
    scale, zero = (g.reshape(part, (part.shape[0], 1, part.size // part.shape[0])) for part in (scale, zero))
    steps = g.sub(g.cast(weights, DType.FLOAT32), g.cast(zero, DType.FLOAT32))
    return g.transpose(g.mul(steps, scale), (0, 2, 1))
