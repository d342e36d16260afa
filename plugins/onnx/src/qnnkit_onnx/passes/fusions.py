"""Rules that recognise what exporters write in several nodes as one of QNN's ops.

They fire only where nothing else reads the inner tensors or where leaving those in place is harmless.
"""

import math
from typing import Any

import numpy as np

from qnnkit import Builder, Node, Pass, Pattern, Rule, Tensor, ops, rule
from qnnkit.passes import along_last_axis, permuted
from qnnkit_onnx.importer.placeholders import Erf, Length
from qnnkit_onnx.passes.attention import RecogniseAttention

_CONVOLUTIONS = (ops.Conv2d, ops.Conv3d, ops.DepthWiseConv2d)
_WITH_BIAS = (*_CONVOLUTIONS, ops.GroupNorm, ops.TransposeConv2d, ops.TransposeConv3d, ops.MatMul, ops.FullyConnected)
_NORMS = (ops.LayerNorm, ops.RmsNorm)
_NEGLIGIBLE_LENGTH = 1e-10


def _near(x: Tensor, value: float, like: Tensor) -> bool:
    """Whether a constant is a number to its own precision, and leaves the rank of `like` alone."""
    if x.scalar is None or x.rank > like.rank or not x.dtype.is_float:
        return False
    return math.isclose(x.scalar, value, rel_tol=max(float(np.finfo(x.dtype.numpy).eps), 1e-6))


def _producer(x: Tensor) -> Any:
    return x.producer


def _is_vector_for(weights: Tensor, x: Tensor) -> bool:
    """Whether a constant has one value for each index of x's last axis, and no others."""
    fits = 0 < weights.rank <= x.rank and weights.size == weights.shape[-1] == x.shape[-1]
    return fits and weights.data is not None and weights.dtype.is_float


def _vector(g: Builder, values: Any, like: Tensor) -> Tensor:
    return g.constant(np.asarray(values).reshape(-1).astype(like.dtype.numpy, copy=False), name=like.name)


def _over_axes(g: Builder, op_type: str, x: Tensor, axes: tuple[int, ...], **params: Any) -> Any:
    """A norm over any axes, on the last one."""
    params |= {"axis": -1} if op_type == "L2Norm" else {"axes": [-1]}
    return along_last_axis(g, x, axes, lambda rows: g.op(op_type, rows, **params))


def _divided_by_root(g: Pattern, x: Tensor, square: Any) -> list[Any]:
    """The forms of x / sqrt(square)."""
    roots = _roots(g, square)
    inverses = [*(g.ElementWiseDivide(1.0, root) for root in roots), g.ElementWisePower(square, -0.5)]
    return [*(g.ElementWiseDivide(x, root) for root in roots), *(g.ElementWiseMultiply(x, each) for each in inverses)]


def _roots(g: Pattern, square: Any) -> list[Any]:
    return [g.ElementWiseSquareRoot(square), g.ElementWisePower(square, 0.5)]


@rule(Pass.EARLY)
class RecogniseGelu(Rule):
    """x * (1 + erf(x / sqrt(2))) / 2, however the three factors are grouped."""

    def match(self, g: Pattern, x: Tensor, root: Tensor, inverse_root: Tensor) -> Any:
        mul = g.ElementWiseMultiply
        gates = [
            g.ElementWiseAdd(g.op(Erf, each), 1.0) for each in (g.ElementWiseDivide(x, root), mul(x, inverse_root))
        ]
        groupings = [(mul(mul(x, gate), 0.5), mul(mul(x, 0.5), gate), mul(x, mul(gate, 0.5))) for gate in gates]
        return [*groupings[0], *groupings[1], *(g.ElementWiseDivide(mul(x, gate), 2.0) for gate in gates)]

    def constraint(self, x: Tensor, out: Tensor, root: Tensor | None = None, inverse_root: Any = None) -> bool:
        return out.type == x.type and (_near(root, 2**0.5, x) if root else _near(inverse_root, 0.5**0.5, x))

    def replace(self, g: Builder, x: Tensor) -> Any:
        return g.Gelu(x)


