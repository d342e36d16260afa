"""Matrix products."""

from typing import Any

from qnnkit import sizes
from qnnkit.builder import Builder
from qnnkit.dtypes import NUMBERS
from qnnkit.opdef import Input, OpDef, OptionalInput, op
from qnnkit.ops import checks
from qnnkit.tensor_type import TensorType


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
