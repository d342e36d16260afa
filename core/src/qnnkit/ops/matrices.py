"""Matrix products, and other sums of products along the last axis."""

from functools import reduce
from typing import Any

import numpy as np

from qnnkit import sizes
from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import NUMBERS, REALS
from qnnkit.ir.opdef import Input, OpDef, OptionalInput, op
from qnnkit.ir.params import UInt
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops import checks
from qnnkit.ops.slices import slice_along


@op("MatMul")
class MatMul(OpDef):
    """a @ b + bias. Either matrix may be transposed first, and the leading axes broadcast."""

    a = Input(NUMBERS, min_rank=2)
    b = Input(NUMBERS, like="a", min_rank=2)
    bias = OptionalInput(NUMBERS, like="a", shape=("columns",))
    transpose_in0: bool = False
    transpose_in1: bool = False

    def infer(self) -> TensorType:
        rows, depth = self.a.shape[:-3:-1] if self.transpose_in0 else self.a.shape[-2:]
        inner, columns = self.b.shape[:-3:-1] if self.transpose_in1 else self.b.shape[-2:]
        self.require_equal(depth, inner, f"'a' has rows of length {depth}, and 'b' has columns of length {inner}.")
        if self.bias:
            checks.same_shape(self, self.bias.shape, (columns,), "the bias and a row of the product")
        return self.a.type.with_shape((*self.broadcast(self.a.shape[:-2], self.b.shape[:-2]), rows, columns))


@op("FullyConnected")
class FullyConnected(OpDef):
    """x @ weights.T + bias, with x read as rows as long as those of the weights."""

    x = Input(NUMBERS, min_rank=1)
    weights = Input(NUMBERS, like="x", shape=("units", "depth"))
    bias = OptionalInput(NUMBERS, like="x", shape=("units",))
    keep_dims: bool = False

    def infer(self) -> TensorType:
        units, depth = self.weights.shape
        if self.keep_dims or self.x.rank == 1 or (self.x.rank == 2 and self.x.shape[1] == depth):
            cause = f"'x' has rows of length {self.x.shape[-1]}, and 'weights' has rows of length {depth}."
            self.require_equal(self.x.shape[-1], depth, cause)
            return self.x.type.with_shape((*self.x.shape[:-1], units))
        return self.x.type.with_shape((checks.divide(self, self.x.size, depth, "the size of 'x'"), units))

    def decompose(self, g: Builder) -> Any:
        rows = g.Reshape(self.x, shape=(sizes.product(self.out.shape[:-1]), self.weights.shape[1]))
        return g.Reshape(g.MatMul(rows, self.weights, self.bias, transpose_in1=True), shape=self.out.shape)


@op("HadamardTransform")
class HadamardTransform(OpDef):
    """x @ H * scale / sqrt(n), where H is Sylvester's matrix of the last axis's size n, a power of two."""

    x = Input(REALS, min_rank=1)
    scale: float = 1.0

    def infer(self) -> TensorType:
        length = self.x.shape[-1]
        self.require(isinstance(length, int) and length.bit_count() == 1, "its last axis must be a fixed power of two.")
        return self.x.type

    def decompose(self, g: Builder) -> Any:
        """H is a Kronecker product of small ones, so it is applied to a few bits of the index at a time."""
        length, rows, y = int(self.x.shape[-1]), sizes.product(self.x.shape[:-1]), self.x
        remaining = length.bit_length() - 1
        while remaining:
            bits = min(remaining, 6)
            block = reduce(np.kron, [np.array([[1, 1], [1, -1]])] * bits)
            y = g.MatMul(g.Reshape(y, shape=(rows, length >> bits, 1 << bits)), g.constant(block, y.dtype))
            y, remaining = g.Transpose(y, perm=(0, 2, 1)), remaining - bits
        return g.ElementWiseMultiply(g.Reshape(y, shape=self.x.shape), self.scale / length**0.5)


@op("Correlation1D")
class Correlation1D(OpDef):
    """The mean over channels of a times b, for each horizontal move of b within `displacement` of `shift`."""

    a = Input(REALS, shape=("batch", "height", "width", "channels"))
    b = Input(REALS, like="a", shape=("batch", "height", "width", "channels"))
    displacement: UInt
    shift: int = 0

    def infer(self) -> TensorType:
        return self.a.type.with_shape((*self.a.shape[:3], 2 * self.displacement + 1))

    def decompose(self, g: Builder) -> Any:
        margin, width = self.displacement + abs(self.shift), self.a.shape[2]
        padded = g.Pad(self.b, pad_amount=((0, 0), (0, 0), (margin, margin), (0, 0)))
        starts = (margin + self.shift + move for move in range(-self.displacement, self.displacement + 1))
        products = (g.ElementWiseMultiply(self.a, slice_along(g, padded, 2, start, start + width)) for start in starts)
        return g.Concat(*(g.ReduceMean(each, axes=[3], keep_dims=True) for each in products))
