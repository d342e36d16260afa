"""Measures quantized models and the integer kernels.

python -m tools.benchmarks.integers models [NAME...]   time, size and accuracy, beside ONNX Runtime on the same file
python -m tools.benchmarks.integers weights            float activations on packed weights, from 1 row to 128
python -m tools.benchmarks.integers packets            multiply-adds a packet on Hexagon, by the emulator's counter
python -m tools.benchmarks.integers devices [NAME...]  whether one saved file gives the same bits on every device
"""

import argparse
import json
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnxruntime

import qnnkit
from qnnkit import BlockQuantization, Quantization
from qnnkit.tooling import sqnr
from qnnkit_htp.emulation.executable import EmulatedExecutable
from tools.benchmarks.models import MODELS, fetch
from tools.benchmarks.timing import median_milliseconds, onnxruntime_session

Figures = Iterator[dict[str, Any]]

HEXAGON_LAYERS: dict[str, tuple[str, tuple[int, ...], tuple[int, ...], dict[str, Any]]] = {
    "product 196x512x256": ("MatMul", (196, 512), (512, 256), {}),
    "product 784x64x128": ("MatMul", (784, 64), (64, 128), {}),
    "3x3 convolution 28x28x128": ("Conv2d", (1, 28, 28, 128), (3, 3, 128, 128), {"pad_amount": [(1, 1)] * 2}),
    "3x3 convolution 28x28x32": ("Conv2d", (1, 28, 28, 32), (3, 3, 32, 32), {"pad_amount": [(1, 1)] * 2}),
    "3x3 depthwise 28x28x128": ("DepthWiseConv2d", (1, 28, 28, 128), (3, 3, 1, 128), {"pad_amount": [(1, 1)] * 2}),
}


def packets_of(graph: qnnkit.Graph) -> int:
    """How many instruction packets an emulated graph's device has run so far."""
    return cast(EmulatedExecutable, graph._finalized().executable).caller.instruction_packets


def multiply_adds_a_packet(layer: str) -> float:
    """Over a whole run of one 8-bit layer, with its requantization."""
    op, x_shape, w_shape, params = HEXAGON_LAYERS[layer]
    rng, encoding = np.random.default_rng(0), Quantization(0.02, -128)
    scales = Quantization(rng.uniform(1e-4, 2e-4, w_shape[-1]), axis=len(w_shape) - 1)
    with qnnkit.open_backend("htp") as backend:
        graph = backend.create_context(backend.create_device("hexagon-qemu")).create_graph("layer")
        x = graph.input("x", x_shape, "ufixed8", quantization=encoding)
        weights = graph.constant(rng.integers(-127, 128, w_shape, np.int8), "sfixed8", quantization=scales)
        graph.output("y", graph.op(op, x, weights, **params, quantization=encoding))
        graph.finalize()
        y = graph.execute({"x": rng.integers(0, 256, x_shape, np.uint8)})["y"]
        return y.size * math.prod(w_shape[:-1]) / packets_of(graph)


def _milliseconds(runs: list[Callable[[], object]], threads: int, seconds: float) -> list[float]:
    """With one thread, each run's least CPU time, in turns: that means something on a busy machine too."""
    if threads > 1:
        return median_milliseconds(runs, seconds)
    least, end = [math.inf] * len(runs), time.thread_time() + seconds * len(runs)
    while time.thread_time() < end:
        for number, run in enumerate(runs):
            for _ in range(3):
                start = time.thread_time()
                run()
                least[number] = min(least[number], 1000 * (time.thread_time() - start))
    return least


def packets(names: list[str], threads: int) -> Figures:
    for layer in HEXAGON_LAYERS:
        yield {"layer": layer, "multiply_adds_a_packet": multiply_adds_a_packet(layer)}


def models(names: list[str], threads: int) -> Figures:
    literal = onnxruntime.SessionOptions()
    literal.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for name in names or ["resnet50-w8a8", "mobilenet-v3-w8a8", "vit-base-w8a8", "resnet50-w8a16"]:
        path, inputs = fetch(name)
        (original,) = onnxruntime_session(fetch(MODELS[name].source)[0], threads).run(None, inputs)
        (unoptimised,) = onnxruntime.InferenceSession(path, literal).run(None, inputs)
        session = onnxruntime_session(path, threads)
        with qnnkit.load(path, threads=threads) as model:
            (result,) = model.run(inputs).values()
            ours, theirs = _milliseconds([partial(model.run, inputs), partial(session.run, None, inputs)], threads, 3)
            size = len(model.to_bytes()) / path.stat().st_size
        times = {"ms": ours, "onnxruntime_ms": theirs, "time_ratio": ours / theirs, "size_ratio": size}
        yield {"model": name, **times, "db": sqnr(original, result), "onnxruntime_db": sqnr(original, unoptimised)}


def weights(names: list[str], threads: int) -> Figures:
    """Twelve feed-forward layers of a small language model, in blocks of 32: too large for any cache."""
    rng, shapes = np.random.default_rng(0), [(4864, 896), (896, 4864)] * 12
    for bits in (4, 8):
        with qnnkit.open_backend("htp", threads=threads) as backend:
            graph = backend.create_context().create_graph("layers")
            y = graph.input("x", (128, 896), np.float16, dynamic=(True, False))
            for columns, k in shapes:
                scales = np.full((columns, k // 32), 2.0**-bits * (12 / k) ** 0.5, np.float16)
                stored = rng.integers(1 - 2 ** (bits - 1), 2 ** (bits - 1), (columns, k), np.int8)
                encoding = BlockQuantization(scales, axis=1, block_size=32)
                y = graph.op("FullyConnected", y, graph.constant(stored, f"sfixed{bits}", quantization=encoding))
            graph.output("y", y)
            graph.finalize()
            for rows in (1, 4, 16, 128):
                inputs = {"x": rng.standard_normal((rows, 896)).astype(np.float16)}
                (ms,) = _milliseconds([partial(graph.execute, inputs)], threads, 1)
                rate = sum(map(math.prod, shapes)) / ms / 1e6
                yield {"bits": bits, "rows": rows, "gmac_per_s": rows * rate, "gb_per_s": rate * (bits + 0.5) / 8}


def devices(names: list[str], threads: int) -> Figures:
    for name in names or ["mobilenet-v3-w8a8"]:
        path, inputs = fetch(name)
        with tempfile.TemporaryDirectory() as folder, qnnkit.load(path) as model:
            model.save(saved := Path(folder, "model.qnnctx"))
            expected = model.run(inputs)
            for device in ("host", "android-qemu", "hexagon-qemu"):
                start = time.perf_counter()
                with qnnkit.load(saved, device=device) as loaded:
                    same = all(y.tobytes() == expected[key].tobytes() for key, y in loaded.run(inputs).items())
                    counted = {"packets": packets_of(loaded.graph)} if device == "hexagon-qemu" else {}
                yield {
                    "model": name,
                    "device": device,
                    "same_bits": same,
                    "seconds": time.perf_counter() - start,
                    **counted,
                }


def main() -> None:
    measures = {measure.__name__: measure for measure in (models, weights, packets, devices)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=measures)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    arguments = parser.parse_args()
    for figures in measures[arguments.what](arguments.names, arguments.threads):
        rounded = {key: round(value, 3) if isinstance(value, float) else value for key, value in figures.items()}
        print(json.dumps(rounded), flush=True)


if __name__ == "__main__":
    main()
