"""Takes sparse tensors apart into dense indices and values, so that no rule or kernel ever meets one."""

from functools import partial
from typing import Any

from qnnkit import Builder, DType, Input, Node, OpDef, Size, Tensor, TensorType, op, ops
from qnnkit.extend import Catalog, Program, slice_along
from qnnkit.passes import replace_node, unsupported
from qnnkit_htp.ir.sparse_ops import CoalesceEntries, ConvolveEntries, IsFirstEntry


@op("Htp::Entries")
class _Entries(OpDef):
    """Stands for a sparse tensor until its readers have been replaced too."""

    indices = Input()
    values = Input()
    whole: TensorType

    def infer(self) -> TensorType:
        return self.whole


def is_sparse(node: Node) -> bool:
    """Whether a node reads or makes a sparse tensor."""
    return isinstance(node, ops.CreateSparse) or any(tensor.type.sparsity for tensor in node.operands)


def take_apart(program: Program, catalog: Catalog) -> None:
    """Replace every node that reads or makes a sparse tensor."""
    program.remove_unused(program)
    for node in [node for node in program if is_sparse(node)]:
        replace_node(program, catalog, node, partial(_replacement, node=node), "the removal of sparse tensors")


def _parts(x: Tensor) -> tuple[Tensor, Tensor]:
    assert isinstance(x.producer, _Entries)
    return x.producer.indices, x.producer.values


def _replacement(g: Builder, node: Any) -> Any:
    if node.out.type.sparsity:
        return g.op(_Entries, *_entries_of_result(g, node), whole=node.out.type)
    indices, values = _parts(node.x)
    if isinstance(node, ops.GetSparseIndices):
        return g.Cast(indices, dtype=node.dtype)
    if isinstance(node, ops.GetSparseValues):
        return values
    return g.ScatterNd(g.ConstantOfShape(shape=node.out.shape, dtype=values.dtype), indices, values, reduction="ADD")


def _entries_of_result(g: Builder, node: Node) -> Any:
    if isinstance(node, ops.CreateSparse):
        return g.op(CoalesceEntries, *node.inputs, **node.params)
    if isinstance(node, ops.ElementWiseAdd):
        both = (g.Concat(*pair, axis=0) for pair in zip(_parts(node.a), _parts(node.b), strict=True))
        return g.op(CoalesceEntries, *both, shape=node.out.shape)
    indices, values = _parts(node.operands[0])
    if isinstance(node, ops.Relu | ops.Quantize | ops.Dequantize):
        return indices, g.like(node, values)
    if isinstance(node, ops.Batchnorm):
        first = g.ExpandDims(g.op(IsFirstEntry, indices, shape=node.out.shape), axes=range(1, values.rank))
        return indices, g.ElementWiseSelect(first, g.Batchnorm(values, node.weights, node.bias), 0.0)
    if not isinstance(node, ops.Convolution):
        raise unsupported(node, "htp")
    assert node.out.type.sparsity
    params = {name: getattr(node, name) for name in ("windows", "groups", "keeps_sites")}
    params |= {"sites": node.out.shape[:-1], "count": node.out.type.sparsity.count}
    return g.op(ConvolveEntries, *_by_pixel(g, indices, values, node.x.shape[-1]), node.filter, node.bias, **params)


def _by_pixel(g: Builder, indices: Tensor, values: Tensor, channels: Size) -> tuple[Tensor, Tensor]:
    """Entries that hold a single channel, or several pixels, as entries that hold one pixel."""
    if values.rank == 1:
        channel = g.Reshape(slice_along(g, indices, 1, indices.shape[1] - 1, indices.shape[1]), shape=(values.size, 1))
        zeros = g.ConstantOfShape(shape=(values.size, channels), dtype=values.dtype)
        pixels = g.ScatterElements(zeros, channel, g.ExpandDims(values, axis=1), axis=1)
        return slice_along(g, indices, 1, 0, indices.shape[1] - 1), pixels
    while values.rank > 2:
        count, length, *inner = values.shape
        ones = g.ConstantOfShape(shape=(count, length, 1), value=1, dtype=DType.INT64)
        repeated = g.Tile(g.ExpandDims(indices, axis=1), multiples=(1, length, 1))
        longer = g.Concat(repeated, g.CumulativeSum(ones, axis=1, exclusive=True))
        indices = g.Reshape(longer, shape=(count * length, longer.shape[2]))
        values = g.Reshape(values, shape=(count * length, *inner))
    return indices, values
