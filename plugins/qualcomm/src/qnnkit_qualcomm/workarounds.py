"""Rules that legalize what the vendor's HTP refuses, or accepts and then computes otherwise than QNN defines.

Each was found by running the op on release 2.51 beside the cpu backend.
"""

from typing import Any

import numpy as np

from qnnkit import REALS, Builder, DType, OpDef, Tensor, ops, sizes
from qnnkit.extend import FLOAT16_MAX, slice_along
from qnnkit.passes import along_last_axis, retyped, rule_for
from qnnkit_qualcomm.known_bugs import interpolation_fault
from qnnkit_qualcomm.legalization import encoding, is_float, origin

_SMALL = {DType.BOOL, DType.INT8, DType.UINT8, DType.INT16, DType.UINT16}


@rule_for((ops.Reshape, ops.Squeeze, ops.ExpandDims), lambda node: not isinstance(node, ops.Reshape) or node.new_shape)
def plain_reshape(g: Builder, node: ops.Movement) -> Any:
    return g.Reshape(node.x, shape=node.out.shape)


@rule_for(ops.Concat, lambda node: 0 not in node.out.shape and any(0 in tensor.shape for tensor in node.operands))
def concat_without_empty_parts(g: Builder, node: ops.Concat) -> Any:
    return g.like(node, *(tensor for tensor in node.operands if 0 not in tensor.shape))


@rule_for((ops.Softmax, ops.LogSoftmax), lambda node: node.axis not in (None, node.x.rank - 1))
def softmaxalong_last_axis(g: Builder, node: ops.Softmax) -> Any:
    assert node.axis is not None
    return along_last_axis(g, node.x, (node.axis,), lambda x: g.like(node, x, axis=-1))


def _is_plain_norm(node: ops.AxesNormalization) -> bool:
    """Over the last axis, with a gamma of its size. RmsNorm's beta is accepted and then ignored."""
    weights = [node.gamma, *([node.beta] if node.beta else [])]
    fits = all(each and each.shape == node.x.shape[-1:] for each in weights)
    return fits and node.axes == (node.x.rank - 1,) and not (isinstance(node, ops.RmsNorm) and node.beta)


@rule_for(ops.AxesNormalization, lambda node: is_float(node) and not _is_plain_norm(node))
def plain_norm(g: Builder, node: ops.AxesNormalization) -> Any:
    def normalize(x: Tensor) -> Any:
        return g.like(node, x, g.constant(np.ones(int(x.shape[-1])), x.dtype), axes=(-1,))

    return node.scaled(g, along_last_axis(g, node.x, node.axes, normalize))


@rule_for(ops.RmsNorm, lambda node: _is_plain_norm(node) and node.x.rank > 2 and int(node.x.shape[-1]) < 48)
def short_rows_as_a_matrix(g: Builder, node: ops.RmsNorm) -> Any:
    """The library loses some rows of up to 32 elements, as a norm for each attention head has."""
    rows = g.Reshape(node.x, shape=(-1, node.x.shape[-1]))
    return g.Reshape(g.like(node, rows, node.gamma, axes=(-1,)), shape=node.x.shape)


@rule_for((ops.InstanceNorm, ops.GroupNorm), lambda node: is_float(node) and not (node.gamma and node.beta))
def norm_with_both_weights(g: Builder, node: ops.Normalization) -> Any:
    ones, zeros = (g.constant(np.full(int(node.x.shape[-1]), value), node.x.dtype) for value in (1, 0))
    return g.like(node, node.x, node.gamma or ones, node.beta or zeros)


@rule_for(ops.InstanceNorm, lambda node: is_float(node) and (node.mode or node.region or not node.normalize_variance))
def unusual_instance_norm(g: Builder, node: ops.InstanceNorm) -> Any:
    return node.decompose(g)


@rule_for(ops.GroupNorm, lambda node: node.x.rank != 4)
def group_norm_of_an_image(g: Builder, node: ops.GroupNorm) -> Any:
    batch, *spatial, channels = node.x.shape
    image = g.Reshape(node.x, shape=(batch, 1, sizes.product(spatial), channels))
    return g.Reshape(g.like(node, image, node.gamma, node.beta), shape=node.x.shape)


