"""A graph that is computed while it is built, so that each new node can be fitted to its operands' values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from qnnkit import Array

MAX_ELEMENTS = 200_000
_LARGEST_FLOAT = 30_000
_INEXACT_RELATIVE = 2.0**-10
_COMPARISONS = frozenset(["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"])
_MOVES = frozenset(
    [
        "Reshape",
        "Transpose",
        "Squeeze",
        "Unsqueeze",
        "Flatten",
        "Slice",
        "Split",
        "Gather",
        "GatherElements",
        "GatherND",
        "Tile",
        "Expand",
        "Pad",
        "MaxPool",
        "GlobalMaxPool",
        "ReduceMax",
        "ReduceMin",
        "DepthToSpace",
        "SpaceToDepth",
        "Identity",
        "TopK",
    ]
)


class UnfitError(Exception):
    """A node makes no sense on its operands, or leaves the range in which float16 has an answer."""


class Value(NamedTuple):
    """A tensor, and what ONNX Runtime computes for it."""

    name: str
    data: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def rank(self) -> int:
        return self.data.ndim


class Weights(NamedTuple):
    """A constant that a quantizer would quantize. `axis` is that of its output channels, if it may have scales."""

    data: Array
    axis: int | None = None


class Bias(NamedTuple):
    """A constant that is quantized to 32 bits, with the product of the other operands' scales."""

    data: Array


