"""Small models of the kinds that people quantize, each with a source of samples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from plugins.accuracy.tests.models import FLOAT32_MIN, Net, run
from qnnkit.tooling import sqnr

WIDTH, LENGTH, WORDS = 32, 12, 50


class Case(NamedTuple):
    model: onnx.ModelProto
    draw: Callable[[np.random.Generator], dict]

    def samples(self, count=16, seed=1):
        random = np.random.default_rng(seed)
        return [self.draw(random) for _ in range(count)]

    def sqnr(self, quantized, count=8, runner=run):
        """Of the worst output on unseen samples, without padded positions. ONNX Runtime computes both by default."""
        expected, actual = {}, {}
        for sample in self.samples(count, seed=99):
            real = sample["mask"].astype(bool) if "mask" in sample else ...
            for pooled, outputs in ((expected, run(self.model, sample)), (actual, runner(quantized, sample))):
                for name, array in outputs.items():
                    pooled.setdefault(name, []).append(array[real].ravel())
        return min(sqnr(np.concatenate(expected[name]), np.concatenate(actual[name])) for name in expected)


def noise_for(net):
    shapes = {name: array.shape for name, array in net.sample.items()}
    return lambda random: {name: random.standard_normal(shape).astype(np.float32) for name, shape in shapes.items()}


def conv(net, x, inputs, outputs, size=1, **attributes):
    depth = inputs // attributes.get("group", 1)
    weights = net.normal(outputs, depth, size, size, scale=(2 / depth) ** 0.5 / size)
    return net.Conv(x, weights, pads=[size // 2] * 4, **attributes)


def batch_norm(net, x, channels, spread=0.0):
    gamma = np.exp(net.normal(channels, scale=spread))
    return net.BatchNormalization(
        x, gamma, gamma * net.normal(channels, scale=0.2), net.normal(channels) / 9, gamma * 0 + 1
    )


def convolutional():
    """A stem, an inverted residual with squeeze and excitation, and a classifier."""
    net = Net(opset=17)
    x = net.input("image", net.normal(1, 3, 16, 16))
    stem = net.HardSwish(batch_norm(net, conv(net, x, 3, 8, 3, strides=[2, 2], name="stem"), 8), name="swish")
    wide = net.Relu(batch_norm(net, conv(net, stem, 8, 16), 16, 0.5))
    wide = net.Clip(batch_norm(net, conv(net, wide, 16, 16, 3, group=16, name="depthwise"), 16), 0.0, 6.0)
    gate = net.HardSigmoid(conv(net, net.Relu(conv(net, net.GlobalAveragePool(wide), 16, 4)), 4, 16))
    block = net.Relu(net.Add(stem, conv(net, net.Mul(wide, gate), 16, 8)))
    pooled = net.Flatten(net.MaxPool(block, kernel_shape=[2, 2], strides=[2, 2]))
    logits = net.Gemm(pooled, net.normal(10, 128, scale=0.1), net.normal(10), transB=1, name="logits")
    return Case(net.model(logits), noise_for(net))


def dense(net, x, inputs, outputs, name=None, gain=1.0):
    product = net.MatMul(x, net.normal(inputs, outputs, scale=gain / inputs**0.5), name=name)
    return net.Add(net.normal(outputs, scale=0.1), product, name=name and f"{name}_bias")


def transformer(masking="added", dynamic=True, padding_size=1.0):
    """One BERT layer as old exporters wrote it: decomposed norms, and a mask of float32's lowest number."""
    net = Net(opset=11)
    shape = ("batch", "length") if dynamic else None
    ids, mask = (net.input(name, np.ones((1, LENGTH), np.int64), shape) for name in ("ids", "mask"))
    table = net.normal(WORDS, WIDTH)
    table[0] *= padding_size

    def norm(x):
        return net.Add(net.Mul(net.decomposed_layer_norm(x), 1 + net.normal(WIDTH) / 9), net.normal(WIDTH) / 9)

    def heads(name, order):
        split = net.Reshape(dense(net, x, WIDTH, WIDTH, name), np.array([0, 0, 2, WIDTH // 2]))
        return net.Transpose(split, perm=order)

    x = net.Gather(table, ids, name="words")
    scores = net.MatMul(heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]), name="scores")
    flags = net.Unsqueeze(mask, axes=[1, 2])
    if masking == "added":
        scores = net.Add(
            net.Div(scores, 4.0), net.Mul(net.Sub(1.0, net.Cast(flags, to=TensorProto.FLOAT)), FLOAT32_MIN)
        )
    else:  # Filled in, and only then scaled.
        scores = net.Div(net.Where(net.Cast(flags, to=TensorProto.BOOL), scores, -np.inf), 4.0)
    mixed = net.MatMul(net.Softmax(scores, axis=3, name="softmax"), heads("value", [0, 2, 1, 3]))
    joined = net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), np.array([0, 0, WIDTH]))
    x = norm(net.Add(x, dense(net, joined, WIDTH, WIDTH)))
    inner = dense(net, x, WIDTH, 2 * WIDTH, "up")
    inner = net.Mul(net.Mul(inner, net.Add(net.Erf(net.Div(inner, 2**0.5)), 1.0)), 0.5)
    model = net.model(norm(net.Add(x, dense(net, inner, 2 * WIDTH, WIDTH, "down"))))

    def draw(random):
        real = np.arange(LENGTH)[None] < random.integers(4, LENGTH + 1)
        return {"ids": random.integers(1, WORDS, (1, LENGTH)) * real, "mask": real.astype(np.int64)}

    return Case(model, draw)


