"""Times loading, measures memory, and sees how both grow with threads, nodes, batch and length.

tools/bazel run //tools/benchmarks:scaling -- all
python -m tools.benchmarks.scaling threads load memory nodes batch lengths sequence
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import qnnkit
from qnnkit_accuracy import check
from tools.benchmarks.models import HEADLINE, Arrays, fetch
from tools.benchmarks.timing import median_milliseconds, milliseconds, onnxruntime_session, report

ROUNDS = 5


def in_new_process(job: str, *arguments: object, bytecode: str | None = None) -> dict[str, float]:
    """One of fresh.py's jobs: its time, and the peak memory of its process. `bytecode` is a folder to cache that in."""
    caching = {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""} if bytecode else {}
    command = [sys.executable, str(Path(__file__).with_name("fresh.py")), job, *map(str, arguments)]
    return dict(
        json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | caching).stdout)
    )


def ratio_of_medians(ours: Callable[[], float], theirs: Callable[[], float]) -> float:
    first, second = map(statistics.median, zip(*((ours(), theirs()) for _ in range(ROUNDS)), strict=True))
    return float(first / second)


def threads(backend: str, count: int) -> dict[str, float]:
    """ResNet-50's speed on these threads against one. The target for two is 1.7."""
    path, inputs = fetch("resnet50")
    with qnnkit.load(path, backend, threads=1) as one, qnnkit.load(path, backend, threads=count) as many:
        alone, together = median_milliseconds([partial(one.run, inputs), partial(many.run, inputs)], 3)
    return {"one_ms": alone, "many_ms": together, "speed_up": alone / together}


def load(backend: str, count: int) -> dict[str, float]:
    """From an ONNX file to the first result, against ONNX Runtime. The target for "cold", a new process, is 1.2."""
    figures: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as bytecode:  # An installed package has it, and a checkout may not.
        for name in HEADLINE:
            figures |= _load_ratios(name, backend, count, bytecode)
    return figures


def _load_ratios(name: str, backend: str, count: int, bytecode: str) -> dict[str, float]:
    path, inputs = fetch(name)

    def ours() -> None:
        with qnnkit.load(path, backend, threads=count) as model:
            model.run(inputs)

    def theirs() -> None:
        onnxruntime_session(path, count).run(None, inputs)

    def cold(job: str) -> float:
        return in_new_process(job, path, path.with_name("inputs.npz"), count, backend, bytecode=bytecode)["ms"]

    return {
        name: ratio_of_medians(partial(milliseconds, ours), partial(milliseconds, theirs)),
        f"{name}_cold": ratio_of_medians(partial(cold, "qnnkit"), partial(cold, "onnxruntime")),
    }


def memory(backend: str, count: int) -> dict[str, float]:
    """A process's peak, running a context binary, against ONNX Runtime's on the ONNX file. The target is 0.75."""
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in HEADLINE:
            path, saved = fetch(name)[0], Path(folder, name)
            with qnnkit.load(path, backend) as model:
                model.save(saved)
            rest = (path.with_name("inputs.npz"), count, backend)
            ours, theirs = in_new_process("qnnkit", saved, *rest), in_new_process("onnxruntime", path, *rest)
            figures[name] = ours["mb"] / theirs["mb"]
    return figures


def nodes(backend: str, count: int) -> dict[str, float]:
    """Finalizing 100,000 nodes against 10,000, in time and in memory. The target for both is 12."""
    few, many = (in_new_process("finalize", size, count, backend) for size in (10_000, 100_000))
    return {"few_s": few["ms"] / 1000, "time": many["ms"] / few["ms"], "memory": many["added_mb"] / few["added_mb"]}


def batch(backend: str, count: int) -> dict[str, float]:
    """MiniLM at batch 10 against batch 1, in time and in the memory that a run adds. The target for both is 12."""
    path, one = fetch("minilm")
    ten = {name: np.repeat(array, 10, axis=0) for name, array in one.items()}
    with qnnkit.load(path, backend, threads=count) as model, tempfile.TemporaryDirectory() as folder:
        small, large = median_milliseconds([partial(model.run, one), partial(model.run, ten)], 3)
        model.save(saved := Path(folder, "model"))
        np.savez(Path(folder, "ten.npz"), **ten)  # type: ignore[arg-type]
        files = (path.with_name("inputs.npz"), Path(folder, "ten.npz"))
        less, more = (in_new_process("qnnkit", saved, file, count, backend)["run_mb"] for file in files)
    return {"time": large / small, "memory": more / less}


def lengths(backend: str, count: int) -> dict[str, float]:
    """`check` of MiniLM on samples that cycle through seven lengths, against the middle one. The target is 1.5."""
    path, inputs = fetch("minilm")

    def checking(*cycle: int) -> float:
        samples = [_of_length(inputs, cycle[number % len(cycle)]) for number in range(28)]
        return milliseconds(partial(check, path, samples, threads=count))

    return {"time": ratio_of_medians(partial(checking, *range(16, 113, 16)), partial(checking, 64))}


def sequence(backend: str, count: int) -> dict[str, float]:
    """The memory that `check` adds, on attention over 4,096 tokens against 1,024. Their square would give 16."""
    short, long = (in_new_process("check", length, count)["added_mb"] for length in (1024, 4096))
    return {"short_mb": short, "long_mb": long, "memory": long / short}


def _of_length(inputs: Arrays, length: int) -> Arrays:
    return {name: array[:, :length] for name, array in inputs.items()}


if __name__ == "__main__":
    sys.exit(report("scaling", __doc__, [threads, load, memory, nodes, batch, lengths, sequence]))
