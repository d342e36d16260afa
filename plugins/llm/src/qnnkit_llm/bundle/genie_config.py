"""The two files that tell Qualcomm's Genie runtime how to run a bundle."""

from typing import Any

from qnnkit.targets import Chip
from qnnkit.tooling import usage_error
from qnnkit_llm.bundle.manifest import Manifest
from qnnkit_llm.graphs.genie import SHORTEST_CONTEXT
from qnnkit_llm.source.architecture import Architecture
from qnnkit_llm.source.vocabulary import TOKENIZER

GENIE_CONFIG, BACKEND_CONFIG = "genie_config.json", "htp_backend_ext_config.json"


def check_for_genie(model: Architecture, context: int, chip: Chip) -> None:
    """Refuse what Genie, which makes the mask and the rotary angles itself, would compute differently."""
    if chip.float16 is False:
        cause = "a bundle's activations are float16, which this chip lacks."
        raise usage_error(f"cannot build for {chip.name}.", "choose a chip that has it, such as SM8650.", cause)
    if context < SHORTEST_CONTEXT:
        raise usage_error(f"a context of {context} is too short for Genie.", f"use {SHORTEST_CONTEXT} or more.")
    if (window := min(filter(None, model.windows), default=context)) < context:
        summary = f"the model's sliding_window of {window} is shorter than the context, and Genie's mask has none."
        raise usage_error(summary, f"pass --context {window}.")
    if model.rotary.kind not in ("default", "dynamic", "llama3"):
        raise usage_error(f"rope_type '{model.rotary.kind}' is not supported for Genie.", "leave out --soc.")


def genie_config(model: Architecture, manifest: Manifest, first_token: int | None) -> dict[str, Any]:
    """Sampling is greedy, as `generate`'s is. Paths are relative to the bundle, from where Genie must be started."""
    backend = {
        "use-mmap": True,
        "spill-fill-bufsize": 0,
        "mmap-budget": 0,
        "poll": False,
        "cpu-mask": "0x0",
        "kv-dim": model.head_size,
        "allow-async-init": False,
    }
    binaries = _section(type="binary", binary=_section(**{"ctx-bins": manifest.parts["qualcomm"]}))
    context = {
        "size": manifest.context,
        "n-vocab": model.vocabulary,
        "bos-token": -1 if first_token is None else first_token,
        "eos-token": manifest.stop_tokens or -1,
    }
    dialog = _section(
        type="basic",
        context=_section(**context),
        sampler=_section(**{"seed": 0, "temp": 0.0, "top-k": 1, "top-p": 1.0, "greedy": True}),
        tokenizer=_section(path=TOKENIZER),
        engine=_section(
            backend=_section(type="QnnHtp", QnnHtp=_section(**backend), extensions=BACKEND_CONFIG),
            model=binaries | {"positional-encoding": _positional_encoding(model)},
            **{"n-threads": 0},
        ),
    )
    return {"dialog": dialog}


def backend_config(chip: Chip, shares_weights: bool) -> dict[str, Any]:
    device: dict[str, Any] = {"soc_model": chip.model} | ({"dsp_arch": f"v{chip.hexagon}"} if chip.hexagon else {})
    return {"devices": [device], "context": {"weight_sharing_enabled": shares_weights}}


def _positional_encoding(model: Architecture) -> dict[str, Any]:
    encoding: dict[str, Any] = {"type": "rope", "rope-dim": model.head_size // 2, "rope-theta": model.rotary.theta}
    if model.rotary.kind == "llama3":
        scaling = model.rotary.scaling
        factors = ("factor", "low_freq_factor", "high_freq_factor")
        original = scaling.get("original_max_position_embeddings", int, model.trained_context)
        encoding["rope-scaling"] = {
            "rope-type": "llama3",
            **{key.replace("_", "-"): scaling.get(key, float) for key in factors},
            "original-max-position-embeddings": original,
        }
    return encoding


def _section(**entries: Any) -> dict[str, Any]:
    return {"version": 1, **entries}