@rule_for(ops.DepthWiseConv2d, lambda node: node.dilation != (1, 1) and node.out.shape[-1] != node.x.shape[-1])
def dilated_multiplier_as_groups(g: Builder, node: ops.DepthWiseConv2d) -> Any:
    return g.Conv2d(*node.inputs, group=node.groups, **node.params, **encoding(node))


def _strides_unsoundly(node: ops.Conv2d | ops.DepthWiseConv2d) -> bool:
    _, _, width, channels = node.x.shape
    if (
        isinstance(node, ops.DepthWiseConv2d)
        and max(node.stride) > 2
        and (channels == 1 or node.out.shape[-1] != channels)
    ):
        return True
    return is_float(node) and ((channels == 4 and node.stride == (2, 2)) or (width == 1 and node.stride[1] > 1))


@rule_for((ops.Conv2d, ops.DepthWiseConv2d), _strides_unsoundly)
def stride_by_slicing(g: Builder, node: ops.Conv2d) -> Any:
    dense = g.like(node, *node.inputs, stride=(1, 1))
    ranges = [(0, size, step) for size, step in zip(dense.shape, (1, *node.stride, 1), strict=True)]
    return g.StridedSlice(dense, ranges=ranges, **encoding(node))


def _pads_an_even_window(node: ops.PoolMax2d) -> bool:
    return is_float(node) and any(size % 2 == 0 for size in node.filter_size) and any(pad for pad, _ in node.pad_amount)


@rule_for(ops.PoolMax2d, _pads_an_even_window)
def maximum_of_padded_input(g: Builder, node: ops.PoolMax2d) -> Any:
    x = g.Pad(node.x, pad_amount=((0, 0), *node.pad_amount, (0, 0)), pad_constant_value=-FLOAT16_MAX)
    return g.like(node, x, pad_amount=((0, 0), (0, 0)))


