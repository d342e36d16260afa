"""Examples of every standard op that maps dense inputs to dense outputs with no memory of earlier runs."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from qnnkit import DType, Quantization, ops
from qnnkit_pytest.examples import Example, Fixed, exactly, flags, real, weights, whole

INF, NAN = float("inf"), float("nan")
SPECIAL = exactly([NAN, INF, -INF, 0, -0.0, 0.5, -1.5, 2.5, 100, -100])
INTEGER_TYPES = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64)
IMAGE = real(2, 7, 6, 4)
VOLUME = real(2, 4, 5, 4, 2)
UNEVEN = ((1, 0), (1, 2))


def _elementwise() -> Iterator[Example]:
    for name in ["Abs", "Atan", "Ceil", "Cos", "Exp", "Floor", "Neg", "Round", "Sign", "Sin"]:
        yield Example(f"ElementWise{name}", real(3, 37))
    for name in ["Asin", "Log", "Rsqrt", "SquareRoot"]:
        yield Example(f"ElementWise{name}", real(3, 37, low=0.01, high=1))
    for name in ["Abs", "Ceil", "Floor", "Round", "Sign"]:
        yield Example(f"ElementWise{name}", SPECIAL)
    for name in ["Abs", "Neg", "Sign"]:
        yield Example(f"ElementWise{name}", whole(3, 5, dtype=np.int64))
    yield Example("ElementWiseNot", flags(3, 5))
    yield Example("Logit", real(3, 5, low=0.05, high=0.95))
    yield Example("IsNan", SPECIAL)
    for negative, positive in itertools.product([False, True], repeat=2):
        yield Example("IsInf", SPECIAL, detect_negative=negative, detect_positive=positive)

    tests = ["Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual"]
    for name in ["Add", "Subtract", "Multiply", "Maximum", "Minimum", "SquaredDifference", *tests]:
        yield Example(f"ElementWise{name}", real(2, 1, 19), real(3, 1))
        yield Example(f"ElementWise{name}", whole(4, 5, low=-2, high=2), whole(5, low=-2, high=2))
    for name in ["Maximum", "Minimum", *tests]:
        yield Example(f"ElementWise{name}", SPECIAL, exactly([[0.5], [NAN]]))
    for name in ["Divide", "FloorDiv", "Fmod"]:
        yield Example(f"ElementWise{name}", real(3, 19, low=-9, high=9), exactly([[-2], [0.5], [4]]))
    for name in ["Divide", "FloorDiv", "Fmod", "Mod"]:
        yield Example(f"ElementWise{name}", whole(3, 19), exactly([[-4], [3], [1]], np.int32))
    for dtype in INTEGER_TYPES:
        yield Example("ElementWiseAdd", whole(9, low=0, dtype=dtype), whole(9, low=0, dtype=dtype))
    yield Example("ElementWiseAdd", real(), real())
    yield Example("ElementWiseMultiply", real(0, 3), real(3))
    yield Example("ElementWisePower", real(3, 9, low=0.1), real(9))
    yield Example("ElementWisePower", real(3, 9), whole(9, low=0, high=3))
    yield Example("ElementWisePower", whole(3, 9), whole(9, low=0, high=5))
    yield Example("ElementWiseEqual", flags(4, 5), flags(5))
    for name in ["And", "Or", "Xor"]:
        yield Example(f"ElementWise{name}", flags(4, 5), flags(4, 1))
    yield Example("ElementWiseSelect", flags(3, 1), real(2, 3, 5), real(5))
    yield Example("ElementWiseSelect", flags(3, 5), whole(5, dtype=np.int64), whole(dtype=np.int64))


def _activations() -> Iterator[Example]:
    for name in ["Relu", "Relu1", "Relu6", "Sigmoid", "Tanh", "Gelu", "Elu", "HardSwish", "ElementWiseSoftplus"]:
        yield Example(name, real(3, 37, low=-8, high=8))
    for name in ["Relu", "Sigmoid", "Tanh"]:
        yield Example(name, SPECIAL)
    yield Example("Relu", whole(3, 5))
    yield Example("ReluMinMax", real(3, 9), min_value=-0.5, max_value=1.25)
    yield Example("ReluMinMax", whole(3, 9, dtype=np.int64), min_value=-3, max_value=INF)
    yield Example("Elu", real(3, 9), alpha=0.5)
    yield Example("ElementWiseSoftplus", real(3, 9), beta=2, threshold=1)
    yield Example("Prelu", IMAGE, weights(4))


def _spellings() -> Iterator[Example]:
    for operation in ops.UnaryOperation.__members__:
        x = flags(2, 5) if operation == "NOT" else real(2, 5, low=0.1, high=1)
        yield Example("ElementWiseUnary", x, operation=operation)
    for operation in ops.BinaryOperation.__members__:
        x = flags(2, 5) if operation in ("AND", "OR", "XOR") else whole(2, 5, low=1, high=4)
        yield Example("ElementWiseBinary", x, x, operation=operation)
    for operation in ops.NeuronOperation.__members__:
        bounds = {"min_value": -1, "max_value": 0.5} if operation == "RELU_MIN_MAX" else {}
        yield Example("ElementWiseNeuron", real(2, 9, low=-4, high=4), operation=operation, **bounds)
    yield Example("ElementWiseNeuron", real(2, 9), operation="HARD_SIGMOID", alpha=0.75, beta=0.25)


def _casts() -> Iterator[Example]:
    for dtype in ["float16", "int8", "int32", "int64", "bool"]:
        yield Example("Cast", real(3, 9, low=-99, high=99), dtype=dtype)
    for dtype in ["float32", "uint8", "int16", "int64", "bool"]:
        yield Example("Cast", whole(3, 9, low=-999, high=999), dtype=dtype)
    yield Example("Cast", flags(9), dtype="float32")
    yield Example("Convert", real(3, 9), dtype="float16")
    for name in ["Quantize", "Convert"]:
        yield Example(name, real(3, 9), dtype=DType.UFIXED8, quantization=Quantization(0.0125, -100))
    yield Example("Quantize", real(3, 9), dtype=DType.SFIXED16, quantization=Quantization(1e-4))
    yield Example("Quantize", real(Fixed(3), 9), dtype=DType.SFIXED8, quantization=Quantization([0.01, 0.5, 2], axis=0))


def _reductions() -> Iterator[Example]:
    for name in ["Sum", "Mean", "Prod", "Max", "Min", "SumSquare"]:
        yield Example(f"Reduce{name}", real(3, 4, 5), axes=[1])
        yield Example(f"Reduce{name}", real(3, 4, 2), axes=[0, 2], keep_dims=True)
        yield Example(f"Reduce{name}", real(2, 3), axes=[0, 1])
        yield Example(f"Reduce{name}", whole(3, 4, dtype=np.int64), axes=[-1])
    for name in ["Sum", "Prod", "Max", "Min"]:
        yield Example(f"Reduce{name}", real(3, 0), axes=[1])
    yield Example("ReduceMax", flags(9, 2), axes=[1])
    yield Example("Moments", IMAGE, axes=[1, 2], keep_dims=True)
    yield Example("Moments", real(3, 5), axes=[0])
    for name in ["Argmax", "Argmin"]:
        yield Example(name, real(3, 40), axis=1)
        yield Example(name, whole(9, 4, low=0, high=2), axis=0, keep_dims=True, dtype="int64")
    for largest in [True, False]:
        yield Example("TopK", real(3, 40), k=5, largest=largest)
        yield Example("TopK", whole(2, 2, 9, low=0, high=3), k=9, largest=largest, dtype="uint32")
    for exclusive, reverse in itertools.product([False, True], repeat=2):
        yield Example("CumulativeSum", real(2, 5, 3), axis=1, exclusive=exclusive, reverse=reverse)
    yield Example("CumulativeSum", whole(3, 9, dtype=np.int64), axis=-1)


def _normalization() -> Iterator[Example]:
    for name in ["LayerNorm", "RmsNorm"]:
        yield Example(name, real(2, 3, 19), weights(19), weights(19), axes=[2], epsilon=1e-5)
        yield Example(name, real(2, 3, 5), real(3, 5), axes=[1, 2], epsilon=0.01)
        yield Example(name, real(2, 6, 5), weights(6), weights(1), axes=[1], epsilon=0.01)
        yield Example(name, real(4, 9), axes=[1], epsilon=0.01)
    yield Example("InstanceNorm", IMAGE, weights(4), weights(4), epsilon=1e-5)
    yield Example("InstanceNorm", real(2, 9, 3), weights(3), mode="RMS", region="ACROSS_ALL")
    yield Example("InstanceNorm", IMAGE, weights(4), normalize_variance=False, region="ACROSS_CHANNEL")
    yield Example("GroupNorm", real(2, 3, 3, 6), weights(6), weights(6), group=3, epsilon=1e-5)
    yield Example("GroupNorm", real(2, 5, 4), group=2, epsilon=0.1)
    yield Example("Batchnorm", IMAGE, weights(4), weights(4))
    yield Example("Batchnorm", real(3, 4), real(4))
    yield Example("L2Norm", real(3, 9), axis=1)
    yield Example("L2Norm", real(3, 4, 5), axes=[0, 2])
    yield Example("MaskedSoftmax", real(2, 2, 3, 4), exactly([[0, 0, -10000, 0], [-10000, 0, 0, -1]]))
    yield Example("MaskedSoftmax", real(2, 2, 6, 6), exactly([[1, 3, 2], [2, 0, 3]], np.int32), mode="COMPRESSED")
    yield Example("Lrn", real(2, 3, 3, 9), radius=2, alpha=0.1, beta=0.75, bias=2)
    yield Example("Lrn", IMAGE, radius=1, region="WITHIN_CHANNEL")
    for name in ["Softmax", "LogSoftmax"]:
        yield Example(name, real(3, 37, low=-9, high=9))
        yield Example(name, real(3, 5, 4), axis=1, beta=0.5)


def _matrices() -> Iterator[Example]:
    yield Example("MatMul", real(5, 19), weights(19, 7), weights(7))
    yield Example("MatMul", real(2, 1, 5, 9), real(3, 9, 4))
    yield Example("MatMul", real(2, 9, 5), real(2, 4, 9), transpose_in0=True, transpose_in1=True)
    yield Example("MatMul", whole(3, 4), whole(4, 5))
    yield Example("MatMul", real(3, 0), real(0, 4))
    yield Example("FullyConnected", real(3, 19), weights(7, 19), weights(7))
    yield Example("FullyConnected", real(2, 3, 4), weights(5, 12))
    yield Example("FullyConnected", real(2, 3, 4), real(5, 4), keep_dims=True)
    yield Example("HadamardTransform", real(3, Fixed(8)), scale=0.5)
    yield Example("HadamardTransform", real(Fixed(256)))
    yield Example("Correlation1D", IMAGE, IMAGE, displacement=2, shift=-1)
    yield Example("FullyConnected", real(4), weights(5, 4))


def _convolutions() -> Iterator[Example]:
    channels = real(2, 7, 6, Fixed(4))
    yield Example(
        "Conv1d", real(2, 11, 4), weights(3, 2, 6), weights(6), stride=2, pad_amount=(2, 1), group=2, dilation=2
    )
    yield Example("Conv2d", IMAGE, weights(1, 1, 4, 5))
    yield Example("Conv2d", IMAGE, weights(3, 2, 4, 5), weights(5), stride=(2, 1), pad_amount=UNEVEN, dilation=(1, 2))
    yield Example("Conv2d", IMAGE, real(Fixed(3), Fixed(3), Fixed(2), Fixed(6)), real(6), group=2)
    yield Example("Conv3d", VOLUME, weights(2, 3, 2, 2, 3), weights(3), stride=(2, 1, 1), pad_amount=((1, 1), *UNEVEN))
    yield Example("DepthWiseConv1d", real(2, 9, Fixed(3)), weights(3, 1, 3), weights(3), pad_amount=(1, 1))
    yield Example("DepthWiseConv2d", channels, weights(3, 3, 1, 4), weights(4), stride=(2, 2), pad_amount=UNEVEN)
    yield Example("DepthWiseConv2d", channels, weights(2, 3, 1, 8), dilation=(2, 1))
    yield Example("TransposeConv1d", real(2, 5, 4), weights(4, 4, 3), stride=3, pad_amount=(1, 2), output_padding=2)
    yield Example("TransposeConv2d", IMAGE, weights(2, 2, 4, 3), weights(3), stride=(2, 2))
    yield Example("TransposeConv2d", IMAGE, weights(4, 4, 4, 3), weights(3), stride=(2, 2), pad_amount=((1, 1), (1, 1)))
    yield Example("TransposeConv2d", IMAGE, weights(3, 3, 4, 2), pad_amount=((3, 0), (1, 4)))
    yield Example("TransposeConv2d", IMAGE, weights(1, 3, 4, 1), stride=(3, 2), group=4, output_padding=(2, 1))
    yield Example(
        "TransposeConv2d",
        IMAGE,
        real(Fixed(3), Fixed(2), Fixed(4), Fixed(3)),
        real(6),
        stride=(2, 3),
        pad_amount=UNEVEN,
        group=2,
        output_padding=(1, 0),
    )
    yield Example(
        "TransposeConv3d",
        VOLUME,
        weights(2, 3, 2, 2, 3),
        weights(3),
        stride=(2, 1, 2),
        dilation=(1, 2, 3),
        pad_amount=((0, 1), *UNEVEN),
    )


def _windows() -> Iterator[Example]:
    window = {"filter_size": (3, 3), "stride": (2, 2), "pad_amount": ((1, 0), (1, 1))}
    deep = {"filter_size": (2, 3, 2), "stride": (2, 1, 2), "pad_amount": ((1, 1), (0, 1), (0, 0))}
    for rounding in ["FLOOR", "CEIL"]:
        yield Example("PoolMax2d", IMAGE, **window, rounding_mode=rounding)
        yield Example("PoolAvg2d", IMAGE, **window, rounding_mode=rounding)
        yield Example("PoolAvg2d", IMAGE, **window, rounding_mode=rounding, count_pad_for_edges=True)
    yield Example("PoolAvg2d", IMAGE, filter_size=(7, 6))
    yield Example("PoolMax2d", whole(1, 5, 5, 2, dtype=np.int8), **window)
    yield Example("PoolMax2d", whole(1, 6, 5, 2), **window, rounding_mode="CEIL")
    yield Example("L2Pool2d", IMAGE, **window)
    yield Example("PoolMax3d", VOLUME, **deep)
    yield Example("PoolAvg3d", VOLUME, **deep)
    yield Example("ExtractPatches", IMAGE, size=(2, 3), stride=(2, 1), rate=(2, 1))
    yield Example("ExtractPatches", IMAGE, size=(3, 3), stride=(2, 2), padding="SAME")
    columns = {"kernel_size": (2, 3), "stride": (2, 1), "pad_amount": UNEVEN, "dilation": (1, 2)}
    yield Example("Im2Col", IMAGE, **columns)
    yield Example("Col2Im", real(2, 24, 20), **columns, shape=(2, 7, 6, 4))


def _movement() -> Iterator[Example]:
    yield Example("Reshape", IMAGE, shape=(-1, 4, 3))
    yield Example("Reshape", flags(2, 3, 4), exactly([0, -1], np.int32, constant=True))
    yield Example("Reshape", whole(1, 1), shape=())
    yield Example("Squeeze", real(1, 3, 1), axes=[2])
    yield Example("Squeeze", real(Fixed(1), 3, Fixed(1)))
    yield Example("ExpandDims", real(2, 3), axis=-1)
    yield Example("ExpandDims", real(2, 3), axes=[3, 0])
    yield Example("Transpose", IMAGE, perm=(0, 3, 1, 2))
    yield Example("Transpose", whole(3, 5, dtype=np.int64), perm=(1, 0))
    yield Example("Shape", IMAGE)
    yield Example("Shape", IMAGE, start=1, end=3, dtype="int64")
    yield Example("ConstantOfShape", shape=(2, 3), value=1.5)
    yield Example("ConstantOfShape", exactly([2, 3], np.uint32, constant=True), value=-7, dtype="int32")
    yield Example("StridedSlice", real(5, 6, 7), ranges=[(1, 4, 2), (5, -1, -2), (0, 7, 1)])
    yield Example("StridedSlice", whole(5, 6), ranges=[(3, 1, -1), (2, 4, 3)], begin_mask=1, end_mask=2)
    yield Example("StridedSlice", real(5, 6), ranges=[(2, 3, 1), (0, 0, 1), (1, 5, 1)], shrink_axes=1, new_axes_mask=2)
    yield Example("StridedSlice", real(5), ranges=[(3, 3, 1)])
    yield Example("Split", real(3, 9), axis=1, split_index=(2, 2, 7))
    yield Example("UnPack", real(2, Fixed(3), 4), axis=1)
    yield Example("Concat", real(2, 3, 4), weights(2, 1, 4), real(2, 0, 4), real(2, 5, 4), axis=1)
    yield Example("Concat", flags(2, 3), flags(2, 1))
    yield Example("Pack", real(2, 3), real(2, 3), real(2, 3), axis=1)
    yield Example("Pack", whole(), whole())
    yield Example("Tile", real(2, 1, 3), multiples=(2, 3, 2))
    for scheme in ops.PadScheme.__members__:
        yield Example("Pad", real(3, 2, 4), scheme=scheme, pad_amount=((2, 1), (0, 0), (0, 3)), pad_constant_value=1.5)
    yield Example("Pad", whole(2, 3, dtype=np.int64), pad_amount=UNEVEN, pad_constant_value=-7)
    for mode in ["DCR", "CRD"]:
        yield Example("DepthToSpace", real(2, 3, 2, 12), block_size=(2, 2), mode=mode)
        yield Example("SpaceToDepth", real(2, 4, 6, 3), block_size=(2, 3), mode=mode)
    yield Example("SpaceToBatch", real(2, 3, 3, 2), block_size=(2, 3), pad_amount=UNEVEN)
    yield Example("BatchToSpace", real(12, 2, 2, 2), block_size=(2, 3), crops=UNEVEN)
    yield Example("ChannelShuffle", real(2, 3, 6), num_groups=2)
    yield Example("ChannelShuffle", real(2, 6, 3), num_groups=3, axis=1)


def _indexing() -> Iterator[Example]:
    coordinates = whole(2, 5, Fixed(2), low=-3, high=2, dtype=np.int64)
    yield Example("Gather", weights(9, 4), whole(2, 3, low=-9, high=8))
    yield Example("Gather", whole(2, 5, 3), whole(low=0, high=4, dtype=np.uint32), axis=1)
    yield Example("Gather", real(3, 4), whole(0, dtype=np.int64), axis=1)
    yield Example("BatchPermutation", real(3, 4), exactly([2, -1, 3, 0], np.int32))
    yield Example("GatherElements", real(3, 5, 4), whole(2, 7, 3, low=-5, high=4), axis=1)
    yield Example("GatherElements", flags(3, 5), whole(3, 2, low=0, high=4, dtype=np.int64), axis=1)
    yield Example("GatherNd", real(3, 4, 5), coordinates)
    yield Example("GatherNd", whole(2, 3, 4), coordinates, batch_dims=1)
    yield Example("GatherNd", real(3, 4), exactly([2, 1], np.int32))
    for reduction in ops.ScatterReduction.__members__:
        indices = whole(2, 4, 3, low=-5, high=4)
        yield Example("ScatterElements", real(3, 5, 4), indices, real(2, 4, 3), axis=1, reduction=reduction)
        yield Example("ScatterNd", real(3, 4, 5), coordinates, real(2, 5, 5), reduction=reduction)
    yield Example("ScatterNd", whole(3, 4), coordinates, whole(2, 5), reduction="ADD")
    yield Example("ScatterElements", flags(4, 3), exactly([[1, 3, 0]], np.int64), flags(1, 3))
    yield Example("OneHot", whole(2, 3, low=0, high=5), depth=4)
    yield Example("OneHot", whole(5, low=0, high=2), depth=3, axis=0, on_value=7, off_value=-1, dtype="int32")
    yield Example("NonZero", flags(3, 4, 5))
    yield Example("NonZero", SPECIAL, dtype="int64")
    yield Example("NonZero", whole(2, 3, low=0, high=0))


def _sampling() -> Iterator[Example]:
    for transformation in ops.TransformationMode.__members__:
        for interpolation in ops.InterpolationMode.__members__:
            modes = {"transformation_mode": transformation, "interpolation_mode": interpolation}
            yield Example("Resize", IMAGE, shape=(2, 4, 11, 4), **modes)
        yield Example(
            "Resize", IMAGE, shape=(2, 14, 1, 4), transformation_mode=transformation, interpolation_mode="LINEAR"
        )
    for nearest in ops.NearestMode.__members__:
        yield Example(
            "Resize", whole(1, 3, 4, 2), shape=(1, 6, 16, 2), transformation_mode="ASYMMETRIC", nearest_mode=nearest
        )
    yield Example("Resize", IMAGE, shape=(2, 14, 12, 4))
    yield Example(
        "Resize", IMAGE, shape=(2, 9, 4, 4), interpolation_mode="CUBIC", cubic_coeff=-0.5, exclude_outside=True
    )
    yield Example("Resize", real(2, 5, 3), shape=(2, 8, 3), interpolation_mode="LINEAR")
    yield Example("Resize", VOLUME, shape=(2, 6, 5, 3, 2), interpolation_mode="LINEAR")
    for name in ["ResizeBilinear", "ResizeNearestNeighbor"]:
        for option in [{}, {"align_corners": True}, {"half_pixel_centers": True}]:
            yield Example(name, IMAGE, shape=(2, 13, 4, 4), **option)
    for mode, padding, corners in itertools.product(["BILINEAR", "NEAREST"], ops.GridPaddingMode.__members__, [0, 1]):
        yield Example("GridSample", IMAGE, real(2, 5, 3, 2), mode=mode, padding_mode=padding, align_corners=corners)
    yield Example("GridSample", VOLUME, real(2, 2, 3, 4, 3, low=-1.2, high=1.2))

    boxes = exactly([[0, 0, 11, 13], [2.5, 1, 6, 9.5], [-5, 8, 9, 19], [3, 3, 3.5, 3.5]])
    sources = exactly([0, 1, 1, 0], np.int32)
    regions = {"shape": (4, 2, 3, 4), "img_size_ratio": (2, 2)}
    yield Example("RoiAlign", IMAGE, boxes, sources, **regions)
    yield Example("RoiAlign", IMAGE, boxes, sources, **regions, aligned=True, num_samples_y=2, num_samples_x=2)
    yield Example(
        "RoiAlign", IMAGE, exactly([[3, 3, 3, 3], [3, 3, 3, 5]] * 2), sources, **regions, allow_invalid_roi=True
    )
    yield Example("RoiPooling", IMAGE, boxes, sources, **regions)
    crops = exactly([[0, 0, 1, 1], [0.75, 0.125, 0.25, 0.625], [-0.375, 0.5, 0.875, 1.25], [0.5, 0.5, 0.5, 0.5]])
    for mode in ops.CropMode.__members__:
        yield Example(
            "CropAndResize", IMAGE, crops, sources, resize_dims=(3, 5), interpolation_mode=mode, extrapolation_value=3
        )
    yield Example("CropAndResize", IMAGE, crops, sources, resize_dims=(1, 2))
    for mode in ops.CropMode.__members__:
        matrix = exactly([1.125, 0.25, -0.875, -0.25, 0.75, 1.125, 0.0625, -0.03125])
        yield Example("ImageProjectionTransform", IMAGE, matrix, interpolation_mode=mode)
    for centered, normalized in itertools.product([False, True], repeat=2):
        offsets = exactly([[0.25, 0.625], [-0.625, 1.25]])
        yield Example(
            "ExtractGlimpse", IMAGE, offsets, size=(3, 4), centered=centered, normalized=normalized, noise="ZEROES"
        )


def _detection() -> Iterator[Example]:
    boxes, scores = real(2, 30, 4, low=0, high=4), real(2, 3, 30, low=0, high=1)
    yield Example("NonMaxSuppression", boxes, scores, iou_threshold=0.2, score_threshold=0.4, max_boxes_selected=12)
    yield Example("NonMaxSuppression", boxes, scores, iou_threshold=0.5, max_boxes_selected=2)
    yield Example("NonMaxSuppression", boxes, scores, iou_threshold=0.5)
    yield Example("NonMaxSuppression", boxes, scores, iou_threshold=0.5, max_boxes_selected=2**31)
    detect = partial(Example, "DetectionOutput", real(2, 12, 3, low=0, high=1), real(2, 12, 4))
    detect = partial(detect, delta_scaling_factors=(4, 2, 8, 4), confidence_threshold=0.3, iou_threshold=0.3)
    anchors = exactly([[y, x, 1.5, 2] for y in range(3) for x in range(4)] * 2, constant=True)
    yield detect(anchors, shape=(2, 40), nms_type="REGULAR", use_bg_in_nms=True)
    yield detect(anchors, shape=(2, 3), nms_type="REGULAR", detection_limit=2, output_background=False)
    yield detect(real(24, 4, low=1, high=2), shape=(2, 6), background_class_idx=1)


def _sequences() -> Iterator[Example]:
    units, inputs = 5, 3
    gate = {"x": weights(units, inputs), "h": weights(units, units), "b": weights(units)}

    def lstm(x: Any, **optional: Any) -> list[Any]:
        given = {
            f"{prefix}{name}": gate[kind]
            for prefix, kind in [("w_x", "x"), ("w_h", "h"), ("b_", "b")]
            for name in "ifco"
        }
        return [{"x": x, **given, **optional}.get(slot.name) for slot in ops.Lstm.slots]

    states = {"h_in": real(2, units), "c_in": real(2, units)}
    peepholes = {f"w_c{name}": weights(units) for name in "ifo"}
    norms = {f"ln_{name}": weights(units) for name in "ifco"}
    projection = {
        "w_proj": weights(4, units),
        "b_proj": weights(4),
        **{f"w_h{name}": weights(units, 4) for name in "ifco"},
    }
    yield Example("Lstm", *lstm(real(6, 2, inputs)))
    yield Example("Lstm", *lstm(real(2, inputs), **states))
    yield Example("Lstm", *lstm(real(2, 4, inputs), **states, **peepholes), direction="REVERSE", time_major=False)
    yield Example("Lstm", *lstm(real(3, 2, inputs), w_xi=None, w_hi=None, b_i=None), cell_clip_threshold=0.5)
    yield Example("Lstm", *lstm(real(4, 2, inputs), **norms, **projection), output_clip_threshold=0.75)
    gru = [gate["x"]] * 3 + [gate["h"]] * 3
    yield Example("Gru", real(6, 2, inputs), *gru)
    for linear in [0, 1]:
        rest = [*[gate["b"]] * 6, real(1, 2, units)]
        yield Example(
            "Gru", real(2, 4, inputs), *gru, *rest, linear_before_reset=linear, direction="REVERSE", time_major=False
        )

    yield Example("Stft", real(2, 40, Fixed(1)), frame_step=8, frame_length=16)
    yield Example("Stft", real(2, 30, Fixed(1)), weights(10), frame_step=3)
    yield Example("Stft", real(1, 20, Fixed(2)), real(Fixed(8)), frame_step=4, onesided=False)
    heads = real(2, 3, 5, Fixed(8))
    yield Example("RotaryEmbedding", heads, weights(9, 4), weights(9, 4), whole(2, 5, low=0, high=8, dtype=np.int64))
    yield Example("RotaryEmbedding", heads, real(2, 5, 2), real(2, 5, 2), interleaved=True, rotary_embedding_dim=4)


_FAMILIES = (
    _elementwise,
    _activations,
    _spellings,
    _casts,
    _reductions,
    _normalization,
    _matrices,
    _convolutions,
    _windows,
    _movement,
    _indexing,
    _sampling,
    _detection,
    _sequences,
)
EXAMPLES = [example for family in _FAMILIES for example in family()]