def small(build, *shape, opset=18):
    """A model of one float input."""
    net = Net(opset)
    results = build(net, net.input("x", net.normal(*shape)))
    return Case(net.model(*[results] if isinstance(results, str) else results), noise_for(net))


def _image(build):
    return lambda: small(lambda net, x: build(net, conv(net, x, 4, 8, 3)), 1, 4, 8, 8)


def _rows(build):
    return lambda: small(lambda net, x: build(net, dense(net, x, WIDTH, WIDTH)), 1, 6, WIDTH)


def _halves(net, x):
    first, second = net.several("Split", 2, x, axis=1, num_outputs=2)
    return net.Concat(net.Sigmoid(first), net.Tanh(second), net.Mul(first, 3.0), axis=1)


def _tanh_gelu(net, x):
    inner = net.Mul(net.Add(x, net.Mul(net.Pow(x, 3.0), 0.044715)), 0.7978845608)
    return net.Mul(net.Mul(x, 0.5), net.Add(net.Tanh(inner), 1.0))


def _channels_first_norm(net, x):
    centred = net.Sub(x, net.ReduceMean(x, np.array([1])))
    root = net.Sqrt(net.Add(net.ReduceMean(net.Pow(centred, 2.0), np.array([1])), 1e-6))
    return net.Mul(net.Div(centred, root), 1 + net.normal(8, 1, 1) / 9)


def _uneven_swish(net, x):
    sizes = np.float32([40, 1, 1, 1, 40, 1, 1, 1]).reshape(8, 1, 1)
    swish = net.HardSwish(net.Mul(x, sizes))
    filtered = net.Conv(swish, net.normal(8, 1, 3, 3) / sizes[..., None], group=8, pads=[1] * 4)
    return filtered, net.Add(swish, filtered)


ZOO = {
    "silu": _image(lambda net, x: conv(net, net.Mul(x, net.Sigmoid(x)), 8, 4)),
    "split and concat": _image(_halves),
    "resize": _image(
        lambda net, x: net.Add(
            *(net.Resize(x, "", np.float32([1, 1, 2, 2]), mode=mode) for mode in ("nearest", "linear"))
        )
    ),
    "transposed conv": _image(
        lambda net, x: net.ConvTranspose(x, net.normal(8, 4, 2, 2), net.normal(4), strides=[2, 2])
    ),
    "leaky": _image(
        lambda net, x: net.PRelu(conv(net, net.LeakyRelu(x), 8, 4, 3, dilations=[2, 2]), net.normal(4, 1, 1))
    ),
    "lone batch norm": _image(lambda net, x: batch_norm(net, net.Relu(x), 8, 0.3)),
    "instance norm": _image(lambda net, x: net.InstanceNormalization(x, 1 + net.normal(8) / 9, net.normal(8))),
    "channels-first norm": _image(_channels_first_norm),
    "pad and pool": _image(
        lambda net, x: net.AveragePool(net.Pad(x, np.array([0, 0, 1, 1] * 2), 9.0), kernel_shape=[2, 2])
    ),
    "pixel shuffle": _image(lambda net, x: net.DepthToSpace(net.Relu(x), blocksize=2, mode="CRD")),
    "two outputs": _image(lambda net, x: (x, net.ReduceMean(net.Abs(x), np.array([2, 3]), keepdims=0))),
    "one tap": _image(lambda net, x: conv(net, net.Tanh(x), 8, 8, group=8, strides=[2, 2])),
    "uneven swish": _image(_uneven_swish),
    "1-d conv": lambda: small(
        lambda net, x: net.Relu(net.Conv(x, net.normal(6, 2, 3), group=2, strides=[2], auto_pad="SAME_LOWER")), 1, 4, 20
    ),
    "rms norm": _rows(
        lambda net, x: net.MatMul(net.Mul(net.rms_norm(x), 1 + net.normal(WIDTH) / 9), net.normal(WIDTH, 8))
    ),
    "tanh gelu": _rows(_tanh_gelu),
    "unit length": _rows(lambda net, x: net.Div(x, net.Clip(net.ReduceL2(x, np.array([-1])), 1e-12))),
    "relu between products": _rows(lambda net, x: dense(net, net.Relu(x), WIDTH, 8)),
    "softmax": _rows(lambda net, x: net.Softmax(net.Slice(x, np.array([0]), np.array([8]), np.array([2])))),
    "computed weights": _rows(
        lambda net, x: net.MatMul(net.Sum(x, x, net.Neg(x)), net.Transpose(net.normal(8, WIDTH)))
    ),
    "constant first": _rows(lambda net, x: net.MatMul(net.normal(4, 6), net.Add(x, net.normal(1, 6, WIDTH)))),
    "scaled gemm": lambda: small(
        lambda net, x: net.Gemm(x, net.normal(WIDTH, 8), net.normal(1, 8), alpha=0.5, beta=2.0), 4, WIDTH
    ),
}
CASES = {
    "convolutional": convolutional,
    "transformer": lambda: transformer(dynamic=False),
    "filled mask": lambda: transformer("filled", dynamic=False),
    **ZOO,
}
