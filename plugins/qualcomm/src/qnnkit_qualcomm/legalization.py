"""What the rules are written with."""

from collections.abc import Callable
from typing import Any

from qnnkit import Builder, Node, OpDef, Pass, Pattern, Rule, Tensor, ops

Replace = Callable[[Builder, Any], Any]


def when(
    kinds: type[OpDef] | tuple[type[OpDef], ...], condition: Callable[[Any], object], priority: int = Pass.EARLY
) -> Callable[[Replace], type[Rule]]:
    """Make a function the rule that replaces those nodes of these ops which meet a condition."""

    def declare(replacement: Replace) -> type[Rule]:
        class Legalization(Rule):
            def match(self, g: Pattern, *inputs: Tensor) -> Any:
                return g.op(kinds, *inputs)

            def constraint(self, node: OpDef) -> bool:
                return bool(condition(node))

            def replace(self, g: Builder, node: OpDef) -> Any:
                return replacement(g, node)

        Legalization.__name__, Legalization.priority = replacement.__name__, priority
        return Legalization

    return declare


def rules_of(*modules: object) -> list[type[Rule]]:
    """The rules that modules define, in order."""
    values = (value for module in modules for value in vars(module).values())
    return [value for value in values if isinstance(value, type) and issubclass(value, Rule) and value is not Rule]


def is_float(node: OpDef) -> bool:
    """Whether a node computes floats from tensors that are not fixed-point."""
    return node.out.dtype.is_float and not any(tensor.quantization for tensor in node.operands)


def origin(x: Tensor) -> Node | None:
    """The node that computed a tensor's values, whatever Reshapes came after it."""
    return origin(x.producer.x) if isinstance(x.producer, ops.Reshape) else x.producer


def encoding(node: OpDef) -> dict[str, Any]:
    """The arguments that give a new node's output the encoding of this one's."""
    return {"dtype": node.out.dtype, "quantization": node.out.quantization} if node.out.quantization else {}


def rebuild(g: Builder, node: OpDef, *inputs: Tensor | None, **changes: Any) -> Any:
    """The node's op, parameters and output encoding, on other inputs."""
    return g.op(type(node), *inputs, **(encoding(node) | node.params | changes))


def cast_back(g: Builder, built: Any, node: OpDef) -> list[Tensor]:
    """What was built, in the types of a node's outputs."""
    pairs = zip(built if isinstance(built, tuple) else [built], node.outputs, strict=True)
    return [new if new.dtype is old.dtype else g.Cast(new, dtype=old.dtype) for new, old in pairs]
