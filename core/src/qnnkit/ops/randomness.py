"""Random numbers."""

import struct
import zlib

from qnnkit.dtypes import FLOATS, INTEGERS, REALS, DType
from qnnkit.opdef import Input, OpDef, OptionalInput, op
from qnnkit.tensor_type import Quantization, TensorType


@op("RandomUniformLike")
class RandomUniformLike(OpDef):
    """Numbers from `low` to `high`, new on each run, in the shape that a constant gives. One seed, one sequence."""

    reads_encodings = True
    stateful = True
    new_shape = Input(INTEGERS, shape=("rank",))
    seed = OptionalInput(FLOATS)
    low: float = 0.0
    high: float = 1.0
    dtype: DType = DType.FLOAT32
    quantization: Quantization | None = None

    @property
    def key(self) -> int:
        """Where its sequence starts. With no seed that follows from the node's name, so that two nodes differ."""
        return zlib.crc32(struct.pack("<d", self.seed.scalar) if self.seed else self.source.encode())

    def infer(self) -> TensorType:
        if self.new_shape.data is None or (self.seed and self.seed.scalar is None):
            self.refuse("its shape must be a constant, and its seed a constant of one element.")
        self.require(self.low <= self.high, "low must not exceed high.")
        self.require(self.dtype in REALS, f"its output must be a float or fixed-point type, not {self.dtype}.")
        return TensorType(tuple(self.new_shape.data.tolist()), self.dtype, self.quantization)
