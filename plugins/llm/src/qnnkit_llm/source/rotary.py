"""The frequencies of rotary position embedding, under each way of stretching it to a longer context."""

import math
from dataclasses import dataclass

import numpy as np

from qnnkit import Array
from qnnkit_llm.source.settings import Settings


@dataclass(frozen=True, eq=False)
class Rotary:
    """Pair i of a head turns by `position * frequencies[i]`, and grows by `amplitude`."""

    frequencies: Array
    amplitude: float
    kind: str
    theta: float
    scaling: Settings


def read_rotary(config: Settings, head_size: int, trained_context: int) -> Rotary:
    """transformers 5 writes rope_parameters, where earlier versions wrote rope_theta and rope_scaling."""
    scaling = config.section("rope_scaling" if config.values.get("rope_scaling") else "rope_parameters")
    for settings in (config, scaling):
        settings.choice("partial_rotary_factor", 1)
    config.choice("rope_interleaved", False)
    if any(isinstance(value, dict) for value in scaling.values.values()):
        config.refuse("rope_parameters", "all layers must rotate alike.")
    # "dynamic" only differs beyond the trained context, which a bundle never exceeds.
    kinds = ("default", "dynamic", "linear", "llama3", "yarn")
    kind = scaling.choice("rope_type" if "rope_type" in scaling.values else "type", *kinds)
    theta = scaling.positive("rope_theta", float, config.positive("rope_theta", float, 10000))
    frequencies, amplitude = float(theta) ** (-np.arange(0, head_size, 2) / head_size), 1.0
    if kind in ("linear", "llama3", "yarn"):
        original = scaling.positive("original_max_position_embeddings", int, trained_context)
        factor = scaling.positive("factor", float, trained_context / original if kind == "yarn" else None)
        kept = np.zeros(len(frequencies))  # How much of its own frequency each pair keeps.
        if kind == "llama3":
            low, high = (scaling.positive(key, float) for key in ("low_freq_factor", "high_freq_factor"))
            kept = _ramp(original * frequencies / math.tau, low, high)
        elif kind == "yarn":
            kept, amplitude = _yarn_shares(scaling, head_size, theta, original), _yarn_amplitude(scaling, factor)
        frequencies = frequencies * (kept + (1 - kept) / factor)
    return Rotary(frequencies, amplitude, kind, theta, scaling)


def _ramp(x: Array, low: float, high: float) -> Array:
    return np.asarray(np.clip((x - low) / (high - low or 1e-3), 0, 1))


def _yarn_shares(scaling: Settings, head_size: int, theta: float, original: int) -> Array:
    def pair_with(turns: float) -> float:
        return head_size * math.log(original / (turns * math.tau)) / (2 * math.log(theta))

    low, high = pair_with(scaling.positive("beta_fast", float, 32)), pair_with(scaling.positive("beta_slow", float, 1))
    if scaling.get("truncate", bool, True):
        low, high = math.floor(low), math.ceil(high)
    return 1 - _ramp(np.arange(head_size // 2), max(low, 0), min(high, head_size - 1))


def _yarn_amplitude(scaling: Settings, factor: float) -> float:
    def growth(strength: float) -> float:
        return 1 + 0.1 * strength * math.log(max(factor, 1))

    above, below = (scaling.get(key, float, 0) for key in ("mscale", "mscale_all_dim"))
    default = growth(above) / growth(below) if above and below else growth(1)
    return float(scaling.positive("attention_factor", float, default))
