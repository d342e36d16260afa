"""The ways in which a random graph grows. A recipe adds a node, or a few that go together, after a tensor."""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from qnnkit import Array
from tools.differential.graphs import MAX_ELEMENTS, Bias, GraphBuilder, UnfitError, Value, Weights


class Recipe(NamedTuple):
    """A function `(g, x)`, and the tensors that it can follow."""

    build: Callable[[GraphBuilder, Value], Any]
    kinds: str
    """numpy's kinds of element."""
    ranks: Collection[int]
    weight: float


RECIPES: list[Recipe] = []
_ANY = "fiub"


def recipe(kinds: str = "f", ranks: Collection[int] = range(1, 7), weight: float = 1.0) -> Callable[[Any], Any]:
    """Add a function to `RECIPES`."""

    def register(build: Any) -> Any:
        RECIPES.append(Recipe(build, kinds, ranks, weight))
        return build

    return register


def size(g: GraphBuilder) -> int:
    """The length of an axis: mostly short and awkward, sometimes one that real models have."""
    return int(g.choose(1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17, g.choose(24, 31, 32, 33, 48, 64, 65)))


def data(g: GraphBuilder, shape: Collection[int], dtype: Any) -> Array:
    """Random values of any type."""
    kind, sizes = np.dtype(dtype).kind, tuple(shape)
    if kind == "f":
        spread, mean = g.choose(*[(1, 0)] * 8, (0.1, 0), (4, 0), (30, 0), (1, 3), (1, -8), (2, 100), (3, -300))
        return g.normal(sizes, spread, mean).astype(dtype)
    if kind == "b":
        return np.asarray(g.rng.random(sizes) < 0.5)
    high = min(g.choose(3, 9, 9, 100, 3000, 100_000), np.iinfo(dtype).max)
    return np.asarray(g.rng.integers(-high if kind == "i" and g.chance(0.7) else 0, high, sizes, endpoint=True), dtype)


def _ints(values: Any) -> Array:
    return np.array(values, np.int64)


def _axis(g: GraphBuilder, x: Value) -> int:
    return g.between(-x.rank, x.rank - 1)


def _other(g: GraphBuilder, x: Value, shape: Collection[int] | None = None, dtype: Any = None) -> Any:
    """A second operand: an earlier tensor, an input or a constant. By default it broadcasts against x."""
    dtype = dtype or x.data.dtype
    if shape is None:
        shape = x.shape if g.chance(0.4) else [g.choose(n, n, 1) if n > 1 else g.choose(1, 1, 1, 3) for n in x.shape]
        shape = shape if g.chance(0.7) else list(shape)[g.between(0, x.rank) :]
    read = {value.name for step in g.steps if step.op_type == "DequantizeLinear" for value in step.inputs}
    earlier = [y for step in g.steps for y in step.outputs if y.name not in read]
    earlier = [y for y in earlier if (y.shape, y.data.dtype) == (tuple(shape), dtype)]
    if earlier and g.chance(0.4):
        return g.choose(*earlier)
    return g.input(data(g, shape, dtype)) if g.chance(0.5) else Weights(data(g, shape, dtype))


def _indices(g: GraphBuilder, values: Array, length: Any) -> Any:
    values = np.where(g.rng.random(values.shape) < g.choose(0, 0, 0.3), values - length, values).astype(np.int64)
    return g.input(values) if g.chance(0.5) else values


def _cast(g: GraphBuilder, x: Value, dtype: Any) -> Any:
    return g.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@recipe(weight=5)
def activation(g: GraphBuilder, x: Value) -> Any:
    op_type = g.choose(
        *("Relu", "Relu", "Sigmoid", "Sigmoid", "Tanh", "Gelu", "HardSwish", "HardSigmoid", "LeakyRelu", "Elu", "Selu"),
        *("Softplus", "Softsign", "Mish", "Celu", "Erf", "Exp", "Abs", "Neg", "Sin", "Cos", "Atan", "ThresholdedRelu"),
    )
    has_alpha = op_type in ("LeakyRelu", "Elu", "HardSigmoid", "Celu")
    return g.add(op_type, x, alpha=g.choose(None, 0.125, 0.5, 1.5) if has_alpha else None)


