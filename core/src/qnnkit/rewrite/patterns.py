"""Patterns of nodes, written like graph building, and how they match."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from qnnkit.base.errors import listed, suggest
from qnnkit.base.limits import MAX_RANK
from qnnkit.ir.builder import OpRegistry
from qnnkit.ir.opdef import Input, Inputs, OpDef
from qnnkit.ir.program import Node, Tensor

Captures: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Capture:
    """Matches any input (`None`, if an optional one is absent). A name used twice means the same tensor."""

    name: str


@dataclass(frozen=True)
class Rest:
    """Matches all the remaining inputs."""

    name: str


@dataclass(frozen=True)
class OpPattern:
    """Matches the output of a node."""

    ops: tuple[type[OpDef], ...]
    operands: tuple[Any, ...]
    params: Mapping[str, object] = field(default_factory=dict)
    name: str | None = None

    @cached_property
    def all_inputs(self) -> str | None:
        """If it asks nothing of a node but its op: the name under which it captures the inputs."""
        match self.operands:
            case [Rest(name)] if not self.params:
                return name
        return None

    @cached_property
    def _inner(self) -> "list[OpPattern]":
        return [operand for operand in self.operands if isinstance(operand, OpPattern)]

    def may_fit_inputs(self, node: Node) -> bool:
        """A quick test that spares most nodes a match: each inner op computes one of their inputs."""
        for inner in self._inner:
            for tensor in node.inputs:
                if tensor and isinstance(tensor.producer, inner.ops) and inner.may_fit_inputs(tensor.producer):
                    break
            else:
                return False
        return True

    def names(self) -> Iterator[str]:
        """All that it captures."""
        if self.name:
            yield self.name
        for operand in self.operands:
            if isinstance(operand, OpPattern):
                yield from operand.names()
            elif isinstance(operand, Capture | Rest):
                yield operand.name


class Pattern:
    """`g.Relu(g.ElementWiseAdd(a, b))` describes nodes to look for. A number matches a constant of that value."""

    def __init__(self, catalog: OpRegistry) -> None:
        self._catalog = catalog

    def op(
        self, op_type: str | type[OpDef] | tuple[str | type[OpDef], ...], /, *operands: object, **params: object
    ) -> Any:
        """Match an op, any subclass of it, or any of several ops, with these inputs and at least these parameters."""
        choices = op_type if isinstance(op_type, tuple) else (op_type,)
        ops = tuple(self._catalog.op(each) if isinstance(each, str) else each for each in choices)
        for position, operand in enumerate(operands, 1):
            if not isinstance(operand, Capture | Rest | OpPattern | Real | None):
                raise TypeError(f"an operand must be a capture, a pattern, a number or None, not {operand!r}")
            if isinstance(operand, Rest) and position < len(operands):
                raise TypeError(f"*{operand.name} must be an op's last operand")
        if all("op_type" in vars(each) for each in ops):  # A family's members may each have their own.
            _check_operand_count(ops, operands)
            for name, value in params.items():
                _check_param(ops, name, value)
        return OpPattern(ops, operands, params)

    def capture(self, name: str, pattern: Any) -> Any:
        """Name an inner node's output, so that the constraint and the replacement can ask for it."""
        if not isinstance(pattern, OpPattern):
            raise TypeError(f"`g.capture('{name}', ...)` takes an op's pattern; the arguments of `match` have names")
        return replace(pattern, name=name)

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self.op, op_type)


def _check_operand_count(ops: Sequence[type[OpDef]], operands: Sequence[object]) -> None:
    """Refuse a pattern that would silently match nothing."""
    fixed = sum(not isinstance(operand, Rest) for operand in operands)
    for op in ops:
        least = sum(isinstance(slot, Input) for slot in op.slots)
        too_few = fixed == len(operands) and fixed < least
        too_many = fixed > len(op.slots) and not any(isinstance(slot, Inputs) for slot in op.slots)
        if not too_few and not too_many:
            return
    raise TypeError(f"{op.op_type} takes {listed(slot.name for slot in op.slots)}, and its pattern has {fixed} inputs")


