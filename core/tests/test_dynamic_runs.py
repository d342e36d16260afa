"""Dynamic dimensions and early termination, as a caller sees them."""

import gc
import sys

import numpy as np

from qnnkit import ErrorCode

from .gates import fails, relu_graph

TOO_LARGE = ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE


def test_sizes_are_maxima_and_exceeding_one_leaves_the_graph_usable(context):
    graph = relu_graph(context, (8, 3), dynamic=(True, False))
    assert graph.outputs["y"].max_shape == (8, 3)
    with fails(TOO_LARGE, "maximum of 8"):
        graph.execute({"x": np.ones((9, 3))})
    for rows in (8, 1, 0, 5):
        assert graph.execute({"x": np.ones((rows, 3))})["y"].tolist() == [[1] * 3] * rows


def test_dynamic_output_is_packed_at_the_start_of_its_buffer(context):
    graph = relu_graph(context, (2, 4), dynamic=(False, True))
    for shape in ((2, 4), (8,)):
        buffer = np.full(shape, 9, np.float32)
        assert graph.execute({"x": [[1, 2], [3, 4]]}, {"y": buffer})["y"].tolist() == [[1, 2], [3, 4]]
        assert buffer.ravel().tolist() == [1, 2, 3, 4, 9, 9, 9, 9]
    with fails(TOO_LARGE, "does not fit"):
        graph.execute({"x": np.ones((2, 3))}, {"y": np.zeros((2, 2), np.float32)})


def test_output_whose_size_depends_on_the_data(context):
    graph = context.create_graph("where")
    graph.output("at", graph.op("NonZero", graph.input("x", (4,))))
    graph.finalize()
    small = {"at": np.zeros((2, 1), graph.outputs["at"].dtype.numpy)}
    with fails(TOO_LARGE):
        graph.execute({"x": [1, 1, 1, 0]}, small)
    assert graph.execute({"x": [0, 0, 5, 0]}, small)["at"].tolist() == [[2]]
    assert graph.execute({"x": [1, 1, 0, 1]})["at"].tolist() == [[0], [1], [3]]


def test_thousands_of_shapes_leave_nothing_behind(context):
    graph, x = relu_graph(context, (4000,), dynamic=(True,)), np.ones(4000, np.float32)

    def blocks_after(sizes):
        for size in sizes:
            graph.execute({"x": x[:size]})
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(range(1000))
    assert blocks_after(range(1000, 4000)) - before < 300


def test_feature_that_a_backend_lacks_is_refused_by_its_key(context, monkeypatch):
    monkeypatch.setattr(context.backend.driver, "capabilities", frozenset())
    graph = context.create_graph("g")
    x = graph.input("x", (1,))
    uses = {
        "DYNAMIC_DIMENSIONS": lambda: graph.input("z", (1,), dynamic=(True,)),
        "EARLY_TERMINATION": lambda: graph.op("Buffer", x, buffer_size=2, buffer_dim=0),
        "SPARSITY": lambda: graph.op("CreateSparse", np.int32([[0]]), x, shape=(4,)),
    }
    for key, use in uses.items():
        with fails(ErrorCode.COMMON_ERROR_NOT_SUPPORTED, key):
            use()


def test_early_end_gives_only_what_was_produced(context):
    graph = context.create_graph("frames")
    x = graph.input("x", (1,))
    graph.output("window", graph.op("Buffer", x, buffer_size=2, buffer_dim=0, stride=2))
    graph.output("latest", graph.op("Relu", x))
    graph.finalize()
    window, seen = np.full(2, -1, np.float32), []
    for frame in (1, 2, 3):
        results = graph.execute_async({"x": [frame]}, {"window": window}).result()
        seen.append((results.terminated_early, {name: each.tolist() for name, each in results.items()}))
    assert seen == [(True, {"latest": [1]}), (False, {"window": [1, 2], "latest": [2]}), (True, {"latest": [3]})]