@recipe(weight=1.5)
def function_of_positives(g: GraphBuilder, x: Value) -> Any:
    if x.data.min() <= 0.01:
        x = g.add("Add", g.add("Abs", x), Weights(np.array(g.choose(0.125, 1), np.float32)))
    op_type = g.choose("Log", "Sqrt", "Reciprocal", "Pow", "Div")
    if op_type == "Div":
        return g.add("Div", _other(g, x), x)
    return g.add(op_type, x, *[np.float32(g.choose(-1, -0.5, 0.5, 1.5, 2, 3))] * (op_type == "Pow"))


@recipe(weight=0.7)
def step_function(g: GraphBuilder, x: Value) -> Any:
    return g.add(g.choose("Floor", "Ceil", "Round", "Sign"), x)


@recipe()
def clip_or_square(g: GraphBuilder, x: Value) -> Any:
    if g.chance(0.25):
        return g.add("Pow", x, np.float32(2))
    low, high = g.choose((0, 6), (-1, 1), (-0.5, None), (None, 0.25), (0.5, 2))
    return g.add("Clip", x, *(None if bound is None else np.float32(bound) for bound in (low, high)))


@recipe(weight=0.7)
def prelu(g: GraphBuilder, x: Value) -> Any:
    per_channel = x.rank > 1 and g.chance(0.7)
    slope = g.normal((x.shape[1], *[1] * (x.rank - 2)) if per_channel else (1,), 0.3)
    return g.add("PRelu", x, Weights(slope, 0 if per_channel else None))


@recipe(weight=5)
def arithmetic(g: GraphBuilder, x: Value) -> Any:
    operands = [x, _other(g, x)][:: g.choose(1, 1, -1)]
    return g.add(g.choose("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Sum", "Mean"), *operands)


@recipe("iu", weight=6)
def integer_arithmetic(g: GraphBuilder, x: Value) -> Any:
    op_type = g.choose("Add", "Sub", "Mul", "Max", "Min", "Div", "Mod", "Abs", "Neg", "Sign", "Clip")
    if op_type in ("Abs", "Neg", "Sign"):
        return g.add(op_type, x)
    if op_type == "Clip":
        return g.add("Clip", x, *np.array([1, 7], x.data.dtype))
    if op_type in ("Div", "Mod"):
        divisor = data(g, g.choose((), x.shape[-1:]), x.data.dtype)
        divisor = np.where(divisor == 0, 3, divisor).astype(x.data.dtype)
        fmod = g.choose(0, 0, 1) if op_type == "Mod" else None
        return g.add(op_type, x, g.input(divisor) if g.chance(0.3) else divisor, fmod=fmod)
    other = _other(g, x)
    if op_type == "Mul" and int(np.abs(x.data).max()) * int(np.abs(other.data).max()) >= 2**31:
        raise UnfitError  # ONNX leaves an overflow undefined.
    return g.add(op_type, x, other)


@recipe("fiu", weight=1.5)
def comparison(g: GraphBuilder, x: Value) -> Any:
    mask = g.add(g.choose("Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal"), x, _other(g, x))
    return g.add("Where", mask, *[x, _other(g, x)][:: g.choose(1, -1)]) if g.chance(0.6) else mask


@recipe("b", weight=8)
def logic(g: GraphBuilder, x: Value) -> Any:
    op_type = g.choose("And", "Or", "Xor", "Not", "Where", "Where")
    if op_type == "Where":
        dtype = g.choose(np.float32, np.float32, np.int64)
        return g.add("Where", x, _other(g, x, dtype=dtype), _other(g, x, dtype=dtype))
    return g.add("Not", x) if op_type == "Not" else g.add(op_type, x, _other(g, x))


