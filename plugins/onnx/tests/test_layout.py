"""Transpositions are pushed and cancelled, and never change a value."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qnnkit
from qnnkit.plugin.driver import GraphOptions
from qnnkit.targets import htp_limits

from .helpers import check, inputs_for, op_counts, oracle, parse, random, translate


def convolutional_net(size="12"):
    return parse(
        f"(float[2,3,{size},{size}] x) => (float y)",
        """
        a = Conv<pads=[1,1,1,1]>(x, w1, b)
        n = BatchNormalization(a, b, b, b, variance)
        r = LeakyRelu(n)
        pooled = GlobalAveragePool(r)
        squeezed = Conv(pooled, w2)
        gate = HardSigmoid(squeezed)
        gated = Mul(r, gate)
        left, right = Split<axis=1, num_outputs=2>(gated)
        small = MaxPool<kernel_shape=[2,2], strides=[2,2]>(left)
        large = Resize<mode="linear">(small, "", scales)
        joined = Concat<axis=1>(large, right, x)
        shifted = Add(joined, offsets)
        padded = Pad<mode="reflect">(shifted, pads)
        y = Softmax<axis=1>(padded)
        """,
        w1=random(4, 3, 3, 3) / 4,
        w2=random(4, 4, 1, 1),
        b=random(4),
        variance=[1.0, 2.0, 3.0, 4.0],
        scales=[1.0, 1.0, 2.0, 2.0],
        offsets=random(7, 1, 1),
        pads=[0, 0, 1, 2, 0, 0, 2, 1],
    )


@pytest.mark.parametrize("size", ["12", "side"])
def test_a_convolutional_net_is_transposed_only_at_its_edges(size):
    model = convolutional_net(size)
    check(model, inputs_for(model, side=8))
    transposes = [node for node in translate(model).program if node.op_type == "Transpose"]
    assert [(node.x.name, node.out.output_names) for node in transposes[:1]] == [("x", ())]
    assert [node.out.output_names for node in transposes[1:]] == [("y",)]


@pytest.mark.parametrize("batch", ["1", "n"])
@pytest.mark.parametrize(
    ("body", "op"),
    [
        ("h = Reshape(a, halves) t = Transpose<perm=[0,2,1,3,4]>(h) y = Reshape(t, whole)", "ChannelShuffle"),
        (
            """r = Reshape(a, rows) n = InstanceNormalization(r, ones, zeros) i = Reshape(n, whole)
            s = Mul(i, weights) y = Add(s, weights)""",
            "GroupNorm",
        ),
    ],
)
def test_what_pytorch_spells_with_reshapes_stays_channel_last(body, op, batch):
    shapes = {"halves": [0, 2, 3, 4, 5], "rows": [0, 2, -1], "whole": [0, 6, 4, 5]}
    constants = {"w": random(6, 3, 1, 1), "weights": random(6, 1, 1), "ones": [1.0, 1.0], "zeros": [0.0, 0.0]}
    model = parse(f"(float[{batch},3,4,5] x) => (float y)", f"a = Conv(x, w) {body}", **shapes, **constants)
    check(model, inputs_for(model, n=2))
    assert op_counts(model) == {"Transpose": 2, "Conv2d": 1, op: 1}


def test_patches_become_tokens_without_moving():
    model = parse(
        "(float[n,3,8,8] x) => (float y)",
        "a = Conv<strides=[4,4]>(x, w) b = Reshape(a, shape) y = Transpose<perm=[0,2,1]>(b)",
        w=random(6, 3, 4, 4),
        shape=[0, 6, 4],
    )
    check(model, inputs_for(model, n=2))
    assert op_counts(model) == {"Transpose": 1, "Conv2d": 1, "Reshape": 1}


@pytest.mark.parametrize("fuse", [False, True])
def test_each_onnx_tensor_that_is_held_can_be_tapped(fuse):
    model = convolutional_net()
    translation, inputs = translate(model, fuse=fuse), inputs_for(model)
    assert {name for node in model.graph.node for name in node.output} - translation.tensors.keys() == (
        {"a"} if fuse else set()
    )
    for name, held in translation.tensors.items():
        translation.program.set_output(f"tap {name}", held.tensor)
        model.graph.output.add(name=name)
    with qnnkit.open_backend("cpu") as backend:
        options = GraphOptions("tapped", backend.create_device().target)
        tapped = backend.create_context().driver.prepare(translation.program, options).run([inputs["x"]], {}, None)
    for (name, held), expected in zip(translation.tensors.items(), oracle(model, inputs)[1:], strict=True):
        np.testing.assert_allclose(tapped[f"tap {name}"].transpose(held.perm), expected, atol=1e-5)


def test_every_qnn_node_carries_the_name_of_its_onnx_node():
    model = parse(
        "(float[1,2,5] x) => (float y)",
        "[pool] a = MaxPool<kernel_shape=[2]>(x) [pool] b = Softplus(a) y = Erf(b)",
    )
    assert {node.source for node in translate(model).program} == {"pool", "pool_1", "Erf_2"}


@st.composite
def chains(draw):
    """A random run of ops that see through a transposition, at ranks up to 7."""
    shape = first = draw(st.lists(st.integers(1, 3), min_size=2, max_size=7))
    lines, constants = [], {}
    for step in range(count := draw(st.integers(2, 7))):
        x, y, c, rank = f"t{step}", f"t{step + 1}", f"c{step}", len(shape)
        axis, shape = draw(st.integers(0, rank - 1)), list(shape)
        kinds = ["Transpose"] * 4 + ["Reshape"] * 3 + ["Add", "Max", "Concat", "Slice", "Pad", "Tile", "Gather"]
        kind = draw(st.sampled_from([*kinds, "Tanh", "Softmax", "ReduceSum", "CumSum", "MatMul"]))
        if kind == "Transpose":
            perm = draw(st.permutations(range(rank)))
            call, shape = f"Transpose<perm={perm}>({x})", [shape[each] for each in perm]
        elif kind == "Reshape":
            if draw(st.booleans()) and rank < 7:
                factor = draw(st.sampled_from([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0]))
                shape[axis : axis + 1] = [factor, shape[axis] // factor]
            else:
                shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
            call, constants[c] = f"Reshape({x}, {c})", shape
        elif kind in ("Add", "Max"):
            constants[c] = random(*(size if draw(st.booleans()) else 1 for size in shape[axis:]))
            call = f"{kind}({c}, {x})"
        elif kind == "MatMul":
            constants[c] = random(*(size if draw(st.booleans()) else 1 for size in shape[axis:-2]), shape[-1], 2)
            call, shape[-1] = f"MatMul({x}, {c})", 2
        elif kind == "Concat":
            constants[c] = random(*shape)
            call, shape[axis] = f"Concat<axis={axis}>({x}, {c})", 2 * shape[axis]
        elif kind == "Slice":
            constants |= {c: [-1], f"{c}e": [-99], f"{c}a": [axis], f"{c}s": [-2]}
            call, shape[axis] = f"Slice({x}, {c}, {c}e, {c}a, {c}s)", (shape[axis] + 1) // 2
        elif kind == "Pad":
            constants[c] = [int(each == axis) for each in range(rank)] + [0] * rank
            call, shape[axis] = f"Pad({x}, {c})", shape[axis] + 1
        elif kind == "Tile":
            constants[c] = [1 + (each == axis) for each in range(rank)]
            call, shape[axis] = f"Tile({x}, {c})", 2 * shape[axis]
        elif kind == "Gather":
            call, constants[c], shape[axis] = f"Gather<axis={axis}>({x}, {c})", [-1, 0], 2
        elif kind == "ReduceSum":
            call, constants[c], shape[axis] = f"ReduceSum({x}, {c})", [axis], 1
        elif kind == "CumSum":
            call, constants[c] = f"CumSum({x}, {c})", axis
        else:
            call = f"Softmax<axis={axis}>({x})" if kind == "Softmax" else f"Tanh({x})"
        lines.append(f"{y} = {call}")
    return parse(f"(float{first} t0) => (float t{count})", "\n".join(lines), **constants)


@settings(max_examples=120)
@given(chains())
def test_any_chain_of_rearrangements_keeps_its_values(model):
    check(model, backends=["cpu"], slack=10)


@pytest.mark.parametrize(
    "body",
    [
        "y = Transpose<perm=[0,1,3,2,4,5]>(b)",
        "y = Transpose<perm=[5,4,3,2,1,0]>(b)",
        "c = Tanh(b) y = Mul(c, row)",
        "c = MatMul(b, matrix) y = Softmax(c)",
        "c = Transpose<perm=[0,1,2,3,5,4]>(b) y = MatMul(b, c)",
        "y = LayerNormalization(b, row)",
        "y = ReduceL2(b, last)",
        "c = Slice(b, last, end, last) y = Concat<axis=5>(b, c)",
    ],
)
def test_high_ranks_are_lowered_to_what_the_htp_takes(body):
    constants = {"row": random(4), "matrix": random(4, 4), "last": [-1], "end": [9], "wide": [2, 2, 3, 2, 3, 4]}
    body = f"b = Reshape(x, wide) {body} z = Flatten(y)"
    model = parse("(float[2,144] x) => (float z)", body, **constants)
    check(model)
    assert [fault for node in translate(model).program for fault in htp_limits.violations(node)] == []
