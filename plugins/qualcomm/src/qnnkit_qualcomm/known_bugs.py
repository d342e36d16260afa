"""The nodes that the library would accept and then get wrong or crash on. One that no rule legalizes is refused."""

import math

from qnnkit import BlockQuantization, DType, Node, Tensor, ops
from qnnkit.targets import needs_float16
from qnnkit_qualcomm.packed_weights import takes_blocks

PRODUCTS = (ops.MatMul, ops.FullyConnected, ops.Conv2d, ops.DepthWiseConv2d, ops.Conv3d)


def known_fault(node: Node) -> str | None:
    """What the library cannot be given, if a node is of such a kind."""
    if any(0 in tensor.shape for tensor in (*node.operands, *node.outputs)):
        return "the HTP has no empty tensors."
    return f"the library would accept it, and is known to miscompute {kind}." if (kind := _miscomputed(node)) else None


def _miscomputed(node: Node) -> str | None:
    in_blocks = any(isinstance(tensor.quantization, BlockQuantization) for tensor in node.operands)
    if in_blocks and not takes_blocks(node):
        return "weights in these blocks"
    match node:
        case ops.MatMul() if node.bias and node.bias.quantization:
            return "a MatMul's fixed-point bias"
        case ops.FullyConnected() if node.bias and node.bias.quantization and node.bias.dtype.bits < 32:
            return "a fixed-point bias of fewer than 32 bits"
        case _ if sums_bytes(node):
            return "an exact product of integers, which it adds up in float16"
        case _ if not isinstance(node, (*PRODUCTS, ops.Filtering, ops.Dequantize)) and _has_many_scales(node):
            return "a scale for each index of an axis, outside the weights of a product"
        case ops.ScatterElements() | ops.ScatterNd() if node.out.quantization and node.reduction:
            return "a fixed-point scatter with a reduction"
        case ops.ScatterNd() if node.indices.shape[-1] == 5:
            return "a ScatterNd with five coordinates"
        case ops.CumulativeSum() if node.x.quantization:
            return "a fixed-point CumulativeSum"
        case ops.TransposeConv3d() if (
            node.group > 1 or len(set(node.stride)) > 1 or any(a != b for a, b in node.pad_amount)
        ):
            return "a TransposeConv3d with groups, or with unequal strides or padding"
        case ops.AxesNormalization() if node.x.dtype.bits == 8 and _normalized_length(node) >= 2**16:
            return "an 8-bit norm over more than 65,535 elements"
        case ops.LogSoftmax() if span(node.x) > 80:
            return "a fixed-point LogSoftmax of large numbers"
        case ops.Relu() | ops.ReluMinMax() | ops.ElementWiseNeuron() if _rescales_far(node):
            return "a 16-bit clamp between very different scales"
        case ops.Quantize() if (
            node.x.producer and needs_float16(node.x.producer) and node.quantization.scale[0] < 2**-24
        ):
            return "quantizing a float16 result in steps below 2⁻²⁴"
        case ops.GridSample() if node.align_corners and 1 in node.x.shape[1:-1]:
            return "align_corners along an axis of one pixel"
        case ops.ElementWiseNeuron() if node.x.dtype.bits == 16 and (0 < span(node.x) < 2 or 0 < span(node.out) < 0.99):
            return "a 16-bit activation of a narrow range"
        case ops.Conv2d() if node.x.dtype.is_float and node.x.shape[2] == 1 and node.pad_amount[1][0] > 1:
            return "padding of two or more across a width of 1"
        case ops.Conv2d() if node.x.quantization and node.x.shape[1:3] == (1, 1) != node.out.shape[1:3]:
            return "a fixed-point convolution that pads one pixel into several"
        case ops.ElementWiseSin() | ops.ElementWiseCos() if node.x.dtype.bits == 16 and span(node.x) > 16:
            return "a 16-bit sine or cosine over many turns"
        case ops.TransposeConv2d() if node.x.quantization and node.group > 1 and _has_many_scales(node):
            return "a grouped TransposeConv2d with a scale for each channel"
        case ops.DepthWiseConv2d() if node.x.quantization and node.filter.shape[:2] == (1, 1):
            return "a fixed-point depthwise filter of one tap that is not constant"
        case ops.Gelu() if node.x.dtype is DType.SFIXED16 and span(node.x) > 64:
            return "a signed 16-bit Gelu of a wide range"
        case ops.Resize() if node.interpolation_mode is ops.InterpolationMode.CUBIC and node.x.dtype is DType.UFIXED16:
            return "a 16-bit cubic Resize"
        case ops.TopK() if int(node.x.shape[-1]) > 2**16:
            return "indices beyond 65,535"
        case ops.PoolAvg2d() if averages_unsoundly(node):
            return "this padding of an average"
        case ops.Gru() if node.x.shape[0 if node.time_major else 1] != 1:
            return "several steps of a Gru that keeps its state"
        case ops.Quantize() if node.quantization.axis is not None:
            return "quantizing with a scale for each index of an axis"
        case ops.RoiAlign() if node.allow_invalid_roi:
            return "allow_invalid_roi"
        case ops.Resize():
            return interpolation_fault(node)
    return None


