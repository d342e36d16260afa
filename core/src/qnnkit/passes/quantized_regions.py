"""Which nodes of a float graph only stand for fixed-point arithmetic."""

from qnnkit import ops
from qnnkit.ir.program import Node, Program


def mark_quantized_regions(program: Program) -> None:
    """Keep float32 whatever lies between a Dequantize and a Quantize, and what only moves data to or from one."""
    nodes = list(program)
    dequantized: set[Node] = set()
    for node in nodes:
        sources = [x.producer for x in node.operands if x.dtype.is_float]
        if isinstance(node, ops.Dequantize) or not dequantized.isdisjoint(sources):
            dequantized.add(node)
            exact = all(isinstance(each, ops.Dequantize) or (each and each.keeps_precision) for each in sources)
            node.keeps_precision |= node.moves_data and exact
    quantized: set[Node] = set()
    for node in reversed(nodes):
        readers = [reader for x in node.outputs if x.dtype.is_float for reader in x.consumers]
        if isinstance(node, ops.Quantize) or not quantized.isdisjoint(readers):
            quantized.add(node)
            exact = all(isinstance(each, ops.Quantize) or each.keeps_precision for each in readers)
            node.keeps_precision |= node in dequantized or (node.moves_data and exact)
