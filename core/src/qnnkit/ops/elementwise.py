"""Ops that compute each element on its own."""

from qnnkit.dtypes import NUMBERS
from qnnkit.opdef import Input, OpDef, op
from qnnkit.tensor_type import TensorType


@op("Relu")
class Relu(OpDef):
    """max(x, 0)."""

    x = Input(NUMBERS)


@op("ElementWiseAdd")
class ElementWiseAdd(OpDef):
    """a + b."""

    commutative = True
    a = Input(NUMBERS)
    b = Input(NUMBERS, like="a")

    def infer(self) -> TensorType:
        return self.a.type.with_shape(self.broadcast(self.a.shape, self.b.shape))