@recipe(_ANY, weight=1.5)
def cast(g: GraphBuilder, x: Value) -> Any:
    dtype = g.choose(np.float32, np.float32, np.int32, np.int64, np.bool_, g.choose(np.uint8, np.int8, np.int16))
    if x.data.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        if x.data.min() < limits.min or x.data.max() > limits.max:  # ONNX leaves that undefined.
            raise UnfitError
    return _cast(g, _cast(g, x, np.float16), np.float32) if dtype == x.data.dtype == np.float32 else _cast(g, x, dtype)


@recipe(weight=2)
def softmax(g: GraphBuilder, x: Value) -> Any:
    return g.add(g.choose("Softmax", "Softmax", "LogSoftmax"), x, axis=g.choose(-1, _axis(g, x)))


@recipe("fi", weight=3)
def reduction(g: GraphBuilder, x: Value) -> Any:
    names = ["Sum", "Max", "Min"]
    if x.data.dtype.kind == "f":
        names += ["Sum", "Mean", "Mean", "Mean", g.choose("L1", "L2", "SumSquare", "LogSumExp", "Prod")]
    axes = g.rng.permutation(x.rank)[: g.choose(1, 1, g.between(1, x.rank))]
    return g.add(f"Reduce{g.choose(*names)}", x, _ints(sorted(axes)), keepdims=g.between(0, 1))


@recipe("fi", weight=1.5)
def ranking(g: GraphBuilder, x: Value) -> Any:
    axis = g.choose(-1, _axis(g, x))
    if g.chance(0.5):
        return g.add(g.choose("ArgMax", "ArgMin"), x, axis=axis, keepdims=g.between(0, 1))
    count = _ints([g.between(1, min(x.shape[axis], 10))])
    return g.choose(*g.add("TopK", x, count, outputs=2, axis=axis, largest=g.choose(1, 1, 0)))


@recipe("fi", weight=0.7)
def running_sum(g: GraphBuilder, x: Value) -> Any:
    return g.add("CumSum", x, _ints(_axis(g, x)), exclusive=g.choose(0, 0, 1), reverse=g.choose(0, 0, 1))


@recipe(ranks=range(2, 6), weight=3)
def normalization(g: GraphBuilder, x: Value) -> Any:
    op_type = g.choose("Layer", "Layer", "Instance", "Batch", "Group", "Lp", "Rms", "LRN")
    axis = g.choose(-1, -1, _axis(g, x))
    shape = x.shape[axis:] if op_type == "Layer" else x.shape[-1:] if op_type == "Rms" else x.shape[1:2]
    gamma, beta = Weights(g.normal(shape, 0.3, 1)), g.normal(shape, 0.5)
    match op_type:
        case "Layer":
            return g.add("LayerNormalization", x, gamma, *[Bias(beta)] * g.between(0, 1), axis=axis)
        case "Batch":
            return g.add("BatchNormalization", x, gamma.data, beta, g.normal(shape), np.abs(g.normal(shape)) + 0.5)
        case "Group":
            groups = g.choose(*(n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0))
            return g.add("GroupNormalization", x, gamma, Weights(beta), num_groups=groups)
        case "Instance":
            return g.add("InstanceNormalization", x, gamma, Bias(beta))
        case "Lp":
            return g.add("LpNormalization", x, axis=axis, p=g.choose(2, 2, 1))
        case "LRN":
            return g.add("LRN", x, size=g.choose(3, 5), alpha=0.01)
    mean = g.add("ReduceMean", g.add("Pow", x, np.float32(2)), _ints([-1]))
    return g.add("Mul", g.add("Div", x, g.add("Sqrt", g.add("Add", mean, Weights(np.array(1e-3, np.float32))))), gamma)


@recipe(ranks=range(1, 6), weight=4)
def matmul(g: GraphBuilder, x: Value) -> Any:
    depth, columns = x.shape[-1], size(g)
    if g.chance(0.5):
        y = g.add("MatMul", x, Weights(g.normal((depth, columns), depth**-0.5), 1))
        return g.add("Add", y, Weights(g.normal((columns,)))) if g.chance(0.5) else y
    batch = [g.choose(n, n, 1) for n in x.shape[g.choose(0, 0, 1) : -2]]
    if x.rank > 1 and g.chance(0.3):
        return g.add("MatMul", _other(g, x, (*batch, columns, x.shape[-2])), x)
    return g.add("MatMul", x, _other(g, x, (*batch, depth, columns)))


