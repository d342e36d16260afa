"""Resize, one axis at a time: gathers of whole slices, blended. With fixed sizes, indices and weights are constants."""

from qnnkit import Builder, Size, Tensor, ops, sizes
from qnnkit_htp.ir.primitives import elementwise, value
from qnnkit_htp.ir.terms import REAL, Term, constant, position, select
from qnnkit_htp.lowering.declaration import lowers
from qnnkit_htp.lowering.indexing import take_along


@lowers(ops.Resize, widen=False)
def resize(g: Builder, node: ops.Resize) -> Tensor:
    y = node.x
    for axis in reversed(range(1, y.rank - 1)):  # The short slices first, while an enlarged image is still small.
        old, new = y.shape[axis], node.out.shape[axis]
        if old == new:
            continue
        source = _source(node.transformation_mode, old, new)
        if node.interpolation_mode is ops.InterpolationMode.NEAREST:
            y = take_along(g, y, axis, _nearest(node.nearest_mode, *source), new)
        else:
            y = _interpolated(g, node, y, axis, *source)
    return y


def _source(mode: ops.TransformationMode, old: Size, new: Size) -> tuple[Term, Size]:
    """Where each output lies in the input, as a fraction of integers, so that ties are exact."""
    target = position((new,), 0)
    if mode is ops.TransformationMode.ASYMMETRIC:
        return target * old, new
    if mode is ops.TransformationMode.ALIGN_CORNERS:
        return target * (old - 1), sizes.maximum(new - 1, 1)
    numerator = target * (2 * old) + (old - new)
    return numerator if mode is ops.TransformationMode.HALF_PIXEL else numerator * sizes.minimum(new - 1, 1), 2 * new


def _nearest(mode: ops.NearestMode, numerator: Term, denominator: Size) -> Term:
    lift = {
        "FLOOR": 0,
        "ROUND_PREFER_FLOOR": denominator - 1,
        "ROUND_PREFER_CEIL": denominator,
        "CEIL": 2 * denominator - 1,
    }
    return (numerator * 2 + lift[mode.name]) / (2 * denominator)


def _interpolated(g: Builder, node: ops.Resize, x: Tensor, axis: int, numerator: Term, denominator: Size) -> Tensor:
    count = node.out.shape[axis]
    below = (numerator + denominator) / denominator - 1  # Division truncates, and a source can be down to -1/2.
    fraction = value(elementwise(g, (numerator - below * denominator).to(REAL) / denominator, REAL, (count,)))
    linear = node.interpolation_mode is ops.InterpolationMode.LINEAR
    weights = {}
    for tap in (0, 1) if linear else (-1, 0, 1, 2):
        distance = abs(fraction - tap)
        weight = 1 - distance if linear else _cubic(distance, node.cubic_coeff, near=tap in (0, 1))
        if node.exclude_outside:
            weight = select((below + tap >= 0) & (below + tap < x.shape[axis]), weight, 0.0)
        weights[tap] = value(elementwise(g, weight, REAL, (count,)))
    total = sum(weights.values(), constant(0)) if node.exclude_outside else 1.0
    spread, terms = (count, *[1] * (x.rank - 1 - axis)), []
    for tap, weight in weights.items():
        share = elementwise(g, weight / total, REAL, (count,))
        terms.append(value(take_along(g, x, axis, below + tap, count)) * value(share, spread))
    return elementwise(g, sum(terms[1:], terms[0]), REAL, (*x.shape[:axis], count, *x.shape[axis + 1 :]))


def _cubic(distance: Term, a: float, *, near: bool) -> Term:
    if near:
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return a * (((distance - 5) * distance + 8) * distance - 4)
