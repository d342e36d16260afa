"""The ops that ONNX Runtime's optimiser and quantizer leave in models."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from qnnkit import Array, DType, Quantization, Tensor
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.converters.activations import ACTIVATIONS
from qnnkit_onnx.importer.converters.convolutions import conv
from qnnkit_onnx.importer.converters.functions import gelu, swish
from qnnkit_onnx.importer.converters.indexing import gather
from qnnkit_onnx.importer.converters.matrices import gemm, matmul, swapped
from qnnkit_onnx.importer.converters.normalization import trailing_norm
from qnnkit_onnx.importer.converters.quantization import dequantize, dynamic_quantize, matmul_integer
from qnnkit_onnx.importer.converters.windows import AutoPad
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.registry import CONVERTERS, converts

Activation = Literal["Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip"]
_ACTIVATION_PARAMS = {"LeakyRelu": ["alpha"], "HardSigmoid": ["alpha", "beta"], "Clip": ["min", "max"]}


@converts("com.microsoft::Gelu", "com.microsoft::BiasGelu")
def bias_gelu(g: Emitter, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(g, g.add(x, bias) if bias else x)


@converts("com.microsoft::FastGelu")
def fast_gelu(g: Emitter, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(g, g.add(x, bias) if bias else x, approximate="tanh")


@converts("com.microsoft::QuickGelu")
def quick_gelu(g: Emitter, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(g, x, alpha=alpha)


@converts("com.microsoft::FusedMatMul")
def fused_matmul(
    g: Emitter,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    a, b = (_batch_first(g, x) if flag else x for x, flag in ((a, transBatchA), (b, transBatchB)))
    a, b = (swapped(g, x) if flag and x.rank > 1 else x for x, flag in ((a, transA), (b, transB)))
    return matmul(g, g.scale(a, alpha), b)


def _batch_first(g: Emitter, x: Tensor) -> Tensor:
    """Matrices whose rows lie along the first axis, in the usual order."""
    require(x.rank > 2, "its input has no batch axis to transpose.")
    return g.transpose(x, (*range(1, x.rank - 1), 0, x.rank - 1))


@converts("com.microsoft::FusedConv")
def fused_conv(
    g: Emitter,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: Activation,
    activation_params: Sequence[float] = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    y = conv(g, x, w, bias, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides)
    settings = dict(zip(_ACTIVATION_PARAMS.get(activation, ()), activation_params, strict=True))
    activate: Callable[..., Tensor] = CONVERTERS[activation].function
    return activate(g, g.add(y, residual) if residual else y, **settings)


@converts("com.microsoft::FusedGemm")
def fused_gemm(
    g: Emitter,
    *inputs: Tensor,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(activation in ACTIVATIONS, f"its activation '{activation}' is not supported.")
    activate, parameters = ACTIVATIONS[activation]
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    settings = {name: given[name] for name in parameters if given[name] is not None}
    return activate(g, gemm(g, *inputs, alpha=alpha, beta=beta, transA=transA, transB=transB), **settings)


@converts("com.microsoft::MatMulIntegerToFloat")
def matmul_integer_to_float(
    g: Emitter,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    with g.full_precision():
        scale = g.mul(g.cast(a_scale, DType.FLOAT32), g.cast(b_scale, DType.FLOAT32))
        y = g.cast(g.mul(g.cast(matmul_integer(g, a, b, a_zero, b_zero), DType.FLOAT32), scale), b_scale.dtype)
    return g.add(y, bias) if bias else y


@converts("com.microsoft::DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    g: Emitter, a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    steps, a_scale, a_zero = dynamic_quantize(g, a)
    return matmul_integer_to_float(g, steps, b, a_scale, b_scale, a_zero, b_zero, bias)


@converts("com.microsoft::SkipLayerNormalization")
def skip_layer_norm(
    g: Emitter,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor | None, ...]:
    total = g.add(g.add(x, bias) if bias else x, skip)
    return trailing_norm(g, "LayerNorm", total, gamma, beta, -1, epsilon), None, None, total


@converts("com.microsoft::SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    g: Emitter, x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor | None, ...]:
    total = g.add(g.add(x, bias) if bias else x, skip)
    return trailing_norm(g, "RmsNorm", total, gamma, None, -1, epsilon), None, None, total


@converts("com.microsoft::MatMulNBits")
def matmul_n_bits(
    g: Emitter,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    """Its weights stay quantized, unless their zero points are fractions."""
    require(not groups, "its input g_idx is not supported.")
    blocks = -(-K // block_size)
    stored = _unpacked(g.array(packed, "weights"), bits).reshape(N, -1)[:, :K]
    zero_points = g.array(zeros, "zero_points") if zeros else np.full((N, blocks), 2 ** (bits - 1))
    if zeros and zeros.dtype is DType.UINT8:
        zero_points = _unpacked(zero_points, bits)
    zero_points = zero_points.reshape(N, -1)[:, :blocks]
    if bits == 2:  # In the middle of four bits' range, so that kernels sum small numbers.
        stored, zero_points = stored + 6, zero_points + 6
    if (zero_points == np.rint(zero_points)).all():
        zero_points = zero_points.astype(np.int16)
    encoding = (g.constant(values.T) for values in (g.array(scales, "scales").reshape(N, blocks), zero_points))
    y = matmul(
        g, x, g.cast(dequantize(g, _narrowed(g, stored.T, bits), *encoding, axis=0, block_size=block_size), x.dtype)
    )
    return g.add(y, bias) if bias else y


@converts("com.microsoft::GatherBlockQuantized")
def gather_block_quantized(
    g: Emitter,
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: Literal[4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Bytes hold their numbers, and have a default zero point, as in MatMulNBits."""
    if table.dtype is DType.UINT8:
        table = _narrowed(g, _unpacked(g.array(table, "table"), bits), bits)
        if zeros:
            zeros = g.constant(_unpacked(g.array(zeros, "zero_points"), bits)[..., : int(scales.shape[-1])])
        zeros = zeros or g.full((), 2 ** (bits - 1), DType.UINT8)
    floats = dequantize(g, table, scales, zeros, axis=quantize_axis, block_size=block_size)
    return gather(g, floats, indices, axis=gather_axis)


def _narrowed(g: Emitter, numbers: Array, bits: int) -> Tensor:
    """Unsigned numbers as a constant of ONNX's uint4, if that holds them, or else of bytes."""
    return g.constant(numbers, DType.UFIXED4, quantization=Quantization(1.0)) if bits <= 4 else g.constant(numbers)


def _unpacked(packed: Array, bits: int) -> Array:
    """The numbers in each byte of the last axis, lowest bits first."""
    return np.stack([packed >> shift & 2**bits - 1 for shift in range(0, 8, bits)], -1).reshape(*packed.shape[:-1], -1)
