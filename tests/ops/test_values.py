"""What both backends promise for values that have no obvious answer. The expected values are worked out by hand."""

import math

import numpy as np
import pytest

from qnnkit import DType, ErrorCode, QnnError, Quantization
from qnnkit_pytest.examples import compute

INF, NAN = np.inf, np.nan
LOWEST, HIGHEST = -(2**63), 2**63 - 1
i8, i32, i64, u64, f32 = np.int8, np.int32, np.int64, np.uint64, np.float32
GAPPY = f32([[1, NAN, 3, NAN], [2, 5, 5, 2]])

VALUES = [
    ("ElementWiseDivide", [i32([7, -7, 7, 5, -(2**31)]), i32([2, 2, -2, 0, -1])], {}, i32([3, -3, -3, 0, -(2**31)])),
    ("ElementWiseDivide", [u64([2**64 - 1]), u64([2])], {}, u64([HIGHEST])),
    ("ElementWiseFloorDiv", [i32([7, -7, 7, 5]), i32([2, 2, -2, 0])], {}, i32([3, -4, -4, 0])),
    ("ElementWiseFmod", [i32([7, -7, 7, 5]), i32([2, 2, -2, 0])], {}, i32([1, -1, 1, 0])),
    ("ElementWiseMod", [i32([7, -7, 7, 5]), i32([2, 2, -2, 0])], {}, i32([1, 1, -1, 0])),
    ("ElementWiseAdd", [i8([127]), i8([1])], {}, i8([-128])),
    ("ElementWiseAdd", [i64([2**53]), i64([1])], {}, i64([2**53 + 1])),
    ("ElementWisePower", [i64([3, 2, -1, 1, 0]), i64([39, -1, -3, -2, -1])], {}, i64([3**39, 0, -1, 1, 0])),
    ("ElementWisePower", [i32([9, 2]), f32([0.5, 40])], {}, i32([3, 2**31 - 1])),
    ("ElementWiseLess", [i64([2**53, HIGHEST]), i64([2**53 + 1, LOWEST])], {}, np.array([True, False])),
    ("ElementWiseRound", [f32([0.5, 1.5, 2.5, -2.5])], {}, f32([0, 2, 2, -2])),
    ("Cast", [f32([1.9, -1.9, 300, -300, NAN, INF])], {"dtype": "int8"}, i8([1, -1, 127, -128, 0, 127])),
    ("Cast", [f32([1e30, -1e30, NAN])], {"dtype": "int64"}, i64([HIGHEST, LOWEST, 0])),
    ("Cast", [f32([-1, 1e30])], {"dtype": "uint64"}, u64([0, 2**64 - 1])),
    ("Cast", [i32([300, -129])], {"dtype": "int8"}, i8([44, 127])),
    ("Cast", [f32([0, -0.0, 0.25, NAN])], {"dtype": "bool"}, np.array([False, False, True, True])),
    ("Cast", [f32([65519, 65520])], {"dtype": "float16"}, np.float16([65504, INF])),
    ("Relu", [f32([NAN, -INF])], {}, f32([NAN, 0])),
    ("ReluMinMax", [f32([NAN, INF])], {"min_value": 0, "max_value": 1}, f32([NAN, 1])),
    ("ReluMinMax", [i64([HIGHEST - 1, -5])], {"min_value": 0, "max_value": INF}, i64([HIGHEST - 1, 0])),
    ("ReduceMax", [GAPPY], {"axes": [1]}, f32([NAN, 5])),
    ("ReduceMin", [GAPPY], {"axes": [1]}, f32([NAN, 2])),
    ("ReduceMean", [i32([[-3, -4], [3, 4]])], {"axes": [1]}, i32([-3, 3])),
    ("PoolMax2d", [GAPPY.reshape(1, 2, 4, 1)], {"filter_size": (1, 4)}, f32([NAN, 5]).reshape(1, 2, 1, 1)),
    ("Argmax", [GAPPY], {"axis": 1}, i32([1, 1])),
    ("Argmin", [GAPPY], {"axis": 1}, i32([1, 0])),
    ("TopK", [GAPPY], {"k": 3}, [f32([[NAN, NAN, 3], [5, 5, 2]]), i32([[1, 3, 2], [1, 2, 0]])]),
    ("TopK", [GAPPY], {"k": 3, "largest": False}, [f32([[1, 3, NAN], [2, 2, 5]]), i32([[0, 2, 1], [0, 3, 1]])]),
    ("Softmax", [f32([1e30, -INF, 1e30])], {}, f32([0.5, 0, 0.5])),
    ("ElementWiseSoftplus", [f32([1000, -1000])], {}, f32([1000, 0])),
    ("OneHot", [i32([-1, 1, 2])], {"depth": 2}, f32([[0, 0], [0, 1], [0, 0]])),
    (
        "OneHot",
        [i32([1])],
        {"depth": 2, "on_value": 999, "dtype": DType.UFIXED8, "quantization": Quantization(0.5, -10)},
        np.uint8([[10, 255]]),
    ),
    ("ScatterNd", [f32([0, 0]), i32([[1], [-1]]), f32([7, 8])], {}, f32([0, 8])),
    ("Pad", [i64([1])], {"pad_amount": [(1, 0)], "pad_constant_value": HIGHEST}, i64([HIGHEST, 1])),
    ("Resize", [f32([[[INF], [1]]])], {"shape": (1, 4, 1)}, f32([[[INF], [INF], [1], [1]]])),
    (
        "Quantize",
        [f32([0.25, 0.75, -9, 9, NAN])],
        {"dtype": DType.SFIXED4, "quantization": Quantization(0.5, -1)},
        i8([1, 3, -8, 7, 0]),
    ),
]


