"""Each family against transformers, where that is installed."""

import pytest

import qnnkit_llm
from qnnkit.tooling import sqnr

from .models import CONFIGS, random_tokens, reference_logits, save_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
SCALINGS = [
    YARN,
    YARN | {"beta_fast": 4, "truncate": False, "mscale": 2.0, "mscale_all_dim": 1.0},
    YARN | {"attention_factor": 0.7},
    {"type": "dynamic", "factor": 2.0},
]


@pytest.mark.parametrize(
    ("family", "changes"),
    [*((family, {}) for family in CONFIGS), *(("qwen2", {"rope_scaling": scaling}) for scaling in SCALINGS)],
)
def test_logits_are_those_of_transformers(family, changes, tmp_path):
    source, tokens = save_model(tmp_path / "source", family, **changes), random_tokens(100)
    peer = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    expected = peer(torch.tensor([tokens])).logits[0].detach().numpy()
    assert changes or sqnr(expected, reference_logits(source, tokens)) > 90
    peer.save_pretrained(tmp_path / "saved")  # In its own spelling of the configuration.
    for folder in (source, tmp_path / "saved"):
        with qnnkit_llm.load(qnnkit_llm.build_bundle(folder, tmp_path / "bundle").folder) as model:
            assert sqnr(expected, model.logits(tokens)) > 48
