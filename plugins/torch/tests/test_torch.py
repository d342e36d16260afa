"""PyTorch models through `load`, `check`, `quantize` and `compile`, held to PyTorch's own results."""

import subprocess
import sys

import numpy as np
import pytest

import qnnkit
from qnnkit import QnnError
from qnnkit_accuracy import check
from qnnkit_cli import main
from qnnkit_quantize import quantize

torch = pytest.importorskip("torch")
nn = torch.nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.dropout = nn.Linear(8, 8), nn.Dropout(0.5)

    def forward(self, x):
        return self.dropout(self.dense(x).relu())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.encoder = nn.ModuleDict({"layer": nn.Sequential(Block(), Block(), Block())})

    def forward(self, tokens, scale=None):
        hidden = self.encoder["layer"](tokens if scale is None else tokens * scale)
        return {"hidden": hidden, "pooled": hidden.mean(1)}


X = np.random.default_rng(0).standard_normal((2, 5, 8), np.float32)


def assert_computes(results, net, *inputs):
    expected = net.eval()(*map(torch.from_numpy, inputs))
    assert list(results) == list(expected)
    for name, tensor in expected.items():
        wanted = tensor.detach().numpy()
        np.testing.assert_allclose(results[name], wanted, atol=0.02 * abs(wanted).max())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_module_runs_as_in_eval_mode_and_keeps_its_own_mode(capfd):
    net, scale = Net(), np.float32([2])
    model = qnnkit.load((net, {"tokens": torch.from_numpy(X), "scale": scale}))
    assert all(part.training for part in net.modules()) and capfd.readouterr() == ("", "")
    assert_computes(model.run({"tokens": torch.from_numpy(X), "scale": scale}), net, X, scale)


def test_a_program_and_its_file_keep_their_dynamic_sizes_by_name():
    net = Net().eval()
    program = torch.export.export(net, (torch.from_numpy(X),), dynamic_shapes=({0: torch.export.Dim("batch")},))
    longer = np.concatenate([X, -X])
    assert_computes(qnnkit.load(program).run({"tokens": longer}), net, longer)
    torch.export.save(program, "net.pt2")
    words = ["compile", "net.pt2", "--shape", "tokens=4,5,8", "-o", "net.qnnctx"]
    fresh = subprocess.run([sys.executable, "-m", "qnnkit_cli", *words], capture_output=True, text=True, check=False)
    assert (fresh.returncode, fresh.stderr) == (0, "")
    assert_computes(qnnkit.load("net.qnnctx").run({"tokens": longer}), net, longer)
    assert main(["compile", "net.pt2", "-o", "net.pt2"]) == 2


def test_findings_name_the_module_and_the_repair_and_the_quantized_model_are_right():
    net = Net()
    with torch.no_grad():
        net.encoder["layer"][1].dense.weight *= 1e3
        net.encoder["layer"][0].dense.weight *= 1e3
        net.encoder["layer"][2].dense.weight *= 1e-3
    report = check((net, X), {"tokens": X}, fix="repaired.onnx")
    assert not report.ok and report.findings[0].node == "encoder.layer.1.dense/MatMul"
    assert_computes(qnnkit.load("repaired.onnx").run({"tokens": X}), net, X)
    assert quantize((Net(), (X,)), {"tokens": X}, "quantized.onnx").ok
    assert_computes(qnnkit.load("quantized.onnx").run({"tokens": X}), Net(), X)


def test_mistakes():
    class Branching(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(QnnError, match="needs example inputs"):
        qnnkit.load(Net())
    with pytest.raises(QnnError, match="cannot export this Branching"):
        qnnkit.load((Branching(), X))
    torch.save(Net().state_dict(), "weights.pt")
    with pytest.raises(QnnError, match="(?s)not an exported PyTorch program.*torch.export.save"):
        qnnkit.load("weights.pt")
