"""`qnnkit check` as a gate, and `qnnkit demo`."""

import subprocess
import sys

import numpy as np
import pytest

from qnnkit_cli import main

from .models import Net, overflowing_block


@pytest.fixture
def faulty():
    net = Net()
    return net.model(overflowing_block(net, "block:0/big")), net.sample


def test_json_has_faults_first_and_the_status_is_1(command):
    net = Net()
    flag = net.IsNaN(net.input("z"), name="early")
    result = command(net.model(flag, overflowing_block(net)), net.sample, "--json")
    assert (result.status, result.json["ok"]) == (1, False)
    assert [(each["severity"], each["node"]) for each in result.json["findings"]] == [
        ("fault", "big"),
        ("warning", "early"),
    ]
    assert list(result.json["findings"][0]) == ["kind", "severity", "node", "tensor", "value", "message"]
    assert [each["node"] for each in result.json["layers"]] == [node.name for node in net.nodes]


def test_a_repair_makes_the_status_0(command, faulty):
    result = command(*faulty, "--fix", "out.onnx")
    assert result.status == 0 and "model.onnx fails" in result.out and "out.onnx passes" in result.out
    assert main(["check", "--strict", "--inputs", "sample.npz", "out.onnx"]) == 0


def test_a_waiver_covers_only_its_own_finding(command, faulty):
    assert command(*faulty, "--allow", "overflow:block:0/big").status == 0
    assert command(*faulty, "--allow", "overflow").status == 0
    stale = command(*faulty, "--allow", "overflow:other")
    assert stale.status == 1 and "matches no finding" in stale.err


def test_a_clean_verdict_says_how_to_get_a_dump_and_the_demand_can_rise(command):
    net = Net()
    model = net.model(net.MatMul(net.input(), net.matrix()))
    result = command(model, net.sample)
    assert result.status == 0 and "qnn-net-run --debug" in result.out
    assert command(model, net.sample, "--min-sqnr", 90).status == 1


def test_many_findings_fit_one_screen_and_names_stay_text(command):
    net = Net()
    x = net.input(array=np.full(2, 300, np.float32))
    squares = [net.Mul(x, 300.0 + number, name=f"\x1b[2J\n{number}") for number in range(60)]
    result = command(net.model(net.Sum(*squares)), net.sample)
    assert "60 faults" in result.out and len(result.out.splitlines()) <= 24 and "\x1b" not in result.out


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--allow", "overflw:x"], "did you mean 'overflow'"),
        (["--soc", "SM0"], "no chip"),
        (["--backend", "hpt"], "no backend"),
        (["--min-sqnr", "nan"], "not an SQNR"),
        (["--against", "nowhere"], "not a layer dump"),
        (["--reference", "sample.npz"], "sample.npz"),
        (["--shape", "x=5,5"], "wrong shape"),
        (["--inputs", "nothing.npz"], "nothing.npz"),
        (["--threads", "0"], "threads"),
    ],
)
def test_a_mistake_gets_one_message_and_the_status_2(command, faulty, words, said):
    result = command(*faulty, *words)
    assert result.status == 2 and said in result.err and not result.out


def test_the_plugin_is_light():
    program = "import sys, qnnkit_accuracy; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_the_demo_runs_breaks_finds_and_repairs(capsys, tmp_path):
    assert main(["demo", "--output_dir", str(tmp_path / "kept")]) == 0
    story = capsys.readouterr().out
    assert story.count("Htp::cast") == 2 and "ReluFp16::relu_f16" in story
    assert "5. Quantize" in story and ("Skipped" in story) != (tmp_path / "kept/block.bin").exists()
    assert story.index("nan") < story.index("overflow at node 'down'") < story.index("Scaled")
    assert main(["check", str(tmp_path / "kept/block.onnx"), "--inputs", str(tmp_path / "kept/sample.npz")]) == 1
