"""Shows where htp spends a model's time, and how near each kernel comes to what this machine can do.

tools/bazel run //tools/benchmarks:kernels -- resnet50 distilgpt2
python -m tools.benchmarks.kernels resnet50 distilgpt2
"""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import qnnkit
from qnnkit import CFunction, DType, Input, Kernel, OpDef, OpPackage, TensorType
from qnnkit.passes.description import NodeInfo
from qnnkit_htp.execution.machine import Machine
from tools.benchmarks.models import MODELS, fetch
from tools.benchmarks.timing import heading, milliseconds

RUNS = 15
SHOWN_SHARE = 0.01
_PANEL_KERNELS = ("qconv", "qmatmul")


_TASKS = ["narrow_read", "wide_read", "narrow_multiply", "wide_multiply", "pairs"]
_TASKS += ["narrow_bytes", "wide_bytes", "tiled_halves", "tiled_bytes"]
_LIMITS = {
    "amx": ("wide_read", "tiled_halves", "tiled_bytes"),
    "avx512-vnni": ("wide_read", "wide_multiply", "wide_bytes"),
    "avx512": ("wide_read", "wide_multiply", "pairs"),
    "avx-vnni": ("narrow_read", "narrow_multiply", "narrow_bytes"),
}
"""The tasks of peaks.c that give an instruction set's bandwidth, and its peaks in floats and in integers."""


@qnnkit.op("Peaks::Peak")
class Peak(OpDef):
    x = Input()
    task: int
    multiply_adds: int

    def infer(self) -> TensorType:
        return TensorType((1,), DType.FLOAT32)


PEAKS = OpPackage(
    "Peaks", [Peak], kernels=[Kernel(Peak, CFunction("peak", source=Path(__file__).with_name("peaks.c")))]
)


def peak(threads: int, task: str, multiply_adds: int, floats: int = 1) -> float:
    """Multiply-adds or, with none, bytes read, in a millisecond."""
    with qnnkit.open_backend("htp", [PEAKS], threads=threads) as backend:
        graph = backend.create_context().create_graph("peak")
        graph.output(
            "y", graph.op(Peak, graph.input("x", (floats,)), task=_TASKS.index(task), multiply_adds=multiply_adds)
        )
        graph.finalize()
        inputs = {"x": np.ones(floats, np.float32)}
        return (multiply_adds or 4 * floats) / min(milliseconds(graph.execute, inputs) for _ in range(RUNS))


@dataclass
class Work:
    """What some steps did together."""

    steps: int = 0
    ms: float = 0
    multiply_adds: int = 0
    traffic: int = 0


def multiply_adds(step: NodeInfo) -> int:
    """As a direct computation counts them, so Winograd's method can pass 100% of the peak."""
    results = int(step.outputs[0].type.size)
    if step.kernel in _PANEL_KERNELS:  # K is padded to a multiple of 8, and 4-bit panels would count half.
        return results * int(step.inputs[1].type.shape[2]) // 32
    if step.kernel == "qwindow" and step.inputs[1].type.dtype is DType.INT16:
        return results * int(step.inputs[1].type.shape[0])
    depths = [int(x.type.shape[2]) for x in step.inputs[1:] if x.type.rank == 4 and x.type.shape[3] == 16]
    if step.kernel == "attention":
        columns = int(step.outputs[0].type.shape[-1])
        return results // columns * depths[1] * (depths[0] + columns)
    return results * depths[0] if step.kernel in ("conv", "matmul") else 0


def traffic(step: NodeInfo) -> int:
    tensors = step.outputs * 2 if step.kernel == "gather" else (*step.inputs, *step.outputs)
    return sum(int(x.type.size) * x.type.dtype.numpy.itemsize for x in tensors)


def step_times(profile: qnnkit.Profile) -> Iterator[float]:
    steps = [step for node in profile.events[0].children for step in node.children]
    return (step.value / 1000 for step in sorted(steps, key=lambda step: step.start))


def work_by_kernel(name: str, threads: int) -> dict[str, Work]:
    path, inputs = fetch(name)
    with qnnkit.load(path, shapes={key: array.shape for key, array in inputs.items()}, threads=threads) as model:
        profile, runs = model.backend.create_profile(), []
        for _ in range(RUNS):
            model.run(inputs, profile=profile)
            runs.append(list(step_times(profile)))
        totals: defaultdict[str, Work] = defaultdict(Work)
        for step, times in zip(model.graph.describe().steps, zip(*runs, strict=True), strict=False):
            work = totals[step.kernel]
            work.steps += 1
            work.ms += statistics.median(times)
            work.multiply_adds += multiply_adds(step)
            work.traffic += traffic(step)
    return totals


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="kernels", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", choices=MODELS, metavar="MODEL")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    arguments = parser.parse_args()
    reading, floats, integers = _LIMITS.get(Machine(1).isa, ("narrow_read", "narrow_multiply", "pairs"))
    rate, integer_rate = peak(arguments.threads, floats, 1 << 31), peak(arguments.threads, integers, 1 << 33)
    bandwidth = peak(arguments.threads, reading, 0, 1 << 27)
    print(heading("htp", arguments.threads))
    rates = f"{rate / 1e6:.1f} G multiply-adds/s, {integer_rate / 1e6:.1f} in integers"
    print(f"Measured limits: {rates}, {bandwidth / 1e6:.1f} GB/s read from memory")
    print(f"{'model':24}{'kernel':12}{'steps':>6}{'ms':>9}{'of time':>9}{'of peak':>9}{'of bandwidth':>14}")
    for name in arguments.models:
        totals = work_by_kernel(name, arguments.threads)
        whole = sum(work.ms for work in totals.values())
        for kernel, work in sorted(totals.items(), key=lambda item: -item[1].ms):
            if work.ms >= SHOWN_SHARE * whole:
                limit = integer_rate if kernel.startswith("q") else rate
                arithmetic = f"{work.multiply_adds / work.ms / limit:.0%}" if work.multiply_adds else ""
                shares = f"{work.ms / whole:9.0%}{arithmetic:>9}{work.traffic / work.ms / bandwidth:14.0%}"
                print(f"{name:24}{kernel:12}{work.steps:6}{work.ms:9.2f}{shares}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
