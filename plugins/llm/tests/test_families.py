"""Each family against a float64 formula, which test_transformers.py holds to transformers."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import qnnkit
import qnnkit_llm
from qnnkit.tooling import sqnr

from .models import CONFIGS, assert_greedy, random_tokens, reference_logits, save_model


def built(source, **options):
    return qnnkit_llm.load(qnnkit_llm.build_bundle(source, source.parent / "built", **options).folder)


@pytest.mark.parametrize("family", CONFIGS)
def test_a_family_reads_a_prompt_of_several_runs_and_decodes(family, tmp_path):
    source, tokens = save_model(tmp_path / "source", family), random_tokens(300)
    with built(source) as model:
        assert sqnr(reference_logits(source, tokens), model.logits(tokens)) > 48
        assert_greedy(source, tokens[:257], model.generate(tokens[:257], 12))


def test_a_residual_stream_beyond_float16_is_computed(tmp_path):
    source, tokens = save_model(tmp_path / "source", "llama"), random_tokens(20)
    weights = load_file(source / "model.safetensors")
    for name in ("0.self_attn.o", "0.mlp.down", "1.mlp.down"):
        weights[f"model.layers.{name}_proj.bias"][5] = 40000
    save_file(weights, source / "model.safetensors")
    with built(source) as model:
        assert sqnr(reference_logits(source, tokens), model.logits(tokens)) > 48


@pytest.mark.parametrize(("most", "parts"), [(1, 4), (40000, 2)])
def test_a_model_in_shards_and_parts_gives_the_same_logits(model, tmp_path, most, parts):
    source = save_model(tmp_path / "source")
    weights = load_file(source / "model.safetensors")
    (source / "model.safetensors").unlink()
    shards = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file({name: weights[name] for name in weights if shards[name] == shard}, source / shard)
    (source / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    with built(source, part_weights=most) as split:
        np.testing.assert_array_equal(split.logits(random_tokens(30)), model.logits(random_tokens(30)))
        assert split.generate([5, 6], 8) == model.generate([5, 6], 8)
    assert len(list((tmp_path / "built").glob("*.qnnctx"))) == parts


def rounded_to_nearest(source, folder, bits):
    weights = {name: array.astype(np.float32) for name, array in load_file(source / "model.safetensors").items()}
    for name, matrix in weights.items():
        if matrix.ndim == 2:
            blocks, highest = (matrix.reshape(-1, 32), 7) if bits < 8 and "layers" in name else (matrix, 127)
            steps = np.abs(blocks).max(axis=1, keepdims=True) / highest
            blocks[:] = np.rint(blocks / steps) * steps
    save_file(weights, shutil.copytree(source, folder) / "model.safetensors")
    return folder


@pytest.mark.parametrize(("scheme", "bits"), [("w8a16", 8), ("w4a16", 4.5)])
def test_quantized_weights_beat_nearest_rounding_and_are_stored_packed_and_once(tmp_path, text, scheme, bits):
    source, tokens = save_model(tmp_path / "source", hidden_size=128, intermediate_size=512), random_tokens(40, seed=1)
    exact, nearest = (
        reference_logits(x, tokens) for x in (source, rounded_to_nearest(source, tmp_path / "near", bits))
    )
    with built(source, scheme=scheme, text=text) as model:
        assert sqnr(exact, model.logits(tokens)) > sqnr(exact, nearest)
        assert model.generate(tokens[:1], 1) == [model.logits(tokens)[0].argmax()]
    (binary,) = (tmp_path / "built").glob("*.qnnctx")
    assert binary.stat().st_size < 1.4 * (source / "model.safetensors").stat().st_size * bits / 16


def test_no_step_of_the_token_graph_writes_the_cache(bundle):
    with qnnkit.open_backend("htp") as backend:
        graph = backend.load_context(bundle / "part_1_of_1.qnnctx").graph("token")
        kernels = [step.kernel for step in graph.describe().steps]
        assert graph.outputs["new_rows"].shape == (4, 2, 1, 16)
    assert kernels.count("grouped_attention") == 2
    assert not {"scatter", "pack"} & set(kernels)
