"""The verdict and the node at fault, for integer outputs, high ranks, hidden results and other formats."""

import zlib

import numpy as np
import pytest
from onnx import TensorProto

import qnnkit
import qnnkit_cpu
import qnnkit_htp
import qnnkit_onnx
from qnnkit.extend import Importer, SourceModel
from qnnkit_accuracy import check

from .models import Net, found, overflowing_block


@pytest.mark.parametrize("shape", [(2, 3, 2, 3, 2, 3), (2, 1, 3, 2, 2, 3, 2)])
@pytest.mark.parametrize("gain", [3.0, 3e4])
def test_tensors_of_high_rank_are_measured_and_blamed(shape, gain):
    net = Net()
    x = net.Add(net.input(array=net.normal(*shape)), net.normal(shape[-2], 1))
    big = net.Mul(net.Mul(x, 10.0), gain, name="big")
    report = check(net.model(net.ReduceMean(net.Mul(big, 1e-3), np.array([-1]))), net.sample)
    assert found(report, "fault") == [("overflow", "big")] * (gain > 3)
    assert [layer.shape for layer in report.layers if layer.node == "big"] == [shape]


def test_a_convolution_is_blamed_and_not_the_reshape_after_it():
    net = Net()
    bands = net.Conv(net.input(array=net.normal(1, 1, 64, scale=1e4)), net.normal(4, 1, 32), name="bank")
    model = net.model(net.Mul(net.Unsqueeze(bands, np.array([1])), 1e-3))
    assert found(check(model, net.sample), "fault") == [("overflow", "bank")]


@pytest.mark.parametrize("reshaped", [False, True])
def test_a_cast_of_large_integers_is_blamed_and_not_its_reader(reshaped):
    net = Net()
    x = net.Cast(net.input(array=np.array([5, 151935])), to=TensorProto.FLOAT, name="cast")
    x = net.Unsqueeze(x, np.array([0])) if reshaped else x
    report = check(net.model(net.Mul(x, 1e-3)), net.sample)
    assert found(report, "fault") == [("overflow", "cast")] and report.findings[0].value == 151935


def test_one_wrong_index_fails_whatever_its_sqnr():
    net = Net()
    flat = net.Cast(net.input(array=np.array([5, 23999, 16000, 8000])), to=TensorProto.FLOAT)
    report = check(net.model(net.Cast(net.Floor(net.Div(flat, 80.0)), to=TensorProto.INT64, name="row")), net.sample)
    assert found(report, "fault") == [("mismatch", "row")] and report.findings[0].value == 0.25
    assert report.outputs["row:0"] > 30 and "row:0 differs in 1 of 4 values" in str(report).splitlines()[1]


def largest_two(net, scores):
    return net.several("TopK", 2, scores, np.array([2]))[1]


CHOICES = {
    "argmax": lambda net, scores: net.ArgMax(scores, axis=1, keepdims=0),
    "argmin": lambda net, scores: net.Cast(net.ArgMin(net.Neg(scores), axis=1), to=TensorProto.INT32),
    "topk": largest_two,
    "gathered": lambda net, scores: net.Gather(net.normal(4), largest_two(net, scores)),
    "threshold": lambda net, scores: net.Greater(scores, net.ReduceMean(net.Gather(scores, np.array([1]), axis=1))),
}


@pytest.mark.parametrize("choice", CHOICES)
def test_a_near_tie_is_a_note(choice):
    net = Net()
    scores = net.Mul(net.input(array=np.float32([[0.3, 5.0, 5.0005, -2]])), 2.0)
    report = check(net.model(CHOICES[choice](net, scores)), net.sample)
    assert report.ok and not report.mismatches
    assert [kind for kind, _ in found(report, "note")] == ["near_tie"]


@pytest.mark.parametrize("choice", ["argmax", "argmin", "topk", "threshold"])
def test_a_choice_between_scores_that_an_offset_swamps_is_a_fault(choice):
    net = Net()
    scores = net.Add(net.input(array=np.float32([[0.3, 1.0, 3.0, -2]])), 20000.0)
    report = check(net.model(CHOICES[choice](net, scores)), net.sample)
    assert [kind for kind, _ in found(report, "fault")] == ["mismatch"]


