"""The graphs from which a golden file is chosen. Each function builds one, and gives the feeds of its runs."""

import itertools
from functools import partial

import numpy as np

from backends.htp.tests.graphs import normal
from backends.htp.tests.quantized import INTEGER_CASES, WEIGHT_ONLY_CASES, cases
from qnnkit import DType, Quantization, TensorType, ops, sizes
from qnnkit_pytest.table import EXAMPLES, INTEGER_TYPES

EXACT = "integer "
"""Graphs whose names start so are kept with the htp backend's own results, which every target must give exactly."""
_REALS = (np.float32, np.float16)


def examples(cpu):
    """The conformance kit's graphs and random quantized ones, by name.

    Those are kept that use some part of the format for the first time.
    """
    quantized = {
        f"{EXACT if kind in INTEGER_CASES else ''}{kind.__name__} {number}": partial(_quantized, case)
        for kind in (*INTEGER_CASES, *WEIGHT_ONLY_CASES)
        for number, (_, case) in enumerate(cases(kind, cpu, 60, large=False))
        if sum(x.data.size for x in case.operands if x) < 4000
    }
    return quantized | {
        f"{example.op} {number} {dtype.__name__}": partial(_example, example, dtype)
        for dtype in _REALS
        for number, example in enumerate(EXAMPLES)
    }


def purpose_made():
    """Graphs for what the examples lack, or would not notice, by name. Each is kept once."""
    on_reals = [_attention, _epilogues, _windows, _buffers, _lasting_gru, _lasting_lstm, _sparse, _random, _close_calls]
    on_reals.append(_grouped_attention)
    typed = [
        *itertools.product(on_reals, _REALS),
        *itertools.product([_integers], INTEGER_TYPES),
        *itertools.product([_packaged, _packaged_fixed_point, _sizes, _doubles, _fixed_point], [np.float32]),
    ]
    named = {f"{build.__name__[1:]} {dtype.__name__}": partial(_with_outputs, build, dtype) for build, dtype in typed}
    return named | {"unbounded attention": _unbounded_attention}


def _quantized(case, graph):
    case.build(graph)
    return [case.feeds]


def _example(example, dtype, graph):
    return [example.build(graph, dtype=dtype, dynamic=dtype is np.float16)]


def _with_outputs(build, dtype, graph):
    runs = {}

    def given(*arrays, **options):
        """An input that takes these values, one in each run."""
        name = f"x{len(runs)}"
        runs[name] = arrays
        return graph.input(name, arrays[0].shape, **{"dtype": arrays[0].dtype, **options})

    for number, tensor in enumerate(build(graph, given, dtype)):
        graph.output(f"y{number}", tensor)
    return [dict(zip(runs, arrays, strict=True)) for arrays in zip(*runs.values(), strict=True)]


def _clamped(g, x, low, high):
    """Not a Relu, which ReluFp16 would take out of the epilogue."""
    return g.op("ElementWiseMinimum", g.op("ElementWiseMaximum", x, low), high)


def _unbounded_attention(graph):
    """Only importers give a size no maximum."""
    x = graph._building().input("x", TensorType((2, 3, sizes.symbol("tokens"), 4), DType.FLOAT16))
    graph.output("y", graph.op("MatMul", graph.op("Softmax", graph.op("MatMul", x, x, transpose_in1=True)), x))
    return [{"x": normal(0, 2, 3, tokens, 4)} for tokens in (5, 18)]


def _attention(g, given, dtype):
    shapes = [(2, 5, 3), (2, 7, 3), (2, 7, 18), (5, 7)]
    queries, keys, values, mask = (given(normal(0, *shape, dtype=dtype)) for shape in shapes)
    scores = g.op("MatMul", queries, keys, normal(1, 7, dtype=dtype), transpose_in1=True)
    weights = _clamped(g, g.op("Softmax", g.op("ElementWiseAdd", scores, mask), beta=0.5), 0.05, 0.5)
    return [g.op("Tanh", g.op("MatMul", weights, values, normal(2, 18, dtype=dtype)))]


