"""The decoder's weights, as its graphs want them."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from qnnkit import Array
from qnnkit_llm.source.checkpoint import Checkpoint
from qnnkit_quantize.methods import RoundedWeights

RESIDUAL_SCALE = 1 / 8
"""The residual stream reaches tens of thousands, near float16's end. Only norms read it, so it can be kept smaller."""

Matrix: TypeAlias = Array | RoundedWeights


@dataclass(frozen=True)
class Linear:
    """A matrix [outputs, inputs] and its bias."""

    matrix: Matrix
    bias: Array | None = None


@dataclass(frozen=True)
class Layer:
    """One block. Projections that read the same tensor are joined into one."""

    index: int
    linears: dict[str, Linear]
    """qkv, output, gate_up and down."""
    norms: dict[str, Array]
    """attention and mlp; query and key, if the model has them."""

    def with_matrices(self, matrices: dict[str, Matrix]) -> "Layer":
        return replace(self, linears={name: Linear(matrices[name], old.bias) for name, old in self.linears.items()})


@dataclass(frozen=True)
class Part:
    """A stretch of the model that becomes one context binary."""

    number: int
    """Counted from 1."""
    embedding: Matrix | None
    layers: list[Layer]
    head: Matrix | None
    final_norm: Array | None


def read_layer(checkpoint: Checkpoint, index: int) -> Layer:
    """A layer in float16."""
    model, prefix = checkpoint.architecture, f"model.layers.{index}"
    queries, keys = model.heads * model.head_size, model.kv_heads * model.head_size

    def linear(block: str, outputs: dict[str, int], inputs: int, biased: bool, scale: float = 1) -> Linear:
        def joined(kind: str, *rest: int) -> Array:
            parts = [checkpoint.tensor(f"{prefix}.{block}.{x}_proj.{kind}", rows, *rest) for x, rows in outputs.items()]
            return (np.concatenate(parts).astype(np.float32) * scale).astype(np.float16)

        return Linear(joined("weight", inputs), joined("bias") if biased else None)

    def norm(name: str, size: int) -> Array:
        return checkpoint.tensor(f"{prefix}.{name}.weight", size).astype(np.float16)

    linears = {
        "qkv": linear("self_attn", {"q": queries, "k": keys, "v": keys}, model.hidden, model.qkv_bias),
        "output": linear("self_attn", {"o": model.hidden}, queries, model.output_bias, RESIDUAL_SCALE),
        "gate_up": linear("mlp", dict.fromkeys(["gate", "up"], model.intermediate), model.hidden, model.mlp_bias),
        "down": linear("mlp", {"down": model.hidden}, model.intermediate, model.mlp_bias, RESIDUAL_SCALE),
    }
    norms = {"attention": norm("input_layernorm", model.hidden), "mlp": norm("post_attention_layernorm", model.hidden)}
    if model.qk_norm:
        norms |= {"query": norm("self_attn.q_norm", model.head_size), "key": norm("self_attn.k_norm", model.head_size)}
    return Layer(index, linears, norms)


def read_table(checkpoint: Checkpoint, *, head: bool) -> Array:
    """The embedding or the head, [vocabulary, hidden], in float16."""
    model = checkpoint.architecture
    name = "lm_head.weight" if head and not model.tied else "model.embed_tokens.weight"
    return checkpoint.tensor(name, model.vocabulary, model.hidden).astype(np.float16)


def read_final_norm(checkpoint: Checkpoint) -> Array:
    return checkpoint.tensor("model.norm.weight", checkpoint.architecture.hidden).astype(np.float16)
