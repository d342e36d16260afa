"""Matrix products, on packed panels."""

from qnnkit import Builder, Tensor, TensorType, ops, sizes
from qnnkit.sizes import Shape
from qnnkit_htp.ir.primitives import arithmetic, dense, elementwise, primitive, read, reshaped, value
from qnnkit_htp.ir.strides import Access
from qnnkit_htp.ir.terms import Read, load
from qnnkit_htp.lowering.declaration import lowers
from qnnkit_htp.lowering.reductions import folded
from qnnkit_htp.native import lib


def packed(g: Builder, matrices: Read, depth_axes: int = 1) -> Tensor:
    """Matrices (..., depth, columns) in panels. Constant ones are packed once, when the graph is prepared."""
    *leading, columns = shape = matrices.access.shape
    count, depth = sizes.product(leading[:-depth_axes]), sizes.product(leading[-depth_axes:])
    out = TensorType(
        (count, sizes.ceil_divide(columns, lib.QK_PANEL_WIDTH), depth, lib.QK_PANEL_WIDTH), matrices.tensor.dtype
    )
    words = (len(shape), *shape, depth_axes, *matrices.access.words)
    result: Tensor = primitive(g, "pack", [matrices.tensor], out, words=words)
    return result


def product(g: Builder, left: Read, right: Read, bias: Tensor | None, shape: Shape) -> Tensor:
    """left (..., rows, depth) @ right (..., depth, columns) + bias, as float32 of `shape`."""
    *left_batch, rows, depth = left.access.shape
    *right_batch, _, columns = right.access.shape
    flat = left.access.reshaped((sizes.product(left_batch) * rows, depth))
    if flat and all(size == 1 for size in right_batch):  # One matrix for every row: the fewer, the larger the blocks.
        access, matrices = flat, Access.dense((1, 1))
    else:
        access = left.access.broadcast_to((*shape[:-2], rows, depth))
        matrices = Access.dense((*right_batch, 1, 1)).broadcast_to((*shape[:-2], 1, 1))
    inputs = [left.tensor, packed(g, right), bias and dense(bias)]
    return arithmetic(
        g, "matmul", inputs, (*access.shape[:-1], columns), shape, (depth, *matrices.words, *access.words)
    )


def _matrices(x: Tensor, *, transposed: bool) -> Read:
    plain = read(x)
    return Read(plain.source, plain.access.permuted((*range(x.rank - 2), -1, -2))) if transposed else plain


@lowers(ops.MatMul, accepts=lambda node: node.a.dtype.is_float, widen=False)
def matmul(g: Builder, node: ops.MatMul) -> Tensor:
    left, right = _matrices(node.a, transposed=node.transpose_in0), _matrices(node.b, transposed=node.transpose_in1)
    return product(g, left, right, node.bias, node.out.shape)


@lowers(ops.FullyConnected, accepts=lambda node: node.x.dtype.is_float, widen=False)
def fully_connected(g: Builder, node: ops.FullyConnected) -> Tensor:
    rows = read(node.x, (sizes.product(node.out.shape[:-1]), node.weights.shape[1]))
    return product(g, rows, _matrices(node.weights, transposed=True), node.bias, node.out.shape)


@lowers(ops.MatMul, accepts=lambda node: node.a.dtype.is_integer)
def integer_matmul(g: Builder, node: ops.MatMul) -> Tensor:
    """Exact and slow: every product is stored, then summed."""
    left, right = _matrices(node.a, transposed=node.transpose_in0), _matrices(node.b, transposed=node.transpose_in1)
    a, b = left.access, right.access
    terms = load(Read(left.source, Access((*a.shape, 1), (*a.strides, 0), a.offset))) * load(
        Read(right.source, Access((*b.shape[:-2], 1, *b.shape[-2:]), (*b.strides[:-2], 0, *b.strides[-2:]), b.offset))
    )
    products = elementwise(g, terms, shape=(*node.out.shape[:-1], a.shape[-1], node.out.shape[-1]))
    sums = reshaped(g, folded(g, products, [products.rank - 2], "SUM"), node.out.shape)
    return elementwise(g, value(sums) + value(node.bias), node.out.type) if node.bias else sums
