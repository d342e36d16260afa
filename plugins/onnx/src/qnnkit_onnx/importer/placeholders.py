"""ONNX ops that QNN lacks, kept whole until the fusions have looked for them and then decomposed."""

from functools import reduce
from typing import Any

from qnnkit import FLOATS, Builder, Input, OpDef, Pass, TensorType, op, sizes
from qnnkit.passes import rule_for

_FLOAT16_RANGE = {"min_value": 2.0**-14, "max_value": 2.0**15}
_ERF_IS_ONE = 4.0
# A weighted least-squares fit of atanh(erf(x)) / x in powers of (x / 4) ** 2, highest first.
_ERF_COEFFICIENTS = (2.66693796, -6.27648076, 5.87941459, -2.56294897, -0.0472021205, 1.6442477, 1.12837971)


class Placeholder(OpDef):
    """No backend ever sees one."""

    x = Input(FLOATS)


@op("onnx::Erf")
class Erf(Placeholder):
    """The error function, as the tanh of an odd polynomial: within 2e-7, and with no cancellation near zero."""

    def decompose(self, g: Builder) -> Any:
        x = g.ReluMinMax(self.x, min_value=-_ERF_IS_ONE, max_value=_ERF_IS_ONE)
        square = g.ElementWiseMultiply(g.ElementWiseMultiply(x, x), _ERF_IS_ONE**-2)
        factor = reduce(lambda total, c: g.ElementWiseAdd(g.ElementWiseMultiply(square, total), c), _ERF_COEFFICIENTS)
        return g.Tanh(g.ElementWiseMultiply(x, factor))


@op("onnx::Length")
class Length(Placeholder):
    """The Euclidean length along axes. Dividing by the largest element keeps the squares inside float16's range."""

    axes: tuple[int, ...]
    keep_dims: bool = True

    def infer(self) -> TensorType:
        return self.x.type.with_shape(tuple(1 if axis in self.axes else n for axis, n in enumerate(self.x.shape)))

    def decompose(self, g: Builder) -> Any:
        unit = g.ReluMinMax(g.ReduceMax(g.ElementWiseAbs(self.x), **self.params), **_FLOAT16_RANGE)
        ratios = g.ElementWiseDivide(self.x, unit)
        squares = g.ElementWiseMultiply(ratios, ratios)
        count = sizes.product(self.x.shape[axis] for axis in self.axes)
        if isinstance(count, int) and count > _FLOAT16_RANGE["max_value"]:  # Even a sum of ones could overflow.
            root_mean = g.ElementWiseSquareRoot(g.ReduceMean(squares, **self.params))
            return g.ElementWiseMultiply(g.ElementWiseMultiply(root_mean, count**0.5), unit)
        return g.ElementWiseMultiply(g.ElementWiseSquareRoot(g.ReduceSum(squares, **self.params)), unit)


@rule_for(Placeholder, priority=Pass.MIDDLE)
def decompose_placeholder(g: Builder, node: Placeholder) -> Any:
    """What no fusion has taken up becomes standard ops."""
    return node.decompose(g)