@rule(Pass.EARLY)
class RecogniseRmsNorm(Rule):
    """x / sqrt(mean(x * x) + epsilon)."""

    def match(self, g: Pattern, x: Tensor, epsilon: Tensor) -> Any:
        mean = g.capture("mean", g.ReduceMean(g.ElementWiseMultiply(x, x), keep_dims=True))
        return _divided_by_root(g, x, g.ElementWiseAdd(mean, epsilon))

    def constraint(self, x: Tensor, epsilon: Tensor, out: Tensor) -> bool:
        return epsilon.scalar is not None and epsilon.scalar >= 0 and out.type == x.type

    def replace(self, g: Builder, x: Tensor, epsilon: Tensor, mean: Tensor) -> Any:
        axes = _producer(mean).axes
        if (centred := _uncentred(x, axes)) is not None:
            return _over_axes(g, "LayerNorm", centred, axes, epsilon=epsilon.scalar)
        return _over_axes(g, "RmsNorm", x, axes, epsilon=epsilon.scalar)


def _uncentred(x: Tensor, axes: tuple[int, ...]) -> Tensor | None:
    """The tensor from which x subtracts its mean: an RmsNorm of x is a LayerNorm of that."""
    if not isinstance(x.producer, ops.ElementWiseSubtract):
        return None
    whole, mean = x.producer.a, x.producer.b.producer
    centred = isinstance(mean, ops.ReduceMean) and mean.x is whole and mean.axes == axes and mean.keep_dims
    return whole if centred else None


@rule(Pass.EARLY)
class RecogniseL2Norm(Rule):
    """x / max(length(x), epsilon), or with an epsilon so small that adding it comes to the same."""

    def match(self, g: Pattern, x: Tensor, floor: Tensor, added: Tensor) -> Any:
        lengths = [g.capture("sums", g.op(Length, x))]
        for base in (x, g.ElementWiseAbs(x)):
            lengths += _roots(g, g.capture("sums", g.ReduceSum(g.ElementWiseMultiply(base, base), keep_dims=True)))
        lengths += [
            bound
            for length in lengths
            for bound in (
                g.ElementWiseMaximum(length, floor),
                g.ElementWiseAdd(length, added),
                g.capture("clipped", g.ReluMinMax(length)),
            )
        ]
        return [g.ElementWiseDivide(x, divisor) for each in lengths for divisor in (each, g.Tile(each))]

    def constraint(self, x: Tensor, out: Tensor, floor: Any = None, added: Any = None, clipped: Any = None) -> bool:
        if clipped:  # A Clip with no upper bound.
            clip = _producer(clipped)
            return bool(clip.min_value >= 0 and clip.max_value >= np.finfo(x.dtype.numpy).max and out.type == x.type)
        if bound := floor or added:
            highest = _NEGLIGIBLE_LENGTH if added else math.inf
            return bound.scalar is not None and 0 <= bound.scalar <= highest and out.type == x.type
        return out.type == x.type

    def replace(
        self, g: Builder, x: Tensor, sums: Tensor, floor: Any = None, added: Any = None, clipped: Any = None
    ) -> Any:
        bound = floor or added
        epsilon = _producer(clipped).min_value if clipped else bound.scalar if bound else 0.0
        return _over_axes(g, "L2Norm", x, _producer(sums).axes, epsilon=epsilon)


@rule(Pass.EARLY)
class ScaleIntoNorm(Rule):
    """The product of a plain norm and a constant vector is that norm with a gamma."""

    def match(self, g: Pattern, x: Tensor, gamma: Tensor) -> Any:
        return [
            g.ElementWiseMultiply(g.capture("y", each), gamma) for each in (g.op(_NORMS, x, axes=[-1]), g.GroupNorm(x))
        ]

    def constraint(self, y: Tensor, gamma: Tensor) -> bool:
        return y.uses == 1 and _is_vector_for(gamma, y)

    def replace(self, g: Builder, x: Tensor, y: Tensor, gamma: Tensor) -> Any:
        return g.like(_producer(y), x, _vector(g, gamma.data, gamma))


