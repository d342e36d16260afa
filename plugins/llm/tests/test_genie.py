"""Bundles for a chip, in Qualcomm's x86 emulator and in its Genie runtime."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import qnnkit_llm
from qnnkit import QnnError
from qnnkit.tooling import sqnr

from .models import as_text, random_tokens, save_model

LIBRARIES = Path(pytest.importorskip("onnxruntime_qnn").__file__).parent


def genie_continues(bundle, prompt, count):
    command = [sys.executable, Path(__file__).with_name("genie.py"), LIBRARIES / "libGenie.so", prompt, str(count)]
    environment = os.environ | {"LD_LIBRARY_PATH": str(LIBRARIES)}
    run = subprocess.run(command, cwd=bundle, env=environment, capture_output=True, text=True, timeout=200)
    assert run.returncode == 0, run.stdout + run.stderr
    return [piece.strip() for piece in json.loads((bundle / "reply.json").read_text())]


@pytest.mark.parametrize(
    ("family", "scheme", "part_weights"),
    [("llama3", "w4a16", 1), ("smollm2", "w8a16", 1 << 20), ("qwen3", "float16", 1 << 20)],
)
def test_genie_and_the_emulator_continue_a_prompt_as_htp_does(tmp_path, text, family, scheme, part_weights):
    source, bundle = save_model(tmp_path / "source", family, rope_parameters=None), tmp_path / "bundle"
    options = {"soc": "SM8650", "options": {"weight_sharing": "false"}, "part_weights": part_weights}
    qnnkit_llm.build_bundle(source, bundle, scheme=scheme, text=text, context=128, **options)
    prompt = random_tokens(40, seed=3)
    with qnnkit_llm.load(bundle) as ours, qnnkit_llm.load(bundle, "qualcomm") as vendors:
        expected = ours.generate(prompt, 8)
        assert sqnr(ours.logits(prompt), vendors.logits(prompt)) > 40
        assert vendors.generate(prompt, 8) == expected
    assert genie_continues(bundle, as_text(prompt), 8) == as_text(expected).split()


def test_by_default_the_graphs_share_their_weights_which_only_a_chip_runs(tmp_path):
    source = save_model(tmp_path / "source", num_hidden_layers=1, vocab_size=8192)
    report = qnnkit_llm.build_bundle(source, tmp_path / "bundle", context=64, soc="SM8650")
    assert report.files["part_1_of_1.bin"] < 1.4 * report.files["part_1_of_1.qnnctx"]
    with pytest.raises(QnnError, match="weight_sharing=false"):
        qnnkit_llm.load(report.folder, "qualcomm")
