"""One use of an op, with seeded inputs, and the way to run it on any backend."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from qnnkit import Array, Backend, DType, Graph, OpDef, Quantization, Tensor

Encodings: TypeAlias = Mapping[int | str, tuple[DType, Quantization]]


class Fixed(int):
    """A size that the op needs to know when the graph is built."""


@dataclass(frozen=True)
class Data:
    """How to make one input. Those that share a `name` are one tensor."""

    shape: tuple[int, ...]
    dtype: Any = np.float32
    low: float = -2
    high: float = 2
    values: Any = None
    constant: bool = False
    name: str | None = None

    @property
    def is_real(self) -> bool:
        """Whether it holds floats."""
        return bool(np.dtype(self.dtype).kind == "f")

    def make(self, rng: np.random.Generator) -> Array:
        """Draw its values."""
        if self.values is not None:
            return np.array(self.values, self.dtype)
        if self.is_real:  # Values that float16 holds, so that every precision starts from the same ones.
            return np.array(rng.uniform(self.low, self.high, self.shape), np.float16).astype(self.dtype)
        return np.array(rng.integers(int(self.low), int(self.high), self.shape, endpoint=True), self.dtype)


def real(*shape: int, low: float = -2, high: float = 2, name: str | None = None) -> Data:
    """An input of random floats."""
    return Data(shape, low=low, high=high, name=name)


def weights(*shape: int) -> Data:
    """A constant of random floats."""
    return Data(shape, low=-1, high=1, constant=True)


def whole(*shape: int, low: int = -9, high: int = 9, dtype: Any = np.int32) -> Data:
    """An input of random integers."""
    return Data(shape, dtype, low, high)


def flags(*shape: int) -> Data:
    """An input of random booleans."""
    return Data(shape, np.bool_, 0, 1)


def exactly(values: Any, dtype: Any = np.float32, *, constant: bool = False) -> Data:
    """An input, or a constant, of these values."""
    return Data(tuple(map(Fixed, np.shape(values))), dtype, values=values, constant=constant)


class Example:
    """An op, its inputs and its parameters. An input may be another example, whose first output is meant."""

    def __init__(self, op: str | type[OpDef], /, *inputs: "Data | Example | None", **params: Any) -> None:
        self.op, self.inputs, self.params = op if isinstance(op, str) else op.op_type, inputs, params

    def __repr__(self) -> str:
        given = [
            repr(given) if isinstance(given, Example) else f"{np.dtype(given.dtype)}{list(given.shape)}"
            for given in self.inputs[:3]
            if given
        ]
        return f"{self.op}({', '.join([*given, *(f'{key}={value}' for key, value in self.params.items())])})"

    def leaves(self) -> list[Data | None]:
        """Its inputs, with those of an inner example in that one's place."""
        return [leaf for each in self.inputs for leaf in (each.leaves() if isinstance(each, Example) else [each])]

    def with_data(self, change: Callable[[Data], Data]) -> "Example":
        """The same ops on other inputs."""
        inputs = (
            each.with_data(change) if isinstance(each, Example) else each and change(each) for each in self.inputs
        )
        return Example(self.op, *inputs, **self.params)

    def arrays(self) -> list[Any]:
        """An array, or `None`, for each leaf."""
        rng = np.random.default_rng(zlib.crc32(repr(self).encode()))
        return [data and data.make(rng) for data in self.leaves()]

    def build(
        self, graph: Graph, *, dtype: Any = np.float32, dynamic: bool = False, encodings: Encodings | None = None
    ) -> dict[str, Array]:
        """Add it to a graph, with its floats as `dtype`, and return what to feed."""
        operands: list[Tensor | None] = []
        feeds: dict[str, Array] = {}
        named: dict[str | None, Tensor] = {}
        for position, (data, array) in enumerate(zip(self.leaves(), self.arrays(), strict=True)):
            if data is None or (data.name and data.name in named):
                operands.append(named[data.name] if data else None)
                continue
            element, quantization = dtype if data.dtype is np.float32 else data.dtype, None
            if encodings and position in encodings:
                element, quantization = encodings[position]
                array = stored(array, element, quantization)
            if data.constant:
                tensor = graph.constant(array, element, quantization=quantization)
            else:
                varies = [dynamic and not isinstance(size, Fixed) for size in data.shape]
                maxima = [size + 2 * flag for size, flag in zip(data.shape, varies, strict=True)]
                feeds[f"in{position}"] = array
                tensor = graph.input(f"in{position}", maxima, element, dynamic=varies, quantization=quantization)
            operands.append(tensor)
            named[data.name] = tensor
        encoding = {}
        if encodings and "out" in encodings and self.op != "TopK":  # Its `dtype` is that of its indices.
            encoding = dict(zip(("dtype", "quantization"), encodings["out"], strict=True))
        for position, tensor in enumerate(self._add(graph, iter(operands), encoding)):
            graph.output(f"out{position}", tensor)
        return feeds

    def run(self, backend: Backend, *, relaxed: bool = False, **options: Any) -> list[Array]:
        """The outputs. The other options are those of `build`; `encodings` holds what `quantized` chose."""
        with backend.create_context() as context:
            graph = context.create_graph("example", relaxed_precision=relaxed)
            feeds = self.build(graph, **options)
            graph.finalize()
            return list(graph.execute(feeds).values())

    def quantized(self, results: Sequence[Array], dtype: DType) -> Encodings:
        """Encodings that cover the float inputs, by position, and the float `results`, as "out"."""
        arrays: dict[int | str, Any] = dict(enumerate(self.arrays()))
        arrays["out"] = np.concatenate([np.zeros(0, np.float32), *(y.ravel() for y in results if y.dtype.kind == "f")])
        floats = {key: array for key, array in arrays.items() if array is not None and array.dtype.kind == "f"}
        return {key: (dtype, covering(array, dtype)) for key, array in floats.items() if key != "out" or array.size}

    def _add(self, graph: Graph, leaves: Iterator[Tensor | None], encoding: Mapping[str, Any]) -> tuple[Tensor, ...]:
        inputs = [
            each._add(graph, leaves, {})[0] if isinstance(each, Example) else next(leaves) for each in self.inputs
        ]
        results = graph.op(self.op, *inputs, **{**self.params, **encoding})
        return results if isinstance(results, tuple) else (results,)


def covering(array: Array, dtype: DType) -> Quantization:
    """An encoding whose range holds an array's finite values, and zero."""
    finite = array[np.isfinite(array)]
    low, high = finite.min(initial=0), finite.max(initial=1e-3)
    scale = (high - low) / (dtype.limits[1] - dtype.limits[0])
    return Quantization(scale, round(low / scale) - dtype.limits[0])


def stored(array: Array, dtype: DType, quantization: Quantization) -> Array:
    """Real numbers as fixed-point ones."""
    steps = np.rint(np.nan_to_num(array).astype(np.float64) / quantization.scale[0]) - quantization.offset[0]
    return np.array(steps.clip(*dtype.limits), dtype.numpy)


def compute(backend: Backend, op: str, *arrays: Array, **params: Any) -> list[Array]:
    """The outputs of one op on given arrays."""
    return Example(op, *(exactly(array, array.dtype) for array in arrays), **params).run(backend)
