"""The kernels and casts on every float16 value, and what the rules make of a graph."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qnnkit
from qnnkit import DType
from qnnkit_htp.execution.machine import ISA_VARIABLE, instruction_sets
from qnnkit_relu_fp16.rules import TILE_ELEMENTS

INF = float("inf")
EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


def run(build, *arrays, backend="htp", relaxed=True):
    """The outputs, as a list, and the nodes after the rules."""
    with qnnkit.open_backend(backend, ["ReluFp16"]) as opened:
        graph = opened.create_context().create_graph("graph", relaxed_precision=relaxed)
        feeds = {f"x{i}": array for i, array in enumerate(arrays)}
        results = build(graph, *(graph.input(name, x.shape, x.dtype) for name, x in feeds.items()))
        for number, tensor in enumerate(results if isinstance(results, list) else [results]):
            graph.output(f"y{number}", tensor)
        graph.finalize()
        return list(graph.execute(feeds).values()), graph.describe().nodes


def types(nodes):
    return [node.type for node in nodes]


def casts(nodes):
    return [str(node.outputs[0].type.dtype) for node in nodes if node.type == "Cast"]


def assert_same_bits(actual, expected):
    """NaNs may differ in their payload."""
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual[~np.isnan(actual)].view(bits), expected[~np.isnan(actual)].view(bits))


@pytest.fixture(params=instruction_sets())
def isa(request, monkeypatch):
    monkeypatch.setenv(ISA_VARIABLE, request.param)


@pytest.mark.parametrize(
    ("op", "params", "low", "high", "kernel"),
    [
        ("Relu", {}, 0, INF, "relu_f16"),
        ("Relu1", {}, -1, 1, "relu1_f16"),
        ("ReluFp16::Relu", {}, 0, INF, "relu_f16"),
        ("ReluFp16::Relu1", {}, -1, 1, "relu1_f16"),
        *[
            ("ReluFp16::ReluX", {"x_val": x_val}, 0, x_val, "relux_f16")
            for x_val in (6, 0, -0.0, 0.1, 3 * 2.0**-25, 1e-6, 2049, 2051, 65519, 65520, 1e9, INF)
        ],
    ],
)
def test_a_kernel_is_right_on_every_float16(op, params, low, high, kernel):
    x = np.tile(EVERY_HALF, 3)[1:]  # More than one task, and an odd tail.
    (y,), nodes = run(lambda graph, x: graph.op(op, x, **params), x)
    assert [node.kernel for node in nodes] == [f"ReluFp16::{kernel}"]
    with np.errstate(all="ignore"):
        expected = x.astype(np.float64).clip(low, float(np.float32(high))).astype(np.float16)
    np.testing.assert_array_equal(y, expected, strict=True)


def test_widening_is_exact_on_every_float16(isa):
    (y,), _ = run(lambda graph, x: graph.op("Cast", x, dtype=np.float32), EVERY_HALF)
    assert_same_bits(y, EVERY_HALF.astype(np.float32))


def test_narrowing_rounds_to_even_at_and_beside_every_tie(isa):
    finite = EVERY_HALF[:0x7C00].astype(np.float32)
    ties = (finite + np.append(finite[1:], np.float32(65536))) / 2
    beyond = np.float32([1e-45, 1e-30, 1e5, 3e38])
    positive = np.concatenate([ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(INF)), beyond])
    payloads = np.uint32([0x7F800001, 0xFF801000, 0x7FFFFFFF]).view(np.float32)
    x = np.concatenate([EVERY_HALF.astype(np.float32), positive, -positive, payloads])
    (y,), _ = run(lambda graph, x: graph.op("Cast", x, dtype=np.float16), x)
    with np.errstate(all="ignore"):
        assert_same_bits(y, x.astype(np.float16))
    assert not (y[1 << 16 :][: ties.size].view(np.uint16) & 1).any()


STEPS = {
    "Relu": {},
    "ReluFp16::Relu": {},
    "ReluFp16::Relu1": {},
    "ReluFp16::ReluX": {"x_val": 0.75},
    "ReluMinMax": {"min_value": -0.5, "max_value": 2},
    "ElementWiseNeg": {},
    "ElementWiseMaximum": {},
}
SAMPLE = np.linspace(-3, 3, 25, dtype=np.float32)


@settings(max_examples=60)
@given(st.data())
def test_any_graph_ends_with_one_cast_at_each_input_and_output(data):
    count = data.draw(st.integers(1, 10))
    steps = [
        (data.draw(st.sampled_from(list(STEPS))), data.draw(st.integers(0, i + 1)), data.draw(st.integers(0, i + 1)))
        for i in range(count)
    ]
    tapped = sorted(data.draw(st.sets(st.integers(2, count + 1), min_size=1)))

    def build(graph, *inputs):
        tensors = list(inputs)
        for op, a, b in steps:
            operands = [tensors[a], tensors[b]] if op == "ElementWiseMaximum" else [tensors[a]]
            tensors.append(graph.op(op, *operands, **STEPS[op]))
        return [tensors[i] for i in tapped]

    outputs, nodes = run(build, SAMPLE, SAMPLE[::-1].copy())
    expected, _ = run(build, SAMPLE, SAMPLE[::-1].copy(), backend="cpu")
    np.testing.assert_array_equal(outputs, expected)
    narrowed = [node.inputs[0].name for node in nodes if casts([node]) == ["float16"]]
    assert sorted(narrowed) in (["x0"], ["x1"], ["x0", "x1"])
    assert 1 <= casts(nodes).count("float32") <= len(tapped)  # Outputs that are equal share theirs.
    inner = [node for node in nodes if node.type != "Cast"]
    assert all(tensor.type.dtype is DType.FLOAT16 for node in inner for tensor in (*node.inputs, *node.outputs))


def test_a_long_chain_keeps_two_casts():
    def build(graph, x):
        for op, _ in zip(itertools.cycle(["ReluFp16::Relu1", "ElementWiseNeg", "ReluFp16::Relu1"]), range(1500)):
            x = graph.op(op, x)
        return x

    (y,), nodes = run(build, SAMPLE)
    assert types(nodes)[:: len(nodes) - 1] == ["Cast", "Cast"]
    assert len(nodes) == 1502
    np.testing.assert_array_equal(y, SAMPLE.clip(-1, 1))


def test_a_shared_tensor_that_is_an_output_too_gets_one_cast():
    def build(graph, x):
        shared = graph.op("ReluFp16::Relu", x)
        return [shared, graph.op("ElementWiseAdd", graph.op("Tanh", shared), x), graph.op("ReluFp16::Relu1", shared)]

    assert casts(run(build, SAMPLE)[1]) == ["float16", "float32", "float32", "float32"]


@pytest.mark.parametrize("relaxed", [False, True])
def test_a_users_narrowing_cast_is_never_removed(relaxed):
    def build(graph, x):
        return graph.op("Cast", graph.op("Cast", x, dtype=np.float16), dtype=np.float32)

    x = np.float32([0.1, 2049, 1e5, 1e-9])
    (y,), nodes = run(build, x, relaxed=relaxed)
    assert casts(nodes) == ["float16", "float32"]
    assert y.tolist() == [np.float16(0.1), 2048, INF, 0]
    (y,), nodes = run(lambda graph, x: graph.op("ReluFp16::Relu", build(graph, x)), x, relaxed=relaxed)
    assert casts(nodes) == ["float16", "float32"]
    assert y.tolist() == [np.float16(0.1), 2048, INF, 0]


def test_a_cast_through_an_integer_is_not_cancelled():
    def build(graph, x):
        return graph.op("Cast", graph.op("Cast", x, dtype=np.int32), dtype=np.float16)

    assert run(build, np.float16([1.5, -2.5]))[0][0].tolist() == [1, -2]


def test_without_relaxed_precision_the_graph_stays_float32():
    x = np.float32([0.1, 1e5, -1])
    (y,), nodes = run(lambda graph, x: graph.op("ReluFp16::ReluX", x, x_val=1e6), x, relaxed=False)
    assert [(node.type, node.kernel) for node in nodes] == [("ReluFp16::ReluX", "Htp::decomposition")]
    np.testing.assert_array_equal(y, x.clip(0))


SPELLINGS = [
    lambda g, x, low, high: g.op("ReluMinMax", x, min_value=low, max_value=high),
    lambda g, x, low, high: g.op("ElementWiseNeuron", x, operation="RELU_MIN_MAX", min_value=low, max_value=high),
    lambda g, x, low, high: g.op("ElementWiseMinimum", g.op("ElementWiseMaximum", x, low), high),
    lambda g, x, low, high: g.op("ElementWiseMaximum", low, g.op("ElementWiseMinimum", high, x)),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(
    ("low", "high", "op"),
    [(0, INF, "Relu"), (-1, 1, "Relu1"), (0, 2.5, "ReluX"), (0, 1, "ReluX"), (-1, 2, None), (0.5, 1, None)],
)
def test_a_clamp_is_specialised_by_its_constants(spelling, low, high, op):
    x = np.append(SAMPLE, np.float32([np.nan, INF, -INF]))
    (y,), nodes = run(lambda graph, x: spelling(graph, x, low, high), x)
    np.testing.assert_array_equal(y, x.clip(low, high))
    if op:
        assert types(nodes) == ["Cast", f"ReluFp16::{op}", "Cast"]
    else:
        assert "ReluFp16" not in str(types(nodes))


@pytest.mark.parametrize(
    ("build", "x"),
    [
        (lambda g, x: SPELLINGS[0](g, x, 0, 2), np.int32([-1, 1, 3])),
        (lambda g, x: SPELLINGS[2](g, x, 0, -1), SAMPLE),
        (lambda g, x: SPELLINGS[2](g, x, 0, x), SAMPLE),
        (lambda g, x: SPELLINGS[2](g, x, np.zeros((1, 1), np.float32), 1), SAMPLE),
    ],
)
def test_what_only_looks_like_such_a_clamp_is_left_alone(build, x):
    outputs, nodes = run(build, x)
    assert "ReluFp16" not in str(types(nodes))
    np.testing.assert_array_equal(outputs, run(build, x, backend="cpu")[0], strict=True)


@pytest.mark.parametrize(
    ("shape", "tiles"), [((TILE_ELEMENTS,), 1), ((1, 5, TILE_ELEMENTS // 2), 3), ((2, TILE_ELEMENTS + 1), 4)]
)
def test_a_large_tensor_is_cut_into_tiles(shape, tiles):
    x = np.resize(EVERY_HALF[1:], shape)
    (y,), nodes = run(lambda graph, x: graph.op("ReluFp16::Relu1", x), x)
    relus = [node for node in nodes if node.type == "ReluFp16::Relu1"]
    assert len({node.name for node in relus}) == tiles
    assert max(node.outputs[0].type.size for node in relus) <= TILE_ELEMENTS
    assert_same_bits(y, np.resize(EVERY_HALF[1:].astype(np.float32).clip(-1, 1).astype(np.float16), shape))