def _grouped_attention(g, given, dtype):
    shapes = [(2, 4, 3, 6), (2, 2, 3, 6), (2, 2, 3, 5), (3, 9), (2, 2, 9, 6), (2, 2, 9, 5)]
    query, key, value, mask, *past = (given(normal(0, *shape, dtype=dtype)) for shape in shapes)
    positions = given(np.int32([[5, 6, 7], [0, 1, 2]]))
    cached = g.op(ops.Attention, query, key, value, mask, positions, *past, scale=0.5, window=4)
    return [cached, g.op(ops.Attention, query, key, value)]


def _epilogues(g, given, dtype):
    x, skip = (given(normal(seed, 1, 3, 4, 16, dtype=dtype)) for seed in range(2))
    same = {"pad_amount": [(1, 1), (0, 1)]}
    results = [
        g.op("Conv2d", x, normal(2, 3, 2, 16, 16, dtype=dtype), **same),
        g.op("DepthWiseConv2d", x, normal(3, 3, 2, 1, 16, dtype=dtype), **same),
        g.op("Conv2d", x, normal(5, 3, 2, 4, 16, dtype=dtype), group=4, **same),
        g.op("MatMul", x, normal(4, 16, 16, dtype=dtype)),
    ]
    return [_clamped(g, g.op("ElementWiseAdd", each, skip), -1.0, 2.0) for each in results]


def _windows(g, given, dtype):
    x, pads = given(normal(0, 1, 7, 6, 9, 2, dtype=dtype)), [(2, 3), (3, 2), (2, 4)]
    image = given(normal(0, 1, 6, 9, 2, dtype=dtype))
    return [
        g.op("Conv3d", x, normal(1, 2, 3, 4, 2, 3, dtype=dtype), stride=(3, 2, 4), dilation=(2, 3, 2), pad_amount=pads),
        g.op("PoolAvg3d", x, filter_size=(4, 5, 6), stride=(3, 2, 4), pad_amount=pads, count_pad_for_edges=True),
        g.op("DepthWiseConv2d", image, normal(2, 2, 3, 1, 2, dtype=dtype), dilation=(3, 2)),
    ]


def _resets(runs):
    return [np.array(run == runs - 2) for run in range(runs)]


def _buffers(g, given, dtype):
    x, reset = given(*normal(0, 8, 2, 1, 3, dtype=dtype)), given(*_resets(8))
    frames = {"buffer_size": 3, "buffer_dim": 1, "stride": 2, "buffer_padding": -1.5}
    modes = ["BLOCKING", "NON_BLOCKING_LEFT", "NON_BLOCKING_RIGHT"]
    pairs = g.op("Buffer", given(*normal(1, 8, 2, 3, dtype=dtype)), buffer_size=4, buffer_dim=0, stride=2)
    return [pairs, *(g.op("Tanh", g.op("Buffer", x, reset, **frames, mode=mode)) for mode in modes)]


def _lasting_gru(g, given, dtype):
    weights = [normal(seed, 3, 3, dtype=dtype) for seed in range(6)]
    return g.op("Gru", given(*normal(0, 4, 2, 1, 3, dtype=dtype)), *weights, *[None] * 7, given(*_resets(4)))


def _lasting_lstm(g, given, dtype):
    operands = {"x": given(*normal(0, 4, 2, 1, 3, dtype=dtype)), "reset": given(*_resets(4))}
    for seed, name in enumerate(f"{kind}{gate}" for kind in ("w_x", "w_h", "b_") for gate in "ifco"):
        operands[name] = normal(seed, *[3] * (1 + name.startswith("w")), dtype=dtype)
    operands["ln_f"] = normal(0, 3, dtype=dtype)
    return g.op("Lstm", *(operands.get(slot.name) for slot in ops.Lstm.slots))


