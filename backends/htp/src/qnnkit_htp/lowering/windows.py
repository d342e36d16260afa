"""Convolution and pooling."""

from collections.abc import Sequence

from qnnkit import Builder, Tensor, ops, sizes
from qnnkit.extend import Window
from qnnkit.sizes import Shape
from qnnkit_htp.ir.parameters import Geometry, Mode
from qnnkit_htp.ir.primitives import arithmetic, dense, elementwise, read, value
from qnnkit_htp.ir.terms import REAL, Read
from qnnkit_htp.lowering.declaration import lowers
from qnnkit_htp.lowering.matrices import gemm, gemm_operands, packed
from qnnkit_htp.native import lib


def pixels(shape: Shape) -> Shape:
    """An image's shape as (pixels, channels)."""
    return sizes.product(shape[:-1]), shape[-1]


def is_pointwise(node: ops.Convolution) -> bool:
    """Whether a convolution is a GEMM of its input as it lies."""
    return node.groups == 1 and all(window == Window(1, 1, window.dilation) for window in node.windows)


def is_depthwise(node: ops.Convolution) -> bool:
    """Whether each output channel comes from the input channel of its own number."""
    return node.filter.shape[-2:] == (1, node.groups)


def pool_mode(node: ops.Pool) -> str:
    """Which of qnnkit_plan.h's QK_WINDOW modes a pool is."""
    return {None: "MAX", False: "MEAN", True: "MEAN_WITH_PADDING"}[node.params.get("count_pad_for_edges")]


@lowers(ops.Convolution, widen=False)
def convolution(g: Builder, node: ops.Convolution) -> Tensor:
    *taps, depth, channels = node.filter.shape
    x, shape, groups = node.x, node.out.shape, node.groups
    if is_pointwise(node):
        return gemm(g, *gemm_operands(node), node.bias, shape)
    geometry, bias = Geometry.of(x.shape, shape, node.windows), node.bias and dense(node.bias)
    # Groups narrower than a panel would leave most of a matrix product's lanes idle.
    if channels == depth * groups and (depth == 1 or (depth in (2, 4, 8) and channels % lib.QK_PANEL_WIDTH == 0)):
        mode = Mode("WINDOW", "WEIGHTED" if depth == 1 else "GROUPED")
        return arithmetic(g, "window", [dense(x), dense(node.filter), bias], pixels(shape), shape, (geometry, mode))
    filters = read(node.filter, (*taps, depth, groups, channels // groups))
    by_group = filters.access.permuted((-2, *range(len(taps) + 1), -1))
    inputs = [dense(x), packed(g, Read(filters.source, by_group), len(taps) + 1), bias]
    return arithmetic(g, "conv", inputs, pixels(shape), shape, (geometry, groups))


def pooled(g: Builder, x: Tensor, windows: Sequence[Window], shape: Shape, mode: str) -> Tensor:
    """One of qnnkit_plan.h's QK_WINDOW modes over x, as float32 of `shape`."""
    parameters = (Geometry.of(x.shape, shape, windows), Mode("WINDOW", mode))
    return arithmetic(g, "window", [dense(x), None, None], pixels(shape), shape, parameters)


def _float32_holds_it(node: ops.Pool) -> bool:
    return not isinstance(node, ops.L2Pool2d) and (node.x.dtype.is_float or node.x.dtype.bits <= 16)


@lowers(ops.Pool, accepts=_float32_holds_it, widen=False)
def pool(g: Builder, node: ops.Pool) -> Tensor:
    x = node.x if node.x.dtype.is_float else elementwise(g, value(node.x), node.x.type.with_dtype(REAL))
    return pooled(g, x, node.windows, node.out.shape, pool_mode(node))
