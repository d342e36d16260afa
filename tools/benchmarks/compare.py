"""Times qnnkit beside ONNX Runtime's CPU provider on public models, and gives the SQNR against its float32 result.

tools/bazel run //tools/benchmarks:compare -- resnet50 minilm
python -m tools.benchmarks.compare resnet50 minilm
"""

import argparse
import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import qnnkit
from tools.benchmarks.models import MODELS, fetch

ROUNDS = 5
# Both runtimes' threads spin for a while after a run, and would take a core from the other's block.
SETTLE_SECONDS = 0.25


@dataclass(frozen=True)
class Result:
    model: str
    qnnkit_ms: float
    onnxruntime_ms: float
    ratio: float  # Below 1, qnnkit is the faster.
    sqnr_db: float  # Of the worst output.


def sqnr(expected: NDArray[Any], actual: NDArray[Any]) -> float:
    """Signal to noise in decibels; minus infinity if `actual` has the wrong shape or is not finite."""
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return -math.inf
    signal = expected.astype(np.float64)
    noise = np.square(signal - actual).sum()
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(np.square(signal).sum() / noise)) if noise else math.inf


def median_milliseconds(runs: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """Times each function for about `seconds`, in alternating blocks, so that a noisy spell falls on all alike."""
    samples: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, times in zip(runs, samples, strict=True):
            time.sleep(SETTLE_SECONDS)
            run()  # Wakes the threads and warms the caches.
            end = time.perf_counter() + seconds / ROUNDS
            while True:
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
                if start + times[-1] >= end:
                    break
    return [1000 * statistics.median(times) for times in samples]


def measure(name: str, backend: str, threads: int, seconds: float) -> Result:
    path, inputs = fetch(name)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    model = qnnkit.load(path, backend=backend, threads=threads)

    outputs = model.run(inputs)
    expected = zip(session.get_outputs(), session.run(None, inputs), strict=True)
    worst = min(sqnr(array, outputs[output.name]) for output, array in expected)
    ours, theirs = median_milliseconds([lambda: model.run(inputs), lambda: session.run(None, inputs)], seconds)
    return Result(name, ours, theirs, ours / theirs, worst)


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:18}{model.source:32}{model.summary}" for name, model in MODELS.items())
    parser = argparse.ArgumentParser(
        prog="compare",
        description=__doc__,
        epilog=f"models:\n{listing}\n\nThe first use of a model exports it with PyTorch, which is installed into the "
        "cache\nunless QNNKIT_EXPORT_PYTHON names an interpreter with pyproject.toml's `export` group.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("models", nargs="+", choices=[*MODELS, "all"], metavar="MODEL", help="a name below, or all")
    parser.add_argument("--backend", default="htp", help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=2, help="for both runtimes; default: %(default)s")
    parser.add_argument("--seconds", type=float, default=3, help="to time each runtime for; default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_argument("--export-only", action="store_true", help="print the models' paths and time nothing")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    names = list(MODELS) if "all" in arguments.models else arguments.models
    if arguments.export_only:
        print(*(fetch(name)[0] for name in names), sep="\n")
        return 0
    if not arguments.json:
        print(f"Backend {arguments.backend}, {arguments.threads} threads, ONNX Runtime {onnxruntime.__version__}")
        print(f"{'model':18}{'qnnkit ms':>12}{'ONNX Runtime ms':>18}{'ratio':>8}{'SQNR dB':>10}")
    status = 0
    for name in names:
        try:
            result = measure(name, arguments.backend, arguments.threads, arguments.seconds)
        except qnnkit.QnnError as error:
            print(f"{name}: {error}", file=sys.stderr)
            status = 1
            continue
        row = "{model:18}{qnnkit_ms:12.2f}{onnxruntime_ms:18.2f}{ratio:8.2f}{sqnr_db:10.1f}"
        print(json.dumps(asdict(result)) if arguments.json else row.format_map(asdict(result)), flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