@dataclass
class Step:
    """The nodes that shrinking keeps or drops together: an op with its constants, or a Quantize and its Dequantize."""

    inputs: list[Value] = field(default_factory=list)
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    input_noise: float = 0.0
    """How far a right backend's operand may be off, on top of the error that it comes with."""

    @property
    def op_type(self) -> str:
        return str(self.nodes[-1].op_type)

    def __str__(self) -> str:
        texts = {constant.name: _brief(numpy_helper.to_array(constant)) for constant in self.constants}
        for node in self.nodes:
            attributes = [f"{given.name}={helper.get_attribute_value(given)}" for given in node.attribute]
            operands = node.input[:1] if node.input[0].startswith("q") else node.input
            op_type = node.op_type.replace("DequantizeLinear", "DQ").replace("QuantizeLinear", "Q")
            texts[node.output[0]] = (
                f"{op_type}({', '.join([*(texts.get(name, name) for name in operands), *attributes])})"
            )
        return f"{', '.join(node.output)} = {texts[node.output[0]]}: {list(self.outputs[0].shape)}"

    @cached_property
    def session(self) -> Any:
        """ONNX Runtime, with no optimizations, on this step alone."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        outputs = [onnx.ValueInfoProto(name=name) for name in self.nodes[-1].output]
        model = _model([self], {x.name: x for x in self.inputs}.values(), outputs)
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


@dataclass
class Graph:
    """Steps in order. What no step computes is an input, and what none reads is an output."""

    steps: list[Step]

    @property
    def inputs(self) -> dict[str, Array]:
        computed = {y.name for step in self.steps for y in step.outputs}
        return {x.name: x.data for step in self.steps for x in step.inputs if x.name not in computed}

    @property
    def outputs(self) -> dict[str, Array]:
        read = {x.name for step in self.steps for x in step.inputs}
        return {y.name: y.data for step in self.steps for y in step.outputs if y.name not in read}

    def model(self) -> onnx.ModelProto:
        """The whole graph."""
        outputs = [_declared(Value(*pair)) for pair in self.outputs.items()]
        return _model(self.steps, [Value(*pair) for pair in self.inputs.items()], outputs)

    def noisy_outputs(self, rng: np.random.Generator) -> dict[str, Array]:
        """The outputs if every op errs as much as float16 and fixed point allow."""
        values = {name: _rounded(x) for name, x in self.inputs.items()}
        for step in self.steps:
            feeds = {x.name: values[x.name] for x in step.inputs}
            if step.input_noise:
                feeds = {name: _shaken(rng, x, step.input_noise) for name, x in feeds.items()}
            if step.op_type in _COMPARISONS:  # Their constants round too, and values that are close become equal.
                feeds = {name: _rounded(_shaken_relatively(rng, x)) for name, x in feeds.items()}
            for y, result in zip(step.outputs, step.session.run(None, feeds), strict=True):
                if result.dtype.kind == "f" and step.op_type == "DequantizeLinear":
                    result = _shaken_relatively(rng, result)
                elif result.dtype.kind == "f" and step.op_type not in _MOVES:
                    size = np.abs(result) + np.sqrt(np.mean(np.square(y.data, dtype=np.float64))) / 2
                    result = _shaken(rng, result, _INEXACT_RELATIVE * size + 2.0**-24)
                values[y.name] = result
        return {name: values[name] for name in self.outputs}

    def without(self, position: int) -> "Graph":
        """The graph without one step, whose results become inputs. What follows it is computed as before."""
        return Graph(self.steps[:position] + self.steps[position + 1 :])

    def __str__(self) -> str:
        lines = [
            f"{name}: {x.dtype}{list(x.shape)} from {x.min():.4g} to {x.max():.4g}" for name, x in self.inputs.items()
        ]
        return "\n".join([*lines, *map(str, self.steps)])


class Scheme(NamedTuple):
    """How a graph is quantized."""

    activations: Any
    weights: Any
    per_channel: bool
    share: float = 1.0
    """The part of the tensors that are quantized."""


class GraphBuilder:
    """Adds steps. Under a scheme, float tensors pass through Quantize and Dequantize, calibrated on their values."""

    def __init__(self, rng: np.random.Generator, scheme: Scheme | None) -> None:
        self.rng, self.scheme = rng, scheme
        self.steps: list[Step] = []
        self._encodings: dict[str, tuple[Array, Array]] = {}
        self._count = 0

    def choose(self, *options: Any) -> Any:
        """One of the options."""
        return options[self.rng.integers(len(options))]

    def between(self, low: int, high: int) -> int:
        """An integer, with both ends included."""
        return int(self.rng.integers(low, high, endpoint=True))

    def chance(self, probability: float) -> bool:
        """True that often."""
        return bool(self.rng.random() < probability)

    def normal(self, shape: Sequence[int], spread: float = 1.0, mean: float = 0.0) -> Array:
        """Random floats that float16 holds."""
        return np.array(self.rng.normal(mean, spread, shape), np.float16).astype(np.float32)

    def input(self, data: Array) -> Value:
        """A graph input."""
        return self._quantized(Value(self._name("x"), np.asarray(data)), noise=0.13)

    def add(self, op_type: str, *operands: Any, outputs: int = 1, quantize: bool = True, **attributes: Any) -> Any:
        """A node. An operand is a `Value`, `Weights`, a `Bias`, `None` or a plain constant."""
        step = Step(inputs=[x for x in operands if isinstance(x, Value)])
        names: list[str] = []
        for operand in operands:
            names.append(self._operand(step, operand, names))
        step.nodes.append(helper.make_node(op_type, names, [self._name("t") for _ in range(outputs)], **attributes))
        results = self._run(step)
        if quantize:
            shared = self._encodings.get(names[0]) if op_type in _MOVES and self.chance(0.85) else None
            results = [self._quantized(y, shared) for y in results]
        return results[0] if outputs == 1 else results

    def _name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def _constant(self, step: Step, data: Any) -> str:
        step.constants.append(numpy_helper.from_array(np.asarray(data), self._name("c")))
        return str(step.constants[-1].name)

    def _operand(self, step: Step, operand: Any, earlier: list[str]) -> str:
        if operand is None or isinstance(operand, Value):
            return operand.name if operand else ""
        if not isinstance(operand, Weights | Bias):
            return self._constant(step, operand)
        data, known = operand.data, [self._encodings[name][0] for name in earlier if name in self._encodings]
        if not self.scheme or data.dtype != np.float32 or (isinstance(operand, Bias) and len(known) < 2):
            return self._constant(step, data)
        if isinstance(operand, Bias):
            scale = known[0] * known[1]
            scale = np.resize(scale, data.shape) if scale.ndim else scale  # Each group repeats a transposed filter's.
            axis, zero = 0 if scale.ndim else None, np.zeros(scale.shape, np.int32)
        elif operand.axis is None:
            axis, (scale, zero) = None, _calibrated(data, self.scheme.activations)
        else:
            axis = operand.axis if self.scheme.per_channel else None
            scale, zero = _calibrated(data, self.scheme.weights, axis, symmetric=self.scheme.weights != np.uint8)
        spread = [-1 if own == axis else 1 for own in range(data.ndim)]
        limits = np.iinfo(zero.dtype)
        stored = np.rint(data / scale.reshape(spread).astype(np.float64)) + zero.reshape(spread)
        if isinstance(operand, Bias) and np.abs(stored).max() > limits.max / 2:
            raise UnfitError
        parts = [
            self._constant(step, part) for part in (stored.clip(limits.min, limits.max).astype(zero.dtype), scale, zero)
        ]
        name = self._name("w")
        step.nodes.append(helper.make_node("DequantizeLinear", parts, [name], axis=axis))
        self._encodings[name] = scale, zero
        return name

    def _quantized(self, x: Value, encoding: tuple[Array, Array] | None = None, noise: float = 0.75) -> Value:
        if not self.scheme or x.data.dtype != np.float32 or not self.chance(self.scheme.share):
            return x
        scale, zero = encoding or _calibrated(x.data, self.scheme.activations)
        step = Step(inputs=[x], input_noise=0.0 if encoding else noise * float(scale))
        parameters, stored, real = (
            [self._constant(step, scale), self._constant(step, zero)],
            self._name("q"),
            self._name("t"),
        )
        step.nodes.append(helper.make_node("QuantizeLinear", [x.name, *parameters], [stored]))
        step.nodes.append(helper.make_node("DequantizeLinear", [stored, *parameters], [real]))
        self._encodings[real] = scale, zero
        return self._run(step)[0]

    def _run(self, step: Step) -> list[Value]:
        try:
            results = step.session.run(None, {x.name: x.data for x in step.inputs})
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise UnfitError from error
        for result in results:
            largest = np.abs(result.astype(np.float64)).max(initial=0)
            in_range = (
                (largest == 0 or 1e-3 < largest < _LARGEST_FLOAT) if result.dtype.kind == "f" else largest < 2**31
            )
            if not (in_range and 0 < result.size <= MAX_ELEMENTS):
                raise UnfitError
        step.outputs = [Value(*pair) for pair in zip(step.nodes[-1].output, results, strict=True)]
        self.steps.append(step)
        return step.outputs


def _calibrated(data: Array, dtype: Any, axis: int | None = None, *, symmetric: bool = False) -> tuple[Array, Array]:
    """The scale and the zero point that cover some values, and zero."""
    others = tuple(own for own in range(data.ndim) if own != axis)
    low, high, limits = data.min(others, initial=0), data.max(others, initial=1e-3), np.iinfo(dtype)
    if symmetric:
        scale = np.maximum(-low, high) / limits.max
        return np.asarray(scale, np.float32), np.zeros(np.shape(scale), dtype)
    scale = (high - low) / (limits.max - limits.min)
    return np.asarray(scale, np.float32), np.asarray(np.rint(limits.min - low / scale), dtype)


def _brief(constant: Array) -> str:
    if constant.size > (12 if constant.dtype == np.int64 else 1):
        return f"{constant.dtype}{list(constant.shape)}"
    return f"{constant.item():.4g}" if constant.dtype.kind == "f" else f"{constant.dtype} {constant.tolist()}"


def _rounded(x: Array) -> Array:
    return x.astype(np.float16).astype(x.dtype) if x.dtype.kind == "f" else x


def _shaken(rng: np.random.Generator, x: Array, amount: Any) -> Array:
    return np.asarray(x + rng.uniform(-1, 1, x.shape) * amount, x.dtype)


def _shaken_relatively(rng: np.random.Generator, x: Array) -> Array:
    return _shaken(rng, x, _INEXACT_RELATIVE * np.abs(x)) if x.dtype.kind == "f" else x


def _declared(x: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.data.dtype), x.shape)


def _model(steps: Sequence[Step], inputs: Any, outputs: Sequence[onnx.ValueInfoProto]) -> onnx.ModelProto:
    nodes = [node for step in steps for node in step.nodes]
    constants = [constant for step in steps for constant in step.constants]
    graph = helper.make_graph(nodes, "random", [_declared(x) for x in inputs], outputs, constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
