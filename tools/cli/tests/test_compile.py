from pathlib import Path

import numpy as np
import pytest

import qnnkit

from . import models


def result(name):
    return np.fromfile(f"output/Result_0/{name}.raw", "<f4")


def test_context_binary_runs_like_its_model_and_keeps_its_taps(cli):
    np.savez("in.npz", image=models.images(2))
    flags = ["--model", models.convolution("n"), "--set_output_tensors", "/conv/out:0"]
    assert cli("compile", *flags, "--binary_file", "net", "--json").json["file"] == "output/net.bin"
    Path("model.onnx").unlink()
    assert cli("run", "--retrieve_context", "output/net.bin", "--inputs", "in.npz").status == 0
    for tensor, file in (("/conv/out:0", "_conv_out_0"), ("/act/out:0", "_act_out_0")):
        np.testing.assert_allclose(result(file), models.expected(models.images(2), tensor).ravel(), atol=0.02)
    (graph,) = cli("inspect", "--context_binary", "output/net.bin", "--json").json["graphs"]
    assert [each["name"] for each in graph["outputs"]] == ["/act/out:0", "/conv/out:0"]
    assert [
        each["backend"] for each in cli("bench", "output/net.bin", "--seconds", 0.01, "--json").json["backends"]
    ] == ["htp"]


def test_binary_of_several_graphs(cli):
    with qnnkit.open_backend("htp") as backend:
        context = backend.create_context()
        for name, op in (("../first", "Relu"), ("second", "ElementWiseNeg")):
            graph = context.create_graph(name)
            graph.output("y", graph.op(op, graph.input("x", (2,))))
            graph.finalize()
        context.save("two.bin")
    np.float32([-1, 2]).tofile("x.raw")
    Path("list.txt").write_text("x.raw")
    assert cli("run", "two.bin", "--input_list", "list.txt").status == 2
    assert cli("run", "two.bin", "--input_list", "list.txt,list.txt").status == 0
    written = {path.parts[1]: np.fromfile(path, "<f4").tolist() for path in Path("output").glob("*/Result_0/y.raw")}
    assert written == {"_first": [0, 2], "second": [1, -2]}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["compile", "model.onnx", "-o", "./model.onnx"], "would replace 'model.onnx'"),
        (["compile", "model.onnx", "-o", "other.bin", "--backend", "cpu"], "no context binaries"),
        (["compile", "model.bin", "-o", "other.bin"], "context binary already"),
        (["compile", "model.onnx"], "is required"),
        (["run", "model.bin", "--debug"], "--debug cannot change a context binary"),
        (["inspect", "cut.bin"], "cannot be loaded as"),
    ],
)
def test_mistakes(cli, words, message):
    assert cli("compile", models.convolution(), "-o", "model.bin").status == 0
    Path("cut.bin").write_bytes(Path("model.bin").read_bytes()[:-9])
    outcome = cli(*words)
    assert outcome.status == 2
    assert message in outcome.err
    assert not Path("other.bin").exists()