def test_pixels_are_judged_by_their_sqnr():
    net = Net()
    pixels = net.Cast(net.Mul(net.Sigmoid(net.input(array=net.normal(64, 64))), 255.0), to=TensorProto.UINT8)
    report = check(net.model(pixels), net.sample)
    assert report.ok and 50 < report.outputs[pixels] < np.inf


def test_an_output_of_another_size_says_so():
    net = Net()
    small = net.Sub(net.Add(net.input(array=np.float32([0.25, 8, 16])), 2048.0), 2048.0)
    report = check(net.model(net.NonZero(small, name="places")), net.sample)
    assert found(report, "fault") == [("mismatch", "places")]
    assert "has the shape [1, 2] in place of [1, 3]" in report.findings[0].message


def test_the_terminal_leads_with_the_worst_output_and_keeps_the_first():
    net = Net()
    x = net.input()
    caches = [net.Sub(net.Add(x, 500.0 * n), 500.0 * n, name=f"cache{n}") for n in (1, 2, 3, 4, 5, 6, 7, 8, 40, 9, 10)]
    report = check(net.model(net.Relu(x, name="logits"), *caches), net.sample)
    lines = str(report).splitlines()
    assert "Outputs: cache40:0 " in lines[1] and "logits:0" in " ".join(lines[1:3]) and "of 2 kinds" in lines[0]
    assert "cache40" in next(line for line in lines if line.startswith("fault"))
    assert report.findings[0].node == "cache1"


class Squares(SourceModel):
    def __init__(self):
        self.inputs = {"x": qnnkit.TensorType((4,), np.float32)}

    def build(self, catalog, inputs):
        g = catalog.builder()
        x = g.input("x", inputs["x"])
        g.output("y", g.ElementWiseSquareRoot(g.ElementWiseMultiply(x, x, name="square")))
        return g.program


class OtherFormats(Importer):
    name = "a word, or compressed ONNX"

    def accepts(self, source):
        return isinstance(source, tuple)

    def read(self, source):
        return qnnkit_onnx.read(zlib.decompress(source[0])) if source else Squares()

    @qnnkit.hookimpl
    def qnnkit_importers(self):
        return [self]


def test_importer_plugins_are_used_with_none_installed(monkeypatch, tmp_path):
    monkeypatch.setattr(qnnkit.Plugins, "installed", qnnkit.Plugins)
    plugins = qnnkit.Plugins([qnnkit_cpu, qnnkit_htp, qnnkit_onnx, OtherFormats()])
    assert check((), {"x": np.float32([1, 2, 3, 4])}, plugins=plugins).ok
    report = check((), {"x": np.float32([1, 2, 3, 400])}, plugins=plugins, fix=tmp_path / "out.onnx")
    assert found(report, "fault") == [("overflow", "square")] and "only an ONNX" in report.repair.reason
    net = Net()
    model = net.model(overflowing_block(net))
    packed = (zlib.compress(model.SerializeToString()),)
    assert found(check(packed, net.sample, plugins=plugins), "fault") == [("overflow", "big")]
    assert check(model, net.sample, plugins=plugins, fix=tmp_path / "out.onnx").repair.report.ok


@pytest.mark.parametrize("chosen", [False, True])
def test_one_wrong_integer_in_a_dump_is_reported(chosen, tmp_path):
    net = Net()
    x = net.input(array=np.eye(300, dtype=np.float32 if chosen else np.int32))
    model = net.model(
        net.ArgMax(x, axis=1, name="ids") if chosen else net.MatMul(x, np.arange(300, dtype=np.int32), name="ids")
    )
    ids = np.arange(300, dtype=np.float32)
    ids[7] = 8
    ids.tofile(tmp_path / "ids_0.raw")
    report = check(model, net.sample, against=tmp_path)
    assert ("mismatch", "ids") in found(report, "warning" if chosen else "fault")
