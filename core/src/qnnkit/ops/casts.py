"""Ops that change a tensor's element type."""

from qnnkit.dtypes import FLOATS, QUANTIZED, DType
from qnnkit.opdef import Input, OpDef, op
from qnnkit.tensor_type import Quantization, TensorType


@op("Cast")
class Cast(OpDef):
    """x in another element type. Floats truncate towards zero; fixed-point tensors count as their stored integers."""

    reads_encodings = True
    x = Input()
    dtype: DType
    quantization: Quantization | None = None

    def infer(self) -> TensorType:
        return self.x.type.with_dtype(self.dtype, self.quantization)


@op("Quantize")
class Quantize(OpDef):
    """saturate(round(x / scale) - offset), with ties to even."""

    reads_encodings = True
    x = Input(FLOATS)
    dtype: DType
    quantization: Quantization

    def infer(self) -> TensorType:
        return self.x.type.with_dtype(self.dtype, self.quantization)


@op("Dequantize")
class Dequantize(OpDef):
    """(x + offset) * scale."""

    reads_encodings = True
    x = Input(QUANTIZED)
    dtype: DType = DType.FLOAT32

    def infer(self) -> TensorType:
        self.require(self.dtype.is_float, f"its output must be a float type, not {self.dtype}.")
        return self.x.type.with_dtype(self.dtype)
