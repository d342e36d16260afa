import json
from pathlib import Path

import numpy as np
import pytest

from qnnkit.tooling import terminal

from . import models


def test_inspect_shows_edges_and_kernels(cli):
    (graph,) = cli("inspect", models.convolution("batch"), "--json").json["graphs"]
    assert [(each["name"], each["shape"]) for each in graph["inputs"]] == [("image", ["batch", 3, 4, 5])]
    assert {"Conv2d", "Relu"} <= {node["type"] for node in graph["nodes"]}
    assert "conv" in {step["source"] for step in graph["steps"]}
    assert "float32[7, 2, 4, 5]" in cli("inspect", "model.onnx", "--shape", "image=7x3x4x5", "--nodes").out


def test_inspect_writes_the_vendors_keys(cli):
    assert cli("inspect", models.convolution(), "--json_file", "info.json").status == 0
    (graph,) = json.loads(Path("info.json").read_text())["info"]["graphs"]
    (output,) = (each["info"] for each in graph["info"]["graphOutputs"])
    assert (output["dataType"], output["dimensions"]) == ("QNN_DATATYPE_FLOAT_32", [1, 2, 4, 5])


@pytest.mark.parametrize(("flags", "exact"), [([], False), (["--float32"], True), (["--config_file", "c.json"], True)])
def test_bench_sets_backends_side_by_side(cli, flags, exact):
    Path("c.json").write_text('{"graphs": [{"graph_names": ["any"], "fp16_relaxed_precision": 0}]}')
    htp, cpu = cli("bench", models.convolution(), "--seconds", 0.01, "--json", *flags).json["backends"]
    assert (htp["backend"], cpu["backend"]) == ("htp", "cpu")
    assert 50 < cpu["sqnr_db"] < 100 if not exact else cpu["sqnr_db"] > 100
    assert 0 < htp["min_ms"] <= htp["median_ms"]
    assert "Relu" in {node["name"]: node["ops"] for node in cpu["nodes"]}["act"]


def test_bench_prints_nodes_and_writes_a_trace(cli):
    np.savez("in.npz", image=models.images(2))
    outcome = cli("bench", models.convolution("n"), "--inputs", "in.npz", "--seconds", 0.01, "--trace", "t.json")
    assert (outcome.status, outcome.err) == (0, "")
    assert "htp ms" in outcome.out
    assert "conv" in {bar["name"] for bar in json.loads(Path("t.json").read_text())["traceEvents"]}
    assert "is timed as [1, 3, 4, 5]" in cli("bench", "model.onnx", "--seconds", 0.01, "--backend", "cpu").err


def test_colour_needs_a_terminal_and_heeds_no_color(monkeypatch):
    def coloured(is_terminal):
        stream = type("Stream", (), {"isatty": lambda self: is_terminal})()
        return terminal.styled("x", terminal.Style.BAD, stream) != "x"

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert (coloured(True), coloured(False)) == (True, False)
    monkeypatch.setenv("NO_COLOR", "1")
    assert not coloured(True)
