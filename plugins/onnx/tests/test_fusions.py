"""Decomposed ops are recognised however they are written, and look-alikes are not."""

import itertools

import numpy as np
import pytest

from .helpers import check, op_counts, parse, random

CONSTANTS = {
    "half": 0.5,
    "one": 1.0,
    "two": 2.0,
    "three": 3.0,
    "minus_half": -0.5,
    "eps": 1e-5,
    "tiny": 1e-12,
    "root": 2**0.5,
    "inverse_root": 0.5**0.5,
    "last": [-1],
    "middle": [1],
    "both": [1, 2],
    "whole": [2, 3, 8],
    "gamma": random(8),
    "beta": random(8, seed=1),
    "w": random(8, 8),
    "column": random(3, 1),
}
SQUARES = ["square = Pow(d, two)", "square = Mul(d, d)"]
DIVISIONS = [
    "spread = Sqrt(safe) n = Div(d, spread)",
    "spread = Sqrt(safe) r = Reciprocal(spread) n = Mul(d, r)",
    "spread = Sqrt(safe) r = Div(one, spread) n = Mul(d, r)",
    "r = Pow(safe, minus_half) n = Mul(d, r)",
]
CENTRED = "mean = ReduceMean(x, last) d = Sub(x, mean)"


def build(body, swap=False):
    model = parse("(float[2,3,8] x) => (float y)", body, **CONSTANTS)
    for node in model.graph.node:
        if swap and node.op_type in ("Add", "Mul", "Max"):
            node.input.reverse()
    return model


def norm(start, square=SQUARES[0], division=DIVISIONS[0], axes="last"):
    return f"{start} {square} variance = ReduceMean(square, {axes}) safe = Add(variance, eps) {division}"


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize(
    ("body", "op"),
    [
        *(
            (f"{norm(start, square, division)} scaled = Mul(n, gamma) y = Add(scaled, beta)", op)
            for square, division in itertools.product(SQUARES, DIVISIONS)
            for start, op in [(CENTRED, "LayerNorm"), ("d = Cast<to=1>(x)", "RmsNorm")]
        ),
        *(
            (f"{scaling} e = Erf(s) gate = Add(e, one) {grouping}", "Gelu")
            for scaling in ["s = Div(x, root)", "s = Mul(x, inverse_root)"]
            for grouping in [
                "p = Mul(x, gate) y = Mul(p, half)",
                "p = Mul(x, half) y = Mul(p, gate)",
                "p = Mul(gate, half) y = Mul(x, p)",
            ]
        ),
        ("n = ReduceL2(x, last) y = Div(x, n)", "L2Norm"),
        ("n = ReduceL2(x, last) safe = Add(n, tiny) y = Div(x, safe)", "L2Norm"),
        ("n = ReduceL2(x, last) safe = Clip(n, tiny) wide = Expand(safe, whole) y = Div(x, wide)", "L2Norm"),
        ("s = Mul(x, x) t = ReduceSum(s, last) n = Sqrt(t) safe = Max(n, eps) y = Div(x, safe)", "L2Norm"),
        ("a = Abs(x) s = Pow(a, two) t = ReduceSum(s, last) n = Pow(t, half) y = Div(x, n)", "L2Norm"),
        (norm(CENTRED, division="again = Sub(x, mean) spread = Pow(safe, half) y = Div(again, spread)"), "LayerNorm"),
        ("p = MatMul(x, w) y = Add(p, beta)", "MatMul"),
    ],
)
def test_a_decomposed_op_becomes_one_node(body, op, swap):
    model = build(body, swap)
    assert op_counts(model) == {op: 1}
    assert op_counts(model, fuse=False).total() > 1
    check(model, backends=["cpu"])


@pytest.mark.parametrize("axes", ["middle", "both"])
def test_a_norm_over_other_axes_is_moved_to_the_last(axes):
    model = build(f"{norm(CENTRED.replace('last', axes), axes=axes)} y = Mul(n, column)")
    assert op_counts(model)["LayerNorm"] == 1
    check(model)


@pytest.mark.parametrize(
    ("body", "absent"),
    [
        (f"{norm(CENTRED.replace('last', 'middle'))} y = Identity(n)", "LayerNorm"),
        (f"{norm('d = Abs(x)', 'square = Pow(d, three)')} y = Identity(n)", "RmsNorm"),
        ("s = Div(x, two) e = Erf(s) gate = Add(e, one) p = Mul(x, gate) y = Mul(p, half)", "Gelu"),
        ("n = ReduceL2(x, last) safe = Add(n, half) y = Div(x, safe)", "L2Norm"),
    ],
)
def test_a_look_alike_is_left_alone(body, absent):
    model = build(body)
    assert absent not in op_counts(model)
    check(model)


@pytest.mark.parametrize(
    "body", ["p = MatMul(x, w) q = Add(p, beta) y = Mul(p, q)", "p = MatMul(x, w) y = Add(p, column)"]
)
def test_only_a_true_bias_is_folded(body):
    model = build(body)
    assert op_counts(model)["Add"] == 1
    check(model)


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("bias", ["", ", b"])
def test_padding_and_batch_norm_fold_into_a_convolution(groups, bias):
    model = parse(
        "(float[1,4,5,5] x) => (float y)",
        f"p = Pad(x, pads) c = Conv<group={groups}, pads=[1,0,0,0]>(p, w{bias}) y = BatchNormalization(c, b, b, b, v)",
        pads=[0, 0, 0, 1, 0, 0, 2, 1],
        w=random(4, 4 // groups, 3, 3),
        b=random(4),
        v=np.abs(random(4, seed=1)),
    )
    assert op_counts(model) == {"Transpose": 2, "DepthWiseConv2d" if groups == 4 else "Conv2d": 1}
    check(model)


def test_a_mean_that_broadcasts_along_another_axis_is_not_a_layer_norm():
    body = """mean = ReduceMean<keepdims = 0>(x, last) d = Sub(x, mean) square = Mul(d, d)
        variance = ReduceMean(square, last) safe = Add(variance, eps) spread = Sqrt(safe) y = Div(d, spread)"""
    check(parse("(float[8,8] x) => (float y)", body, **CONSTANTS))
