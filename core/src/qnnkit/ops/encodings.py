"""Which quantized nodes may take their input's encoding for their output."""

from qnnkit import ops
from qnnkit.ir.dtypes import REALS
from qnnkit.ir.opdef import STANDARD_PACKAGE, OpDef
from qnnkit.ops.aliases import Alias
from qnnkit.ops.sampling import Resizing2d

# Each result is zero, a bound, one of the operands' values or an average of them.
_WITHIN_RANGE = (
    *(ops.Relu, ops.Relu1, ops.Relu6, ops.ReluMinMax, ops.ElementWiseMaximum, ops.ElementWiseMinimum),
    *(ops.PoolMax2d, ops.PoolMax3d, ops.PoolAvg2d, ops.PoolAvg3d, ops.ReduceMax, ops.ReduceMin, ops.ReduceMean),
    *(ops.CreateSparse, ops.GetSparseValues, ops.SparseToDense),
    *(ops.TopK, ops.GridSample, ops.RoiAlign, ops.RoiPooling, ops.CropAndResize, Resizing2d),
)
_OPERATIONS_WITHIN_RANGE = {"RELU", "RELU_MIN_MAX", "MAXIMUM", "MINIMUM"}


def needs_output_encoding(node: OpDef) -> bool:
    """Whether a standard op's quantized result can leave the range of the encoding that it would inherit."""
    if node.package != STANDARD_PACKAGE or node.reads_encodings or not node.out.quantization or 0 in node.out.shape:
        return False
    if isinstance(node, ops.ScatterNd | ops.ScatterElements):
        within_range = node.params["reduction"].name in ("NONE", "MAX", "MIN")
    elif isinstance(node, ops.Resize):
        within_range = node.params["interpolation_mode"].name != "CUBIC"
    elif isinstance(node, Alias):
        within_range = node.params["operation"].name in _OPERATIONS_WITHIN_RANGE
    else:
        within_range = node.moves_data or isinstance(node, _WITHIN_RANGE)
    # The other real inputs of a sampling op are coordinates.
    samples = isinstance(node, ops.GridSample | ops.RoiAlign | ops.RoiPooling | ops.CropAndResize)
    sources = [x for x in node.operands[: 1 if samples else None] if x.dtype in REALS]
    return not within_range or any(
        (x.dtype, x.quantization) != (node.out.dtype, sources[0].quantization) for x in sources
    )