def _sparse(g, given, dtype):
    indices, values = given(np.int32([[1, 0], [0, 2]])), given(normal(0, 2, dtype=dtype))
    return [g.op("SparseToDense", g.op("CreateSparse", indices, values, shape=(2, 3)))]


def _random(g, given, dtype):
    noise = g.op("RandomUniformLike", np.uint32([2, 5]), np.float32([7]), dtype=dtype)
    return [g.op("ElementWiseAdd", given(*normal(0, 2, 2, 5, dtype=dtype)), noise)]


def _packaged(g, given, dtype):
    x = given(normal(0, 70, scale=3))
    return [g.op("ReluFp16::Relu", x), g.op("ReluFp16::Relu1", x), g.op("ReluFp16::ReluX", x, x_val=2.5)]


def _packaged_fixed_point(g, given, dtype):
    """The kernels are given encodings, with and without floats before them. No result lies between two steps."""
    narrow = given(np.arange(256, dtype=np.uint8), dtype=DType.UFIXED8, quantization=Quantization(1 / 32, -100))
    stored = np.arange(0, 65536, 257, dtype=np.uint16)
    wide = given(stored, dtype=DType.UFIXED16, quantization=Quantization(1 / 4096, -30000))
    return [
        g.op("ReluFp16::Relu", narrow, quantization=Quantization(1 / 64, -3)),
        g.op("ReluFp16::ReluX", wide, x_val=2.5, quantization=Quantization(1 / 8192, -5)),
    ]


def _close_calls(g, given, dtype):
    """Ties, negative numbers, and a sum that float16 rounds."""
    a, b = given(np.array([0.75, 2, -7.5, 9.25], dtype)), given(np.array([2, 2, 2, -4], dtype))
    rounded = g.op("ElementWiseSubtract", g.op("ElementWiseAdd", a, 2048.0), 2048.0)
    unary = [g.op(f"ElementWise{name}", a) for name in ["Abs", "Floor", "Round"]]
    return [rounded, *unary, *(g.op(f"ElementWise{name}", a, b) for name in ["Equal", "Less", "LessEqual", "Fmod"])]


def _integers(g, given, dtype):
    limits = np.iinfo(dtype)
    a, b = given(np.array([limits.max, limits.min, 7, 100], dtype)), given(np.array([2, 3, 7, limits.max], dtype))
    names = ["Add", "Subtract", "Multiply", "Divide", "Fmod", "Maximum", "Less", "Equal"]
    real = given(np.float32([0.5, 99.9, 3, 126.5]))
    casts = [g.op("Cast", a, dtype="float32"), g.op("Cast", a, dtype="int16"), g.op("Cast", real, dtype=dtype)]
    return [*(g.op(f"ElementWise{name}", a, b) for name in names), *casts]


def _sizes(g, given, dtype):
    a = given(*(normal(0, size, dtype=dtype) for size in (7, 3, 1)), dynamic=[True])
    b = given(*(normal(1, size, dtype=dtype) for size in (7, 1, 4)), dynamic=[True])
    found = g.op("NonZero", g.op("Relu", a))
    return [
        g.op("ElementWiseAdd", a, b),
        g.op("StridedSlice", a, ranges=[(0, 0, 2)], end_mask=1),
        g.op("Concat", found, found),
    ]


def _doubles(g, given, dtype):
    wide, narrow = given(normal(0, 2, 3, dtype=np.float64)), given(normal(1, 5, dtype=dtype))
    return [g.op("Cast", wide, dtype=dtype), g.op("Cast", narrow, dtype="float64")]


def _fixed_point(g, given, dtype):
    by_row = Quantization([0.5, 0.25], [-3, 1], axis=0)
    kinds = [each for each in DType if each.is_quantized]
    stored = [given(np.array([[0, 7], [3, 1]], each.numpy), dtype=each, quantization=by_row) for each in kinds]
    return [g.op("Dequantize", each) for each in stored]
