"""`--constant` and symbolic sizes by name, in each command that takes them."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import qnnkit
from qnnkit_cli import main

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 8), np.float32)


def branching():
    """At a rate of 16000 it overflows float16. The branches differ in shape, and use the same names."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
    g (float[batch, 8] x, int64 sr) => (float[batch, n] y) <int64 high = {16000}, int64[1] last = {1}> {
        is_high = Equal(sr, high)
        y = If<
            then_branch = t () => (float[batch, 8] z) { a = MatMul(x, large) b = Relu(a) z = MatMul(b, small) },
            else_branch = e () => (float[batch, 1] z) { a = MatMul(x, small) z = ReduceSum(a, last) }
        >(is_high)
    }""")
    for name, scale in {"large": 3e4, "small": 1e-3}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(RANDOM.standard_normal((8, 8), "f") * scale, name))
    return model


MODEL = branching()


def expected(rate):
    return onnxruntime.InferenceSession(MODEL.SerializeToString()).run(None, {"x": X, "sr": np.array(rate)})[0]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "m.onnx")
    np.savez("in.npz", x=X, sr=16000)
    return lambda command: (main(command.split()), "".join(capsys.readouterr()))


def test_load_takes_constants_and_named_sizes():
    model = qnnkit.load(MODEL, shapes={"batch": 2}, constants={"sr": 8000})
    assert {name: declared.shape for name, declared in model.inputs.items()} == {"x": (2, 8)}
    np.testing.assert_allclose(qnnkit.load(model.to_bytes()).run({"x": X})["y"], expected(8000), atol=1e-4)


@pytest.mark.parametrize("command", ["check m.onnx --fix", "quantize m.onnx -o"])
def test_a_repaired_or_quantized_model_is_the_branch_that_was_chosen(cli, command):
    status, said = cli(f"{command} new.onnx --inputs in.npz --constant sr=16000 --shape batch=2")
    assert status == 0, said
    written = onnx.load("new.onnx")
    assert [edge.name for edge in written.graph.input] == ["x"]
    assert "If" not in [node.op_type for node in written.graph.node]
    wanted = expected(16000)
    np.testing.assert_allclose(qnnkit.load("new.onnx").run({"x": X})["y"], wanted, atol=0.03 * abs(wanted).max())


def test_compile_and_run_take_a_constant(cli):
    np.save("x.npy", X)
    np.save("rate.npy", 8000)
    assert cli("compile m.onnx -o m.qnnctx --constant sr=rate.npy")[0] == 0
    for model in ("m.qnnctx", "m.onnx --constant sr=8000"):
        assert cli(f"run {model} --inputs x.npy --output_format npy")[0] == 0
        np.testing.assert_allclose(np.load("output/Result_0/y.npy"), expected(8000), atol=1e-4)


def test_several_models_and_shapes_become_named_graphs(cli):
    other = '<ir_version: 10, opset_import: ["": 21]> g (float[length] v) => (float[length] w) { w = Neg(v) }'
    onnx.save(onnx.parser.parse_model(other), "other.onnx")
    flags = "--constant sr=8000 --shape length=3 --graph one=m.onnx --shape batch=1 --graph two=m.onnx --shape batch=2"
    status, said = cli(f"compile other.onnx -o all.qnnctx --json {flags}")
    assert status == 0 and list(json.loads(said)["graphs"]) == ["one", "two", "other"]
    with qnnkit.open_backend() as backend:
        graphs = backend.load_context("all.qnnctx").graphs
        assert [next(iter(graph.inputs.values())).shape for graph in graphs.values()] == [(1, 8), (2, 8), (3,)]
        np.testing.assert_allclose(graphs["two"].execute({"x": X})["y"], expected(8000), atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--constant NAME=VALUE"),
        ("--constant rate=1", "there is no input 'rate'"),
        ("--constant sr=fast", "is not a number"),
        ("--constant sr=0.5", "input 'sr'"),
        ("--constant sr=[1,2]", "wrong shape"),
        ("--constant sr=1 --shape bach=1", "'batch'"),
        ("--constant sr=1 --shape batch=1,2", "one non-negative integer"),
        ("--constant sr=1 --shape batch=1 --shape x=2,8", "wrong shape"),
        ("--constant sr=1 --graph a --graph a", "two graphs would be named 'a'"),
        ("--constant sr=1 -o new.onnx", "pass --soc"),
    ],
)
def test_mistakes(cli, flags, message):
    status, said = cli(f"compile m.onnx -o new.bin {flags}")
    assert status == 2 and message in said and not list(Path().glob("new.*"))
