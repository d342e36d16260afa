"""Ops that compute each element on its own."""

import numpy as np

from qnnkit import ops, reference
from qnnkit.dtypes import Array


@reference(ops.Relu)
def relu(x: Array) -> Array:
    return np.maximum(x, 0)


@reference(ops.ElementWiseAdd)
def add(a: Array, b: Array) -> Array:
    return a + b
