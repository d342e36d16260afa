"""What `qnnkit inspect` says about the rules."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from qnnkit_relu_fp16.rules import SpecialiseClamp

from .models import save

PACKAGE = ("--op_packages", "ReluFp16")


@pytest.fixture
def model(cli):
    nodes = [
        helper.make_node("Clip", ["x", "zero", "six"], ["a"], 'first "\\'),
        helper.make_node("Clip", ["a", "two", "six"], ["y"], "second"),
    ]
    bounds = {"zero": np.float32(0), "two": np.float32(2), "six": np.float32(6)}
    return save(nodes, {"x": (TensorProto.FLOAT, ["n", 4])}, ["y"], bounds)


def test_a_trace_lists_firings_by_pass_and_kernels_with_reasons(cli, model):
    out = cli("inspect", model, *PACKAGE, "--trace").out
    assert re.findall(r"^pass (\d+)", out, re.MULTILINE) == ["0", "500"]
    assert re.search(r"SpecialiseClamp +first", out)
    assert re.search(r"ReluFp16::relux_f16 +it costs 10; .*Htp::decomposition is a last resort", out)


def test_a_named_rule_says_why_it_did_not_match(cli, model):
    (miss,) = cli("inspect", model, *PACKAGE, "--rule", "SpecialiseClamp", "--json").json["misses"]
    assert (miss["node"], miss["reason"][:23]) == ("second", "the constraint is false")
    assert "is off" in cli("inspect", model, *PACKAGE, "--rule", "ReluInFloat16", "--float32").out
    assert "did you mean 'SpecialiseClamp'" in cli("inspect", model, *PACKAGE, "--rule", "SpecializeClamp").err


def test_dot_draws_both_graphs_and_keeps_names_as_text(cli, model):
    drawing = cli("inspect", model, *PACKAGE, "--dot").out
    before, after = drawing.split("cluster_after")
    assert (before.count("->"), after.count("->")) == (3, 5)
    assert r'"ReluFp16::ReluX\nfirst \"\\\nReluFp16::relux_f16"' in after
    assert cli("inspect", model, *PACKAGE, "--dot", "graph.dot", "--trace").status == 0
    assert Path("graph.dot").read_text() == drawing


def test_checking_names_the_rule_that_changed_the_result(cli, model, monkeypatch):
    report = cli("inspect", model, *PACKAGE, "--check_rules", "--json").json
    assert (report["checked"], report["changed_result"]) == (len(report["firings"]), None)
    monkeypatch.setattr(SpecialiseClamp, "replace", lambda self, g, x: g.Relu(x))
    outcome = cli("inspect", model, *PACKAGE, "--check_rules", "--json")
    assert (outcome.status, json.loads(outcome.out)["changed_result"]["rule"]) == (1, "SpecialiseClamp")
    for value, status in [(5, 0), (7, 1)]:
        np.savez("inputs.npz", x=np.full((1, 4), value, np.float32))
        assert cli("inspect", model, *PACKAGE, "--check_rules", "--inputs", "inputs.npz").status == status


@pytest.mark.parametrize("flags", [["--trace", "--backend", "cpu"], ["--dot", "--json"], ["--inputs", "inputs.npz"]])
def test_flags_that_cannot_work_are_refused(cli, model, flags):
    assert cli("inspect", model, *flags).status == 2