@recipe(ranks=[2], weight=6)
def gemm(g: GraphBuilder, x: Value) -> Any:
    flips_x, flips_weights, columns = g.chance(0.15), g.chance(0.5), size(g)
    weights = g.normal((x.shape[not flips_x], columns), x.shape[not flips_x] ** -0.5)
    bias = g.choose(None, Bias(g.normal((columns,))), Bias(g.normal((columns,))), Weights(g.normal((1, columns))))
    scales: dict[str, Any] = {"alpha": 0.5, "beta": 2.0} if g.chance(0.15) else {}
    matrix = Weights(weights.T, 0) if flips_weights else Weights(weights, 1)
    return g.add("Gemm", x, matrix, bias, transA=int(flips_x), transB=int(flips_weights), **scales)


@recipe(ranks=[3, 4], weight=0.7)
def attention(g: GraphBuilder, x: Value) -> Any:
    keys = g.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    scores = g.add("Mul", g.add("MatMul", x, keys), Weights(np.array(0.125, np.float32)))
    if g.chance(0.5):
        scores = g.add("Where", np.tri(x.shape[-2], dtype=bool), scores, Weights(np.array(-100, np.float32)))
    return g.add("MatMul", g.add("Softmax", scores), x)


def _window(g: GraphBuilder, x: Value, *, dilates: bool = True) -> dict[str, Any]:
    count, square = x.rank - 2, g.chance(0.5)

    def per_axis(*options: int) -> list[int]:
        return [g.choose(*options)] * count if square else [g.choose(*options) for _ in range(count)]

    kernel = per_axis(1, 2, 3, 3, 3, 4, 5, 7)
    pads = g.choose([0] * 2 * count, [n // 2 for n in kernel] * 2, [g.between(0, n - 1) for n in kernel * 2])
    dilations = per_axis(1, 2, 2, 3) if dilates and g.chance(0.25) else None
    spans = [(n - 1) * dilation + 1 for n, dilation in zip(kernel, dilations or [1] * count, strict=True)]
    if any(span > x.shape[2 + axis] + sum(pads[axis::count]) for axis, span in enumerate(spans)):
        raise UnfitError
    return {"kernel_shape": kernel, "strides": per_axis(1, 1, 1, 2, 2, 3, 4), "pads": pads, "dilations": dilations}


@recipe(ranks=[3, 4], weight=12)
@recipe(ranks=[5], weight=2)
def convolution(g: GraphBuilder, x: Value) -> Any:
    channels, window = x.shape[1], _window(g, x)
    groups = g.choose(1, 1, channels, g.choose(*(n for n in range(1, channels + 1) if channels % n == 0)))
    filters = size(g) if groups == 1 else groups * g.choose(1, 1, 2, 3)
    bias = g.choose(None, *[Bias(g.normal((filters,)))] * 2)
    spread = (channels // groups * math.prod(window["kernel_shape"])) ** -0.5
    if g.chance(0.25):
        weights = g.normal((channels, filters // groups, *window["kernel_shape"]), spread)
        extra = [g.between(0, stride - 1) for stride in window["strides"]] if g.chance(0.3) else None
        return g.add("ConvTranspose", x, Weights(weights, 1), bias, group=groups, output_padding=extra, **window)
    weights = g.normal((filters, channels // groups, *window["kernel_shape"]), spread)
    rectified = g.chance(0.3)
    y = g.add("Conv", x, Weights(weights, 0), bias, group=groups, quantize=not rectified, **window)
    return g.add("Relu", y) if rectified else y


@recipe(ranks=[3, 4], weight=6)
@recipe(ranks=[5], weight=1)
def pool(g: GraphBuilder, x: Value) -> Any:
    if g.chance(0.25):
        return g.add(g.choose("GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool"), x)
    if g.chance(0.5):
        return g.add("MaxPool", x, ceil_mode=g.choose(0, 0, 1), **_window(g, x, dilates=g.chance(0.3)))
    window = _window(g, x, dilates=False)
    return g.add("AveragePool", x, ceil_mode=g.choose(0, 0, 1), count_include_pad=g.between(0, 1), **window)


@recipe(ranks=[3, 4, 5], weight=2.5)
def resize(g: GraphBuilder, x: Value) -> Any:
    lengths = [g.choose(2 * n, 2 * n, 3 * n, max(n // 2, 1), size(g)) for n in x.shape[2:]]
    return g.add(
        *("Resize", x, None, None, _ints([*x.shape[:2], *lengths])),
        mode=g.choose("nearest", "nearest", "linear", "linear", "cubic"),
        coordinate_transformation_mode=g.choose("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
        nearest_mode=g.choose("round_prefer_floor", "floor", "floor", "ceil"),
    )


@recipe(ranks=[4], weight=0.7)
def grid_sample(g: GraphBuilder, x: Value) -> Any:
    grid = g.input(g.normal((x.shape[0], size(g), size(g), 2), 0.6))
    return g.add("GridSample", x, grid, align_corners=g.between(0, 1), padding_mode=g.choose("zeros", "border"))


@recipe(ranks=[4], weight=3)
def blocks(g: GraphBuilder, x: Value) -> Any:
    if g.chance(0.5):
        return g.add("SpaceToDepth", x, blocksize=g.choose(2, 2, 3))
    return g.add("DepthToSpace", x, blocksize=g.choose(2, 2, 3), mode=g.choose("DCR", "CRD"))


@recipe(ranks=[3], weight=0.7)
def recurrence(g: GraphBuilder, x: Value) -> Any:
    if x.shape[0] > 6 or g.scheme:
        raise UnfitError
    (op_type, gates), units = g.choose(("LSTM", 4), ("GRU", 3), ("RNN", 1)), size(g)
    direction = g.choose("forward", "reverse", "bidirectional")
    rows = (1 + (direction == "bidirectional"), gates * units)
    weights = [g.normal((*rows, depth), depth**-0.5) for depth in (x.shape[2], units)]
    return g.add(op_type, x, *weights, g.normal((rows[0], 2 * rows[1]), 0.3), hidden_size=units, direction=direction)


@recipe(_ANY, range(7), weight=3)
def reshape(g: GraphBuilder, x: Value) -> Any:
    shape, left = [], x.data.size
    for _ in range(g.choose(0, 1, 1, 2, 2, 3, 3, 3, 4, 5)):
        shape.append(g.choose(*(n for n in range(1, min(left, 64) + 1) if left % n == 0)))
        left //= shape[-1]
    return g.add("Reshape", x, _ints(g.rng.permutation([*shape, left])))


@recipe(_ANY, range(6))
def unit_axes(g: GraphBuilder, x: Value) -> Any:
    if 1 in x.shape and g.chance(0.5):
        return g.add("Squeeze", x, _ints([x.shape.index(1)]))
    return g.add("Unsqueeze", x, _ints([g.between(0, x.rank)])) if g.chance(0.7) else g.add("Flatten", x)


@recipe(_ANY, range(2, 7), weight=3)
def transpose(g: GraphBuilder, x: Value) -> Any:
    return g.add("Transpose", x, perm=g.rng.permutation(x.rank).tolist())


@recipe(_ANY, weight=2)
def strided_slice(g: GraphBuilder, x: Value) -> Any:
    rows = []
    for axis in g.rng.permutation(x.rank)[: g.between(1, 3)]:
        low, high = sorted(g.between(0, x.shape[axis] - 1) for _ in range(2))
        stride = g.choose(1, 1, 1, 2, 3, -1, -2)
        rows.append((low, high + 1, axis, stride) if stride > 0 else (high, low - 1 - x.shape[axis], axis, stride))
    return g.add("Slice", x, *_ints(rows).T)


@recipe(_ANY, weight=2.5)
def join_or_split(g: GraphBuilder, x: Value) -> Any:
    axis = g.between(0, x.rank - 1)
    if x.shape[axis] > 1 and g.chance(0.4):
        first = g.between(1, x.shape[axis] - 1)
        return g.choose(*g.add("Split", x, _ints([first, x.shape[axis] - first]), outputs=2, axis=axis))
    shapes = [(*x.shape[:axis], g.choose(x.shape[axis], size(g)), *x.shape[axis + 1 :]) for _ in range(g.between(1, 2))]
    return g.add("Concat", *[x, *(_other(g, x, shape) for shape in shapes)][:: g.choose(1, -1)], axis=axis)


@recipe(_ANY, weight=2.5)
def pad(g: GraphBuilder, x: Value) -> Any:
    mode = g.choose("constant", "constant", "constant", "reflect", "edge", g.choose("wrap", "constant"))
    padded = g.rng.permutation(x.rank)[: g.between(1, 3)] if g.chance(0.5) else range(x.rank)[-2:]
    most = [min(3, n - 1) if mode in ("reflect", "wrap") else 3 for n in x.shape]
    amounts = [g.choose(0, g.between(0, most[axis]), most[axis]) * (axis in padded) for axis in [*range(x.rank)] * 2]
    value = np.array(g.choose(1, 2, 100), x.data.dtype) if mode == "constant" and g.chance(0.4) else None
    return g.add("Pad", x, _ints(amounts), value, mode=mode)


@recipe(_ANY, weight=1.5)
def repeat(g: GraphBuilder, x: Value) -> Any:
    if g.chance(0.5):
        return g.add("Tile", x, _ints([g.choose(1, 1, 2, 3) for _ in x.shape]))
    return g.add("Expand", x, _ints([2] * g.between(0, x.rank < 5) + [n if n > 1 else size(g) for n in x.shape]))


@recipe(_ANY, weight=2)
def gather(g: GraphBuilder, x: Value) -> Any:
    axis = _axis(g, x)
    shape = [g.between(1, 5) for _ in range(g.choose(0, 1, 1, 2) if x.rank < 6 else 1)]
    return g.add(
        "Gather", x, _indices(g, np.asarray(g.rng.integers(0, x.shape[axis], shape)), x.shape[axis]), axis=axis
    )


@recipe("fi", range(1, 6), weight=1.2)
def elements(g: GraphBuilder, x: Value) -> Any:
    axis = g.between(0, x.rank - 1)
    order = np.argsort(g.rng.random(x.shape), axis).take(range(g.between(1, x.shape[axis])), axis)
    indices = _indices(g, order, x.shape[axis])
    if g.chance(0.6):
        return g.add("GatherElements", x, indices, axis=axis)
    reduce = g.choose("none", "none", "none", "add")
    return g.add("ScatterElements", x, indices, _other(g, x, order.shape), axis=axis, reduction=reduce)


@recipe("fi", range(1, 6))
def coordinates(g: GraphBuilder, x: Value) -> Any:
    indexed = x.shape[: g.between(1, x.rank)]
    rows = g.rng.permutation(math.prod(indexed))[: g.between(1, 6)]
    indices = _indices(g, np.stack(np.unravel_index(rows, indexed), -1), _ints(indexed))
    if g.chance(0.5):
        return g.add("GatherND", x, indices)
    updates = _other(g, x, (len(rows), *x.shape[len(indexed) :]))
    return g.add("ScatterND", x, indices, updates, reduction=g.choose("none", "none", "add"))


@recipe("i", range(1, 4), weight=3)
def embedding(g: GraphBuilder, x: Value) -> Any:
    count = int(np.abs(x.data).max()) + 2
    if count * 8 > MAX_ELEMENTS:
        raise UnfitError
    if count < 20 and g.chance(0.3):
        return g.add("OneHot", x, _ints(count), np.array([0, 1], np.float32))
    return g.add("Gather", Weights(g.normal((count, g.between(1, 8)))), x)


@recipe("fi", range(2, 5), weight=0.3)
def triangle(g: GraphBuilder, x: Value) -> Any:
    return g.add("Trilu", x, _ints(g.between(-1, 1)), upper=g.between(0, 1))
