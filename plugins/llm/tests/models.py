"""Small random models as transformers saves them, and their logits by a plain float64 formula."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

VOCABULARY = 96
TEMPLATE = (
    "{% for message in messages %}{{ {'system': 't3', 'user': 't4', 'assistant': 't5'}[message.role] }} "
    "{{ message.content }} {{ eos_token }} {% endfor %}{% if add_generation_prompt %}t5{% endif %}"
)
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "eos_token_id": 2,
}
_LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
CONFIGS = {
    "llama": {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4},
    "smollm2": {"model_type": "llama", "tie_word_embeddings": True, "rope_theta": 100000},
    "llama3": {"model_type": "llama", "rope_theta": 500.0, "rope_scaling": {"rope_type": "llama3", **_LLAMA3}},
    "mistral": {"model_type": "mistral", "sliding_window": 7, "head_dim": 24},
    "qwen2": {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen3": {
        "model_type": "qwen3",
        "head_dim": 32,
        "num_key_value_heads": 1,
        "rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e6},
    },
}


def save_model(folder, family="smollm2", **changes):
    """Writes config.json, bfloat16 weights, a tokenizer whose words are t0, t1... and a chat template."""
    config = _SIZES | CONFIGS[family] | changes
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(_random_weights(config), folder / "model.safetensors", {"format": "pt"})
    words = {"type": "WordLevel", "vocab": {f"t{i}": i for i in range(VOCABULARY)}, "unk_token": "t0"}
    absent = dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"])
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": words}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | absent))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE, "eos_token": "t2"}))
    return folder


def random_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(3, VOCABULARY, count).tolist()


def as_text(tokens):
    return " ".join(f"t{token}" for token in tokens)


def _head_size(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def _random_weights(config):
    random, hidden, size = np.random.default_rng(1), config["hidden_size"], _head_size(config)
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    width, family = config["intermediate_size"], config["model_type"]
    matrices = {"self_attn.q": (queries, hidden), "self_attn.k": (keys, hidden), "self_attn.v": (keys, hidden)}
    biased = list(matrices) if family == "qwen2" else []
    matrices["self_attn.o"] = hidden, queries
    matrices |= {"mlp.gate": (width, hidden), "mlp.up": (width, hidden), "mlp.down": (hidden, width)}
    biased += [name for name in matrices if config.get("mlp_bias" if name.startswith("mlp") else "attention_bias")]
    norms = {"input_layernorm": hidden, "post_attention_layernorm": hidden}
    norms |= {"self_attn.q_norm": size, "self_attn.k_norm": size} if family == "qwen3" else {}
    weights = {"model.embed_tokens.weight": random.normal(0, 0.1, (config["vocab_size"], hidden))}
    weights["model.norm.weight"] = random.normal(0, 2, hidden)
    if not config.get("tie_word_embeddings"):
        weights["lm_head.weight"] = random.normal(0, 0.1, (config["vocab_size"], hidden))
    for prefix in (f"model.layers.{layer}" for layer in range(config["num_hidden_layers"])):
        weights |= {f"{prefix}.{x}_proj.weight": random.normal(0, k**-0.5, (n, k)) for x, (n, k) in matrices.items()}
        weights |= {f"{prefix}.{name}_proj.bias": random.normal(0, 0.3, matrices[name][0]) for name in biased}
        weights |= {f"{prefix}.{name}.weight": random.uniform(0.5, 1.5, length) for name, length in norms.items()}
    return {name: array.astype(ml_dtypes.bfloat16) for name, array in weights.items()}


def _frequencies(config):
    scaling = config.get("rope_scaling") or config.get("rope_parameters") or {}
    theta, size = scaling.get("rope_theta", config.get("rope_theta", 10000)), _head_size(config)
    plain = 1 / theta ** (np.arange(size // 2) * 2 / size)
    if scaling.get("rope_type") != "llama3":
        return plain / scaling.get("factor", 1)
    turns = scaling["original_max_position_embeddings"] * plain / (2 * np.pi)
    bounds = scaling["low_freq_factor"], scaling["high_freq_factor"]
    return plain * np.interp(turns, bounds, (1 / scaling["factor"], 1))


def reference_logits(folder, tokens):
    config, count = json.loads((folder / "config.json").read_text()), len(tokens)
    weights = {name: array.astype(np.float64) for name, array in load_file(folder / "model.safetensors").items()}
    turns = np.exp(1j * np.outer(np.arange(count), _frequencies(config)))
    age = np.subtract.outer(np.arange(count), np.arange(count))

    def linear(name, x):
        return x @ weights[f"{name}_proj.weight"].T + weights.get(f"{name}_proj.bias", 0)

    def norm(name, x):
        gamma = weights.get(f"{name}.weight")
        return x if gamma is None else x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * gamma

    def heads(name, x):
        split = norm(f"{name}_norm", linear(name, x).reshape(count, -1, _head_size(config))).swapaxes(0, 1)
        return np.repeat(split, config["num_attention_heads"] // len(split), axis=0)

    def rotated(x):
        real, imaginary = np.split(x, 2, axis=-1)
        return (real + 1j * imaginary) * turns

    x = weights["model.embed_tokens.weight"][tokens]
    for layer in range(config["num_hidden_layers"]):
        prefix = f"model.layers.{layer}"
        window = config.get("sliding_window", count) if layer >= config.get("max_window_layers", 0) else count
        query, key, value = (heads(f"{prefix}.self_attn.{k}", norm(f"{prefix}.input_layernorm", x)) for k in "qkv")
        scores = (rotated(query) @ rotated(key).conj().mT).real / np.sqrt(_head_size(config))
        odds = np.exp(scores) * ((age >= 0) & (age < window))
        mixed = odds / odds.sum(-1, keepdims=True) @ value
        x = x + linear(f"{prefix}.self_attn.o", mixed.swapaxes(0, 1).reshape(count, -1))
        gate, up = (linear(f"{prefix}.mlp.{k}", norm(f"{prefix}.post_attention_layernorm", x)) for k in ("gate", "up"))
        x = x + linear(f"{prefix}.mlp.down", gate / (1 + np.exp(-gate)) * up)
    return norm("model.norm", x) @ weights.get("lm_head.weight", weights["model.embed_tokens.weight"]).T


def assert_greedy(folder, prompt, new):
    """Each new token is the reference's likeliest, or within float16's error of it."""
    logits = reference_logits(folder, prompt + new)[len(prompt) - 1 : -1]
    assert (logits.max(axis=1) - logits[np.arange(len(new)), new]).max() < 0.02
