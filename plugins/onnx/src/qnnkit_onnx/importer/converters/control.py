"""Control flow. A loop is unrolled. A branch is chosen now or, if the data decide, both run and one is selected."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from qnnkit import DType, Size, Tensor
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.base.limits import MAX_NODES, MAX_UNROLLED_STEPS
from qnnkit_onnx.importer.converters.arithmetic import where
from qnnkit_onnx.importer.emitter import Emitter, axis_of
from qnnkit_onnx.importer.registry import converts

Body: TypeAlias = Callable[..., list[Any]]

_TOO_LONG = f"it takes more than the limit of {MAX_UNROLLED_STEPS} steps."


@converts("If")
def branch(g: Emitter, condition: Tensor, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    if not g.comes_from_data(condition):
        return tuple(then_branch() if g.array(condition, "condition").item() else else_branch())
    require(condition.size == 1, f"its condition must be one boolean, not {condition.type}.")
    condition = g.reshape(condition, ())
    then_results = _speculate(g, then_branch, condition)
    else_results = _speculate(g, else_branch, g.elementwise("ElementWiseNot", condition))
    return tuple(_select(g, condition, *pair) for pair in zip(then_results, else_results, strict=True))


def _speculate(g: Emitter, body: Body, taken: Tensor) -> list[Any]:
    """Build a branch that is computed in every run, and must fail none in which it is not taken."""
    earlier_guards = set(g.program.guards)
    with g.predicated(taken):
        results = body()
    require(
        not any(g.depends_on_data(guard.margin) for guard in g.program.guards.keys() - earlier_guards),
        "its condition depends on the data, so both branches run, and one relies on a size that the data decide.",
    )
    return results


def _select(g: Emitter, condition: Tensor, if_true: Any, if_false: Any) -> Any:
    """One output of an If, which is a tensor or a sequence."""
    rule = "its condition depends on the data, so its branches must give the same shapes, not"
    if isinstance(if_true, list):
        require(len(if_true) == len(if_false), f"{rule} sequences of {len(if_true)} and {len(if_false)} tensors.")
        return [_select(g, condition, *pair) for pair in zip(if_true, if_false, strict=True)]
    size_pairs = list(zip(if_true.shape, if_false.shape, strict=False))
    agree = if_true.rank == if_false.rank and all(_can_be_equal(g, *pair) for pair in size_pairs)
    require(agree, f"{rule} {if_true.type} and {if_false.type}.")
    shape = [g.same(*pair, broadcasts=False) for pair in size_pairs]
    if_true, if_false = g.reshape(if_true, shape), g.reshape(if_false, shape)
    if if_true.dtype is DType.BOOL:  # The HTP selects no booleans.
        otherwise = g.elementwise("ElementWiseAnd", g.elementwise("ElementWiseNot", condition), if_false)
        return g.elementwise("ElementWiseOr", g.elementwise("ElementWiseAnd", condition, if_true), otherwise)
    return where(g, condition, if_true, if_false)


def _can_be_equal(g: Emitter, a: Size, b: Size) -> bool:
    """Whether two sizes are equal, or may turn out so once the inputs' sizes are known."""
    difference = a - b
    return difference == 0 if isinstance(difference, int) else not g.depends_on_data(difference)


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
