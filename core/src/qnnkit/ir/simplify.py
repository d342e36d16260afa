"""What the core does around the rules: fold constants, merge repeated nodes, drop dead ones."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from qnnkit.ir.dtypes import Array
from qnnkit.ir.program import Node, Program, Tensor

Evaluate: TypeAlias = Callable[[Node], Sequence[Array] | None]
"""Computes a node whose inputs are all constant, or returns `None` to leave it in the graph."""


def clean_up(program: Program, evaluate: Evaluate | None = None) -> None:
    """Simplify a program in one walk."""
    program.remove_unused(program)
    seen: dict[object, Node] = {}
    for node in list(program):
        if node.stateful:
            continue
        results: Sequence[Tensor] | None = None
        if (original := seen.setdefault(_identity(node), node)) is not node and _is_live(original):
            results = original.outputs
        elif evaluate and is_constant(node) and (arrays := evaluate(node)) is not None:
            del seen[_identity(node)]
            results = [
                Tensor(program, old.name, old.type, data) for old, data in zip(node.outputs, arrays, strict=True)
            ]
        if results:
            for old, new in zip(node.outputs, results, strict=True):
                program.redirect(old, new)
            program.remove_unused([node])


def is_constant(node: Node) -> bool:
    """Whether a node's result is the same dense arrays on every run."""
    return (
        not node.stateful
        and all(tensor.data is not None for tensor in node.operands)
        and not any(any(tensor.type.dynamic) or tensor.type.sparsity for tensor in node.outputs)
    )


def _is_live(node: Node) -> bool:
    return any(tensor.uses for tensor in node.outputs)


def _identity(node: Node) -> tuple[object, ...]:
    # 0.0 equals -0.0, but their texts differ.
    params = tuple(repr(value) if isinstance(value, float) else value for value in node.params.values())
    return type(node), tuple(node.inputs), params, tuple(tensor.type for tensor in node.outputs), node.keeps_precision
