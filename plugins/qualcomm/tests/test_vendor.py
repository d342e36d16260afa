"""The vendor's library itself. test_examples.py runs every op on it."""

import json
import logging
from functools import partial

import numpy as np
import onnx
import pytest

import qnnkit
from qnnkit import Capability, QnnError
from qnnkit_cli import main
from qnnkit_qualcomm.binaries import describe
from qnnkit_qualcomm.locate import find_library

pytest.importorskip("onnxruntime_qnn")

MODEL = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 20]>
net (int64[1, n] tokens) => (float[1, n, 2] z, float[1, n, 2] a)
<float[3, 2] table = {1, 2, -3, 4, 0.1, -6}, float third = {0.3333333}> {
    e = Gather (table, tokens)
    a = Relu (e)
    z = Mul (e, third)
}""")
INPUTS = {"tokens": np.int64([[0, -1, 1]])}


@pytest.fixture
def backend():
    with qnnkit.open_backend("qualcomm") as opened:
        yield opened


def finalized(context, name="g"):
    graph = context.create_graph(name)
    product = graph.op("MatMul", graph.input("x", (8, 8)), np.eye(8, dtype=np.float32), name="product")
    graph.output("y", product)
    graph.finalize()
    return graph


@pytest.mark.parametrize("by_path", [False, True])
def test_float16_is_on(by_path):
    with qnnkit.open_backend(find_library() if by_path else "qualcomm") as backend:
        y = finalized(backend.create_context()).execute({"x": np.full((8, 8), 1 / 3, np.float32)})["y"]
        assert backend.name == "qualcomm"
    np.testing.assert_allclose(y, np.float16(1 / 3), rtol=1e-6)


def test_a_model_with_symbolic_sizes_is_prepared_for_each():
    with qnnkit.load(MODEL, "qualcomm") as model, qnnkit.load(MODEL, "cpu") as reference:
        for inputs in (INPUTS, {"tokens": np.int64([[2]])}):
            for name, expected in reference.run(inputs).items():
                np.testing.assert_allclose(model.run(inputs)[name], expected, atol=2e-3, strict=True)


def image(graph):
    return graph.op("Cast", graph.input("x", (1, 6, 6, 3), np.uint8), dtype=np.float32)


def stored(graph):
    encoded = {"dtype": qnnkit.DType.UFIXED8, "quantization": qnnkit.Quantization(0.25, -100)}
    return graph.op("Dequantize", graph.op("Cast", graph.input("x", (1, 6, 6, 3), np.uint8), **encoded))


def averaged(graph, **params):
    return graph.op("PoolAvg2d", image(graph), filter_size=(2, 3), pad_amount=((0, 1), (1, 1)), **params)


@pytest.mark.parametrize("build", [image, stored, averaged, partial(averaged, count_pad_for_edges=True)])
def test_what_the_emulator_would_get_wrong_is_legalized(backend, build):
    def result(opened):
        graph = opened.create_context().create_graph("g")
        graph.output("y", build(graph))
        graph.finalize()
        return graph.execute({"x": np.random.default_rng(0).integers(0, 256, (1, 6, 6, 3), np.uint8)})["y"]

    with qnnkit.open_backend("cpu") as cpu:
        np.testing.assert_allclose(result(backend), result(cpu), rtol=3e-3, atol=1e-3)


QUANTIZED = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 20]>
net (float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y) <
    float sx = {0.02}, uint8 zx = {128}, float sy = {0.01}, uint8 zy = {0},
    int8[2, 2, 1, 1] iw = {100, -50, 20, 127}, float[2] sw = {0.004, 0.002}, int8[2] zw = {0, 0},
    int32[2] ib = {1000, -2000}, float[2] sb = {0.00008, 0.00004}
> {
    qx = QuantizeLinear (x, sx, zx)
    dx = DequantizeLinear (qx, sx, zx)
    w = DequantizeLinear <axis = 0> (iw, sw, zw)
    b = DequantizeLinear <axis = 0> (ib, sb)
    c = Conv (dx, w, b)
    r = Relu (c)
    qy = QuantizeLinear (r, sy, zy)
    y = DequantizeLinear (qy, sy, zy)
}""")


def test_a_quantized_model_runs_on_fixed_point_tensors():
    inputs = {"x": np.random.default_rng(0).uniform(-2, 2, (1, 2, 4, 4)).astype(np.float32)}
    with qnnkit.load(QUANTIZED, "qualcomm") as model, qnnkit.load(QUANTIZED, "cpu") as reference:
        np.testing.assert_allclose(model.run(inputs)["y"], reference.run(inputs)["y"], atol=0.011)
        (convolution,) = (node for node in model.graph.describe().nodes if node.type == "Conv2d")
    assert [str(each.type.dtype) for each in convolution.inputs] == ["ufixed8", "sfixed8", "sfixed32"]


