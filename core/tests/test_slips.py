"""What a newcomer might plausibly type either works, or gets a `QnnError` that says what to type instead."""

import numpy as np
import pytest

import qnnkit
from qnnkit import QnnError
from qnnkit.base import limits


@pytest.fixture
def graph():
    with qnnkit.open_backend("htp", op_packages=["ReluFp16"], threads=1) as backend:
        yield backend.create_context().create_graph("slips")


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda graph, x: graph.op("relu", x), "did you mean 'Relu'"),
        (lambda graph, x: graph.op("ReluX", x, x_val=6), "did you mean 'ReluFp16::ReluX'"),
        (lambda graph, x: graph.op(x, "Relu"), "name the op first"),
        (lambda graph, x: graph.op("Concat", [x, x], axis=0), "one by one"),
        (lambda graph, _: graph.input("q", (1,), np.uint8, quantization=qnnkit.Quantization(0.5)), "ufixed8"),
        (lambda graph, _: graph.input("q", (1,), "ufixed8", quantization=(0.5, 0)), r"Quantization\(scale, offset"),
        (lambda *_: qnnkit.Quantization(0.5, 127.5), "whole number"),
        (lambda *_: qnnkit.Quantization([1, 2], axis=-1), "cannot be negative"),
        (lambda graph, _: graph.input("z", (2, 3), dynamic=["batch", "length"]), "a flag for each"),
        (lambda *_: qnnkit.Quantization("half"), "made of numbers"),
        (lambda graph, _: graph.context.backend.has_capability("TENSOR_SUPPORT_SPARSITY"), "qnnkit.Capability"),
        (lambda graph, _: graph.context.backend.load_context(None), "not a path"),
        (lambda graph, _: graph.context.backend.load_context("~nobody-at-all/model.bin"), "cannot read"),
        (lambda graph, _: graph.context.backend.create_device(soc="SM865O"), "did you mean 'SM8650'"),
        (lambda *_: qnnkit.open_backend(None), "the backends are"),
    ],
)
def test_a_slip_is_refused_with_advice(graph, slip, advice):
    with pytest.raises(QnnError, match=advice):
        slip(graph, graph.input("x", (4,)))


def test_a_graph_at_the_node_limit_refuses_another_and_still_runs(graph, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 2)
    y = graph.op("Relu6", graph.op("Relu", graph.input("x", (1,))))
    with pytest.raises(QnnError, match="the limit of 2 nodes"):
        graph.op("Relu", y)
    graph.output("y", y)
    graph.finalize()
    assert graph.execute({"x": [9]})["y"] == 6


def test_a_node_keeps_its_name_after_a_slip_and_beside_a_tensor_of_that_name(graph):
    x = graph.input("x", (4,), np.float16)
    with pytest.raises(QnnError, match="'first'"):
        graph.op("Reshape", x, shape=(3,), name="first")
    graph.output("y", graph.op("Tanh", graph.op("Sigmoid", graph.op("Relu", x, name="first"), name="x")))
    graph.finalize()
    assert [node.source for node in graph.describe().nodes] == ["first", "x", "Tanh"]


def test_float64_is_named_as_the_obstacle(graph):
    graph.output("y", graph.op("ElementWiseExp", graph.input("x", (4,), np.float64)))
    with pytest.raises(QnnError, match="compute this in float32"):
        graph.finalize()


def test_numpy_values_serve_as_arguments():
    with qnnkit.open_backend("htp", op_packages=None, threads=np.int64(1)) as backend:
        graph = backend.create_context().create_graph("numpy")
        x = graph.input("x", np.array([4, 2]), dynamic=np.array([True, False]))
        graph.output("y", graph.op("Relu", x))
        graph.finalize()
        assert graph.execute({"x": [[-1, 2]]})["y"].tolist() == [[0, 2]]
