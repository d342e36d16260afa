"""What the benchmarks share: side-by-side timing, SQNR, the ONNX Runtime session, and a word on the machine."""

import argparse
import json
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import onnxruntime

ROUNDS = 7
# Both runtimes' threads spin for a while after a run, and would take a core from the other's block.
SETTLE_SECONDS = 0.25

Measure = Callable[[str, int], Mapping[str, float]]
"""Takes a backend's name and a thread count, and gives named figures."""


def milliseconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return 1000 * (time.perf_counter() - start)


def median_milliseconds(runs: Sequence[Callable[[], object]], seconds: float, rounds: int = ROUNDS) -> list[float]:
    """Times each function for about `seconds`, in alternating blocks, so that a noisy spell falls on all alike."""
    samples: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for run, times in zip(runs, samples, strict=True):
            time.sleep(SETTLE_SECONDS)
            block = [milliseconds(run)]  # It wakes the threads and warms the caches, and counts only if it is long.
            while sum(block) < 1000 * seconds / rounds or (len(block) == 1 and block[0] < 1000):
                block.append(milliseconds(run))
            times += block[1:] or block
    return [statistics.median(times) for times in samples]


def onnxruntime_session(model: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    """The CPU provider, with all its optimisations."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def heading(backend: str, threads: int) -> str:
    from qnnkit_htp.execution.machine import Machine

    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernels = f" ({Machine(1).isa} kernels)" if backend == "htp" else ""
    versus = f"ONNX Runtime {onnxruntime.__version__}"
    return f"{processor[1] if processor else 'This machine'}, {threads} threads: {backend}{kernels} and {versus}"


def report(name: str, description: str | None, measures: Sequence[Measure]) -> int:
    """The command line of a benchmark whose measures each print one line."""
    known = {measure.__name__: measure for measure in measures}
    listing = "\n".join(f"  {key:10}{measure.__doc__}" for key, measure in known.items())
    parser = argparse.ArgumentParser(
        prog=name, description=description, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmarks", nargs="+", choices=[*known, "all"])
    parser.add_argument("--backend", default="htp", help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    arguments = parser.parse_args()
    for key in known if "all" in arguments.benchmarks else arguments.benchmarks:
        figures = known[key](arguments.backend, arguments.threads)
        text = f"{key:10}" + "  ".join(f"{label} {value:.3f}" for label, value in figures.items())
        print(json.dumps({"benchmark": key, **figures}) if arguments.json else text, flush=True)
    return 0
