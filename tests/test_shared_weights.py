"""Several graphs in one context keep one copy of the weights that they have in common."""

import gc
import tracemalloc

import numpy as np
import onnx
import pytest

import qnnkit

WEIGHT = np.random.default_rng(0).normal(size=(1024, 1024)).astype(np.float32) / 32
HALF_BYTES = WEIGHT.nbytes // 2


def product(weight=WEIGHT):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g (float[rows, 1024] x) => (float[rows, 1024] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model


def two_graphs(backend, soc=None):
    context = backend.create_context(backend.create_device(soc=soc))
    for name, rows in {"prefill": 16, "decode": 1}.items():
        graph = context.import_graph(name, product(), {"rows": rows})
        np.testing.assert_allclose(graph.execute({"x": WEIGHT[:rows]})["y"], WEIGHT[:rows] @ WEIGHT, atol=1e-3)
    return context


def traced_bytes():
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def test_htp_holds_a_weight_once_and_frees_it_with_the_last_graph():
    with qnnkit.open_backend("htp") as backend:
        two_graphs(backend).close()  # Everything is imported before memory is counted.
        tracemalloc.start()
        try:
            before, context = traced_bytes(), two_graphs(backend)
            assert HALF_BYTES <= traced_bytes() - before < 1.3 * HALF_BYTES
            assert len(context.to_bytes()) < 1.1 * HALF_BYTES
            context.close()
            assert traced_bytes() - before < 0.3 * HALF_BYTES
        finally:
            tracemalloc.stop()


def test_weights_that_differ_in_one_value_are_not_shared():
    other = WEIGHT.copy()
    other[500, 500] = 8
    x = np.eye(1, 1024, 500, np.float32)
    with qnnkit.open_backend("htp") as backend:
        context = backend.create_context()
        context.import_graph("first", product())
        assert context.import_graph("second", product(other)).execute({"x": x})["y"][0, 500] == 8


def test_qualcomm_shares_only_when_asked_and_says_why_it_cannot_run_the_binary():
    pytest.importorskip("onnxruntime_qnn")
    with qnnkit.open_backend("qualcomm") as backend:
        assert len(two_graphs(backend).to_bytes()) > 2 * HALF_BYTES
    with qnnkit.open_backend("qualcomm", options={"weight_sharing": True}) as backend:
        binary = two_graphs(backend).to_bytes()
        assert len(binary) < 1.1 * HALF_BYTES
        with pytest.raises(qnnkit.QnnError, match="weight_sharing=false"):
            backend.load_context(binary)
        with pytest.raises(qnnkit.QnnError, match="needs V73"):
            two_graphs(backend, "SM8450")


def test_weights_that_differ_in_one_element_are_told_apart_and_each_is_held_once():
    other = WEIGHT.copy()
    other[500, 501] += 1
    with qnnkit.open_backend("htp") as backend:
        context = backend.create_context()
        graphs = [context.import_graph(f"g{i}", product(weight)) for i, weight in enumerate([WEIGHT, other] * 2)]
        results = [graph.execute({"x": np.ones((1, 1024), np.float32)})["y"][0, 501] for graph in graphs]
        np.testing.assert_allclose(results, WEIGHT[:, 501].sum() + np.array([0, 1, 0, 1]), atol=1e-2)
        held = [max(graph._finalized().executable.plan.constants, key=np.size) for graph in graphs]
        assert held[0] is held[2] and held[1] is held[3]
