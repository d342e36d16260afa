"""Changes of element type."""

import numpy as np

from qnnkit import Builder, DType, Tensor, ops
from qnnkit_htp.ir.primitives import elementwise, value
from qnnkit_htp.ir.terms import REAL, Term, clamp, constant
from qnnkit_htp.lowering.declaration import lowers


@lowers(ops.Cast)
def cast(g: Builder, node: ops.Cast) -> Tensor:
    x = value(node.x)
    if node.dtype is DType.BOOL:
        x = x.to(DType.BOOL)
    elif node.dtype.bits == 4:
        x = clamp(x.to(DType.INT64), *node.dtype.limits)
    return elementwise(g, x, node.out.type)


@lowers(ops.Quantize)
def quantize(g: Builder, node: ops.Quantize) -> Tensor:
    scale, offset = _encoding(g, node.out)
    steps = (value(node.x) / scale).apply("RINT") - offset
    # Conversion saturates at the stored type's limits, which are too wide only for 4 bits.
    return elementwise(g, clamp(steps, *node.dtype.limits) if node.dtype.bits == 4 else steps, node.out.type)


@lowers(ops.Dequantize)
def dequantize(g: Builder, node: ops.Dequantize) -> Tensor:
    scale, offset = _encoding(g, node.x)
    return elementwise(g, (value(node.x).to(REAL) + offset) * scale, node.out.type)


def _encoding(g: Builder, x: Tensor) -> tuple[Term, Term]:
    """A fixed-point tensor's scale and offset, in float32."""
    assert x.quantization
    scale, offset = (
        value(g.constant(numbers.astype(np.float32))) if numbers.size > 1 else constant(numbers.item())
        for numbers in x.quantization.broadcast(x.shape)  # type: ignore[arg-type]  # Only constants have blocks.
    )
    return scale, offset
