"""Small graphs for the devices to run."""

import numpy as np

from backends.htp.tests.graphs import normal


def convolutional_net(g, x):
    """A stem, a residual block with a depthwise convolution, and a classifier, on [1, 16, 16, 3]."""

    def conv(x, seed, size, outputs, **params):
        weights = normal(seed, size, size, x.shape[-1], outputs, dtype=np.float32, scale=1 / size / x.shape[-1] ** 0.5)
        bias = normal(seed, outputs, dtype=np.float32)
        return g.op("Conv2d", x, weights, bias, pad_amount=[(size // 2, size // 2)] * 2, **params)

    x = g.op("Relu", conv(x, 1, 3, 32))
    y = g.op("Relu", conv(x, 2, 3, 32))
    y = g.op("DepthWiseConv2d", y, normal(3, 3, 3, 1, 32, dtype=np.float32, scale=0.3), pad_amount=[(1, 1)] * 2)
    x = g.op("Relu", g.op("ElementWiseAdd", x, conv(y, 4, 1, 32)))
    x = g.op("PoolMax2d", x, filter_size=(2, 2), stride=(2, 2))
    return g.op("FullyConnected", g.op("ReduceMean", x, axes=[1, 2]), normal(5, 10, 32, dtype=np.float32))


def transformer_block(g, x):
    """Two heads of attention and a feed-forward layer, on [tokens, 32]."""

    def linear(x, seed, outputs):
        return g.op("MatMul", x, normal(seed, x.shape[-1], outputs, dtype=np.float32, scale=x.shape[-1] ** -0.5))

    def heads(y):
        return g.op("Transpose", g.op("Reshape", y, shape=(x.shape[0], 2, 16)), perm=(1, 0, 2))

    q, k, v = (heads(linear(g.op("LayerNorm", x, axes=[1]), seed, 32)) for seed in range(3))
    scores = g.op("ElementWiseMultiply", g.op("MatMul", q, k, transpose_in1=True), 0.25)
    mixed = g.op("Transpose", g.op("MatMul", g.op("Softmax", scores), v), perm=(1, 0, 2))
    x = g.op("ElementWiseAdd", x, linear(g.op("Reshape", mixed, shape=x.shape), 3, 32))
    return g.op("ElementWiseAdd", x, linear(g.op("Gelu", linear(g.op("LayerNorm", x, axes=[1]), 4, 64)), 5, 32))


IMAGE, TOKENS = normal(0, 1, 16, 16, 3, dtype=np.float32), normal(0, 12, 32, dtype=np.float32)
SQUARE = np.eye(96, dtype=np.float32)
MODELS = {"convolutional": (convolutional_net, IMAGE, False), "transformer": (transformer_block, TOKENS, True)}


def endless(g, x):
    """Many short steps, on SQUARE: a run that is there to be stopped."""
    for _ in range(1000):
        x = g.op("MatMul", x, x)
    return x


def decibels(actual, expected):
    noise = np.sum((actual.astype(np.float64) - expected) ** 2)
    return 10 * np.log10(np.sum(expected.astype(np.float64) ** 2) / noise) if noise else np.inf
