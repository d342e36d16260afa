"""Random quantized ops, whose output encodings are fitted to their results as a quantizer would."""

from dataclasses import dataclass, field

import numpy as np

from qnnkit import BlockQuantization, DType, Quantization

ACTIVATIONS = [DType.UFIXED8, DType.SFIXED8, DType.UFIXED16, DType.SFIXED16]


@dataclass
class Stored:
    """An operand: a constant, or else an input of the graph."""

    data: np.ndarray
    dtype: DType
    quantization: Quantization | None = None
    constant: bool = True

    @property
    def real(self):
        return self.quantization.dequantize(self.data) if self.quantization else self.data


def activations(rng, dtype, *shape, constant=False):
    lowest, highest = dtype.limits
    encoding = Quantization(rng.uniform(2, 8) / 2**dtype.bits, -rng.integers(lowest, highest, endpoint=True))
    return Stored(rng.integers(lowest, highest, shape, dtype.numpy, endpoint=True), dtype, encoding, constant)


def weights(rng, kind, shape, k_axis, column_axis):
    """`kind` has the bits, then any of: u(nsigned), c(hannels), z(ero points), b(locks), l(pbq), g(aussian)."""
    dtype = DType[f"{'U' if 'u' in kind else 'S'}FIXED{kind[0]}"]
    lowest, highest = dtype.limits
    middle = (lowest + highest + 1) // 2
    data = rng.normal(middle, highest / 4.5, shape) if "g" in kind else rng.uniform(lowest - 1, highest + 1, shape)
    block = int(rng.choice([8, 16, 32, 128])) if len(shape) < 4 else 8
    grid = [size if axis == column_axis and kind[1:].strip("uzg") else 1 for axis, size in enumerate(shape)]
    blocks = [-(-size // block) if axis == k_axis else grid[axis] for axis, size in enumerate(shape)]
    scale = rng.uniform(0.5, 2, blocks if "b" in kind else grid) / 2**dtype.bits
    offset = -rng.integers(lowest, highest, scale.shape, endpoint=True) if "z" in kind else -middle
    if "l" in kind:
        encoding = BlockQuantization(
            scale / 8, offset, axis=k_axis, block_size=block, factors=rng.integers(1, 17, blocks)
        )
    elif "b" in kind:
        scale = (scale * rng.choice([-1, 1], blocks)).astype(rng.choice([np.float16, np.float32]))
        encoding = BlockQuantization(scale, offset, axis=k_axis, block_size=block)
    else:
        encoding = Quantization(scale, offset, column_axis if "c" in kind else None)
    return Stored(np.rint(data).clip(lowest, highest).astype(dtype.numpy), dtype, encoding)


def bias(rng, count):
    return Stored(rng.integers(-9999, 9999, count, np.int32), DType.SFIXED32, Quantization(1e-4))


@dataclass
class Case:
    """One op. Unless `out` is a float type, the ends of its result saturate."""

    op: str
    operands: list
    out: DType
    params: dict = field(default_factory=dict)
    encoding: Quantization | None = None

    @property
    def feeds(self):
        return {f"x{i}": x.data for i, x in enumerate(self.operands) if x and not x.constant}

    def build(self, graph, *, dynamic=False):
        def tensor(name, x):
            if x.constant:
                return graph.constant(x.data, x.dtype, quantization=x.quantization)
            axes = [dynamic and axis == 0 for axis in range(x.data.ndim)]
            return graph.input(name, x.data.shape, x.dtype, dynamic=axes, quantization=x.quantization)

        inputs = [x and tensor(f"x{i}", x) for i, x in enumerate(self.operands)]
        graph.output("y", graph.op(self.op, *inputs, **self.params, dtype=self.out, quantization=self.encoding))

    def run(self, backend, *, dynamic=False):
        """Its result, and the kernels that computed it."""
        with backend.create_context() as context:
            graph = context.create_graph("case", relaxed_precision=False)
            self.build(graph, dynamic=dynamic)
            graph.finalize()
            return graph.execute(self.feeds)["y"], {step.kernel for step in graph.describe().steps}

    def fitted(self, cpu):
        if self.out.is_quantized and not self.encoding:
            real, _ = Case(self.op, self.operands, DType.FLOAT32, self.params).run(cpu)
            low, high = 0.9 * real.min(initial=-0.1), 0.9 * real.max(initial=0.1)
            scale = (high - low) / (2**self.out.bits - 1)
            self.encoding = Quantization(scale, round(low / scale) - self.out.limits[0])
        return self


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _types(rng):
    dtype = _pick(rng, ACTIVATIONS)
    return dtype, _pick(rng, [dtype, dtype, *ACTIVATIONS])


_INTEGER_WEIGHTS = ["8", "8c", "8cg", "8g", "8uz", "8ucz", "8czg", "4c", "4ucz", "4l", "4ul"]
_ANY_WEIGHTS = [*_INTEGER_WEIGHTS, "4b", "4ubz", "8b", "8ubz", "4b", "4ub"]
_SIZES = [1, 2, 3, 5, 8, 13, 16, 24, 31, 32, 33, 49, 70, 130]


def _product_sizes(rng, large):
    sizes = [_pick(rng, _SIZES) for _ in range(3)]
    sizes[rng.integers(3)] = _pick(rng, [1, 2, 205, 385, 515, 801, 1600] if large else [1, 2, 40, 390])
    return sizes


def product(rng, large):
    (dtype, out), (rows, k, columns), by_rows = _types(rng), _product_sizes(rng, large), bool(rng.integers(2))
    b = weights(rng, _pick(rng, _INTEGER_WEIGHTS), (columns, k) if by_rows else (k, columns), by_rows, not by_rows)
    operands = [activations(rng, dtype, rows, k), b, _pick(rng, [None, bias(rng, columns)])]
    return "qmatmul", Case("MatMul", operands, out, {"transpose_in1": by_rows})


def product_of_activations(rng, large):
    (dtype, out), (rows, k, columns) = _types(rng), _product_sizes(rng, large)
    first, second = (bool(flag) for flag in rng.integers(2, size=2))
    a = activations(rng, dtype, 2, *((k, rows) if first else (rows, k)))
    b = activations(rng, _pick(rng, ACTIVATIONS[:2]), 2, *((columns, k) if second else (k, columns)))
    return "qpack", Case("MatMul", [a, b], out, {"transpose_in0": first, "transpose_in1": second})


def _window(rng, most=3):
    return {"stride": rng.integers(1, 3, 2).tolist(), "pad_amount": rng.integers(0, most, (2, 2)).tolist()}


def _image(rng, dtype, channels, large):
    return activations(rng, dtype, rng.integers(1, 3), *rng.integers(7, 20 if large else 10, 2), channels)


def _filters(rng, kinds, groups):
    kind = _pick(rng, kinds)
    depth = _pick(rng, [8, 16, 72] if {"b", "l"} & {*kind} else [2, 3, 8, 17, 72])
    return weights(rng, kind, (rng.integers(1, 4), rng.integers(2, 4), depth, groups * _pick(rng, [16, 19, 40])), 2, 3)


def convolution(rng, large):
    (dtype, out), groups = _types(rng), _pick(rng, [1, 1, 2])
    filters = _filters(rng, _INTEGER_WEIGHTS, groups)
    *_, depth, outputs = filters.data.shape
    params = {**_window(rng), "dilation": rng.integers(1, 3, 2).tolist(), "group": groups}
    return "qconv", Case(
        "Conv2d", [_image(rng, dtype, depth * groups, large), filters, bias(rng, outputs)], out, params
    )


def winograd_convolution(rng, large):
    (dtype, out), channels = _types(rng), _pick(rng, [32, 32, 64, 96, 416] if large else [32])
    filters = weights(
        rng, _pick(rng, ["8", "8c", "8cg", "8uzg", "8ucz"]), (3, 3, channels, _pick(rng, [5, 32, 72])), 2, 3
    )
    x = activations(
        rng, dtype, rng.integers(1, 3), *rng.integers(15, 26 if large and channels < 99 else 17, 2), channels
    )
    return "qconv", Case("Conv2d", [x, filters], out, {"pad_amount": rng.integers(0, 3, (2, 2)).tolist()})


def transposed_convolution(rng, large):
    (dtype, out), groups, width = _types(rng), _pick(rng, [1, 2]), _pick(rng, [3, 8])
    filters = weights(rng, _pick(rng, ["8", "8c", "8ucz", "4c"]), (*rng.integers(3, 5, 2), 6, width), 2, 3)
    operands = [_image(rng, dtype, 6, large), filters, bias(rng, groups * width)]
    return "qconv", Case("TransposeConv2d", operands, out, {**_window(rng, 2), "group": groups})


def depthwise_convolution(rng, large):
    (dtype, out), channels = _types(rng), _pick(rng, [*_SIZES, 300])
    filters = weights(rng, _pick(rng, ["8", "8c", "8ucz", "4c"]), (*rng.integers(2, 5, 2), 1, channels), 2, 3)
    operands = [_image(rng, dtype, channels, large), filters, bias(rng, channels)]
    return "qwindow", Case(
        "DepthWiseConv2d", operands, out, {**_window(rng), "dilation": rng.integers(1, 3, 2).tolist()}
    )


def pool(rng, large):
    (dtype, out), op = _types(rng), _pick(rng, ["PoolMax2d", "PoolAvg2d"])
    params = {"filter_size": rng.integers(2, 5, 2).tolist(), **_window(rng, 2), "rounding_mode": int(rng.integers(2))}
    params |= {"count_pad_for_edges": bool(rng.integers(2))} if op == "PoolAvg2d" else {}
    x = _image(rng, dtype, _pick(rng, _SIZES), large)
    if op == "PoolMax2d" and params["rounding_mode"]:
        return "qwindow", Case(op, [x], dtype, params, x.quantization)
    return "qwindow", Case(op, [x], out, params)


def mean(rng, large):
    dtype, out = _types(rng)
    x = _image(rng, dtype, _pick(rng, [*_SIZES[1:], 300]), large)
    return "qwindow", Case("ReduceMean", [x], out, {"axes": _pick(rng, [[1, 2], [1], [2]])})


def _pair(rng, large):
    shape = (2, _pick(rng, _SIZES[1:]), _pick(rng, [*_SIZES, 2100 if large else 200]))
    other = _pick(rng, [shape, shape, shape[2:], (2, 1, shape[2]), (shape[1], 1), ()])
    dtype, out = _types(rng)
    b = activations(rng, _pick(rng, [dtype, *ACTIVATIONS]), *other, constant=len(other) < 3)
    return [activations(rng, dtype, *shape), b][:: _pick(rng, [1, -1])], out


def addition(rng, large):
    return "qadd", Case(_pick(rng, ["ElementWiseAdd", "ElementWiseSubtract"]), *_pair(rng, large))


def multiplication(rng, large):
    return "qmultiply", Case("ElementWiseMultiply", *_pair(rng, large))


def function(rng, large):
    x = activations(rng, _pick(rng, ACTIVATIONS[:2]), 3, _pick(rng, [*_SIZES, 1000]))
    return "lookup", Case(_pick(rng, ["HardSwish", "Sigmoid", "Gelu", "Tanh"]), [x], _pick(rng, ACTIVATIONS))


def clamp(rng, large):
    x = activations(rng, _pick(rng, ACTIVATIONS[2:]), 3, _pick(rng, _SIZES))
    return "qadd", Case(_pick(rng, ["Relu", "Relu1", "Convert", "ElementWiseNeg"]), [x], _pick(rng, ACTIVATIONS))


def concatenation(rng, large):
    parts = [activations(rng, _pick(rng, ACTIVATIONS), 3, _pick(rng, _SIZES)) for _ in range(3)]
    return "concat", Case("Concat", parts, _pick(rng, ACTIVATIONS), {"axis": 1})


INTEGER_CASES = [
    *(
        product,
        product_of_activations,
        convolution,
        winograd_convolution,
        transposed_convolution,
        depthwise_convolution,
    ),
    *(pool, mean, addition, multiplication, function, clamp, concatenation),
]


def _floats(rng, dtype, *shape, constant=False):
    return Stored(rng.standard_normal(shape).astype(dtype.numpy), dtype, None, constant)


def weight_only_product(rng, large):
    dtype, (rows, k, columns) = _pick(rng, [DType.FLOAT16, DType.FLOAT16, DType.FLOAT32]), _product_sizes(rng, large)
    by_rows = bool(rng.integers(2))
    b = weights(
        rng, _pick(rng, _ANY_WEIGHTS), (columns, k) if by_rows else (k, columns), int(by_rows), int(not by_rows)
    )
    operands = [_floats(rng, dtype, rows, k), b, _pick(rng, [None, _floats(rng, dtype, columns, constant=True)])]
    return "wmatmul", Case("MatMul", operands, dtype, {"transpose_in1": by_rows})


def weight_only_convolution(rng, large):
    dtype, groups = _pick(rng, [DType.FLOAT16, DType.FLOAT32]), _pick(rng, [1, 1, 2])
    filters = _filters(rng, _ANY_WEIGHTS, groups)
    x = _floats(rng, dtype, 1, *rng.integers(4, 12 if large else 6, 2), filters.data.shape[2] * groups)
    return "wconv", Case("Conv2d", [x, filters], dtype, {**_window(rng), "group": groups})


def embedding(rng, large):
    rows = _pick(rng, _SIZES[1:])
    table = weights(rng, _pick(rng, ["8c", "4ucz", "4l", "4b", "4ubz", "8ubz"]), (rows, _pick(rng, _SIZES)), 1, 0)
    indices = Stored(rng.integers(0, rows, (2, 3), np.int32), DType.INT32, constant=False)
    return "wgather", Case("Gather", [table, indices], _pick(rng, [DType.FLOAT16, DType.FLOAT32]))


WEIGHT_ONLY_CASES = [weight_only_product, weight_only_convolution, embedding]


def cases(kind, cpu, count, *, large=True):
    """Seeded cases of a kind, each with the primitive that should compute it."""
    for seed in range(count):
        primitive, case = kind(np.random.default_rng([seed, *kind.__name__.encode()]), large)
        yield primitive, case.fitted(cpu)


def assert_within_a_step(actual, expected):
    """Only values that are nearly ties may differ at all, and 16-bit ones have a coarser notion of nearly."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    difference = np.abs(actual.astype(int) - expected)
    assert difference.max(initial=0) <= 1
    assert difference.sum() <= 2 + difference.size * (0.1 if actual.itemsize == 2 else 0.02)
