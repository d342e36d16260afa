"""What each op should give, worked out without qnnkit: by ONNX Runtime where ONNX has the op, otherwise by loops.

An oracle takes an example's arrays and parameters as they were typed, so it also states the defaults.
"""

import functools
import math

import numpy as np
import onnx
import onnxruntime
from onnx import helper

ORACLES = {}


def ort(op_type, *arrays, outputs=1, opset=21, domain="", **attributes):
    """Run one ONNX node."""
    names = ["" if array is None else f"in{i}" for i, array in enumerate(arrays)]
    feeds = {name: np.array(array) for name, array in zip(names, arrays, strict=True) if name}
    node = helper.make_node(op_type, names, [f"out{i}" for i in range(outputs)], domain=domain, **attributes)
    inputs = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feeds.items()
    ]
    graph = helper.make_graph([node], "oracle", inputs, [onnx.ValueInfoProto(name=name) for name in node.output])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid(domain, 1 if domain else opset)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    results = session.run(None, feeds)
    return results[0] if outputs == 1 else results


def oracle(*op_types):
    def register(function):
        ORACLES.update(dict.fromkeys(op_types, function))
        return function

    return register


def first(x):
    return np.moveaxis(x, -1, 1)


def last(x):
    return np.moveaxis(x, 1, -1)


def per_axis(value, rank):
    return np.broadcast_to(value, rank).tolist()


def pads(pad_amount, rank):
    return np.broadcast_to(pad_amount, (rank, 2)).T.ravel().tolist()


def integers(*values):
    return np.array(values, np.int64)


_SAME_NAME = "Abs Asin Atan Ceil Cos Exp Floor Log Neg Not Round Sign Sin Add Equal Greater Less And Or Xor Mod"
_RENAMED = {
    "SquareRoot": "Sqrt", "Subtract": "Sub", "Multiply": "Mul", "Divide": "Div", "Maximum": "Max", "Minimum": "Min",
    "Power": "Pow", "GreaterEqual": "GreaterOrEqual", "LessEqual": "LessOrEqual", "Select": "Where",
}  # fmt: skip
for _name in [*_SAME_NAME.split(), *_RENAMED]:
    ORACLES[f"ElementWise{_name}"] = functools.partial(ort, _RENAMED.get(_name, _name))
for _name in ["Relu", "Sigmoid", "Tanh", "Gelu", "Elu", "HardSwish"]:
    ORACLES[_name] = functools.partial(ort, _name)

ORACLES |= {
    "ElementWiseRsqrt": lambda x: ort("Reciprocal", ort("Sqrt", x)),
    "ElementWiseNotEqual": lambda a, b: ort("Not", ort("Equal", a, b)),
    "ElementWiseFmod": lambda a, b: ort("Mod", a, b, fmod=1),
    "ElementWiseFloorDiv": lambda a, b: np.floor(a / b).astype(a.dtype),
    "ElementWiseSquaredDifference": lambda a, b: ort("Mul", *[ort("Sub", a, b)] * 2),
    "Logit": lambda x: 2 * ort("Atanh", 2 * x - 1),
    "IsNan": lambda x: ort("IsNaN", x),
    "IsInf": lambda x, **signs: ort("IsInf", x, **signs),
    "Relu1": lambda x: clip(x, -1, 1),
    "Relu6": lambda x: clip(x, 0, 6),
    "Prelu": lambda x, slope: ort("PRelu", x, slope),
    "Batchnorm": lambda x, weights, bias=0: ort("Mul", x, weights) + bias,
    "Transpose": lambda x, perm: ort("Transpose", x, perm=perm),
    "Squeeze": lambda x, axes=None: ort("Squeeze", x, *filter(None, [axes])),
    "ExpandDims": lambda x, axis=None, axes=None: ort("Unsqueeze", x, axes or [axis]),
    "Reshape": lambda x, given=None, shape=None: ort("Reshape", x, integers(*(shape if given is None else given))),
    "Shape": lambda x, dtype="int32", **ends: ort("Shape", x, **ends).astype(dtype),
    "Concat": lambda *xs, axis=-1: ort("Concat", *xs, axis=axis),
    "Pack": lambda *xs, axis=0: np.stack(xs, axis),
    "UnPack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
    "Split": lambda x, axis, split_index: np.split(x, split_index, axis),
    "Tile": lambda x, multiples: ort("Tile", x, multiples),
    "Gather": lambda x, indices, axis=0: ort("Gather", x, indices.astype(np.int64), axis=axis),
    "GatherElements": lambda x, indices, axis: ort("GatherElements", x, indices, axis=axis),
    "GatherNd": lambda x, indices, batch_dims=0: ort("GatherND", x, indices.astype(np.int64), batch_dims=batch_dims),
    "NonZero": lambda x, dtype="int32": ort("NonZero", x).T.astype(dtype),
}


