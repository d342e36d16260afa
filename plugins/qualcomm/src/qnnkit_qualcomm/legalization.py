"""What the rules are written with."""

from typing import Any

from qnnkit import Node, OpDef, Rule, Tensor, ops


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
