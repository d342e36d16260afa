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
    seen = _Seen()
    for node in program:
        if node.stateful:
            continue
        results: Sequence[Tensor] | None = None
        if evaluate and is_constant(node) and (arrays := evaluate(node)) is not None:
            results = [
                Tensor(program, old.name, old.type, data) for old, data in zip(node.outputs, arrays, strict=True)
            ]
        elif (original := seen.first_like(node)) is not node and original._is_read():
            results = original.outputs
        if results:
            for old, new in zip(node.outputs, results, strict=True):
                program.redirect(old, new)
            program.remove_unused([node])


def is_constant(node: Node) -> bool:
    """Whether a node's result is the same dense arrays on every run."""
    for tensor in node.inputs:
        if tensor and tensor.data is None:
            return False
    return not node.stateful and not any(any(tensor.type.dynamic) or tensor.type.sparsity for tensor in node.outputs)


class _Seen:
    """Finds duplicates. Few nodes share an op and inputs, and only those have their parameters compared."""

    def __init__(self) -> None:
        self._by_inputs: dict[object, Node] = {}
        self._by_identity: dict[object, Node] = {}

    def first_like(self, node: Node) -> Node:
        """The first node that computes the same, which may be this one."""
        if (similar := self._by_inputs.setdefault((type(node), *node.inputs), node)) is node:
            return node
        self._by_identity.setdefault(_identity(similar), similar)
        return self._by_identity.setdefault(_identity(node), node)


def _identity(node: Node) -> tuple[object, ...]:
    # 0.0 equals -0.0, but their texts differ.
    params = tuple(repr(value) if isinstance(value, float) else value for value in node.params.values())
    return type(node), tuple(node.inputs), params, tuple(tensor.type for tensor in node.outputs), node.keeps_precision
