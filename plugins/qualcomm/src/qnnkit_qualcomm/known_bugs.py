"""The nodes that the library would accept and then get wrong or crash on. One that no rule legalizes is refused."""

from qnnkit import BlockQuantization, Node, ops
from qnnkit_qualcomm.packed_weights import takes_blocks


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
        case ops.MatMul() if node.bias and node.bias.dtype.is_quantized and node.bias.dtype.bits < 32:
            return "a fixed-point bias of fewer than 32 bits"
        case ops.PoolAvg2d() if any(map(any, node.pad_amount)) and not _is_usual_average(node):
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


def _is_usual_average(node: ops.PoolAvg2d) -> bool:
    fills_a_window = all(int(size) >= 3 for size in node.x.shape[1:3])
    return fills_a_window and node.filter_size == (3, 3) and node.pad_amount == ((1, 1), (1, 1))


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