def test_compile_writes_the_vendors_binary_and_says_what_it_needs(tmp_path, capsys):
    onnx.save(MODEL, tmp_path / "net.onnx")
    binary = tmp_path / "net.bin"
    words = ["compile", str(tmp_path / "net.onnx"), "--backend", "qualcomm", "--shape", "tokens=1,3", "-o", str(binary)]
    assert main([*words, "--soc", "SM8750"]) == 0
    printed = capsys.readouterr().out
    held = describe(memoryview(binary.read_bytes()))
    assert (held["chip"], held["hexagon"]) == ("SM8750", "V79")
    assert "SM8750" in printed and held["sdk"] in printed and held["sdk"].startswith("2.")

    with qnnkit.load(MODEL, "qualcomm", soc="SM8750") as model, qnnkit.load(binary, "qualcomm") as loaded:
        expected, results = model.run(INPUTS), loaded.run(INPUTS)
    assert list(results) == ["z", "a"]
    np.testing.assert_equal(results, expected)

    assert main(["inspect", str(binary), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert "SM8750" in json.dumps(report) and report["graphs"][0]["inputs"][0]["name"] == "tokens"


def test_each_context_keeps_its_own_chip(backend):
    contexts = {soc: backend.create_context(backend.create_device(soc=soc)) for soc in ("SM8850", "SM8450")}
    graphs = [finalized(context) for context in contexts.values()]
    binaries = [context.to_bytes() for context in contexts.values()]
    assert [describe(memoryview(binary))["chip"] for binary in binaries] == list(contexts)
    graphs += [backend.load_context(binary).graph("g") for binary in binaries]
    for graph in graphs:
        np.testing.assert_allclose(graph.execute({"x": np.eye(8, dtype=np.float32)})["y"], np.eye(8), atol=1e-6)


def test_a_binary_holds_several_graphs_and_a_damaged_one_is_refused(backend):
    context = backend.create_context()
    for name in ("first", "second"):
        finalized(context, name)
    binary = context.to_bytes()
    x = np.eye(8, dtype=np.float32)
    for graph in backend.load_context(binary).graphs.values():
        np.testing.assert_allclose(graph.execute({"x": x})["y"], x, atol=1e-6)
    with qnnkit.open_backend("htp") as htp:
        finalized(ours := htp.create_context())
        for bad in (binary[: len(binary) // 2], b"", ours.to_bytes()):
            with pytest.raises(QnnError, match="(?i)binary"):
                backend.load_context(bad)


@pytest.mark.parametrize(
    ("op", "shape", "code"),
    [
        ("ElementWiseAsin", (4,), 3110),
        ("ReduceMax", (1, 3_000_000), 1002),
        ("Im2Col", (1, 4, 4, 2), 6005),
        ("Relu", (0,), 6005),
    ],
    ids=["by validation", "only by finalizing", "an op that it lacks", "an empty tensor"],
)
def test_a_refusal_names_the_node_and_spoils_nothing(backend, op, shape, code):
    context = backend.create_context()
    graph = context.create_graph("g")
    graph.output("fine", graph.op("Tanh", graph.input("a", (4,))))
    graph.output(
        "y",
        graph.op(
            op,
            graph.input("x", shape),
            name="culprit",
            **({"kernel_size": (2, 2)} if op == "Im2Col" else {"axes": [1]} if op == "ReduceMax" else {}),
        ),
    )
    with pytest.raises(QnnError, match=rf"node 'culprit' \({op}\) cannot run on backend 'qualcomm'") as caught:
        graph.finalize()
    assert caught.value.code == code and caught.value.cause
    graph.close()
    finalized(context)
    assert context.to_bytes()


def test_a_chip_without_float16_refuses_floats(backend):
    for chip in ("SM7550", "SM8350"):
        with pytest.raises(QnnError, match=f"(?s){chip} has no float16.*quantize"):
            finalized(backend.create_context(backend.create_device(soc=chip)))


def test_what_it_lacks_is_a_clear_error(backend):
    context = backend.create_context()
    assert not backend.has_capability(Capability.TENSOR_SUPPORT_DYNAMIC_DIMENSIONS)
    with pytest.raises(QnnError, match="DYNAMIC_DIMENSIONS"):
        context.create_graph("g").input("x", (4,), dynamic=[True])
    with pytest.raises(QnnError, match="relaxed_precision"):
        qnnkit.load(MODEL, "qualcomm", shapes={"tokens": (1, 3)}, relaxed_precision=False)
    with pytest.raises(QnnError, match="deviceCreate failed with 14001"):
        backend.create_context(backend.create_device(soc="999"))


def test_profiles_name_the_users_nodes(backend):
    profile = backend.create_profile()
    finalized(backend.create_context()).execute({"x": np.ones((8, 8), np.float32)}, profile=profile)
    assert profile.nodes["product"] > 0


def test_its_log_goes_to_logging(caplog):
    with caplog.at_level(logging.DEBUG, "qnnkit_qualcomm"), qnnkit.open_backend("qualcomm") as backend:
        finalized(backend.create_context())
    assert any(record.name == "qnnkit_qualcomm" and "%" not in record.message for record in caplog.records)
