"""Gives a graph's inputs and outputs types that the library takes. Their bytes stay the same."""

from qnnkit import REALS, Builder, DType, Quantization, Tensor, TensorType, ops, sizes
from qnnkit.extend import Catalog, Program

_HIGHEST_RANK, _HIGHEST_RANK_TO_CAST = 5, 4
_AS_FIXED_POINT = {DType.INT8: DType.SFIXED8, DType.UINT16: DType.UFIXED16}
_STORAGE_TYPES = (DType.INT8, DType.UINT8, DType.INT16, DType.UINT16)


def fit_edges(program: Program, catalog: Catalog) -> None:
    """Merge the leading axes of a high rank, and declare as fixed-point the integers that are so, or cannot be cast."""
    g = Builder(program, catalog)
    for name, old in list(program.outputs.items()):
        if (sent := _sent(old.type, _stored(old))) != old.type:
            program.set_output(name, _as(g, old, sent))
    for name, old in list(program.inputs.items()):
        casts = {node.out.type if isinstance(node, ops.Cast) else None for node in old.consumers}
        if old.uses and (sent := _sent(old.type, casts.pop() if len(casts) == 1 else None)) != old.type:
            first = Builder(program, catalog, replacing=program.after(None))
            program.inputs[name] = Tensor(program, name, sent)
            program.redirect(old, _as(first, program.inputs[name], old.type))
    for node in list(program):  # Casts to the integers of an edge's own encoding and back.
        source = node.x.producer.x if isinstance(node, ops.Cast) and isinstance(node.x.producer, ops.Cast) else None
        if source and source.type == node.out.type and source.dtype.numpy == node.operands[0].dtype.numpy:
            program.redirect(node.out, source)


def _stored(x: Tensor) -> TensorType | None:
    return x.producer.x.type if isinstance(x.producer, ops.Cast) else None


def _sent(edge: TensorType, encoded: TensorType | None) -> TensorType:
    """`encoded` is the type that the edge is cast to or from, if any."""
    highest = _HIGHEST_RANK if edge.dtype in (*REALS, DType.INT32) else _HIGHEST_RANK_TO_CAST
    if edge.dtype in _STORAGE_TYPES and encoded and encoded.quantization and encoded.dtype.numpy == edge.dtype.numpy:
        edge = encoded
    elif edge.dtype in _AS_FIXED_POINT:
        edge = edge.with_dtype(_AS_FIXED_POINT[edge.dtype], Quantization(1.0))
    merged = edge.rank - highest + 1
    if merged > 1 and not (edge.quantization and edge.quantization.axis is not None):
        return edge.with_shape((sizes.product(edge.shape[:merged]), *edge.shape[merged:]))
    return edge


def _as(g: Builder, x: Tensor, wanted: TensorType) -> Tensor:
    if x.rank > wanted.rank:
        x = g.Reshape(x, shape=wanted.shape)
    if x.dtype is not wanted.dtype:
        x = g.Cast(x, dtype=wanted.dtype, quantization=wanted.quantization)
    return x if x.shape == wanted.shape else g.Reshape(x, shape=wanted.shape)
