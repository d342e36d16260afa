"""Random numbers."""

import struct
import zlib

from qnnkit.ir.dtypes import FLOATS, INTEGERS, REALS, DType
from qnnkit.ir.opdef import OpDef, OptionalInput, op
from qnnkit.ir.params import USize
from qnnkit.ir.tensor_type import Quantization, TensorType
from qnnkit.ops import checks
from qnnkit.ops.shapes import given_shape


@op("RandomUniformLike")
class RandomUniformLike(OpDef):
    """Numbers from `low` to `high`, new on each run, in the shape of ConstantOfShape. One seed, one sequence."""

    reads_encodings = True
    stateful = True
    new_shape = OptionalInput(INTEGERS, shape=("rank",))
    seed = OptionalInput(FLOATS)
    low: float = 0.0
    high: float = 1.0
    shape: tuple[USize, ...] | None = None
    dtype: DType = DType.FLOAT32
    quantization: Quantization | None = None

    @property
    def key(self) -> int:
        """Where its sequence starts. With no seed that follows from the node's name, so that two nodes differ."""
        return zlib.crc32(struct.pack("<d", self.seed.scalar) if self.seed else self.source.encode())

    def infer(self) -> TensorType:
        shape = given_shape(self, self.new_shape)
        checks.not_negative(self, shape, "shape")
        self.require(not self.seed or self.seed.scalar is not None, "its seed must be a constant of one element.")
        self.require(self.low <= self.high, "low must not exceed high.")
        self.require(self.dtype in REALS, f"its output must be a float or fixed-point type, not {self.dtype}.")
        return TensorType(shape, self.dtype, self.quantization)
