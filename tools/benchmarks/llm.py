"""Tokens a second on SmolLM2-135M-Instruct.

python -m tools.benchmarks.llm bundles DIR...   beside llama.cpp, which needs llama-cpp-python and gguf
python -m tools.benchmarks.llm onnx FILE        Optimum's export, decoding at a context of 1,000, beside ONNX Runtime
python -m tools.benchmarks.llm random DIR       writes random weights in the shapes of Llama 3.2 1B, to time a build on
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

import qnnkit
import qnnkit_llm
from qnnkit_llm.bundle.manifest import read_manifest
from qnnkit_llm.source.checkpoint import Checkpoint
from tools.benchmarks.timing import SETTLE_SECONDS, onnxruntime_session

PROMPT, LONG_CONTEXT, TOKENS_A_ROUND = 128, 1000, 8
TOKENS = np.random.default_rng(0).integers(100, 20000, LONG_CONTEXT).tolist()

Step = Callable[[], object]


def compare(label: str, ours: Step, theirs: Step, tokens: int, repeats: int, arguments: argparse.Namespace) -> None:
    """Prints the median rates of blocks that alternate, so that a noisy spell falls on both alike."""
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    times: tuple[list[float], ...] = [], []
    for _ in range(arguments.rounds):
        for step, taken in zip((ours, theirs), times, strict=True):
            time.sleep(SETTLE_SECONDS)
            for _ in range(repeats):
                start = clock()
                step()
                taken.append(clock() - start)
    rate, peer = (tokens / statistics.median(taken) for taken in times)
    print(f"{label:36}{rate:9.1f}{peer:9.1f}{rate / peer:8.2f}", flush=True)


def bundle(folder: Path, scratch: Path, arguments: argparse.Namespace) -> None:
    from tools.benchmarks import llama_cpp_peer

    manifest = read_manifest(folder)
    if not (floats := scratch / "float16.gguf").exists():
        llama_cpp_peer.write_gguf(Checkpoint(manifest.model), floats)
    if not (file := scratch / f"{manifest.scheme}.gguf").exists():
        llama_cpp_peer.quantize(floats, file, manifest.scheme)
    os.sync()  # Or those files would be written out during the first timings.
    peer = llama_cpp_peer.Peer(file, manifest.context, arguments.threads)

    def peer_stream(tokens: list[int]) -> Iterator[int]:
        peer.rewind(0)
        while True:
            tokens = [peer.next_token(tokens)]
            yield tokens[0]

    with qnnkit_llm.load(folder, threads=arguments.threads) as model:
        streams = (model.stream, peer_stream)
        for label, length in (("decoding", 1), ("decoding at 1,000", LONG_CONTEXT)):
            ours, theirs = (partial(next, stream(TOKENS[:length])) for stream in streams)
            ours(), theirs()
            compare(f"{manifest.scheme}, {label}", ours, theirs, 1, TOKENS_A_ROUND, arguments)
        prompts = [partial(lambda stream: next(stream(TOKENS[:PROMPT])), stream) for stream in streams]
        compare(f"{manifest.scheme}, a prompt of {PROMPT}", prompts[0], prompts[1], PROMPT, 1, arguments)


def onnx(file: Path, arguments: argparse.Namespace) -> None:
    session, random = onnxruntime_session(file, arguments.threads), np.random.default_rng(0)
    past = {
        port.name: random.standard_normal((1, port.shape[1], LONG_CONTEXT, port.shape[3]), np.float32)
        for port in session.get_inputs()
        if port.name.startswith("past")
    }

    def decoding(run: Callable[[dict[str, Any]], Any]) -> Iterator[None]:
        """The cache grows, as it does for a user."""
        cache, token = past, TOKENS[0]
        for position in itertools.count(LONG_CONTEXT):
            step = {"input_ids": np.array([[token]]), "position_ids": np.array([[position]])}
            logits, *present = run(cache | step | {"attention_mask": np.ones((1, position + 1), np.int64)})
            cache, token = dict(zip(past, present, strict=True)), logits.argmax()
            yield

    with qnnkit.load(file, threads=arguments.threads) as model:
        runs = (lambda inputs: model.run(inputs).values(), partial(session.run, None))
        ours, theirs = (partial(next, decoding(run)) for run in runs)
        compare("ONNX, decoding at 1,000", ours, theirs, 1, TOKENS_A_ROUND, arguments)


def write_random_model(folder: Path, layers: int) -> None:
    """Each layer is the first, rolled, since a binary would store equal weights once. The tokenizer is SmolLM2's."""
    hidden, width, keys, vocabulary = 2048, 8192, 512, 128256
    config = {"model_type": "llama", "hidden_size": hidden, "intermediate_size": width, "vocab_size": vocabulary}
    config |= {"num_hidden_layers": layers, "num_attention_heads": 32, "num_key_value_heads": 8}
    folder.mkdir()
    (folder / "config.json").write_text(
        json.dumps(config | {"tie_word_embeddings": True, "max_position_embeddings": 8192})
    )
    shutil.copyfile(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"), folder / "tokenizer.json")

    def normal(*shape: int) -> Any:
        return (np.random.default_rng(shape).standard_normal(shape, np.float32) * 0.02).astype(np.float16)

    layer = {f"self_attn.{x}_proj": normal(keys if x in "kv" else hidden, hidden) for x in "qkvo"}
    layer |= {f"mlp.{x}_proj": normal(width, hidden) for x in ("gate", "up")} | {"mlp.down_proj": normal(hidden, width)}
    layer |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], ones := np.ones(hidden, np.float16))
    tensors = {
        f"model.layers.{i}.{name}.weight": np.roll(array, i) for i in range(layers) for name, array in layer.items()
    }
    tensors |= {"model.embed_tokens.weight": normal(vocabulary, hidden), "model.norm.weight": ones}
    save_file(tensors, folder / "model.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["bundles", "onnx", "random"])
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=7, help="default: %(default)s")
    parser.add_argument("--cpu_time", action="store_true", help="with one thread, for a busy machine")
    parser.add_argument("--layers", type=int, default=16, help="of the random model; default: %(default)s")
    arguments = parser.parse_args()
    if arguments.benchmark == "random":
        write_random_model(arguments.paths[0], arguments.layers)
        return
    print(f"{'tokens a second':36}{'htp':>9}{'peer':>9}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        for path in arguments.paths:
            if arguments.benchmark == "onnx":
                onnx(path, arguments)
            else:
                bundle(path, Path(scratch), arguments)


if __name__ == "__main__":
    main()