def _check_param(ops: Sequence[type[OpDef]], name: str, value: object) -> None:
    """Refuse a name or a value that no node of these ops can have."""
    if isinstance(value, Capture):
        raise TypeError(f"a pattern cannot capture the parameter '{name}': read `node.{name}` in the constraint")
    if name not in (declared := [each for op in ops for each in op.declared_params]):
        raise TypeError(f"{ops[0].op_type} has no parameter '{name}': {suggest(name, declared, 'parameters')}")
    for param in (op.declared_params[name] for op in ops if name in op.declared_params):
        try:
            param.convert(value, MAX_RANK)
        except ValueError as reason:
            fault = f"parameter '{name}' {reason}, and the pattern has {value!r}"
        else:
            return
    raise TypeError(fault)


def match_node(
    pattern: OpPattern, node: Node, captures: Captures, misses: list[str] | None = None
) -> Iterator[Captures]:
    """Every way in which a node fits a pattern; `misses` collects why others fail.

    It recurses only as deep as the pattern.
    """
    if not isinstance(node, pattern.ops):
        if misses is not None:
            wanted = " or ".join(vars(each).get("op_type", each.__name__) for each in pattern.ops)
            misses.append(f"it found {node} where the pattern has {wanted}")
        return
    for name, value in pattern.params.items():
        if not _has_param(node, name, value):
            if misses is not None:
                misses.append(f"{node} has {name}={node.params.get(name)}, and the pattern has {value}")
            return
    for inputs in (node.inputs, node.inputs[::-1]) if node.commutative else (node.inputs,):
        yield from _match_all(pattern.operands, inputs, captures, misses)


def _has_param(node: OpDef, name: str, value: object) -> bool:
    try:
        rank = node.operands[0].rank if node.operands else 0
        return bool(node.params[name] == node.declared_params[name].convert(value, rank))
    except (KeyError, ValueError):
        return False


def _match_all(
    patterns: Sequence[Any], tensors: Sequence[Tensor | None], captures: Captures, misses: list[str] | None
) -> Iterator[Captures]:
    if patterns and isinstance(patterns[0], Rest):
        yield from _bind(patterns[0].name, tuple(tensors), captures, misses)
    elif patterns and tensors:
        for extended in _match_tensor(patterns[0], tensors[0], captures, misses):
            yield from _match_all(patterns[1:], tensors[1:], extended, misses)
    elif not patterns and not any(tensors):
        yield captures
    elif misses is not None:
        misses.append(f"a node has {'fewer' if patterns else 'more'} inputs than its pattern")


def _match_tensor(
    pattern: object, tensor: Tensor | None, captures: Captures, misses: list[str] | None
) -> Iterator[Captures]:
    if isinstance(pattern, Capture):
        yield from _bind(pattern.name, tensor, captures, misses)
    elif isinstance(pattern, OpPattern) and tensor and tensor.producer:
        for extended in match_node(pattern, tensor.producer, captures, misses):
            yield from _bind(pattern.name, tensor, extended, misses) if pattern.name else [extended]
    elif not isinstance(pattern, OpPattern) and _is_literal(tensor, pattern):
        yield captures
    elif misses is not None:
        wanted = "a node" if isinstance(pattern, OpPattern) else f"the constant {pattern}"
        misses.append(f"it found {describe_capture(tensor)} where the pattern has {wanted}")


def _is_literal(tensor: Tensor | None, literal: Any) -> bool:
    if tensor is None or literal is None:
        return tensor is literal
    if tensor.quantization or tensor.scalar is None:
        return False
    if not tensor.dtype.is_float:
        return bool(tensor.scalar == literal)
    with np.errstate(over="ignore"):
        number = tensor.dtype.numpy.type(literal)  # A float constant holds a number only to its own precision.
    return bool(tensor.scalar == number and np.isinf(number) == np.isinf(literal))


def _bind(name: str, value: object, captures: Captures, misses: list[str] | None) -> Iterator[Captures]:
    if captures.get(name, value) == value:
        yield {**captures, name: value}
    elif misses is not None:
        misses.append(f"'{name}' would be both {describe_capture(captures[name])} and {describe_capture(value)}")


def describe_capture(value: object) -> str:
    """A captured tensor, or several, as messages show them."""
    if isinstance(value, tuple):
        return f"({', '.join(map(describe_capture, value))})"
    if not isinstance(value, Tensor):
        return "nothing"
    if value.scalar is not None:
        return f"the constant {value.scalar:g}"
    return f"'{value.name}' ({'' if value.data is None else 'constant '}{value.type})"
