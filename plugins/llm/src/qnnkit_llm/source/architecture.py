"""What config.json says about the computation."""

from dataclasses import dataclass
from typing import Any

from qnnkit_llm.source.rotary import Rotary, read_rotary
from qnnkit_llm.source.settings import Settings

_QWEN = {"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}
_FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("LlamaForCausalLM", {"max_position_embeddings": 2048}),
    "mistral": (
        "MistralForCausalLM",
        {"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096},
    ),
    "qwen2": ("Qwen2ForCausalLM", _QWEN),
    "qwen3": ("Qwen3ForCausalLM", _QWEN | {"head_dim": 128}),
}
"""For each model_type: its class in transformers, and what that assumes for keys that are left out."""


@dataclass(frozen=True)
class Architecture:
    """A decoder of Llama's kind."""

    vocabulary: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_size: int
    windows: tuple[int, ...]
    """For each layer, how many keys a token sees; 0 for all."""
    epsilon: float
    trained_context: int
    rotary: Rotary
    tied: bool
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool
    qk_norm: bool

    @property
    def layers(self) -> int:
        return len(self.windows)

    @property
    def layer_weights(self) -> int:
        """How many weights a layer's matrices hold."""
        return self.hidden * (2 * (self.heads + self.kv_heads) * self.head_size + 3 * self.intermediate)


def read_architecture(given: Settings) -> Architecture:
    """Refuses by name whatever the decoder would not compute as transformers does."""
    given.get("model_type", str)
    family = given.choice("model_type", *_FAMILIES)
    class_name, defaults = _FAMILIES[family]
    config = Settings(defaults | given.values, given.file)
    config.choice("architectures", [class_name])
    config.choice("hidden_act", "silu", "swish")
    if config.values.get("quantization_config"):
        config.refuse("quantization_config", "its weights are quantized already.", "build from the float model.")

    hidden, heads = config.positive("hidden_size", int), config.positive("num_attention_heads", int)
    kv_heads = config.positive("num_key_value_heads", int, heads)
    head_size = config.positive("head_dim", int, hidden // heads)
    if heads % kv_heads:
        config.refuse("num_key_value_heads", f"it does not divide the {heads} heads of queries.")
    if head_size % 2:
        config.refuse("head_dim", "a head is rotated in pairs.")
    trained_context = config.positive("max_position_embeddings", int)
    attention_bias = family in ("llama", "qwen3") and config.get("attention_bias", bool, False)
    return Architecture(
        vocabulary=config.positive("vocab_size", int),
        hidden=hidden,
        intermediate=config.positive("intermediate_size", int),
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        windows=_windows(config, family),
        epsilon=config.positive("rms_norm_eps", float, 1e-6),
        trained_context=trained_context,
        rotary=read_rotary(config, head_size, trained_context),
        tied=config.get("tie_word_embeddings", bool, False),
        qkv_bias=attention_bias or family == "qwen2",
        output_bias=attention_bias,
        mlp_bias=family == "llama" and config.get("mlp_bias", bool, False),
        qk_norm=family == "qwen3",
    )


def _windows(config: Settings, family: str) -> tuple[int, ...]:
    layers: int = config.positive("num_hidden_layers", int)
    slides = family == "mistral" or (family != "llama" and config.get("use_sliding_window", bool, False))
    window = config.positive("sliding_window", int) if slides and config.values["sliding_window"] else 0
    if not family.startswith("qwen"):
        return (window,) * layers
    full = config.get("max_window_layers", int, 0)
    kinds = ["full_attention" if layer < full else "sliding_attention" for layer in range(layers)]
    kinds = config.get("layer_types", list, kinds)
    if len(kinds) != layers or any(kind not in ("full_attention", "sliding_attention") for kind in kinds):
        config.refuse("layer_types", "each layer must have full_attention or sliding_attention.")
    return tuple(window if kind == "sliding_attention" else 0 for kind in kinds)