@rule_for(ops.TransposeConv2d, lambda node: any(node.output_padding))
def output_padding_as_input(g: Builder, node: ops.TransposeConv2d) -> Any:
    """The library misplaces the extra rows. Further input rows, of zeros, yield them too."""
    zeros, crops = [], []
    for extra, stride, (before, after) in zip(node.output_padding, node.stride, node.pad_amount, strict=True):
        rows = max(0, -((after - extra) // stride))
        zeros.append((0, rows))
        crops.append((before, after + rows * stride - extra))
    x = g.Pad(node.x, pad_amount=((0, 0), *zeros, (0, 0))) if any(map(any, zeros)) else node.x
    return g.like(node, x, *node.inputs[1:], pad_amount=crops, output_padding=(0, 0))


@rule_for(ops.PoolAvg2d, lambda node: node.rounding_mode is ops.RoundingMode.CEIL)
def overhang_as_padding(g: Builder, node: ops.PoolAvg2d) -> Any:
    x, pads = node.x, node.pad_amount
    if node.count_pad_for_edges:  # The padding counts and the overhang does not, so the first becomes data.
        x, pads = g.Pad(x, pad_amount=((0, 0), *pads, (0, 0))), ((0, 0), (0, 0))
    axes = zip(x.shape[1:3], node.out.shape[1:3], node.filter_size, node.stride, pads, strict=True)
    widened = [
        (before, max(after, (count - 1) * stride + size - length - before))
        for length, count, size, stride, (before, after) in axes
    ]
    return g.like(node, x, pad_amount=widened, rounding_mode="FLOOR", count_pad_for_edges=False)


def _is_padded_average(node: ops.PoolAvg2d) -> bool:
    """The emulator answers many of these with zeros, or crashes."""
    return is_float(node) and node.rounding_mode is ops.RoundingMode.FLOOR and any(map(any, node.pad_amount))


@rule_for(ops.PoolAvg2d, _is_padded_average)
def average_by_convolving(g: Builder, node: ops.PoolAvg2d) -> Any:
    box = np.full((*node.filter_size, 1, int(node.x.shape[-1])), 1 / np.prod(node.filter_size))
    y = g.DepthWiseConv2d(node.x, g.constant(box, node.x.dtype), stride=node.stride, pad_amount=node.pad_amount)
    if node.count_pad_for_edges:
        return y
    shares = [
        np.convolve(np.pad(np.ones(int(length)), np.array(pads)), np.ones(size) / size, "valid")
        for length, size, pads in zip(node.x.shape[1:3], node.filter_size, node.pad_amount, strict=True)
    ]
    # How much of each window is not padding.
    inside = np.outer(*shares)[None, :: node.stride[0], :: node.stride[1], None]
    return g.ElementWiseMultiply(y, g.constant(1 / np.where(inside, inside, 1), y.dtype))


def _pads_channels_unsoundly(node: ops.Pad) -> bool:
    *others, last = (pads != (0, 0) for pads in node.pad_amount)
    return last and (node.scheme is ops.PadScheme.EDGE or (any(others) and node.pad_constant_value != 0))


@rule_for(ops.Pad, _pads_channels_unsoundly)
def last_axis_padded_alone(g: Builder, node: ops.Pad) -> Any:
    *others, last = node.pad_amount
    y = g.like(node, node.x, pad_amount=(*others, (0, 0)))
    if node.scheme is ops.PadScheme.EDGE:
        return g.Gather(y, np.pad(np.arange(y.shape[-1], dtype=np.int32), np.array(last), "edge"), axis=-1)
    return g.like(node, y, pad_amount=(*[(0, 0)] * len(others), last))


_NUMPY_PADDING: dict[ops.PadScheme, Any] = {
    ops.PadScheme.CONSTANT: "constant",
    ops.PadScheme.EDGE: "edge",
    ops.PadScheme.MIRROR_REFLECT: "reflect",
    ops.PadScheme.MIRROR_SYMMETRIC: "symmetric",
}


@rule_for(ops.Pad, lambda node: node.x.dtype is DType.INT32)
def integers_padded_by_gathering(g: Builder, node: ops.Pad) -> Any:
    y, first = node.x, int(node.scheme is ops.PadScheme.CONSTANT)  # The constant is put at position 0.
    for axis, pads in enumerate(node.pad_amount):
        if pads != (0, 0):
            shape = [int(size) for size in y.shape]
            positions = np.arange(first, first + shape[axis], dtype=np.int32)
            if first:
                shape[axis] = 1
                y = g.Concat(g.constant(np.full(shape, node.pad_constant_value, np.int32)), y, axis=axis)
            y = g.Gather(y, np.pad(positions, np.array(pads), _NUMPY_PADDING[node.scheme]), axis=axis)
    return y


@rule_for(ops.Gather, lambda node: node.indices.rank == 0 or (node.indices.rank > 1 and node.out.rank > 4))
def gather_by_a_vector(g: Builder, node: ops.Gather) -> Any:
    return g.Reshape(g.like(node, node.x, g.Reshape(node.indices, shape=(-1,))), shape=node.out.shape)


@rule_for(ops.GatherNd, lambda node: node.indices.data is not None and node.indices.shape[-1] != 0)
def gather_from_flat_rows(g: Builder, node: ops.GatherNd) -> Any:
    """Exported transformers read their attention masks with a GatherNd that the library cannot finalize."""
    assert node.indices.data is not None
    coordinates = np.moveaxis(node.indices.data, -1, 0)
    indexed = tuple(map(int, node.x.shape[: node.batch_dims + len(coordinates)]))
    batches = np.indices(coordinates.shape[1:], sparse=True)[: node.batch_dims]
    rows = np.asarray(np.ravel_multi_index((*batches, *coordinates), indexed, mode="wrap"), np.int32)
    flat = g.Reshape(node.x, shape=(-1, *node.x.shape[len(indexed) :]))
    return g.Reshape(g.Gather(flat, rows.ravel(), **encoding(node)), shape=node.out.shape)


def _may_be_negative(indices: Tensor) -> bool:
    if indices.data is not None:
        return bool((indices.data < 0).any())
    return indices.dtype.numpy.kind == "i" and not (indices.producer and indices.producer.name.endswith(_WRAPPED))


_WRAPPED = "/from_the_start"


@rule_for(
    (ops.Gather, ops.GatherElements, ops.GatherNd, ops.ScatterElements, ops.ScatterNd),
    lambda node: _may_be_negative(node.indices),
)
def indices_from_the_start(g: Builder, node: Any) -> Any:
    indices, first = node.indices, getattr(node, "batch_dims", 0)
    lengths = node.x.shape[node.axis] if "axis" in node.params else node.x.shape[first : first + indices.shape[-1]]
    lengths = np.array(lengths, indices.dtype.numpy)
    if indices.data is not None:
        wrapped = g.constant(np.where(indices.data < 0, indices.data + lengths, indices.data), name=indices.name)
    else:
        name = g.program.unique_name(node.name) + _WRAPPED
        wrapped = g.ElementWiseSelect(
            g.ElementWiseLess(indices, 0), g.ElementWiseAdd(indices, lengths), indices, name=name
        )
    return g.like(node, node.x, wrapped, *node.inputs[2:])


def _gathers_in_batches(node: ops.GatherNd) -> bool:
    indices = node.indices
    return bool(node.batch_dims and indices.data is None and indices.shape[-1] and not _may_be_negative(indices))


@rule_for(ops.GatherNd, _gathers_in_batches)
def batches_as_flat_rows(g: Builder, node: ops.GatherNd) -> Any:
    """The library's answer is right for only some shapes."""
    shared, length, last = node.batch_dims, int(node.indices.shape[-1]), node.indices.rank - 1
    batches = tuple(map(int, node.x.shape[:shared]))
    rows = g.constant(np.arange(np.prod(batches), dtype=np.int32).reshape(batches + (1,) * (last + 1 - shared)))
    indices = g.Cast(node.indices, dtype=DType.INT32)
    for axis in range(length):
        coordinate = slice_along(g, indices, last, axis, axis + 1)
        rows = g.ElementWiseAdd(g.ElementWiseMultiply(rows, int(node.x.shape[shared + axis])), coordinate)
    flat = g.Reshape(node.x, shape=(-1, *node.x.shape[shared + length :]))
    return g.Reshape(g.Gather(flat, g.Reshape(rows, shape=(-1,)), **encoding(node)), shape=node.out.shape)


@rule_for(ops.Cast, lambda node: node.dtype is DType.BOOL and (node.x.dtype.is_float or node.x.dtype is DType.INT32))
def true_unless_zero(g: Builder, node: ops.Cast) -> Any:
    return g.ElementWiseNotEqual(node.x, 0)


@rule_for(ops.Cast, lambda node: node.x.dtype is DType.UINT8 and node.dtype is DType.FLOAT32)
def bytes_through_int32(g: Builder, node: ops.Cast) -> Any:
    """The direct cast reads each byte as a boolean."""
    return g.like(node, g.Cast(node.x, dtype=DType.INT32))


def _is_8_bits(tensor: Tensor) -> bool:
    return tensor.dtype.bits == 8 and bool(tensor.quantization and tensor.quantization.axis is None)


@rule_for(ops.Cast, lambda node: _is_8_bits(node.out) and node.x.dtype.is_integer)
def integers_as_stored(g: Builder, node: ops.Cast) -> Any:
    """The HTP's Cast keeps the real value, where QNN's keeps the stored integer. Float16 holds any of 8 bits."""
    assert node.quantization
    steps = g.ElementWiseAdd(g.Cast(node.x, dtype=DType.FLOAT32), float(node.quantization.offset[0]))
    return g.Quantize(g.ElementWiseMultiply(steps, node.quantization.scale[0]), **encoding(node))


@rule_for(ops.Cast, lambda node: _is_8_bits(node.x) and not node.out.quantization)
def stored_as_integers(g: Builder, node: ops.Cast) -> Any:
    assert node.x.quantization
    steps = g.ElementWiseDivide(g.Dequantize(node.x), node.x.quantization.scale[0])
    return g.Cast(
        g.ElementWiseRound(g.ElementWiseSubtract(steps, float(node.x.quantization.offset[0]))), dtype=node.dtype
    )


def _is_whole(x: Tensor) -> bool:
    if isinstance(node := origin(x), ops.ElementWiseSelect):
        return all(map(_is_whole, node.operands[1:]))
    return isinstance(node, ops.ElementWiseFloor | ops.ElementWiseCeil | ops.ElementWiseRound)


@rule_for(ops.Cast, lambda node: node.x.dtype.is_float and node.dtype.is_integer and not _is_whole(node.x))
def cast_towards_zero(g: Builder, node: ops.Cast) -> Any:
    x = node.x
    return g.like(node, g.ElementWiseSelect(g.ElementWiseLess(x, 0), g.ElementWiseCeil(x), g.ElementWiseFloor(x)))


@rule_for(ops.ElementWiseSoftplus, lambda node: not is_float(node))
def softplus_as_a_neuron(g: Builder, node: ops.ElementWiseSoftplus) -> Any:
    return g.ElementWiseNeuron(node.x, operation="SOFTPLUS", **node.params, **encoding(node))


@rule_for((ops.ElementWiseNeg, ops.ElementWiseSign, ops.Relu), lambda node: node.x.dtype is DType.INT32)
def integer_arithmetic(g: Builder, node: ops.Unary) -> Any:
    if isinstance(node, ops.ElementWiseNeg):
        return g.ElementWiseSubtract(0, node.x)
    if isinstance(node, ops.Relu):
        return g.ElementWiseMaximum(node.x, 0)
    return g.ElementWiseMinimum(g.ElementWiseMaximum(node.x, -1), 1)


@rule_for((ops.ElementWiseFloorDiv, ops.ElementWiseFmod), lambda node: node.a.dtype is DType.INT32)
def from_integer_division(g: Builder, node: ops.Binary) -> Any:
    """The library's Divide rounds towards zero, and its Mod has the divisor's sign."""
    a, b = node.a, node.b
    if isinstance(node, ops.ElementWiseFloorDiv):
        return g.ElementWiseDivide(g.ElementWiseSubtract(a, g.ElementWiseMod(a, b)), b)
    remainder = g.ElementWiseSubtract(a, g.ElementWiseMultiply(g.ElementWiseDivide(a, b), b))
    return g.ElementWiseSelect(g.ElementWiseEqual(b, 0), 0, remainder)


@rule_for(ops.CumulativeSum, lambda node: (node.exclusive or node.reverse) and not node.x.quantization)
def forward_running_sum(g: Builder, node: ops.CumulativeSum) -> Any:
    """Elements are shifted and turned round, and not subtracted, which would lose small ones."""
    length = int(node.x.shape[node.axis])
    order = np.arange(length, dtype=np.int32)[:: -1 if node.reverse else 1]
    x = node.x
    if node.exclusive:
        zero = g.constant(
            np.zeros([1 if axis == node.axis else int(size) for axis, size in enumerate(x.shape)]), x.dtype
        )
        x = g.Gather(g.Concat(x, zero, axis=node.axis), np.array([length, *order[:-1]], np.int32), axis=node.axis)
    elif node.reverse:
        x = g.Gather(x, order, axis=node.axis)
    sums = g.CumulativeSum(x, axis=node.axis)
    return g.Gather(sums, order, axis=node.axis) if node.reverse else sums


def _only_selects_small_values(node: OpDef) -> bool:
    selects = node.moves_data or isinstance(node, ops.Comparison | ops.ReduceMax | ops.ReduceMin | ops.ArgReduction)
    x = node.operands[0]
    return selects and not isinstance(node, ops.ElementWiseSelect | ops.Reshape) and x.dtype in _SMALL


@rule_for(OpDef, lambda node: node.operands and _only_selects_small_values(node))
def small_values_in_32_bits(g: Builder, node: OpDef) -> Any:
    small = node.operands[0].dtype
    return retyped(g, node, lambda x: g.Cast(x, dtype=DType.INT32) if x.dtype is small else x)


@rule_for((ops.Lstm, ops.Gru), lambda node: is_float(node) and not node.stateful)
def unrolled_recurrence(g: Builder, node: ops.Recurrence) -> Any:
    return node.decompose(g)


_SOUND_NEAREST = {
    (ops.TransformationMode.ASYMMETRIC, ops.NearestMode.FLOOR),
    (ops.TransformationMode.ALIGN_CORNERS, ops.NearestMode.ROUND_PREFER_CEIL),
}


def _resizes_unsoundly(node: ops.Resize) -> bool:
    if node.interpolation_mode is not ops.InterpolationMode.NEAREST:
        return is_float(node) and bool(interpolation_fault(node))
    is_image = node.x.rank == 4 and node.x.dtype in REALS
    return not (is_image and (node.transformation_mode, node.nearest_mode) in _SOUND_NEAREST)


@rule_for(ops.Resize, _resizes_unsoundly)
def resize_by_gathering(g: Builder, node: ops.Resize) -> Any:
    y = node.decompose(g)
    return y if y.type == node.out.type else g.Convert(y, **encoding(node))
