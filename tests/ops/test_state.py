"""Ops that remember earlier runs: Buffer, which may end a run early, and the recurrent layers."""

import numpy as np
import pytest

import qnnkit
from qnnkit import Capability, ops


def spelt(outputs):
    return "".join("-abcdefgh"[int(value)] for value in outputs["y"]) if "y" in outputs else None


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("BLOCKING", [None, None, "abc", None, "cde", None, None, "fgh"]),
        ("NON_BLOCKING_LEFT", ["a--", "ab-", "abc", "cd-", "cde", "f--", "fg-", "fgh"]),
        ("NON_BLOCKING_RIGHT", ["--a", "-ab", "abc", "cd-", "cde", "--f", "-fg", "fgh"]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float16, np.int64])
def test_a_buffer_fills_slides_and_resets(graph, mode, expected, dtype):
    x, reset = graph.input("x", (1,), dtype), graph.input("reset", (), bool)
    graph.output("y", graph.op("Buffer", x, reset, buffer_size=3, buffer_dim=0, stride=2, mode=mode))
    graph.finalize()
    assert [spelt(graph.execute({"x": [frame], "reset": frame == 6})) for frame in range(1, 9)] == expected


def test_a_buffer_takes_several_frames_along_an_inner_axis(graph):
    x = graph.input("x", (2, 2, 3))
    graph.output("y", graph.op("Buffer", x, buffer_size=6, buffer_dim=1, stride=2, mode=1, buffer_padding=-1.5))
    graph.finalize()
    stream = np.arange(60, dtype=np.float32).reshape(2, 10, 3)
    results = [graph.execute({"x": frames})["y"] for frames in np.split(stream, 5, axis=1)]
    np.testing.assert_array_equal(results[0], np.pad(stream[:, :2], [(0, 0), (0, 4), (0, 0)], constant_values=-1.5))
    np.testing.assert_array_equal(results[2:], [stream[:, :6], stream[:, 2:8], stream[:, 4:]])


def test_only_the_branch_behind_a_buffer_ends_early(backend):
    assert backend.has_capability(Capability.GRAPH_SUPPORT_EARLY_TERMINATION)
    graph = backend.create_context().create_graph("stream", relaxed_precision=True)
    x = graph.input("x", (1,))
    pairs = graph.op(
        "ReduceSum", graph.op("Buffer", x, buffer_size=2, buffer_dim=0, stride=2), axes=[0], keep_dims=True
    )
    graph.output("pair", graph.op("ElementWiseMultiply", pairs, x))
    graph.output("pairs", graph.op("Buffer", pairs, buffer_size=2, buffer_dim=0))
    graph.output("negated", graph.op("ElementWiseNeg", x))
    graph.finalize()
    runs = [graph.execute({"x": [frame]}) for frame in (1, 2, 3, 4)]
    assert [{name: y.tolist() for name, y in outputs.items()} for outputs in runs] == [
        {"negated": [-1]},
        {"negated": [-2], "pair": [6]},
        {"negated": [-3]},
        {"negated": [-4], "pair": [28], "pairs": [3, 7]},
    ]
    assert [outputs.terminated_early for outputs in runs] == [True, True, True, False]


def test_a_buffer_of_a_constant_still_counts_runs(graph):
    graph.output("y", graph.op("Buffer", np.float32([1]), buffer_size=2, buffer_dim=0))
    graph.finalize()
    assert [spelt(graph.execute({})) for _ in range(3)] == [None, "aa", "aa"]


@pytest.mark.parametrize("definition", [ops.Lstm, ops.Gru])
def test_a_layer_goes_on_from_its_last_run_until_it_is_reset(graph, definition):
    rng = np.random.default_rng(0)
    weights = [
        rng.uniform(-1, 1, [3] * len(slot.shape)).astype(np.float32)
        if slot.name[:3] in ("w_x", "w_h") or slot.name[:2] == "b_"
        else None
        for slot in definition.slots[1:-1]
    ]
    x = graph.input("x", (6, 2, 3), dynamic=(True, False, False))
    graph.output("y", graph.op(definition, x, *weights, graph.input("reset", (), bool))[0])
    graph.finalize()
    steps = rng.uniform(-1, 1, (6, 2, 3)).astype(np.float32)
    whole = graph.execute({"x": steps, "reset": False})["y"]
    pieces = [graph.execute({"x": part, "reset": i == 0})["y"] for i, part in enumerate(np.split(steps, [2, 2, 5]))]
    np.testing.assert_allclose(np.concatenate(pieces), whole, atol=1e-6)
    assert abs(graph.execute({"x": steps, "reset": False})["y"] - whole).max() > 0.01


def test_a_context_binary_holds_a_buffer_but_not_its_frames():
    with qnnkit.open_backend("htp") as backend:
        graph = backend.create_context().create_graph("stream")
        graph.output("y", graph.op("Buffer", graph.input("x", (1,)), buffer_size=2, buffer_dim=0))
        graph.finalize()
        graph.execute({"x": [1]})
        loaded = backend.load_context(graph.context.to_bytes()).graphs["stream"]
        assert [spelt(loaded.execute({"x": [frame]})) for frame in (2, 3)] == [None, "bc"]
        assert spelt(graph.execute({"x": [4]})) == "ad"
