"""How a rewrite rule is declared: priority, flag, match, constraint and replacement."""

import inspect
from collections.abc import Callable, Sequence
from enum import Enum, IntEnum
from numbers import Integral
from typing import Any, ClassVar, TypeVar
from weakref import WeakKeyDictionary

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.builder import Builder, results_of
from qnnkit.ir.dtypes import DType
from qnnkit.ir.opdef import OpDef, check_op_class
from qnnkit.ir.program import Node, Tensor
from qnnkit.rewrite.patterns import Pattern


class Pass(IntEnum):
    """Named priorities. Rules run lowest first, one pass for each number; `Pass.EARLY + 4` is a priority too."""

    GRAPH_CLEANUP = 0
    EARLY = 2000
    MIDDLE = 3000
    LATE = 4000


class Flag(Enum):
    """A switch that a rule waits for."""

    RELAXED_PRECISION = "relaxed_precision"


class Rule:
    """Replaces a pattern of nodes with an equivalent one.

    `constraint` and `replace` name the captures they want, and may also ask for `out` and `node`: the pattern's last
    tensor and its producer. Inner nodes that something else reads stay in the graph.
    """

    priority: ClassVar[int] = Pass.MIDDLE
    flag: ClassVar[Flag | None] = None

    match: Callable[..., Any]
    """`match(self, g, ...)` returns a pattern, or a list of alternatives. Its other arguments are the captures."""
    replace: Callable[..., Any]
    """`replace(self, g, ...)` builds and returns what takes the place of the matched node's outputs."""

    def constraint(self, *args: Any, **kwargs: Any) -> bool:
        """Whether a match may be replaced. By default, every one."""
        return True

    def _author(self, node: Node) -> str:
        """Who is to blame if the node that it last matched is replaced wrongly."""
        return f"rule {type(self).__name__}"


RuleClass = TypeVar("RuleClass", bound=type[Rule])


def rule(priority: int, flag: Flag | None = None) -> Callable[[RuleClass], RuleClass]:
    """Give a rule its pass and, if it needs one, its flag."""
    if not isinstance(priority, Integral) or not isinstance(flag, Flag | None):
        raise QnnError(
            ErrorCode.OP_PACKAGE_ERROR_INVALID_INFO,
            f"a rule cannot have the priority {priority!r} and the flag {flag!r}.",
            remedy="write `@rule(Pass.EARLY)`, or `@rule(Pass.EARLY, Flag.RELAXED_PRECISION)`.",
        )

    def declare(cls: RuleClass) -> RuleClass:
        cls.priority, cls.flag = priority, flag
        return cls

    return declare


def rule_for(
    ops: type[OpDef] | tuple[type[OpDef], ...],
    condition: Callable[[Any], object] = lambda node: True,
    priority: int = Pass.EARLY,
    *,
    once: bool = False,
) -> Callable[[Callable[[Builder, Any], Any]], type[Rule]]:
    """Make a function `(g, node)` the rule that replaces those nodes of these ops which meet a condition.

    With `once`, the rule passes over the nodes that it has built itself, and over their duplicates.
    """

    def declare(replacement: Callable[[Builder, Any], Any]) -> type[Rule]:
        name = replacement.__name__

        @rule(priority)
        class FromFunction(Rule):
            def match(self, g: Pattern, *inputs: Tensor) -> Any:
                return g.op(ops, *inputs)

            def constraint(self, node: OpDef) -> bool:
                return name not in node.built_by and bool(condition(node))

            def replace(self, g: Builder, node: OpDef) -> Any:
                added = g.program.before(node)
                built = replacement(g, node)
                while once and (added := g.program.after(added)) and added is not node:
                    added.built_by |= {name}
                return built

        FromFunction.__name__, FromFunction.__doc__ = name, replacement.__doc__
        return FromFunction

    return declare


# Every pass reads its rules' signatures again, which would take most of a small graph's preparation.
_METHOD_PARAMETERS: WeakKeyDictionary[Callable[..., Any], list[inspect.Parameter]] = WeakKeyDictionary()


def wanted_names(function: Callable[..., Any], skip: int = 0) -> list[inspect.Parameter]:
    """The arguments that a plugin's function asks for by name."""
    if not inspect.ismethod(function) or not inspect.isfunction(function.__func__):
        return list(inspect.signature(function).parameters.values())[skip:]
    if function.__func__ not in _METHOD_PARAMETERS:
        _METHOD_PARAMETERS[function.__func__] = list(inspect.signature(function).parameters.values())
    return _METHOD_PARAMETERS[function.__func__][skip:]


def retyped(g: Builder, node: Node, convert: Callable[[Tensor], Tensor], **changes: object) -> list[Tensor]:
    """Build a node again on converted inputs, and give its results their old types back."""
    return cast_back(g, g.like(node, *(x and convert(x) for x in node.inputs), **changes), node)


def cast_back(g: Builder, built: Tensor | Sequence[Tensor], node: Node) -> list[Tensor]:
    """What was built in a node's place, cast or quantized to the types of the node's outputs."""
    return [_stored_like(g, new, old) for new, old in zip(results_of(built), node.outputs, strict=True)]


def _stored_like(g: Builder, new: Tensor, old: Tensor) -> Any:
    if new.dtype is old.dtype:
        return new
    if old.quantization:
        return g.Quantize(new, dtype=old.dtype, quantization=old.quantization)
    return g.Cast(new, dtype=old.dtype)


def reads_float32(node: Node) -> bool:
    """Whether relaxed precision has anything to narrow in a node."""
    return any(tensor.dtype is DType.FLOAT32 for tensor in node.operands)


def in_float16(g: Builder, node: Node) -> list[Tensor]:
    """Build a node again between casts, so that it computes in float16 and its neighbours still see float32."""
    return retyped(g, node, lambda x: g.Cast(x, dtype=DType.FLOAT16) if x.dtype is DType.FLOAT32 else x)


def float16_rule(*ops: type[OpDef]) -> type[Rule]:
    """The standard rule that moves float32 nodes of these ops to float16 under relaxed precision."""
    for definition in ops:
        check_op_class(definition, "`float16_rule(TheOp, AnotherOp)`")

    @rule(Pass.GRAPH_CLEANUP, Flag.RELAXED_PRECISION)
    class InFloat16(Rule):
        def match(self, g: Pattern, *inputs: Tensor) -> Any:
            return g.op(ops, *inputs)

        def constraint(self, node: Node) -> bool:
            return reads_float32(node)

        def replace(self, g: Builder, node: Node) -> list[Tensor]:
            return in_float16(g, node)

    InFloat16.__name__ = f"{'And'.join(definition.__name__ for definition in ops)}InFloat16"
    return InFloat16


def cancel_casts(priority: int) -> type[Rule]:
    """The rule that removes the casts between two float16 nodes, for one pass."""

    @rule(priority)
    class CancelCasts(Rule):
        """Widening is exact, so narrowing again gives back what was there."""

        def match(self, g: Pattern, x: Tensor) -> Any:
            return g.Cast(g.Cast(x, dtype=DType.FLOAT32), dtype=DType.FLOAT16)

        def constraint(self, x: Tensor) -> bool:
            return x.dtype is DType.FLOAT16

        def replace(self, g: Builder, x: Tensor) -> Tensor:
            return x

    return CancelCasts
