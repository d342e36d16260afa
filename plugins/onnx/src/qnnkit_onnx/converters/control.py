"""Control flow that is decided before the graph runs: a branch is chosen, and a loop unrolled."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from qnnkit import DType, Tensor
from qnnkit_onnx.emitter import Emitter, axis_of
from qnnkit_onnx.errors import require
from qnnkit_onnx.limits import MAX_NODES, MAX_UNROLLED_STEPS
from qnnkit_onnx.registry import converts

Body: TypeAlias = Callable[..., list[Any]]

_TOO_LONG = f"it takes more than the limit of {MAX_UNROLLED_STEPS} steps."


@converts("If")
def branch(g: Emitter, condition: Tensor, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    return tuple(then_branch() if g.array(condition, "condition").item() else else_branch())


@converts("Loop")
def loop(g: Emitter, count: Tensor | None, condition: Tensor | None, *state: Any, body: Body) -> tuple[Any, ...]:
    """Without a first condition ONNX's text ignores the body's. ONNX Runtime heeds it, and so does this."""
    limit = int(g.integers(count, "trip count")[0]) if count else None
    going = condition or g.full((), True, DType.BOOL)
    expected = limit if limit is not None and limit <= MAX_UNROLLED_STEPS else 1  # A larger one stands for "while".
    steps: list[list[Tensor]] = []
    while (limit is None or len(steps) < limit) and g.array(going, "condition").item():
        require(len(steps) < MAX_UNROLLED_STEPS, _TOO_LONG)
        going, *results = _step(g, body, expected, g.sizes(len(steps)), going, *state)
        state = tuple(results[: len(state)])
        steps.append(results[len(state) :])
    return (*state, *(g.stack(each, 0) for each in zip(*steps, strict=True)))


@converts("Scan")
def scan(
    g: Emitter,
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    opset: int,
) -> tuple[Tensor, ...]:
    require(opset >= 9, "its form in opset 8 is not supported.")
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    columns = []
    for position, x in enumerate(scanned):
        axis = axis_of(_entry(scan_input_axes, position), x.rank)
        require(int(x.shape[axis]) <= MAX_UNROLLED_STEPS, _TOO_LONG)
        order = range(int(x.shape[axis]))[:: -1 if _entry(scan_input_directions, position) else 1]
        columns.append([g.pick(x, axis, index) for index in order])
    steps = []
    for elements in zip(*columns, strict=True):
        results = _step(g, body, len(columns[0]), *state, *elements)
        state = tuple(results[: len(state)])
        steps.append(results[len(state) :])
    stacked = []
    for position, parts in enumerate(zip(*steps, strict=True)):
        axis = axis_of(_entry(scan_output_axes, position), parts[0].rank + 1)
        stacked.append(g.stack(parts[::-1] if _entry(scan_output_directions, position) else parts, axis))
    return (*state, *stacked)


def _step(g: Emitter, body: Body, steps: int, *inputs: Any) -> list[Any]:
    """One of a number of steps. If they would be too large together, the first already shows it."""
    before = g.nodes_visited
    results = body(*inputs)
    require(
        (g.nodes_visited - before) * steps <= MAX_NODES, f"unrolling it goes past the limit of {MAX_NODES:,} nodes."
    )
    return results


def _entry(attribute: Sequence[int], position: int) -> int:
    return attribute[position] if attribute else 0
