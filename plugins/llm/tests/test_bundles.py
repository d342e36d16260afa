"""What a build refuses, what it leaves behind, and that stored bundles go on opening."""

import json
import shutil
from pathlib import Path

import pytest

import qnnkit_llm
from qnnkit import QnnError
from qnnkit.tooling import sqnr
from qnnkit_llm.build import building
from qnnkit_llm.bundle.manifest import VERSION

from .models import assert_greedy, random_tokens, reference_logits, save_model

GOLDEN = Path(__file__).parent / "golden"
GOLDEN_SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_bundle_of_each_version_opens(version, tmp_path):
    """Each was built once, from this model, with a context of 32 and part_weights=4000. None is ever built again."""
    source, tokens = save_model(tmp_path / "source", **GOLDEN_SIZES), random_tokens(20)
    with qnnkit_llm.load(GOLDEN / f"version{version}") as model:
        assert sqnr(reference_logits(source, tokens), model.logits(tokens)) > 48
        reply = model.tokenizer.encode("".join(model.chat("t7", max_tokens=5))).ids
    assert len(reply) == 5
    assert_greedy(source, [4, 7, 2, 5], reply)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": VERSION + 1}, "upgrade qnnkit"),
        ({"context": "4"}, "context is"),
        ({"parts": {"htp": 1}}, "damaged"),
    ],
)
def test_a_later_or_damaged_manifest_is_refused(bundle, tmp_path, changes, message):
    manifest = shutil.copytree(bundle, tmp_path / "copy") / "bundle.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | changes))
    with pytest.raises(QnnError, match=message):
        qnnkit_llm.load(manifest.parent)


@pytest.mark.parametrize(
    ("changes", "words", "message"),
    [
        ({"model_type": "gemma"}, [], 'model_type = "gemma"'),
        ({"architectures": ["LlamaForSequenceClassification"]}, [], "LlamaForSequenceClassification"),
        ({"hidden_act": "gelu"}, [], 'hidden_act = "gelu"'),
        ({"rope_scaling": {"type": "longrope"}}, [], 'type = "longrope"'),
        ({"partial_rotary_factor": 0.5}, [], "partial_rotary_factor = 0.5"),
        ({"quantization_config": {"bits": 4}}, [], "quantization_config"),
        ({"hidden_size": "64"}, [], 'hidden_size is "64"'),
        ({"num_hidden_layers": 3}, [], "model.layers.2"),
        ({"intermediate_size": 32}, [], "does not fit the model"),
        ({}, ["--scheme", "w4a16"], "needs a text"),
        ({}, ["--scheme", "w4a61"], "did you mean 'w4a16'"),
        ({}, ["--context", 513], "choose from 2 to 512"),
        ({}, ["--option", "vtcm_mb=4"], "pass --soc"),
        ({}, ["--soc", "QCS6490"], "float16, which this chip lacks"),
        ({"model_type": "mistral", "sliding_window": 100}, ["--soc", "SM8650"], "pass --context 100"),
    ],
)
def test_what_cannot_be_built_is_refused_by_name(source, tmp_path, llm, changes, words, message):
    config = shutil.copytree(source, tmp_path / "source") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    status, _, err = llm("build", config.parent, *words, "-o", tmp_path / "out")
    assert status == 2 and message in err
    assert not (tmp_path / "out").exists()


def test_a_build_replaces_an_earlier_one_and_nothing_else(source, tmp_path, llm):
    qnnkit_llm.build_bundle(source, tmp_path, part_weights=40000)
    (tmp_path / "notes.txt").write_text("mine")
    report = json.loads(llm("build", source, "-o", tmp_path, "--json")[1])
    assert contents(tmp_path).keys() == {*report["files"], "bundle.json", "notes.txt"}
    assert "part_1_of_1.qnnctx" in report["files"]


@pytest.mark.parametrize("name", ["chat_template.jinja", "bundle.json"])
@pytest.mark.parametrize("over_a_bundle", [False, True])
def test_a_file_that_a_build_did_not_write_is_kept(source, bundle, tmp_path, name, over_a_bundle):
    if over_a_bundle:
        shutil.copytree(bundle, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text("{}")
    before = contents(tmp_path)
    with pytest.raises(QnnError, match=f"would replace .*'{name}'"):
        qnnkit_llm.build_bundle(source, tmp_path)
    assert contents(tmp_path) == before


def test_a_build_keeps_an_earlier_bundles_file_that_it_reads(source, bundle, tmp_path):
    shutil.copytree(bundle, tmp_path, dirs_exist_ok=True)
    with pytest.raises(QnnError, match="tokenizer.json', which is read"):
        qnnkit_llm.build_bundle(source, tmp_path, scheme="w8a16", text=tmp_path / "tokenizer.json")
    assert contents(tmp_path) == contents(bundle)


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_a_build_that_is_interrupted_leaves_the_earlier_bundle(source, bundle, tmp_path, monkeypatch):
    shutil.copytree(bundle, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(building, "_compile_for_htp", interrupt)
    with pytest.raises(KeyboardInterrupt):
        qnnkit_llm.build_bundle(source, tmp_path)
    assert contents(tmp_path) == contents(bundle)


def test_one_that_is_interrupted_while_files_move_does_not_open_and_can_be_repeated(source, tmp_path, monkeypatch):
    move = Path.replace
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", lambda old, new: interrupt() if old.name == "tokenizer.json" else move(old, new))
        qnnkit_llm.build_bundle(source, tmp_path)
    with pytest.raises(QnnError, match="was interrupted"):
        qnnkit_llm.load(tmp_path)
    qnnkit_llm.load(qnnkit_llm.build_bundle(source, tmp_path, context=32).folder).close()
