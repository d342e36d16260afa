"""Matrix products, on packed panels."""

from qnnkit import Builder, OpDef, Tensor, TensorType, ops, sizes
from qnnkit.sizes import Shape
from qnnkit_htp.ir.parameters import MatMulParameters, space
from qnnkit_htp.ir.primitives import arithmetic, dense, elementwise, primitive, read, reshaped, value
from qnnkit_htp.ir.strides import Access
from qnnkit_htp.ir.terms import Read, load
from qnnkit_htp.lowering.declaration import lowers
from qnnkit_htp.lowering.reductions import folded
from qnnkit_htp.native import lib


def packed(g: Builder, matrices: Read, k_axes: int = 1) -> Tensor:
    """Matrices (..., K, columns) in panels. Constant ones are packed once, when the graph is prepared."""
    *leading, columns = shape = matrices.access.shape
    count, k = sizes.product(leading[:-k_axes]), sizes.product(leading[-k_axes:])
    panels = sizes.ceil_divide(columns, lib.QK_PANEL_WIDTH)
    out = TensorType((count, panels, k, lib.QK_PANEL_WIDTH), matrices.tensor.dtype)
    result: Tensor = primitive(g, "pack", [matrices.tensor], out, parameters=(space(shape), k_axes, matrices.access))
    return result


def gemm_layout(a: Access, b: Shape, out: Shape) -> tuple[Shape, MatMulParameters]:
    """The space (..., rows, columns) and the parameters of A (..., rows, K) @ B (..., K, columns)."""
    (*a_batch, rows, k), (*b_batch, _, columns) = a.shape, b
    flat = a.reshaped((sizes.product(a_batch) * rows, k))
    if flat and all(size == 1 for size in b_batch):  # One matrix for every row: the fewer, the larger the blocks.
        a, b_matrices = flat, Access.dense((1, 1))
    else:
        a = a.broadcast_to((*out[:-2], rows, k))
        b_matrices = Access.dense((*b_batch, 1, 1)).broadcast_to((*out[:-2], 1, 1))
    return (*a.shape[:-1], columns), MatMulParameters(k, b_matrices, a)


def gemm(g: Builder, a: Read, b: Read, bias: Tensor | None, shape: Shape) -> Tensor:
    """A (..., rows, K) @ B (..., K, columns) + bias, as float32 of `shape`."""
    over, parameters = gemm_layout(a.access, b.access.shape, shape)
    return arithmetic(g, "matmul", [a.tensor, packed(g, b), bias and dense(bias)], over, shape, parameters)


def _matrices(x: Tensor, *, transposed: bool) -> Read:
    plain = read(x)
    return Read(plain.source, plain.access.permuted((*range(x.rank - 2), -1, -2))) if transposed else plain


def gemm_operands(node: OpDef) -> tuple[Read, Read]:
    """A and B of a MatMul, a FullyConnected or a pointwise convolution."""
    if isinstance(node, ops.MatMul):
        return _matrices(node.a, transposed=node.transpose_in0), _matrices(node.b, transposed=node.transpose_in1)
    x, weights = node.operands[:2]
    b = (
        _matrices(weights, transposed=True)
        if isinstance(node, ops.FullyConnected)
        else read(weights, weights.shape[-2:])
    )
    return read(x, (sizes.product(node.out.shape[:-1]), b.access.shape[0])), b


@lowers(ops.MatMul, accepts=lambda node: node.a.dtype.is_float, widen=False)
def matmul(g: Builder, node: ops.MatMul) -> Tensor:
    return gemm(g, *gemm_operands(node), node.bias, node.out.shape)


@lowers(ops.FullyConnected, accepts=lambda node: node.x.dtype.is_float, widen=False)
def fully_connected(g: Builder, node: ops.FullyConnected) -> Tensor:
    return gemm(g, *gemm_operands(node), node.bias, node.out.shape)


@lowers(ops.MatMul, accepts=lambda node: node.a.dtype.is_integer)
def integer_matmul(g: Builder, node: ops.MatMul) -> Tensor:
    """Exact and slow: every product is stored, then summed."""
    left, right = gemm_operands(node)
    a, b = left.access, right.access
    terms = load(Read(left.source, Access((*a.shape, 1), (*a.strides, 0), a.offset))) * load(
        Read(right.source, Access((*b.shape[:-2], 1, *b.shape[-2:]), (*b.strides[:-2], 0, *b.strides[-2:]), b.offset))
    )
    products = elementwise(g, terms, shape=(*node.out.shape[:-1], a.shape[-1], node.out.shape[-1]))
    sums = reshaped(g, folded(g, products, [products.rank - 2], "SUM"), node.out.shape)
    return elementwise(g, value(sums) + value(node.bias), node.out.type) if node.bias else sums
