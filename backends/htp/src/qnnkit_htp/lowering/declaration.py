"""How a lowering is declared, and the one rounding that each op gets."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from qnnkit import Builder, Cost, DType, Kernel, OpDef, Tensor
from qnnkit.extend import Lowering
from qnnkit.passes import in_float32
from qnnkit_htp.ir.primitives import elementwise, value

Build = Callable[[Builder, Any], Any]
Condition = Callable[[Any], bool]


def lowers(op: type[OpDef], *, accepts: Condition | None = None, widen: bool = True) -> Callable[[Build], Kernel]:
    """Declare a function `(g, node)` that builds an op's outputs from primitives and other ops.

    It works in float32 throughout, and its results are rounded to the node's types afterwards. With `widen`, it is
    given float32 inputs, so that any standard op that it uses adds no rounding. Primitives take float16 as it is.
    """
    return lambda build: built_in(op, build, accepts=accepts, widen=widen)


def built_in(
    op: type[OpDef],
    build: Build,
    *,
    accepts: Condition | None = None,
    widen: bool = True,
    cost: float | Callable[[Any], float] = Cost.SNAIL,
) -> Kernel:
    """The kernel for a lowering."""

    @functools.wraps(build)
    def rounded_once(g: Builder, node: OpDef) -> list[Tensor]:
        if widen and not node.moves_data and not node.reads_encodings:
            # The widened duplicate has no outputs of its own, and lowerings read their shapes.
            return in_float32(g, node, lambda duplicate: build(g, _with_outputs(duplicate, node)))
        built = build(g, node)
        pairs = zip([built] if isinstance(built, Tensor) else built, node.outputs, strict=True)
        return [new if new.dtype is old.dtype else elementwise(g, value(new), old.type) for new, old in pairs]

    def fits(node: OpDef) -> bool:
        return (not accepts or accepts(node)) and (not _has_doubles(node) or _only_stores_doubles(node))

    return Kernel(op, Lowering(rounded_once), cost=cost, accepts=fits)


def kernels_of(*modules: ModuleType) -> list[Kernel]:
    """The kernels that modules declare, in order."""
    return [value for module in modules for value in vars(module).values() if isinstance(value, Kernel)]


def _with_outputs(duplicate: OpDef, node: OpDef) -> OpDef:
    duplicate.outputs = node.outputs
    return duplicate


def _has_doubles(node: OpDef) -> bool:
    return any(tensor.dtype is DType.FLOAT64 for tensor in (*node.operands, *node.outputs))


def _only_stores_doubles(node: OpDef) -> bool:
    """The runtime has no float64 arithmetic. It can convert at a graph's edges."""
    return node.op_type == "Cast" and node.out.dtype.is_float and node.operands[0].dtype.is_float