@oracle("ReluMinMax")
def clip(x, min_value, max_value):
    return ort("Clip", x, x.dtype.type(min_value), None if math.isinf(max_value) else x.dtype.type(max_value))


@oracle("ElementWiseSoftplus")
def softplus(x, beta=1, threshold=math.inf):
    return np.where(beta * x > threshold, x, ort("Softplus", beta * x) / beta)


@oracle("ElementWiseUnary", "ElementWiseBinary", "ElementWiseNeuron")
def spelling(*inputs, operation, **params):
    name = operation.title().replace("_", "")
    plain = ORACLES.get(name) or ORACLES.get(f"ElementWise{name}") or functools.partial(ort, name)
    return plain(*inputs, **params)


@oracle("Cast", "Convert", "Quantize")
def cast(x, dtype, quantization=None):
    if not quantization:
        return ort("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    scale, zero_point = np.float32(quantization.scale), np.negative(quantization.offset).astype(dtype.numpy)
    return ort("QuantizeLinear", x, scale, zero_point, axis=quantization.axis or 0)


def reduce(op_type, x, axes, keep_dims=False):
    return ort(op_type, x, axes, keepdims=keep_dims)


def arg_reduce(op_type, x, axis, keep_dims=False, dtype="int32"):
    return ort(op_type, x, axis=axis, keepdims=keep_dims).astype(dtype)


def softmax(op_type, x, axis=-1, beta=1):
    return ort(op_type, beta * x, axis=axis)


for _name in ["ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceSumSquare"]:
    ORACLES[_name] = functools.partial(reduce, _name)
ORACLES |= {
    "Argmax": functools.partial(arg_reduce, "ArgMax"),
    "Argmin": functools.partial(arg_reduce, "ArgMin"),
    "Softmax": functools.partial(softmax, "Softmax"),
    "LogSoftmax": functools.partial(softmax, "LogSoftmax"),
}


@oracle("Moments")
def moments(x, axes, keep_dims=False):
    return [statistic(x, tuple(axes), keepdims=keep_dims) for statistic in (np.mean, np.var)]


@oracle("TopK")
def top_k(x, k, largest, dtype="int32"):
    values, indices = ort("TopK", x, [k], largest=largest, outputs=2)
    return [values, indices.astype(dtype)]


@oracle("CumulativeSum")
def cumulative_sum(x, axis, **options):
    return ort("CumSum", x, axis, **options)


def norm(op_type, x, gamma=1, beta=0, *, axes, epsilon):
    trailing = range(-len(axes), 0)
    moved = np.moveaxis(x, axes, trailing)
    ones = np.ones(moved.shape[-len(axes) :], np.float32)
    y = ort(op_type, moved, ones, axis=-len(axes), epsilon=epsilon, opset=23)
    return np.moveaxis(y * gamma + beta, trailing, axes)


ORACLES["LayerNorm"] = functools.partial(norm, "LayerNormalization")
ORACLES["RmsNorm"] = functools.partial(norm, "RMSNormalization")


@oracle("InstanceNorm")
def instance_norm(x, gamma, beta=None, epsilon=1e-12, mode=None, region=None, normalize_variance=True):
    if mode == "RMS":
        return l2_norm(x, axes=[1, 2]) * gamma
    if not normalize_variance:
        return x - x.mean(-1, keepdims=True)
    return last(ort("InstanceNormalization", first(x), gamma, beta, epsilon=epsilon))


@oracle("GroupNorm")
def group_norm(x, gamma=1, beta=0, *, group, epsilon):
    gamma, beta = (np.full(x.shape[-1], each, np.float32) for each in (gamma, beta))
    return last(ort("GroupNormalization", first(x), gamma, beta, num_groups=group, epsilon=epsilon))


@oracle("L2Norm")
def l2_norm(x, axis=0, axes=None):
    return x / ort("ReduceL2", x, axes or [axis])


@oracle("Lrn")
def lrn(x, radius, alpha=1.0, beta=0.5, bias=1.0, region=None):
    size = 2 * radius + 1
    if region == "WITHIN_CHANNEL":
        return x / (bias + alpha * l2_pool(x, (size, size), pad_amount=radius) ** 2) ** beta
    return last(ort("LRN", first(x), size=size, alpha=alpha * size, beta=beta, bias=float(bias)))


@oracle("MatMul")
def mat_mul(a, b, bias=0, transpose_in0=False, transpose_in1=False):
    return ort("MatMul", a.swapaxes(-1, -2) if transpose_in0 else a, b.swapaxes(-1, -2) if transpose_in1 else b) + bias


@oracle("FullyConnected")
def fully_connected(x, weights, bias=None, keep_dims=False):
    y = ort("Gemm", x.reshape(-1, weights.shape[1]), weights, bias, transB=1)
    return y.reshape(*x.shape[:-1], -1) if keep_dims or x.ndim == 1 else y


def geometry(x, stride=1, pad_amount=0, dilation=1):
    rank = x.ndim - 2
    return {"strides": per_axis(stride, rank), "pads": pads(pad_amount, rank), "dilations": per_axis(dilation, rank)}


@oracle("Conv1d", "Conv2d", "Conv3d")
def conv(x, filter, bias=None, group=1, **window):
    return last(
        ort("Conv", first(x), np.moveaxis(filter, (-1, -2), (0, 1)), bias, group=group, **geometry(x, **window))
    )


@oracle("DepthWiseConv1d", "DepthWiseConv2d")
def depthwise(x, *weights, **window):
    return conv(x, *weights, group=x.shape[-1], **window)


@oracle("TransposeConv1d", "TransposeConv2d", "TransposeConv3d")
def transpose_conv(x, filter, bias=None, group=1, output_padding=0, **window):
    options = {"group": group, "output_padding": per_axis(output_padding, x.ndim - 2), **geometry(x, **window)}
    return last(ort("ConvTranspose", first(x), np.moveaxis(filter, (-2, -1), (0, 1)), bias, **options))


def pool(op_type, x, filter_size, rounding_mode="FLOOR", count_pad_for_edges=None, **window):
    options = {"ceil_mode": rounding_mode == "CEIL", "count_include_pad": count_pad_for_edges, **geometry(x, **window)}
    return last(ort(op_type, first(x).astype(np.float32), kernel_shape=filter_size, **options)).astype(x.dtype)


l2_pool = oracle("L2Pool2d")(functools.partial(pool, "LpPool"))
oracle("PoolMax2d", "PoolMax3d")(functools.partial(pool, "MaxPool"))
oracle("PoolAvg2d", "PoolAvg3d")(functools.partial(pool, "AveragePool"))


@oracle("ExtractPatches")
def extract_patches(x, size, stride, rate=(1, 1), padding="VALID"):
    picks = np.eye(math.prod(size) * x.shape[-1], dtype=np.float32).reshape(-1, *size, x.shape[-1])
    mode = "SAME_UPPER" if padding == "SAME" else "VALID"
    return last(ort("Conv", first(x), first(picks), strides=stride, dilations=rate, auto_pad=mode))


@oracle("Im2Col")
def im2col(x, kernel_size, **window):
    picks = np.eye(math.prod(kernel_size) * x.shape[-1], dtype=np.float32).reshape(-1, x.shape[-1], *kernel_size)
    return ort("Conv", first(x), picks, **geometry(x, **window)).reshape(len(x), len(picks), -1)


@oracle("Col2Im")
def col2im(x, kernel_size, shape, **window):
    return last(ort("Col2Im", x, shape[1:3], kernel_size, **geometry(np.empty(shape), **window)))


@oracle("ConstantOfShape")
def constant_of_shape(given=None, shape=None, value=0, dtype="float32"):
    return ort(
        "ConstantOfShape", integers(*(shape or given)), value=onnx.numpy_helper.from_array(np.array([value], dtype))
    )


@oracle("StridedSlice")
def strided_slice(x, ranges, begin_mask=0, end_mask=0, shrink_axes=0, new_axes_mask=0):
    def entry(bit, begin, end, stride):
        if (new_axes_mask | shrink_axes) & bit:
            return None if new_axes_mask & bit else begin
        return slice(None if begin_mask & bit else begin, None if end_mask & bit or end < 0 else end, stride)

    return x[tuple(entry(1 << row, *each) for row, each in enumerate(ranges))]


@oracle("Pad")
def pad(x, pad_amount, scheme="CONSTANT", pad_constant_value=0):
    if scheme == "MIRROR_SYMMETRIC":
        for axis, (before, after) in enumerate(pad_amount):
            size = x.shape[axis]
            x = np.concatenate([np.flip(x, axis), x, np.flip(x, axis)], axis)
            x = x.take(range(size - before, 2 * size + after), axis)
        return x
    mode = scheme.lower().removeprefix("mirror_")
    return ort("Pad", x, pads(pad_amount, x.ndim), x.dtype.type(pad_constant_value), mode=mode)


@oracle("DepthToSpace")
def depth_to_space(x, block_size, mode):
    return last(ort("DepthToSpace", first(x), blocksize=block_size[0], mode=mode))


def block_positions(x, block_size):
    return [x[:, i :: block_size[0], j :: block_size[1]] for i, j in np.ndindex(block_size)]


@oracle("SpaceToDepth")
def space_to_depth(x, block_size, mode):
    stacked = np.stack(block_positions(x, block_size), -2 if mode == "DCR" else -1)
    return stacked.reshape(*stacked.shape[:3], -1)


@oracle("SpaceToBatch")
def space_to_batch(x, block_size, pad_amount):
    return np.concatenate(block_positions(np.pad(x, [(0, 0), *pad_amount, (0, 0)]), block_size))


@oracle("BatchToSpace")
def batch_to_space(x, block_size, crops):
    parts = np.split(x, math.prod(block_size))
    y = np.tile(parts[0], (1, *block_size, 1))
    for view, part in zip(block_positions(y, block_size), parts, strict=True):
        view[...] = part
    return y[:, *(slice(before, -after or None) for before, after in crops)]


@oracle("ChannelShuffle")
def channel_shuffle(x, num_groups, axis=-1):
    run = x.shape[axis] // num_groups
    return x.take([group * run + i for i in range(run) for group in range(num_groups)], axis)


@oracle("ScatterElements")
def scatter_elements(x, indices, updates, axis=0, reduction="NONE"):
    return ort("ScatterElements", x, indices, updates, axis=axis, reduction=reduction.lower())


@oracle("ScatterNd")
def scatter_nd(x, indices, updates, reduction):
    return ort("ScatterND", x, indices, updates, reduction=reduction.lower())


@oracle("OneHot")
def one_hot(indices, depth, axis=-1, on_value=1, off_value=0, dtype="float32"):
    return ort("OneHot", indices.astype(np.int64), depth, np.float32([off_value, on_value]), axis=axis).astype(dtype)


@oracle("Resize")
def resize(x, shape, transformation_mode="HALF_PIXEL", interpolation_mode="NEAREST", **options):
    attributes = {
        "coordinate_transformation_mode": transformation_mode.lower(),
        "mode": interpolation_mode.lower(),
        "nearest_mode": options.get("nearest_mode", "round_prefer_floor").lower(),
        "cubic_coeff_a": options.get("cubic_coeff"),
        "exclude_outside": options.get("exclude_outside"),
    }
    return last(ort("Resize", first(x), None, None, integers(shape[0], shape[-1], *shape[1:-1]), **attributes))


def resize_2d(interpolation, x, shape, align_corners=False, half_pixel_centers=False):
    mode = "ALIGN_CORNERS" if align_corners else "HALF_PIXEL" if half_pixel_centers else "ASYMMETRIC"
    return resize(x, shape, mode, interpolation, nearest_mode="FLOOR" if mode == "ASYMMETRIC" else "ROUND_PREFER_CEIL")


ORACLES["ResizeBilinear"] = functools.partial(resize_2d, "LINEAR")
ORACLES["ResizeNearestNeighbor"] = functools.partial(resize_2d, "NEAREST")


@oracle("GridSample")
def grid_sample(x, grid, mode="BILINEAR", padding_mode="ZEROS", align_corners=0):
    options = {"mode": mode.lower().removeprefix("bi"), "padding_mode": padding_mode.lower()}
    return last(ort("GridSample", first(x), grid, align_corners=align_corners, **options))


@oracle("RoiAlign")
def roi_align(x, boxes, batch_index, shape, img_size_ratio, aligned=False, num_samples_y=0, **options):
    attributes = {
        "coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel",
        "output_height": shape[1],
        "output_width": shape[2],
        "sampling_ratio": num_samples_y,
        "spatial_scale": 1 / img_size_ratio[0],
    }
    y = last(ort("RoiAlign", first(x), boxes, batch_index.astype(np.int64), **attributes))
    y[(boxes[:, :2] == boxes[:, 2:]).all(1) & options.get("allow_invalid_roi", False)] = 0
    return y


@oracle("RoiPooling")
def roi_pooling(x, boxes, batch_index, shape, img_size_ratio):
    rois = np.column_stack([batch_index, boxes]).astype(np.float32)
    return last(ort("MaxRoiPool", first(x), rois, pooled_shape=shape[1:3], spatial_scale=1 / img_size_ratio[0]))


@oracle("CropAndResize")
def crop_and_resize(x, boxes, batch_index, resize_dims, interpolation_mode="BILINEAR", extrapolation_value=0):
    options = {"mode": interpolation_mode.lower().split("_")[0], "extrapolation_value": float(extrapolation_value)}
    return last(
        ort("CropAndResize", first(x), boxes, batch_index, np.int32(resize_dims), domain="com.microsoft", **options)
    )


@oracle("ExtractGlimpse")
def extract_glimpse(x, offsets, size, centered, normalized, noise):
    y, extent = np.zeros((len(x), *size, x.shape[-1]), np.float32), np.array(x.shape[1:3])
    if normalized:
        corners = (offsets + 1) / 2 * extent - np.divide(size, 2) if centered else offsets * extent
    else:
        corners = offsets + extent / 2 if centered else offsets
    for batch, i, j in np.ndindex(y.shape[:3]):
        row, column = corners[batch].astype(int) + np.array([i, j])
        if 0 <= row < extent[0] and 0 <= column < extent[1]:
            y[batch, i, j] = x[batch, row, column]
    return y


@oracle("NonMaxSuppression")
def non_max_suppression(boxes, scores, iou_threshold, score_threshold=0, max_boxes_selected=0):
    rows = ort(
        "NonMaxSuppression", boxes, scores, [max_boxes_selected], *np.float32([[iou_threshold], [score_threshold]])
    )
    spare = math.prod(scores.shape[:2]) * min(max_boxes_selected, boxes.shape[1]) - len(rows)
    return [np.pad(rows, [(0, spare), (0, 0)]).astype(np.int32), np.uint32([len(rows)])]


@oracle("DetectionOutput")
def detection_output(
    scores, deltas, anchors, shape, delta_scaling_factors, confidence_threshold, iou_threshold, **more
):
    dy, dx, dh, dw = np.moveaxis(deltas / np.float32(delta_scaling_factors), -1, 0)
    y, x, h, w = np.moveaxis(anchors.reshape(deltas.shape), -1, 0)
    y, x, h, w = y + dy * h, x + dx * w, h * np.exp(dh), w * np.exp(dw)
    boxes = np.stack([y - h / 2, x - w / 2, y + h / 2, x + w / 2], -1)
    background, regular = more.get("background_class_idx", 0), more.get("nms_type") == "REGULAR"
    scores = scores.copy()
    scores[..., background] *= more.get("use_bg_in_nms", False)
    lists = first(scores if regular else scores.max(2, keepdims=True))
    thresholds = np.float32([[iou_threshold], [confidence_threshold]])
    rows = ort("NonMaxSuppression", boxes, lists, [more.get("detection_limit", 99)], *thresholds)
    best, corners, classes = np.zeros(shape, np.float32), np.zeros((*shape, 4), np.float32), np.zeros(shape, np.int32)
    counts = np.zeros(shape[0], np.uint32)
    for image, kind, box in sorted(map(tuple, rows), key=lambda row: -lists[row]):
        if (place := counts[image]) < shape[1]:
            best[image, place], corners[image, place] = lists[image, kind, box], boxes[image, box]
            label = kind if regular else scores[image, box].argmax()
            classes[image, place] = label if more.get("output_background", True) else label - background - 1
            counts[image] += 1
    return [best, corners, classes, counts]


@oracle("Lstm")
def lstm(x, *rest, direction="FORWARD", time_major=True, **clips):
    w_xf, w_xc, w_xo, w_hf, w_hc, w_ho, b_f, b_c, b_o, h, c, *norms, w_xi, w_hi, w_ci, w_cf, w_co, b_i = rest[:21]
    if clips:
        w_x, w_h, b = (w_xi, w_xf, w_xc, w_xo), (w_hi, w_hf, w_hc, w_ho), (b_i, b_f, b_c, b_o)
        return lstm_by_hand(x, w_x, w_h, b, norms, *rest[21:23], **clips)
    steps = x[None] if x.ndim == 2 else x if time_major else x.swapaxes(0, 1)
    groups = [
        (w_xi, w_xo, w_xf, w_xc),
        (w_hi, w_ho, w_hf, w_hc),
        (b_i, b_o, b_f, b_c, *[0 * b_f] * 4),
        None,
        [h],
        [c],
        (w_ci, w_co, w_cf),
    ]
    packed = [None if group is None or group[0] is None else np.concatenate(group)[None] for group in groups]
    y, h, c = ort("LSTM", steps, *packed, outputs=3, hidden_size=len(b_f), direction=direction.lower())
    return [y[0, 0] if x.ndim == 2 else y[:, 0] if time_major else y[:, 0].swapaxes(0, 1), c[0], h[0]]


def lstm_by_hand(x, w_x, w_h, b, norms, w_proj, b_proj, cell_clip_threshold=np.inf, output_clip_threshold=np.inf):
    """ONNX's LSTM has no norms or projection, and clips other values."""
    h, c, y = np.zeros((x.shape[1], w_h[1].shape[1]), np.float32), np.zeros((x.shape[1], len(b[1])), np.float32), []
    for step in x:
        gates = [None if w is None else step @ w.T + h @ r.T for w, r in zip(w_x, w_h, strict=True)]
        for i, gate in enumerate(gates):
            if gate is not None:
                gates[i] = (
                    gate + b[i] if norms[i] is None else ort("LayerNormalization", gate, norms[i], b[i], epsilon=1e-8)
                )
        admit = ort("Sigmoid", -gates[1] if gates[0] is None else gates[0])
        c = np.clip(ort("Sigmoid", gates[1]) * c + admit * np.tanh(gates[2]), -cell_clip_threshold, cell_clip_threshold)
        h = ort("Sigmoid", gates[3]) * np.tanh(c)
        if w_proj is not None:
            h = np.clip(h @ w_proj.T + b_proj, -output_clip_threshold, output_clip_threshold)
        y.append(h)
    return [np.stack(y), c, h]


@oracle("Gru")
def gru(x, *rest, direction="FORWARD", time_major=True, linear_before_reset=0):
    w, r, b = (np.concatenate(group)[None] if group else None for group in (rest[:3], rest[3:6], rest[6:12]))
    options = {"hidden_size": len(rest[0]), "direction": direction.lower(), "linear_before_reset": linear_before_reset}
    y, h = ort("GRU", x if time_major else x.swapaxes(0, 1), w, r, b, None, *rest[12:], outputs=2, **options)
    return [y[:, 0] if time_major else y[:, 0].swapaxes(0, 1), h]


@oracle("Stft")
def stft(x, window=None, *, frame_step, frame_length=None, onesided=True):
    return ort("STFT", x, frame_step, window, frame_length, onesided=onesided)


@oracle("RotaryEmbedding")
def rotary_embedding(*inputs, **options):
    return ort("RotaryEmbedding", *inputs, opset=23, **options)


@oracle("BatchPermutation")
def batch_permutation(x, indices):
    kept = [x[index] for index in indices if 0 <= index < len(x)]
    return np.stack(kept + [0 * x[0]] * (len(indices) - len(kept)))


@oracle("MaskedSoftmax")
def masked_softmax(x, mask, mode=None):
    if mode != "COMPRESSED":
        return ort("Softmax", x + mask[:, None, None])
    owners = [np.repeat([*range(len(lengths)), np.nan], [*lengths, x.shape[-1] - sum(lengths)]) for lengths in mask]
    together = np.array([np.equal.outer(each, each) for each in owners])[:, None]
    return ort("Softmax", np.where(together, x, -1e4)) * together


@oracle("HadamardTransform")
def hadamard_transform(x, scale=1):
    length = x.shape[-1]
    signs = np.float32([[(-1) ** (i & j).bit_count() for i in range(length)] for j in range(length)])
    return ort("MatMul", x, signs) * scale / math.sqrt(length)


@oracle("Correlation1D")
def correlation(a, b, displacement, shift):
    every_pair = ort("Einsum", a, b, equation="nhwc,nhvc->nhwv") / a.shape[-1]
    moves = range(shift - displacement, shift + displacement + 1)
    return np.stack([(every_pair * np.eye(a.shape[2], k=move, dtype=a.dtype)).sum(-1) for move in moves], -1)


@oracle("ImageProjectionTransform")
def projection(x, transform, interpolation_mode):
    a0, a1, a2, b0, b1, b2, c0, c1 = transform
    rows, columns = np.indices(x.shape[1:3])
    points = np.stack([a0 * columns + a1 * rows + a2, b0 * columns + b1 * rows + b2], -1)
    points /= (c0 * columns + c1 * rows + 1)[..., None]
    if interpolation_mode == "NEAREST_NEIGHBOR":
        points = np.floor(points + 0.5)
    grid = 2 * points / (np.array(x.shape[2:0:-1]) - 1) - 1
    return grid_sample(x, np.float32([grid] * len(x)), align_corners=1)