@pytest.mark.parametrize(("op", "inputs", "params", "expected"), VALUES, ids=[row[0] for row in VALUES])
def test_an_awkward_value_has_its_documented_result(backend, op, inputs, params, expected):
    expected = expected if isinstance(expected, list) else [expected]
    for actual, wanted in zip(compute(backend, op, *inputs, **params), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize("index", [3, -4, HIGHEST, LOWEST])
@pytest.mark.parametrize(
    ("op", "inputs", "params"),
    [
        ("Gather", lambda i: [np.ones((3, 3), f32), i64([i])], {}),
        ("GatherElements", lambda i: [np.ones((3, 3), f32), i64([[i], [0]])], {"axis": 1}),
        ("GatherNd", lambda i: [np.ones((3, 3), f32), i64([[1, i]])], {}),
        ("ScatterElements", lambda i: [np.ones((3, 3), f32), i64([[i]]), f32([[1]])], {"axis": 1}),
        ("ScatterNd", lambda i: [np.ones((3, 3), f32), i64([[1, i]]), f32([1])], {}),
        ("RoiAlign", lambda i: [np.ones((3, 2, 2, 1), f32), f32([[0, 0, 1, 1]]), i64([i])], {"shape": (1, 1, 1, 1)}),
        (
            "CropAndResize",
            lambda i: [np.ones((3, 2, 2, 1), f32), f32([[0, 0, 1, 1]]), i64([i])],
            {"resize_dims": (1, 1)},
        ),
    ],
)
def test_an_index_out_of_range_fails_the_run(backend, op, inputs, params, index):
    with pytest.raises(QnnError, match=f"node '{op}'(.|\n)*out of range") as caught:
        compute(backend, op, *inputs(index), **params)
    assert caught.value.code == ErrorCode.GRAPH_ERROR_INVALID_TENSOR


@pytest.mark.parametrize("wild", [NAN, INF, -1e30])
def test_wild_coordinates_read_nothing_outside_the_image(backend, wild):
    image, box, source = np.ones((1, 3, 3, 1), f32), f32([[0, 0, wild, wild]]), i32([0])
    results = [
        *compute(backend, "GridSample", image, f32([[[[wild, 0]]]]), mode="NEAREST"),
        *compute(backend, "RoiAlign", image, box, source, shape=(1, 2, 2, 1)),
        *compute(backend, "RoiPooling", image, box, source, shape=(1, 2, 2, 1)),
        *compute(backend, "CropAndResize", image, box, source, resize_dims=(2, 2)),
    ]
    assert all(((y >= 0) & (y <= 1)).all() for y in results)


def test_gelu_is_exact_far_into_both_tails(backend):
    x = np.linspace(-12, 12, 4001, dtype=f32)
    expected = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    tolerance = {"rtol": 1e-7} if backend.name == "cpu" else {"rtol": 1e-5, "atol": 1e-6}
    np.testing.assert_allclose(compute(backend, "Gelu", x)[0], expected, **tolerance)


def test_four_bit_weights_with_a_scale_for_each_column(graph):
    x = graph.input("x", (1, 2), DType.UFIXED16, quantization=Quantization(0.5, -100))
    w = graph.constant([[7, -8], [1, 2]], DType.SFIXED4, quantization=Quantization([0.25, 2], axis=1))
    y = graph.op("MatMul", x, w, dtype=DType.SFIXED8, quantization=Quantization(0.25, 10))
    graph.output("stored", y)
    graph.output("real", graph.op("Dequantize", y))
    graph.output("converted", graph.op("Convert", y, dtype=DType.UFIXED8, quantization=Quantization(1, -128)))
    graph.finalize()
    outputs = graph.execute({"x": np.uint16([[102, 104]])})  # [1, 2] @ [[1.75, -16], [0.25, 4]]
    assert {name: y.tolist() for name, y in outputs.items()} == {
        "stored": [[-1, -42]],
        "real": [[2.25, -8]],
        "converted": [[130, 120]],
    }


def test_non_zero_reports_its_extent_and_keeps_to_its_maximum(graph):
    x = graph.input("x", (6,))
    places = graph.op("NonZero", x, shape=(3, 1))
    graph.output("places", places)
    graph.output("total", graph.op("ReduceSum", graph.op("GatherNd", x, places), axes=[0]))
    graph.finalize()
    with pytest.raises(QnnError, match="maximum of 3") as caught:
        graph.execute({"x": f32([1, 1, 1, 1, 0, 0])})
    assert caught.value.code == ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE
    for values, rows in [([0, 2, 0, 3, 0, 4], [[1], [3], [5]]), ([0] * 6, []), ([5, 0, 0, 0, 0, 0], [[0]])]:
        outputs = graph.execute({"x": f32(values)})
        assert (outputs["places"].tolist(), outputs["total"]) == (rows, sum(values))
