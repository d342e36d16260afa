"""Finds the nodes from attention's scores to their product with the values, which can run a few rows at a time.

Rows are the last axis but one. The scores grow with the square of a sequence, and a tile of them need not.
"""

from collections.abc import Callable, Iterable, Iterator

from qnnkit import ops, sizes
from qnnkit.ir.builder import Builder
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.ir.simplify import is_constant
from qnnkit.ir.tensor_type import TensorType
from qnnkit.packages.catalog import Catalog

_ROWS = sizes.symbol("rows of a tile")
_ELEMENTWISE = (ops.Unary, ops.Binary, ops.Alias, ops.ElementWiseSelect, ops.Cast, ops.Quantize, ops.Dequantize)


class Region:
    """Nodes that compute each row of their results from the same row of what they read."""

    def __init__(self, first: Node) -> None:
        self.rows = first.out.shape[-2]
        self.nodes: list[Node] = []
        self.results: set[Tensor] = set()
        self.sliced: dict[Tensor, None] = {}
        """The tensors from outside that a tile reads only its own rows of."""
        self._whole: set[Tensor] = set()

    def add(self, node: Node) -> bool:
        """Take a node in, if it works row by row."""
        if (by_row := _read_by_row(node)) is None or node.out.shape[-2:-1] != (self.rows,):
            return False
        sliced = [x for x in by_row if x not in self.results]
        whole = self._whole | {x for x in node.operands if x not in by_row}
        if any(x.shape[-2] != self.rows or _is_made_in_place(x) for x in sliced):
            return False
        if any(x in self.results or x in self.sliced or x in sliced for x in whole):
            return False
        self.nodes.append(node)
        self.results.add(node.out)
        self.sliced.update(dict.fromkeys(sliced))
        self._whole = whole
        return True


def separate_operands(program: Program, catalog: Catalog, is_large: Callable[[Tensor], bool]) -> None:
    """Give scores their own copy of the queries, which a tile reads a part of, if those may also be keys or values."""
    for node in [node for node in program if isinstance(node, ops.MatMul) and _makes_scores(node, is_large)]:
        if (queries := node.a).uses > 1 or queries is node.b:
            g = Builder(program, catalog, replacing=node)
            node.inputs[0] = own = g.Reshape(queries, shape=queries.shape)
            own.consumers[node] = None
            if queries not in node.inputs:
                del queries.consumers[node]


def grouped(
    nodes: Iterable[Node], is_large: Callable[[Tensor], bool], stands_alone: Callable[[Node], bool]
) -> Iterator[Node | Region]:
    """The nodes in an order that can be executed, with those of each region together."""
    region = None
    for node in nodes:
        inside = [x for x in node.operands if x in region.results] if region else []
        if region and any(map(is_large, inside)) and not stands_alone(node) and region.add(node):
            continue
        opens = isinstance(node, ops.MatMul) and _makes_scores(node, is_large) and not stands_alone(node)
        if region and (inside or opens):
            yield region
            region = None
        if opens and (fresh := Region(node)).add(node):
            region = fresh
        else:
            yield node
    if region:
        yield region


def tile_type(whole: TensorType) -> TensorType:
    """The type of some of a tensor's rows."""
    return whole.with_shape((*whole.shape[:-2], _ROWS, whole.shape[-1]))


def narrow_to_tile(program: Program) -> None:
    """Give a copy of a region's nodes the sizes of a tile."""
    for node in [node for node in program if not is_constant(node)]:
        node.out.type = tile_type(node.out.type)
        if isinstance(node, ops.Reshape):
            node.params = {**node.params, "shape": node.out.shape}
            vars(node).update(node.params)


def _makes_scores(node: ops.MatMul, is_large: Callable[[Tensor], bool]) -> bool:
    """Whether it multiplies two computed tensors into a large one, and larger than they are."""
    computed = not any(x.data is not None or _is_made_in_place(x) for x in (node.a, node.b))
    return computed and is_large(node.out) and sizes.bounds(node.out.size)[1] > sizes.bounds(node.a.size)[1]


def _is_made_in_place(x: Tensor) -> bool:
    """Whether every segment computes it from constants for itself, as it does dequantized weights."""
    return x.producer is not None and is_constant(x.producer)


def _read_by_row(node: Node) -> list[Tensor] | None:
    """The operands whose rows are those of a node's result; `None` if it does not work row by row."""
    if len(node.outputs) > 1 or node.out.rank < 2 or not node.operands:
        return None
    if any(x.type.sparsity or (x.quantization and x.quantization.axis is not None) for x in (*node.operands, node.out)):
        return None
    x = node.operands[0]
    match node:
        case ops.MatMul() if not node.transpose_in0 and node.a is not node.b:
            return [x]
        case ops.Softmax() | ops.LogSoftmax() if node.axis == x.rank - 1:
            return [x]
        case ops.Reduction() if node.keep_dims and node.axes == (x.rank - 1,):
            return [x]
        case ops.Reshape() if x.shape[-2:] == node.out.shape[-2:] and not node.new_shape:
            return [x]
    return [x for x in node.operands if x.rank >= 2 and x.shape[-2] != 1] if isinstance(node, _ELEMENTWISE) else None
