"""Whole graphs: lowering, fusion and the arena must change nothing but speed."""

import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from .graphs import normal, run

SIZES = [1, 2, 3, 4, 6, 8, 16, 17, 32]


class RandomGraph:
    """A seeded graph of arithmetic and movement, in which tensors are often shared. Axis 0 may be dynamic."""

    def __init__(self, seed, dtype):
        self.seed, self.dtype = seed, dtype
        rng = random.Random(seed)
        self.input = normal(seed, *(rng.choice(SIZES) for _ in range(rng.randint(2, 4))), dtype=dtype)

    def every_tensor(self, g, x):
        self.g, self.rng, self.tensors = g, random.Random(self.seed), [x]
        moves = [self.unary, self.binary, self.binary, self.transpose, self.reshape, self.slice, self.product]
        moves += [self.normalize, self.reduce, self.concat, self.convolve, self.select]
        for _ in range(self.rng.randint(2, 14)):
            self.tensors.append(self.rng.choice(moves)(self.rng.choice(self.tensors[-2:])))
        return self.tensors[1:]

    def last_and_another(self, g, x):
        tensors = self.every_tensor(g, x)
        return [tensors[-1], tensors[self.seed % len(tensors)]]

    def weights(self, *shape):
        return normal(len(self.tensors), *shape, dtype=self.dtype, scale=0.4)

    def axis(self, x):
        return self.rng.randrange(1, x.rank)

    def partner(self, x):
        alike = [other for other in self.tensors if other.shape == x.shape]
        broadcast = self.weights(*(self.rng.choice([1, size]) for size in x.shape[self.rng.randint(1, x.rank) :]))
        return self.rng.choice([self.rng.choice(alike), broadcast])

    def unary(self, x):
        return self.g.op(
            self.rng.choice(["Relu", "Relu6", "Tanh", "Sigmoid", "Gelu", "HardSwish", "ElementWiseNeg"]), x
        )

    def binary(self, x):
        op = self.rng.choice(["Add", "Add", "Subtract", "Multiply", "Maximum"])
        return self.g.op(f"ElementWise{op}", *self.rng.sample([x, self.partner(x)], 2))

    def select(self, x):
        other = self.partner(x)
        return self.g.op("ElementWiseSelect", self.g.op("ElementWiseLess", x, other), x, other)

    def transpose(self, x):
        return self.g.op("Transpose", x, perm=[0, *self.rng.sample(range(1, x.rank), x.rank - 1)])

    def reshape(self, x):
        count = int(np.prod(x.shape[1:]))
        factor = self.rng.choice([n for n in range(1, 33) if count % n == 0])
        return self.g.op("Reshape", x, shape=(x.shape[0], *self.rng.choice([(count,), (factor, -1), (-1, 1, factor)])))

    def slice(self, x):
        axis, ranges = self.axis(x), [(0, size, 1) for size in x.shape]
        begin, step = self.rng.randrange(x.shape[axis]), self.rng.choice([1, 1, 2, -1, -3])
        ranges[axis] = (begin, x.shape[axis] if step > 0 else -1, step)
        return self.g.op("StridedSlice", x, ranges=ranges)

    def product(self, x):
        columns = self.rng.choice(SIZES)
        weights = self.weights(x.shape[-1], columns) / self.dtype(np.sqrt(x.shape[-1]))
        return self.g.op("MatMul", x, weights, self.rng.choice([None, self.weights(columns)]))

    def convolve(self, x):
        if x.rank != 4 or x.shape[-1] > 64:
            return self.product(x)
        return self.g.op("Conv2d", x, self.weights(3, 2, x.shape[-1], 16) / self.dtype(4), pad_amount=[(1, 1), (0, 1)])

    def normalize(self, x):
        if self.rng.random() < 0.5:
            return self.g.op("Softmax", x, axis=self.axis(x))
        return self.g.op("LayerNorm", x, self.weights(x.shape[-1]), axes=[-1], epsilon=0.1)

    def reduce(self, x):
        return self.g.op(self.rng.choice(["ReduceMean", "ReduceMax"]), x, axes=[self.axis(x)], keep_dims=True)

    def concat(self, x):
        return self.g.op("Concat", x, self.unary(x), axis=self.axis(x))


seeds = st.integers(0, 10**6)


@settings(max_examples=60)
@given(seeds, st.booleans(), st.booleans())
def test_float32_graphs_agree_with_cpu(each_isa, cpu, seed, relaxed, dynamic):
    graph = RandomGraph(seed, np.float32)
    results = run(each_isa, graph.last_and_another, graph.input, relaxed_precision=relaxed, dynamic=dynamic)
    for actual, expected in zip(results, run(cpu, graph.last_and_another, graph.input), strict=True):
        assert actual.shape == expected.shape
        tolerance = (1e-2 if relaxed else 1e-5) * max(1, np.abs(expected).max())
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@settings(max_examples=100)
@given(seeds, st.booleans())
def test_fusion_drops_no_rounding(each_isa, seed, dynamic):
    """With every tensor an output nothing can fuse, and the values must be the very same."""
    graph = RandomGraph(seed, np.float16)
    apart = run(each_isa, graph.every_tensor, graph.input)
    fused = run(each_isa, graph.last_and_another, graph.input, dynamic=dynamic)
    np.testing.assert_array_equal(fused[0], apart[-1])
    np.testing.assert_array_equal(fused[1], apart[seed % len(apart)])
