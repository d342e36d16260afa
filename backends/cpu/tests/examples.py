"""One use of an op, with seeded inputs, and the way to run it on any backend."""

import zlib
from dataclasses import dataclass

import numpy as np

from qnnkit import Quantization


class Fixed(int):
    """A size that the op needs to know when the graph is built."""


@dataclass(frozen=True)
class Data:
    """How to make one input."""

    shape: tuple
    dtype: type = np.float32
    low: float = -2
    high: float = 2
    values: object = None
    constant: bool = False

    def make(self, rng):
        if self.values is not None:
            return np.array(self.values, self.dtype)
        if self.dtype is np.float32:  # Values that float16 holds, so that every precision starts from the same ones.
            return np.array(rng.uniform(self.low, self.high, self.shape), np.float16).astype(np.float32)
        return np.array(rng.integers(self.low, self.high, self.shape, endpoint=True), self.dtype)


def real(*shape, low=-2, high=2):
    return Data(shape, low=low, high=high)


def weights(*shape):
    return Data(shape, low=-1, high=1, constant=True)


def whole(*shape, low=-9, high=9, dtype=np.int32):
    return Data(shape, dtype, low, high)


def flags(*shape):
    return Data(shape, np.bool_, 0, 1)


def exactly(values, dtype=np.float32, *, constant=False):
    return Data(tuple(map(Fixed, np.shape(values))), dtype, values=values, constant=constant)


class Example:
    """An op, its inputs and its parameters."""

    def __init__(self, op, *inputs, **params):
        self.op, self.inputs, self.params = op, inputs, params

    def __repr__(self):
        given = [f"{np.dtype(data.dtype)}{list(data.shape)}" for data in self.inputs[:3] if data]
        return f"{self.op}({', '.join([*given, *(f'{key}={value}' for key, value in self.params.items())])})"

    def arrays(self):
        rng = np.random.default_rng(zlib.crc32(repr(self).encode()))
        return [data and data.make(rng) for data in self.inputs]

    def run(self, backend, *, dtype=np.float32, dynamic=False, relaxed=False, encodings=None):
        """The outputs, as a list. `encodings` holds what `quantized` chose."""
        graph = backend.create_context().create_graph("example", relaxed_precision=relaxed)
        operands, feeds = [], {}
        for position, (data, array) in enumerate(zip(self.inputs, self.arrays(), strict=True)):
            if data is None:
                operands.append(None)
                continue
            element, quantization = dtype if data.dtype is np.float32 else data.dtype, None
            if encodings and position in encodings:
                element, quantization = encodings[position]
                array = stored(array, element, quantization)
            if data.constant:
                operands.append(graph.constant(array, element, quantization=quantization))
                continue
            varies = [dynamic and not isinstance(size, Fixed) for size in data.shape]
            maxima = [size + 2 * flag for size, flag in zip(data.shape, varies, strict=True)]
            feeds[f"in{position}"] = array
            operands.append(graph.input(f"in{position}", maxima, element, dynamic=varies, quantization=quantization))
        params = dict(self.params)
        if encodings and "out" in encodings and self.op != "TopK":  # Its `dtype` is that of its indices.
            params["dtype"], params["quantization"] = encodings["out"]
        results = graph.op(self.op, *operands, **params)
        for position, tensor in enumerate(results if isinstance(results, tuple) else [results]):
            graph.output(f"out{position}", tensor)
        with graph.context:
            graph.finalize()
            return list(graph.execute(feeds).values())

    def quantized(self, results, dtype):
        """Encodings that cover the float inputs, by position, and the float `results`, as "out"."""
        arrays = dict(enumerate(self.arrays()))
        arrays["out"] = np.concatenate([np.zeros(0, np.float32), *(y.ravel() for y in results if y.dtype.kind == "f")])
        floats = {key: array for key, array in arrays.items() if array is not None and array.dtype.kind == "f"}
        return {key: (dtype, covering(array, dtype)) for key, array in floats.items() if key != "out" or array.size}


def covering(array, dtype):
    finite = array[np.isfinite(array)]
    low, high = finite.min(initial=0), finite.max(initial=1e-3)
    scale = (high - low) / (dtype.limits[1] - dtype.limits[0])
    return Quantization(scale, round(low / scale) - dtype.limits[0])


def stored(array, dtype, quantization):
    steps = np.rint(np.nan_to_num(array).astype(np.float64) / quantization.scale[0]) - quantization.offset[0]
    return np.array(steps.clip(*dtype.limits), dtype.numpy)


def compute(backend, op, *arrays, **params):
    """The outputs of one op on given arrays."""
    return Example(op, *(exactly(array, array.dtype) for array in arrays), **params).run(backend)
