"""A Hugging Face model in llama.cpp, for timing. It needs llama-cpp-python and gguf."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

import gguf
import llama_cpp
import numpy as np

from qnnkit_llm.source.checkpoint import Checkpoint

FORMATS = {"float16": "F16", "w8a16": "Q8_0", "w4a16": "Q4_0"}


def write_gguf(checkpoint: Checkpoint, file: Path) -> None:
    """A model of Llama's own kind in F16, without a tokenizer."""
    model, writer = checkpoint.architecture, gguf.GGUFWriter(file, "llama")
    writer.add_context_length(model.trained_context)
    writer.add_embedding_length(model.hidden)
    writer.add_block_count(model.layers)
    writer.add_feed_forward_length(model.intermediate)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.kv_heads)
    writer.add_layer_norm_rms_eps(model.epsilon)
    writer.add_rope_freq_base(model.rotary.theta)
    writer.add_vocab_size(model.vocabulary)
    writer.add_tokenizer_model("none")
    hidden, width, keys = model.hidden, model.intermediate, model.kv_heads * model.head_size
    shapes = {"model.embed_tokens": (model.vocabulary, hidden), "model.norm": (hidden,)}
    shapes |= {} if model.tied else {"lm_head": (model.vocabulary, hidden)}
    layer: dict[str, tuple[int, ...]] = {"input_layernorm": (hidden,), "post_attention_layernorm": (hidden,)}
    layer |= {f"self_attn.{x}_proj": (keys if x in "kv" else hidden, hidden) for x in "qkvo"}
    layer |= {"mlp.gate_proj": (width, hidden), "mlp.up_proj": (width, hidden), "mlp.down_proj": (hidden, width)}
    shapes |= {f"model.layers.{i}.{name}": shape for i in range(model.layers) for name, shape in layer.items()}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.layers)
    for name, shape in shapes.items():
        tensor = checkpoint.tensor(f"{name}.weight", *shape).astype(np.float16 if len(shape) == 2 else np.float32)
        if name.endswith(("q_proj", "k_proj")):  # llama.cpp rotates adjacent features together.
            tensor = tensor.reshape(-1, 2, model.head_size // 2, hidden).swapaxes(1, 2).reshape(shape)
        writer.add_tensor(f"{names.get_name(name)}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source: Path, file: Path, scheme: str) -> None:
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{FORMATS[scheme]}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(file), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp could not quantize {source}")


class Peer:
    """One sequence, with llama.cpp's default settings."""

    def __init__(self, file: Path, context: int, threads: int) -> None:
        llama_cpp.llama_backend_init()
        self._model = llama_cpp.llama_model_load_from_file(bytes(file), llama_cpp.llama_model_default_params())
        options = llama_cpp.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = context, threads, threads
        self._context = llama_cpp.llama_init_from_model(self._model, options)
        self._vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self._model))

    def rewind(self, length: int) -> None:
        """Forget all but the first tokens."""
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self._context), 0, length, -1)

    def next_token(self, tokens: Sequence[int]) -> int:
        """Read more tokens, and choose the next greedily."""
        batch = (llama_cpp.llama_token * len(tokens))(*tokens)
        if llama_cpp.llama_decode(self._context, llama_cpp.llama_batch_get_one(batch, len(tokens))):
            raise RuntimeError("llama.cpp could not decode")
        logits = llama_cpp.llama_get_logits_ith(self._context, -1)
        return int(np.ctypeslib.as_array(logits, (self._vocabulary,)).argmax())