@rule(Pass.EARLY)
class AddIntoBias(Rule):
    """A constant vector added to a product, a convolution or a norm without a bias becomes its bias."""

    def match(self, g: Pattern, x: Tensor, weights: Tensor, bias: Tensor) -> Any:
        bare = [g.op(_WITH_BIAS, x, weights), g.op(_NORMS, x, weights, axes=[-1])]
        return [g.ElementWiseAdd(g.capture("y", each), bias) for each in bare]

    def constraint(self, y: Tensor, bias: Tensor) -> bool:
        return y.uses == 1 and _is_vector_for(bias, y)

    def replace(self, g: Builder, x: Tensor, weights: Tensor, y: Tensor, bias: Tensor) -> Any:
        return g.like(_producer(y), x, weights, _vector(g, bias.data, bias))


@rule(Pass.EARLY)
class ScaleIntoConvolution(Rule):
    """A batch norm after a convolution, whole or as a product by a vector, scales its filters and its bias."""

    def match(self, g: Pattern, x: Tensor, taps: Tensor, bias: Tensor, scale: Tensor, shift: Tensor) -> Any:
        y = g.capture("y", g.op(_CONVOLUTIONS, x, taps, bias))
        return [g.Batchnorm(y, scale, shift), g.ElementWiseMultiply(y, scale)]

    def constraint(self, y: Tensor, taps: Tensor, bias: Tensor | None, scale: Tensor, shift: Any = None) -> bool:
        constant = all(each.data is not None for each in (taps, bias, shift) if each)
        return y.uses == 1 and constant and _is_vector_for(scale, y)

    def replace(self, g: Builder, x: Tensor, y: Tensor, taps: Any, bias: Any, scale: Any, shift: Any = None) -> Any:
        factors = scale.data.reshape(-1)
        offsets = (bias.data * factors.astype(np.float64) if bias else 0) + (shift.data if shift else 0)
        scaled = g.constant(taps.data * factors, name=taps.name)
        return g.like(_producer(y), x, scaled, _vector(g, offsets, bias or shift) if bias or shift else None)


@rule(Pass.EARLY)
class PadIntoConvolution(Rule):
    """Zeros added around an image are its convolution's own padding."""

    def match(self, g: Pattern, x: Tensor, taps: Tensor, bias: Tensor) -> Any:
        padded = g.capture("padded", g.Pad(x, scheme="CONSTANT", pad_constant_value=0))
        return [g.op(_CONVOLUTIONS, each, taps, bias) for each in (padded, g.Transpose(padded))]

    def constraint(self, node: Node, padded: Tensor) -> bool:
        amounts = permuted(_producer(padded).pad_amount, self._perm(node))
        return amounts[0] == amounts[-1] == (0, 0) and all(isinstance(each, int) for pair in amounts for each in pair)

    def replace(self, g: Builder, node: Node, x: Tensor, padded: Tensor, taps: Tensor, bias: Tensor | None) -> Any:
        perm = self._perm(node)
        pairs = zip(permuted(_producer(padded).pad_amount, perm)[1:-1], node.params["pad_amount"], strict=True)
        image = x if node.inputs[0] is padded else g.Transpose(x, perm=perm)
        return g.like(node, image, taps, bias, pad_amount=[(a + c, b + d) for (a, b), (c, d) in pairs])

    @staticmethod
    def _perm(node: Node) -> Any:
        return _producer(node.operands[0]).params.get("perm", range(node.out.rank))


FUSIONS: list[type[Rule]] = [
    RecogniseGelu,
    RecogniseRmsNorm,
    RecogniseL2Norm,
    RecogniseAttention,
    ScaleIntoNorm,
    AddIntoBias,
    ScaleIntoConvolution,
    PadIntoConvolution,
]
