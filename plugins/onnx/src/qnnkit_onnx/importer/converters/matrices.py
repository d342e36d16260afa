"""Matrix products."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from qnnkit import Size, Tensor, sizes
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.registry import converts


@converts("MatMul")
def matmul(g: Emitter, a: Tensor, b: Tensor) -> Tensor:
    require(a.rank and b.rank, "it cannot multiply scalars.")
    if a.rank == 1 or b.rank == 1:
        y = matmul(g, a if a.rank > 1 else g.reshape(a, (1, a.size)), b if b.rank > 1 else g.reshape(b, (b.size, 1)))
        return g.reshape(y, (*y.shape[:-2], *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ())))
    (a, transpose_a), (b, transpose_b) = (_as_stored(g, each) for each in g.agreeing([a, b], skip=2))
    return g.MatMul(a, b, transpose_in0=transpose_a, transpose_in1=transpose_b)  # type: ignore[no-any-return]


def _as_stored(g: Emitter, x: Tensor) -> tuple[Tensor, bool]:
    """A matrix or its transpose, whichever has the stored rows, and which of the two it is."""
    if g.stored(x)[1][-2] == x.rank - 1 and x.shape[-2] != 1:
        return swapped(g, x), True
    return x, False


def swapped(g: Emitter, x: Tensor) -> Tensor:
    """Each matrix transposed."""
    return g.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


@converts("Gemm")
def gemm(
    g: Emitter,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(a.rank and b.rank == 2, "its inputs must be matrices.")
    require(a.dtype.is_float or alpha % 1 == beta % 1 == 0, "for integers, alpha and beta must be whole numbers.")
    a = swapped(g, a) if transA and a.rank > 1 else a
    columns = b.shape[0 if transB else 1]
    c = g.scale(c, beta) if c and beta else None
    if abs(alpha) < 1 and b.data is not None:  # The product could overflow before it is scaled down.
        b, alpha = g.scale(b, alpha), 1.0
    bias = g.reshape(c, (columns,)) if c and alpha == 1 and c.shape in ((columns,), (1, columns)) else None
    rows = g.reshape(
        a, (sizes.product(a.shape[:-1]), g.same(a.shape[-1], b.shape[1 if transB else 0], broadcasts=False))
    )
    y = g.FullyConnected(rows, b, bias) if transB else g.MatMul(rows, b, bias)
    y = g.scale(g.reshape(y, (*a.shape[:-1], columns)), alpha)
    return g.add(y, c) if c and not bias else y


@converts("Einsum")
def einsum(g: Emitter, *operands: Tensor, equation: str) -> Tensor:
    terms, result = _parse(equation.replace(" ", ""), operands)
    x, labels = _diagonal(g, operands[0], terms[0])
    for position, operand in enumerate(operands[1:], 1):
        later = {*result, *"".join(terms[position + 1 :])}
        y, others = _diagonal(g, operand, terms[position])
        x, labels = _contract(
            g, *_summed(g, x, labels, later | {*others}), *_summed(g, y, others, later | {*labels}), later
        )
    x, labels = _summed(g, x, labels, {*result})
    return _arranged(g, x, labels, result)


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[str], str]:
    """A label for each axis of the operands and of the result. The axes under an ellipsis get digits."""
    left, arrow, right = equation.partition("->")
    written = left.split(",")
    require(len(written) == len(operands), f"'{equation}' does not have {len(operands)} operands.")
    hidden = [each.rank - len(term.replace("...", "")) for term, each in zip(written, operands, strict=True)]
    digits = "".join(map(str, range(max(hidden))))
    terms = [term.replace("...", digits[len(digits) - count :]) for term, count in zip(written, hidden, strict=True)]
    counts = Counter("".join(terms))
    implicit = digits + "".join(sorted(label for label in counts if label.isalpha() and counts[label] == 1))
    result = right.replace("...", digits) if arrow else implicit
    fits = all(len(term) == each.rank for term, each in zip(terms, operands, strict=True))
    require(fits and len({*result}) == len(result) and counts.keys() >= {*result}, f"'{equation}' does not fit.")
    return terms, result


def _arranged(g: Emitter, x: Tensor, labels: str, order: str) -> Tensor:
    return g.transpose(x, [labels.index(label) for label in order])


def _diagonal(g: Emitter, x: Tensor, labels: str) -> tuple[Tensor, str]:
    """Leave one axis for each label."""
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        first, second = labels.index(repeated), labels.rindex(repeated)
        others = [axis for axis in range(x.rank) if axis not in (first, second)]
        length = int(g.same(x.shape[first], x.shape[second], broadcasts=False))
        flat = g.reshape(g.transpose(x, [*others, first, second]), [*(x.shape[axis] for axis in others), length**2])
        x = g.take(flat, (np.arange(length) * (length + 1)).tolist(), len(others))
        labels = "".join(labels[axis] for axis in others) + repeated
    return x, labels


def _summed(g: Emitter, x: Tensor, labels: str, kept: set[str]) -> tuple[Tensor, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return g.reduce("ReduceSum", x, axes, keep=False), "".join(label for label in labels if label in kept)


def _contract(g: Emitter, a: Tensor, left: str, b: Tensor, right: str, kept: set[str]) -> tuple[Tensor, str]:
    batch = "".join(label for label in left if label in right and label in kept)
    inner = "".join(label for label in left if label in right and label not in kept)
    rows = "".join(label for label in left if label not in right)
    columns = "".join(label for label in right if label not in left)
    lengths: dict[str, Size] = {}
    for label, size in zip(left + right, a.shape + b.shape, strict=True):
        lengths[label] = g.same(lengths.get(label, 1), size)

    def as_matrices(x: Tensor, labels: str, *groups: str) -> Tensor:
        whole = g.expand(x, tuple(lengths[label] for label in labels))
        shape = [sizes.product(lengths[label] for label in group) for group in (*batch, *groups)]
        return g.reshape(_arranged(g, whole, labels, batch + "".join(groups)), shape)

    multiply = matmul if inner else Emitter.mul
    product = multiply(g, as_matrices(a, left, rows, inner), as_matrices(b, right, inner, columns))
    return g.reshape(product, [lengths[label] for label in batch + rows + columns]), batch + rows + columns
