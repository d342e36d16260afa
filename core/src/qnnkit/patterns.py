"""Patterns of nodes, written like graph building, and how they match."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from qnnkit.ir import Node, Tensor
from qnnkit.opdef import OpDef

if TYPE_CHECKING:
    from qnnkit.catalog import Catalog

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


class Pattern:
    """`g.Relu(g.ElementWiseAdd(a, b))` describes nodes to look for. A number matches a constant of that value."""

    def __init__(self, catalog: "Catalog") -> None:
        self._catalog = catalog

    def op(
        self, op_type: str | type[OpDef] | tuple[str | type[OpDef], ...], /, *operands: object, **params: object
    ) -> Any:
        """Match an op, any subclass of it, or any of several ops, with these inputs and at least these parameters."""
        choices = op_type if isinstance(op_type, tuple) else (op_type,)
        return OpPattern(
            tuple(self._catalog.op(each) if isinstance(each, str) else each for each in choices), operands, params
        )

    def capture(self, name: str, pattern: Any) -> Any:
        """Name an inner node's output, so that the constraint and the replacement can ask for it."""
        return replace(pattern, name=name)

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self.op, op_type)


def match_node(pattern: OpPattern, node: Node, captures: Captures) -> Iterator[Captures]:
    """Every way in which a node fits a pattern. It recurses only as deep as the pattern."""
    if not isinstance(node, pattern.ops) or not all(_has_param(node, *item) for item in pattern.params.items()):
        return
    yield from _match_all(pattern.operands, node.inputs, captures)
    if node.commutative:
        yield from _match_all(pattern.operands, node.inputs[::-1], captures)


def _has_param(node: OpDef, name: str, value: object) -> bool:
    try:
        return bool(node.params[name] == node.declared_params[name].convert(value, node.operands[0].rank))
    except (KeyError, ValueError):
        return False


def _match_all(patterns: Sequence[Any], tensors: Sequence[Tensor | None], captures: Captures) -> Iterator[Captures]:
    if not patterns:
        if not any(tensors):
            yield captures
    elif isinstance(patterns[0], Rest):
        yield from _bind(patterns[0].name, tuple(tensors), captures)
    elif tensors:
        for extended in _match_tensor(patterns[0], tensors[0], captures):
            yield from _match_all(patterns[1:], tensors[1:], extended)


def _match_tensor(pattern: object, tensor: Tensor | None, captures: Captures) -> Iterator[Captures]:
    if isinstance(pattern, Capture):
        yield from _bind(pattern.name, tensor, captures)
    elif isinstance(pattern, OpPattern):
        if tensor and tensor.producer:
            for extended in match_node(pattern, tensor.producer, captures):
                yield from _bind(pattern.name, tensor, extended) if pattern.name else [extended]
    elif _is_literal(tensor, pattern):
        yield captures


def _is_literal(tensor: Tensor | None, literal: object) -> bool:
    if tensor is None or literal is None:
        return tensor is literal
    # A float constant holds a number only to its own precision.
    number = tensor.dtype.numpy.type(literal) if tensor.dtype.is_float else literal
    return not tensor.quantization and bool(tensor.scalar == number)


def _bind(name: str, value: object, captures: Captures) -> Iterator[Captures]:
    if captures.get(name, value) == value:
        yield {**captures, name: value}
