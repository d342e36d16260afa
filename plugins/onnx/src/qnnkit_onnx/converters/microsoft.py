"""The ops that ONNX Runtime's optimiser and quantizer leave in models."""

from typing import Literal

import numpy as np

from qnnkit import DType, Tensor
from qnnkit_onnx.converters.functions import gelu, swish
from qnnkit_onnx.converters.matrices import matmul, swapped
from qnnkit_onnx.converters.normalization import trailing_norm
from qnnkit_onnx.emitter import Emitter
from qnnkit_onnx.errors import require
from qnnkit_onnx.registry import converts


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
    transBatchA: Literal[0] = 0,
    transBatchB: Literal[0] = 0,
) -> Tensor:
    a, b = (swapped(g, x) if flag and x.rank > 1 else x for x, flag in ((a, transA), (b, transB)))
    return matmul(g, g.scale(a, alpha), b)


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
) -> Tensor:
    """QNN's documented encodings have no blocks, so the weights become floats."""
    require(not groups, "its input g_idx is not supported.")
    blocks = -(-K // block_size)

    def unpacked(tensor: Tensor, what: str) -> np.typing.NDArray[np.uint8]:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        return (g.array(tensor, what).reshape(N, -1, 1) >> shifts & np.uint8(2**bits - 1)).reshape(N, -1)

    weights = unpacked(packed, "weights").reshape(N, blocks, block_size).astype(np.float32)
    if not zeros:
        weights -= 2 ** (bits - 1)
    else:
        offsets = unpacked(zeros, "zero_points") if zeros.dtype is DType.UINT8 else g.array(zeros, "zero_points")
        weights -= offsets.reshape(N, -1, 1)[:, :blocks]
    weights *= g.array(scales, "scales").reshape(N, blocks, 1)
    y = matmul(g, x, g.literal(weights.reshape(N, -1)[:, :K].astype(x.dtype.numpy, copy=False).T, x.dtype))
    return g.add(y, bias) if bias else y
