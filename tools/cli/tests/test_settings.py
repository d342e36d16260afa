"""The commands on a model whose input decides a branch."""

import json

import numpy as np
import onnx
import pytest


@pytest.fixture(autouse=True)
def branching(cli):
    text = """
        <ir_version: 10, opset_import: ["" : 21]>
        g (float[2] x, bool flag) => (float[2] y) {
            [choose] z = If(flag) <
                then_branch = square () => (float[2] p) { p = Mul(x, x) },
                else_branch = negate () => (float[2] q) { q = Neg(x) }
            >
            y = Softmax(z)
        }
    """
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    for name, flag in (("off", False), ("on", True)):
        np.savez(name, x=np.float32([3, 400]), flag=flag)


def test_run_taps_the_branch_of_each_sample(cli):
    assert cli("run", "model.onnx", "--inputs", "off.npz", "on.npz", "--debug").status == 0
    taps = [np.fromfile(f"output/Result_{number}/z.raw", "<f4").tolist() for number in range(2)]
    assert taps == [[-3, -400], [9, np.inf]]


def test_check_follows_the_branch_of_each_sample(cli):
    assert cli("check", "model.onnx", "--inputs", "off.npz").status == 0
    outcome = cli("check", "model.onnx", "--inputs", "off.npz", "on.npz", "off.npz", "--json")
    (finding,) = json.loads(outcome.out)["findings"]
    assert (finding["kind"], finding["node"], finding["value"]) == ("overflow", "choose", 160_000)


@pytest.mark.parametrize("words", [("compile", "-o", "out"), ("check", "--inputs", "on.npz", "--fix", "out")])
def test_what_needs_one_graph_names_the_input(cli, words):
    outcome = cli(words[0], "model.onnx", *words[1:])
    assert outcome.status == 2 and "input 'flag'" in outcome.err and "--constant" in outcome.err
