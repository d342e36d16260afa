"""Which nodes of a float graph only stand for fixed-point arithmetic."""

from collections.abc import Callable, Iterable

from qnnkit import ops
from qnnkit.ir.program import Node, Program


def mark_quantized_regions(program: Program) -> None:
    """Keep float32 whatever lies between a Dequantize and a Quantize, and what only moves data to or from one."""
    nodes = list(program)
    if {ops.Quantize, ops.Dequantize}.isdisjoint(map(type, nodes)):
        return
    after_dequantize = _reached(nodes, ops.Dequantize, _sources)
    _mark_moves(after_dequantize, ops.Dequantize, _sources)
    before_quantize = _reached(reversed(nodes), ops.Quantize, _readers)
    for node in before_quantize.keys() & after_dequantize.keys():
        node.keeps_precision = True
    _mark_moves(before_quantize, ops.Quantize, _readers)


Neighbours = Callable[[Node], list[Node | None]]


def _sources(node: Node) -> list[Node | None]:
    return [x.producer for x in node.operands if x.dtype.is_float]


def _readers(node: Node) -> list[Node | None]:
    return [reader for x in node.outputs if x.dtype.is_float for reader in x.consumers]


def _reached(nodes: Iterable[Node], start: type[Node], neighbours: Neighbours) -> dict[Node, None]:
    """In order, the nodes of an op and those that float tensors connect to one."""
    reached: dict[Node, None] = {}
    for node in nodes:
        if isinstance(node, start) or any(neighbour in reached for neighbour in neighbours(node)):
            reached[node] = None
    return reached


def _mark_moves(nodes: Iterable[Node], start: type[Node], neighbours: Neighbours) -> None:
    """Data that only moves next to an op, or next to what keeps its precision, is not rounded on the way."""
    for node in nodes:
        unrounded = (isinstance(other, start) or (other and other.keeps_precision) for other in neighbours(node))
        node.keeps_precision |= node.moves_data and all(unrounded)