def span(x: Tensor) -> float:
    """The width of a fixed-point tensor's range; 0 for any other."""
    return float(x.quantization.scale[0] * 2**x.dtype.bits) if x.quantization else 0


def _normalized_length(node: ops.AxesNormalization) -> int:
    return math.prod(int(node.x.shape[axis]) for axis in node.axes)


def _rescales_far(node: Node) -> bool:
    given, wanted = node.operands[0].quantization, node.out.quantization
    return bool(given and wanted and node.out.dtype.bits == 16 and not 2**-6 < given.scale[0] / wanted.scale[0] < 2**8)


def _has_many_scales(node: Node) -> bool:
    return any(x.quantization and x.quantization.axis is not None for x in node.operands if x.data is not None)


def averages_unsoundly(node: ops.PoolAvg2d) -> bool:
    """Whether an average has padding of its own or of its input's, other than one pixel around a fixed-point 3 by 3."""
    if node.rounding_mode is ops.RoundingMode.CEIL or is_padded(node.x):
        return True
    fills_a_window = all(int(size) >= 3 for size in node.x.shape[1:3])
    is_usual = fills_a_window and node.filter_size == (3, 3) and node.pad_amount == ((1, 1), (1, 1))
    return any(map(any, node.pad_amount)) and not (is_usual and node.x.quantization)


def is_padded(x: Tensor) -> bool:
    """Whether the library may take a tensor for a padded one, and fold that padding into its reader."""
    node = x.producer
    if isinstance(node, ops.Reshape | ops.Transpose):
        return is_padded(node.x)
    if isinstance(node, ops.TransposeConv2d):  # Its crop is a negative padding.
        return any(map(any, node.pad_amount))
    return isinstance(node, ops.Pad) or (
        isinstance(node, ops.Concat) and any(part.data is not None for part in node.xs)
    )


def interpolation_fault(node: ops.Resize) -> str | None:
    """The kind of a linear or cubic Resize, if the library gets that kind wrong."""
    if node.interpolation_mode is ops.InterpolationMode.NEAREST:
        return None
    if node.x.rank == 5:
        return "an interpolating Resize of rank 5"
    if node.exclude_outside and node.interpolation_mode is ops.InterpolationMode.CUBIC:
        return "exclude_outside"
    pairs = zip(node.x.shape[1:-1], node.out.shape[1:-1], strict=True)
    to_one_pixel = any(before != 1 and after == 1 for before, after in pairs)
    if to_one_pixel and node.transformation_mode is ops.TransformationMode.PYTORCH_HALF_PIXEL:
        return "a PYTORCH_HALF_PIXEL Resize down to one pixel"
    return None


def sums_bytes(node: Node | None) -> bool:
    """Whether a float node stands for an exact product of integers, as MatMulInteger and ConvInteger become."""
    if not isinstance(node, PRODUCTS) or not node.keeps_precision or not node.out.dtype.is_float:
        return False
    readers = list(node.out.consumers)
    while readers and all(isinstance(reader, ops.Reshape | ops.Transpose) for reader in readers):
        readers = [later for reader in readers for later in reader.out.consumers]
    return any(isinstance(reader, ops.Cast) and reader.dtype.is_integer for reader in readers)
