"""Ops that change a tensor's element type."""

from typing import Any

from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import FLOATS, QUANTIZED, REALS, DType
from qnnkit.ir.opdef import Input, OpDef, op
from qnnkit.ir.tensor_type import Quantization, TensorType
from qnnkit.ops import checks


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
    x = Input(FLOATS, sparse=True)
    dtype: DType
    quantization: Quantization

    def infer(self) -> TensorType:
        self.require(self.dtype.is_quantized, f"its output must be a fixed-point type, not {self.dtype}.")
        if self.x.type.sparsity:
            checks.one_scale(self, self.quantization)
        return self.x.type.with_dtype(self.dtype, self.quantization)


@op("Dequantize")
class Dequantize(OpDef):
    """(x + offset) * scale."""

    reads_encodings = True
    x = Input(QUANTIZED, sparse=True)
    dtype: DType = DType.FLOAT32

    def infer(self) -> TensorType:
        self.require(self.dtype.is_float, f"its output must be a float type, not {self.dtype}.")
        return self.x.type.with_dtype(self.dtype)


@op("Convert")
class Convert(OpDef):
    """The same real numbers in another float or fixed-point encoding."""

    reads_encodings = True
    x = Input(REALS)
    dtype: DType
    quantization: Quantization | None = None
    dynamic_input_data: bool = False
    dynamic_output_data: bool = False

    def infer(self) -> TensorType:
        self.require(self.dtype in REALS, f"its output must be a float or fixed-point type, not {self.dtype}.")
        self.require(
            not (self.dynamic_input_data or self.dynamic_output_data),
            "encodings that change from run to run are not supported.",
        )
        return self.x.type.with_dtype(self.dtype, self.quantization)

    def decompose(self, g: Builder) -> Any:
        real = g.Dequantize(self.x) if self.x.quantization else self.x
        if self.quantization:
            return g.Quantize(real, dtype=self.dtype, quantization=self.quantization)
        return g.Cast(real, dtype=self.dtype)
