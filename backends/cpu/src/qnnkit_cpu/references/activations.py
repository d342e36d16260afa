"""Activation functions."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from qnnkit import Array, ops, reference
from qnnkit.extend import Entries

_LOWEST_KNOT, _HIGHEST_KNOT, _KNOTS_PER_UNIT, _TAYLOR_TERMS = -15, 9, 64, 7


@reference(ops.Relu)
def relu(x: Array | Entries) -> Array | Entries:
    return Entries(x.indices, np.maximum(x.values, 0)) if isinstance(x, Entries) else np.maximum(x, 0)


@reference(ops.ReluMinMax)
def relu_min_max(x: Array, *, interval: tuple[float, float]) -> Array:
    return np.clip(x, *interval)


@reference(ops.Sigmoid)
def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@reference(ops.Tanh)
def tanh(x: Array) -> Array:
    return np.tanh(x)


@reference(ops.Gelu)
def gelu(x: Array) -> Array:
    return x * _normal_distribution(x)


@reference(ops.Elu)
def elu(x: Array, alpha: float) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(x))


@reference(ops.HardSwish)
def hard_swish(x: Array) -> Array:
    return x * np.clip(x + 3, 0, 6) / 6


@reference(ops.ElementWiseSoftplus)
def softplus(x: Array, beta: float, threshold: float) -> Array:
    return np.where((threshold >= 0) & (beta * x > threshold), x, np.logaddexp(0, beta * x) / beta)


@reference(ops.Prelu)
def prelu(x: Array, slope: Array) -> Array:
    return np.where(x < 0, slope * x, x)


@reference(ops.ElementWiseNeuron)
def neuron(x: Array, operation: ops.NeuronOperation, *, node: ops.ElementWiseNeuron) -> Array:
    def given(**defaults: float) -> list[float]:
        return [default if node.params[name] is None else node.params[name] for name, default in defaults.items()]

    if operation is ops.NeuronOperation.HARD_SIGMOID:
        alpha, beta = given(alpha=0.2, beta=0.5)
        return np.clip(alpha * x + beta, 0, 1)
    formulas: dict[str, Callable[[Array], Array]] = {
        "ELU": lambda x: elu(x, *given(alpha=1)),
        "GELU": gelu,
        "HARD_SWISH": hard_swish,
        "RELU": relu,
        "RELU_MIN_MAX": lambda x: np.clip(x, node.min_value, node.max_value),
        "SIGMOID": sigmoid,
        "SOFTPLUS": lambda x: softplus(x, *given(beta=1, threshold=-1)),
        "TANH": tanh,
    }
    return formulas[operation.name](x)


def _normal_distribution(x: Array) -> Array:
    """(1 + erf(x / sqrt(2))) / 2, by a Taylor series about the nearest knot: numpy has no erf."""
    inside = np.clip(np.nan_to_num(x), _LOWEST_KNOT, _HIGHEST_KNOT)
    knot = np.rint((inside - _LOWEST_KNOT) * _KNOTS_PER_UNIT).astype(np.intp)
    distance = inside - (_LOWEST_KNOT + knot / _KNOTS_PER_UNIT)
    total = np.zeros_like(inside)
    for coefficients in reversed(_taylor_coefficients()):
        total = total * distance + coefficients[knot]
    return np.where(x < _LOWEST_KNOT, 0, total)


@cache
def _taylor_coefficients() -> list[Array]:
    """The n-th derivative of the density is the density times a Hermite polynomial of -x."""
    knots = np.arange(_LOWEST_KNOT * _KNOTS_PER_UNIT, _HIGHEST_KNOT * _KNOTS_PER_UNIT + 1) / _KNOTS_PER_UNIT
    density = np.exp(-knots * knots / 2) / math.sqrt(2 * math.pi)
    hermite = np.polynomial.hermite_e.hermevander(-knots, _TAYLOR_TERMS - 1).T
    values = np.array([math.erfc(-knot / math.sqrt(2)) / 2 for knot in knots])
    return [values, *(density * row / math.factorial(n + 1) for n, row in enumerate(hermite))]
