"""Rules that any backend can use to decompose what it has no kernel for."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed
from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import DType
from qnnkit.ir.opdef import OpDef
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.packages.catalog import Catalog
from qnnkit.rewrite.engine import rewrite
from qnnkit.rewrite.patterns import Pattern
from qnnkit.rewrite.rules import Pass, Rule, cast_back, rule


@rule(Pass.GRAPH_CLEANUP)
class QuantizedInFloat32(Rule):
    """A node on fixed-point tensors means: dequantize, compute in float32, quantize."""

    def match(self, g: Pattern, *inputs: Tensor) -> Any:
        return g.op(OpDef, *inputs)

    def constraint(self, node: OpDef) -> bool:
        return not node.reads_encodings and any(x.type.quantization for x in (*node.operands, *node.outputs))

    def replace(self, g: Builder, node: OpDef) -> list[Tensor]:
        return in_float32(g, node, partial(_on_real_numbers, g))


def _on_real_numbers(g: Builder, node: OpDef) -> Any:
    built = g.like(node, *node.inputs)
    for result in built if isinstance(built, tuple) else [built]:
        if result.quantization:  # A package's `infer` may fix its output's encoding, whatever the input.
            result.type = result.type.with_dtype(DType.FLOAT32)
    return built


def in_float32(g: Builder, node: OpDef, build: Callable[[Any], Any]) -> list[Tensor]:
    """Have `build` compute a node from float32 inputs, and round or quantize only its results."""
    built = build(node.with_inputs([tensor and _as_float32(g, tensor) for tensor in node.inputs]))
    return cast_back(g, built, node)


def _as_float32(g: Builder, x: Tensor) -> Any:
    if x.quantization:
        return g.Dequantize(x)
    return g.Cast(x, dtype=DType.FLOAT32) if x.dtype is DType.FLOAT16 else x


def has_decomposition(node: Node) -> bool:
    """Whether a node's op says how to build it from other ops."""
    return isinstance(node, OpDef) and node._can_decompose()


def decomposition(g: Builder, node: OpDef) -> Any:
    """An op's own account of itself in other ops."""
    if (built := node.decompose(g)) is None:
        raise TypeError("`decompose` returned nothing")
    return built


def decomposition_of(node: Node) -> str:
    """What messages call it."""
    return f"the decomposition of {node.op_type}"


def decompose_unless(program: Program, catalog: Catalog, supported: Callable[[Node], bool], backend: str) -> None:
    """Decompose every node that a backend does not support, and refuse by name one that cannot be."""

    def is_stuck(node: Node) -> bool:
        return not supported(node) and not has_decomposition(node)

    class Decomposition(Rule):
        def match(self, g: Pattern, *inputs: Tensor) -> Any:
            return g.op(OpDef, *inputs)

        def constraint(self, node: OpDef) -> bool:
            if is_stuck(node):
                raise unsupported(node, backend, filter(is_stuck, program))
            return not supported(node)

        def replace(self, g: Builder, node: OpDef) -> Any:
            return decomposition(g, node)

        def _author(self, node: Node) -> str:
            return decomposition_of(node)

    rewrite(program, [Decomposition], catalog)


def unsupported(node: Node, backend: str, alike: Iterable[Node] = ()) -> QnnError:
    """The error for a node that a backend has no way to compute. It also names the others in that plight."""
    others: dict[str, dict[str, None]] = {}
    for other in alike:
        if other is not node:
            others.setdefault(other.op_type, {})[other.source] = None
    lines = [f"it has no kernel for this op on {', '.join(str(tensor.type) for tensor in node.operands)}."]
    lines += [f"nor for {op_type} {listed(names, limit=5)}." for op_type, names in others.items()]
    remedy = "load an op package that has one, give the op a reference or a decomposition, or use another backend."
    if any(tensor.dtype is DType.FLOAT64 for tensor in (*node.operands, *node.outputs)):
        remedy = "no HTP has float64: compute this in float32, or use the 'cpu' backend."
    return QnnError(
        ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG,
        f"{node} cannot run on backend '{backend}'.",
        "\n          ".join(lines),
        remedy,
    )
