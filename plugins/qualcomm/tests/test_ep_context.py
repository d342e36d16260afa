"""EPContext models, run by ONNX Runtime's QNN provider on Qualcomm's library, and held to its CPU kernels."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import qnnkit
from qnnkit import QnnError
from qnnkit_cli import main
from qnnkit_qualcomm import GraphSource, compile_model

onnxruntime_qnn = pytest.importorskip("onnxruntime_qnn")

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def parse(inputs, outputs, body, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g ({inputs}) => ({outputs}) {{{body}}}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items())
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def qdq(result, x):
    return f" {result}q = QuantizeLinear({x}, s, z) {result} = DequantizeLinear({result}q, s, z) "


def on_npu(path, *, fallback=False, settings=()):
    if not any(device.ep_name == onnxruntime_qnn.EP_NAME for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(onnxruntime_qnn.EP_NAME, onnxruntime_qnn.get_library_path())
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    for key, value in {"session.disable_cpu_ep_fallback": "0" if fallback else "1", **dict(settings)}.items():
        options.add_session_config_entry(key, value)
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == onnxruntime_qnn.EP_NAME]
    options.add_provider_for_devices(devices, {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), "soc_model": "57"})
    return onnxruntime.InferenceSession(path, options, enable_fallback=False)


def on_cpu(model, feeds):
    literal = onnxruntime.SessionOptions()
    literal.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), literal, ["CPUExecutionProvider"]).run(None, feeds)


def assert_close(results, expected, tolerance=0.02):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=tolerance, strict=True)


def assert_runs(path, feeds, expected, *, fallback=False, tolerance=0.02):
    onnx.checker.check_model(path)
    assert_close(on_npu(path, fallback=fallback).run(None, feeds), expected, tolerance)
    with qnnkit.load(path, "qualcomm") as loaded:
        assert_close(loaded.run(feeds).values(), expected, tolerance)


def ops_of(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    def run(command):
        status = main(command.split())
        return status, "".join(capsys.readouterr())

    return run


PRODUCT = parse("float[rows,1024] x", "float[rows,1024] y", "y = MatMul(x, w)", w=normal(1024, 1024) / 32)
DETECTOR = parse(
    "float[1,6,8] x",
    "float[n,4] kept, float[1,1,6] scores",
    """boxes = MatMul(x, to_boxes) logits = MatMul(x, to_scores) moved = Transpose<perm=[0,2,1]>(logits)
    scores = Sigmoid(moved) nms = NonMaxSuppression(boxes, scores, most, overlap, least)
    column = Gather<axis=1>(nms, two) flat = Squeeze(boxes, zero) kept = Gather(flat, column)""",
    to_boxes=normal(8, 4),
    to_scores=normal(8, 1),
    most=np.int64([5]),
    overlap=np.float32([0.5]),
    least=np.float32([0.3]),
    two=np.int64(2),
    zero=np.int64([0]),
)


def test_the_model_keeps_its_names_types_ranks_and_unused_inputs(cli):
    model = parse(
        "float[batch,3] x, float k, int64[2] i, float[n] unused, int8[2,1,1,1,1,3] bytes",
        "float total, int64[2] best, bool[2,3] above, float[2,3] picked, float[2,1,1,1,1,3] wide, float[batch,3] x,"
        "int64[2] shape, float[0,3] nothing",
        """m = Mul(x, k) total = ReduceSum<keepdims=0>(m) best = ArgMax<axis=1,keepdims=0>(m) above = Greater(m, k)
        picked = Gather(m, i) wide = Cast<to=1>(bytes) shape = Shape(x) nothing = Identity(empty)""",
        empty=np.zeros((0, 3), np.float32),
    )
    feeds = {"x": normal(2, 3), "k": np.array(2, np.float32), "i": np.int64([1, 0]), "unused": normal(5)}
    feeds["bytes"] = np.int8([-128, -1, 0, 1, 5, 127]).reshape(2, 1, 1, 1, 1, 3)
    onnx.save(model, "m.onnx")
    np.savez("in.npz", **feeds)
    assert cli("compile m.onnx --soc SM8650 --shape batch=2 --inputs in.npz -o app.onnx")[0] == 0
    assert ops_of("app.onnx") == ["EPContext"] and {*map(str, Path().iterdir())} == {"m.onnx", "in.npz", "app.onnx"}
    assert_runs("app.onnx", feeds, expected := on_cpu(model, feeds))
    assert cli("run app.onnx --inputs in.npz --output_format npy")[0] == 0
    assert_close([np.load("output/Result_0/picked.npy")], [expected[3]])


def test_an_empty_cache_may_be_read_and_passed_on():
    body = "rows = Concat<axis=0>(past, x) y = MatMul(rows, w) present = Identity(past)"
    model = parse("float[2,8] x, float[n,8] past", "float[m,8] y, float[n,8] present", body, w=normal(8, 8))
    compile_model(model, "app.onnx", shapes={"n": 0})
    assert_runs("app.onnx", feeds := {"x": normal(2, 8), "past": normal(0, 8)}, on_cpu(model, feeds))


def test_a_detectors_end_stays_on_the_cpu_and_a_raw_binary_says_so(cli):
    onnx.save(DETECTOR, "m.onnx")
    status, said = cli("compile m.onnx --soc SM8650 -o m.bin")
    assert status == 2 and "EPContext" in said and not Path("m.bin").exists()
    status, said = cli("compile m.onnx --soc SM8650 -o app.onnx")
    assert status == 0 and "left to the CPU: 3 nodes" in said and "'nms'" in said
    assert ops_of("app.onnx") == ["EPContext", "NonMaxSuppression", "Gather", "Gather"]
    feeds = {"x": normal(1, 6, 8)}
    expected = on_cpu(DETECTOR, feeds)
    assert len(expected[0]) > 1
    assert_runs("app.onnx", feeds, expected, fallback=True)
    assert "NonMaxSuppression" in cli("inspect app.onnx")[1]


def test_graphs_on_both_sides_of_an_op_that_qnn_lacks():
    model = parse(
        "float[batch,3,3] x",
        "float[batch,3,3] y",
        """shape = Shape(x) a = MatMul(x, w) det = Det(a) column = Unsqueeze(det, axes) b = Mul(column, a)
        flat = Flatten(b) c = Reshape(flat, shape) y = MatMul(c, w)""",
        w=normal(3, 3) / 3,
        axes=np.int64([1, 2]),
    )
    feeds = {"x": normal(2, 3, 3)}
    compilation = compile_model(model, "app.onnx", feeds, shapes={"batch": 2})
    assert list(compilation.cpu_nodes["model"]) == ["det"] and not compilation.shares_weights
    assert ops_of("app.onnx") == ["EPContext", "Det", "EPContext"]
    assert_close(on_npu("app.onnx", fallback=True).run(None, feeds), on_cpu(model, feeds))


def test_a_node_that_the_chip_refuses_goes_to_the_cpu_and_tensors_cross_as_integers():
    model = parse(
        "float[4,8] x",
        "float[4,8] y",
        f"{qdq('a', 'x')} w = DequantizeLinear(bytes, t) b = MatMul(a, w) {qdq('c', 'b')} soft = Softsign(c)"
        f"unquantized = Sin(soft) {qdq('d', 'unquantized')} e = MatMul(d, w) {qdq('f', 'e')}"
        f"g = Add(f, c) {qdq('y', 'g')}",
        bytes=RANDOM.integers(-127, 127, (8, 8), np.int8),
        t=np.float32(0.003),
        s=np.float32(0.04),
        z=np.uint8(128),
    )
    feeds = {"x": normal(4, 8)}
    compilation = compile_model(model, "app.onnx", feeds, soc="QCS6490")
    assert list(compilation.cpu_nodes["model"]) == ["soft", "unquantized"]
    assert [graph.verification.made_up for graph in compilation.graphs.values()] == [False, False]
    assert "cq" in compilation.graphs["model.2"].inputs
    assert_runs("app.onnx", feeds, on_cpu(model, feeds), fallback=True, tolerance=0.09)


def test_a_model_with_nothing_for_the_npu_is_refused():
    with pytest.raises(QnnError, match="(?s)no float16.*qnnkit quantize"):
        compile_model(PRODUCT, "app.onnx", soc="QCS6490", shapes={"rows": 1})
    with pytest.raises(QnnError, match="--shape rows=N"):
        compile_model(PRODUCT, "app.onnx")
    late = parse("float[4] x", "float[n,n] y", "i = NonZero(x) f = Cast<to=1>(i) y = Gemm<transA=1>(f, f)")
    with pytest.raises(QnnError, match="no part of this model"):
        compile_model(late, "app.onnx")
    assert not Path("app.onnx").exists()


def test_a_model_that_only_picks_is_all_left_to_the_cpu_and_says_so(cli):
    model, feeds = parse("float[4] x", "int64[1,n] y", "y = NonZero(x)"), {"x": np.float32([0, 1, 0, 2])}
    with pytest.raises(QnnError, match="EPContext model"):
        compile_model(model, "app.bin")
    onnx.save(model, "m.onnx")
    status, said, *_ = cli("compile m.onnx --soc SM8650 -o app.onnx")
    assert status == 0 and "nothing is left for the NPU" in said
    assert ops_of("app.onnx") == ["NonZero"]
    np.testing.assert_array_equal(on_cpu(onnx.load("app.onnx"), feeds), [[[1, 3]]])


@pytest.mark.parametrize("flag", [True, False])
def test_a_constant_chooses_the_branch_that_is_compiled(cli, flag):
    model = parse(
        "float[1,4] x, float[past,4] cache, bool[1] cached",
        "float[n,4] y",
        """y = If<then_branch = t () => (float[n,4] y1) { a = MatMul(x, w) y1 = Concat<axis=0>(cache, a) },
        else_branch = e () => (float[n,4] y2) { a = MatMul(x, w) y2 = Neg(a) }>(cached)""",
        w=normal(4, 4),
    )
    feeds = {"x": normal(1, 4), "cache": normal(3, 4)}
    onnx.save(model, "m.onnx")
    np.savez("in.npz", **feeds, cached=[flag])
    command = "compile m.onnx --soc SM8650 --shape past=3 --inputs in.npz -o app.onnx"
    assert "--constant" in cli(command)[1]
    assert "another value for input 'cached'" in cli(f"{command} --constant cached={not flag}")[1]
    assert cli(f"{command} --constant cached={flag}")[0] == 0
    assert_runs("app.onnx", feeds, on_cpu(model, feeds | {"cached": np.array([flag])}))


def test_channel_last_edges_and_a_file_for_each_chip(cli):
    model = parse(
        "float[n,3,h,6] x",
        "float[n,5,h,6] y, float[n,5] z",
        "y = Conv(x, w) z = ReduceMax<keepdims=0>(y, axes)",
        w=normal(5, 3, 1, 1),
        axes=np.int64([2, 3]),
    )
    onnx.save(model, "m.onnx")
    y, z = on_cpu(model, {"x": (x := normal(1, 3, 4, 6))})
    np.savez("in.npz", x=x.transpose(0, 2, 3, 1))
    status, said = cli(
        "compile m.onnx --soc SM8650,SM8750 --shape x=1,3,4,6 --layout nhwc --inputs in.npz -o app.onnx --json"
    )
    reports = json.loads(said)["chips"]
    assert status == 0 and [(report["soc"], report["file"]) for report in reports] == [
        ("SM8650", "app_SM8650.onnx"),
        ("SM8750", "app_SM8750.onnx"),
    ]
    assert_runs("app_SM8650.onnx", dict(np.load("in.npz")), [y.transpose(0, 2, 3, 1), z])
    assert cli("compile m.onnx --soc SM8650,QCS6490 --shape x=1,3,4,6 -o both.bin")[0] == 2
    assert not list(Path().glob("both*"))


def test_graphs_share_their_weights_from_v73_on(cli):
    onnx.save(PRODUCT, "m.onnx")
    np.savez("long.npz", x=normal(16, 1024))
    graphs = "--inputs long.npz --graph prefill --shape rows=16 --graph decode --shape rows=1"
    status, said = cli(f"compile m.onnx --soc SM8650 -o shared.bin {graphs}")
    assert status == 0 and "an unshared copy was verified" in said and Path("shared.bin").stat().st_size < 2.25e6
    assert "'prefill': verified 1 of 1 output against float32, on 1 sample" in said and "2 made-up samples" in said
    status, said = cli("run shared.bin --inputs long.npz")
    assert status == 2 and "'shared.bin' cannot be loaded." in said and "weight_sharing=false" in said
    assert cli(f"compile m.onnx --soc SM8450 -o older.bin {graphs}")[0] == 0
    assert Path("older.bin").stat().st_size > 4e6


def test_several_models_get_an_ep_context_model_each_around_one_binary():
    sources = {name: GraphSource(PRODUCT, shapes={"rows": rows}) for name, rows in {"prefill": 4, "decode": 1}.items()}
    compilation = compile_model(sources, "app.onnx", options={"weight_sharing": False}, verify=False)
    assert [*map(str, compilation.files)] == ["app_prefill.onnx", "app_decode.onnx", "app.bin"]
    for path, rows in zip(compilation.files, (4, 1), strict=False):
        assert_runs(str(path), feeds := {"x": normal(rows, 1024)}, on_cpu(PRODUCT, feeds))
    Path("app.bin").unlink()
    with pytest.raises(QnnError, match="'app.bin', and there is no such file"):
        qnnkit.load("app_decode.onnx", "qualcomm")


@pytest.mark.parametrize("embedded", ["0", "1"])
def test_onnx_runtimes_own_files_open(cli, embedded):
    model = parse(
        "float[2,3] x",
        "float[2,3] y",
        f"{qdq('a', 'x')} b = Sigmoid(a) {qdq('y', 'b')}",
        s=np.float32(0.02),
        z=np.uint8(128),
    )
    settings = {"ep.context_enable": "1", "ep.context_file_path": "theirs.onnx", "ep.context_embed_mode": embedded}
    feeds = {"x": normal(2, 3)}
    expected = on_npu(model.SerializeToString(), fallback=True, settings=settings).run(None, feeds)
    assert ops_of("theirs.onnx") == ["QuantizeLinear", "EPContext", "DequantizeLinear"]
    with qnnkit.load("theirs.onnx", "qualcomm") as loaded:
        assert_close(loaded.run(feeds).values(), expected, 0)
        with pytest.raises(QnnError, match="copy its file"):
            loaded.save("again.bin")
    with pytest.raises(QnnError, match="backend 'qualcomm'"):
        qnnkit.load("theirs.onnx")
    assert "\n\nIt should load on SM8650" in cli("inspect theirs.onnx --soc SM8650")[1]
    assert "compiled already" in cli("compile theirs.onnx --soc SM8650 -o again.onnx")[1]


def test_inspect_says_where_a_binary_loads(cli):
    onnx.save(parse("float[4] x", "float[4] y", "y = Relu(x)"), "m.onnx")
    assert cli("compile m.onnx --soc SM8550 --no_verify -o m.bin")[0] == cli("compile m.onnx -o m.qnnctx")[0] == 0

    def verdict(flags, path="m.bin"):
        status, said = cli(f"inspect {path} --json {flags}")
        (device,) = json.loads(said)["devices"]
        assert status == (device["loads"] == "no")
        return device["loads"], [mismatch["kind"] for mismatch in device["mismatches"]]

    assert verdict("--soc SM8550 --runtime 2.100") == verdict("--soc SC8380XP") == ("yes", [])
    assert verdict("--runtime v2.9.0.240101") == ("no", ["sdk"])
    assert verdict("--soc SM8450") == ("no", ["hexagon"])
    assert verdict("--soc SM8750") == ("perhaps", ["hexagon"])
    assert verdict("--soc SM7550") == ("no", ["float16", "vtcm"])
    assert verdict("--soc SM8550", "m.qnnctx") == ("no", ["format"])
    assert "libQnnHtpV79Skel.so" in cli("inspect m.bin --soc SM8750")[1]
    assert cli("inspect m.bin --runtime new")[0] == cli("inspect m.onnx --runtime 2.51")[0] == 2
