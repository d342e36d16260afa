"""Times qnnkit beside the faster of ONNX Runtime and OpenVINO on public models. SQNR is against ONNX Runtime.

tools/bazel run //tools/benchmarks:compare -- resnet50 minilm
python -m tools.benchmarks.compare resnet50 minilm
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial

import qnnkit
from qnnkit.tooling import sqnr
from tools.benchmarks.models import HEADLINE, MODELS, fetch
from tools.benchmarks.openvino_peer import openvino_run
from tools.benchmarks.timing import heading, median_milliseconds, onnxruntime_session

GROUPS = {"headline": HEADLINE, "all": tuple(MODELS)}


@dataclass(frozen=True)
class Result:
    model: str
    qnnkit_ms: float
    onnxruntime_ms: float
    openvino_ms: float
    ratio: float  # To the faster peer. Below 1, qnnkit is faster still.
    sqnr_db: float  # Of the worst output.
    vendor_ms: float | None = None

    def __str__(self) -> str:
        times = f"{self.qnnkit_ms:10.2f}{self.onnxruntime_ms:17.2f}{self.openvino_ms:13.2f}"
        row = f"{self.model:24}{times}{self.ratio:7.2f}{self.sqnr_db:9.1f}"
        return f"{row}{self.vendor_ms:13.0f}{self.vendor_ms / self.qnnkit_ms:14.0f}" if self.vendor_ms else row


def measure(name: str, backend: str, threads: int, seconds: float, *, vendor: bool) -> Result:
    path, inputs = fetch(name)
    session = onnxruntime_session(path, threads)
    with ExitStack() as stack:
        model = stack.enter_context(qnnkit.load(path, backend=backend, threads=threads))
        outputs = model.run(inputs)
        expected = zip(session.get_outputs(), session.run(None, inputs), strict=True)
        worst = min(sqnr(array, outputs[output.name]) for output, array in expected)
        runs: list[Callable[[], object]] = [partial(model.run, inputs), partial(session.run, None, inputs)]
        runs.append(openvino_run(path, inputs, threads))
        if vendor:
            shapes = {key: array.shape for key, array in inputs.items()}
            runs.append(partial(stack.enter_context(qnnkit.load(path, "qualcomm", shapes=shapes)).run, inputs))
        ours, onnxruntime, openvino, *emulated = median_milliseconds(runs, seconds)
    return Result(name, ours, onnxruntime, openvino, ours / min(onnxruntime, openvino), worst, *emulated)


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:24}{model.source:32}{model.summary}" for name, model in MODELS.items())
    parser = argparse.ArgumentParser(
        prog="compare",
        description=__doc__,
        epilog=f"models:\n{listing}\n\nThe first use of a model exports it with PyTorch, which is installed into the "
        "cache\nunless QNNKIT_EXPORT_PYTHON names an interpreter with pyproject.toml's `export` group.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = [*MODELS, *GROUPS]
    parser.add_argument("models", nargs="+", choices=names, metavar="MODEL", help="a name below, headline, or all")
    parser.add_argument("--vendor", action="store_true", help="also time Qualcomm's emulator, which takes minutes")
    parser.add_argument("--backend", default="htp", help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=2, help="for each runtime; default: %(default)s")
    parser.add_argument("--seconds", type=float, default=3, help="to time each runtime for; default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_argument("--export-only", action="store_true", help="print the models' paths and time nothing")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    names = [name for word in arguments.models for name in GROUPS.get(word, [word])]
    if arguments.export_only:
        print(*(fetch(name)[0] for name in names), sep="\n")
        return 0
    if not arguments.json:
        print(heading(arguments.backend, arguments.threads))
        vendor = f"{'emulator ms':>13}{'times slower':>14}" if arguments.vendor else ""
        peers = f"{'ONNX Runtime ms':>17}{'OpenVINO ms':>13}"
        print(f"{'model':24}{'qnnkit ms':>10}{peers}{'ratio':>7}{'SQNR dB':>9}{vendor}")
    status, ratios = 0, []
    for name in names:
        try:
            result = measure(name, arguments.backend, arguments.threads, arguments.seconds, vendor=arguments.vendor)
        except qnnkit.QnnError as error:
            print(f"{name}: {error}", file=sys.stderr)
            status = 1
            continue
        ratios.append(result.ratio)
        print(json.dumps(asdict(result)) if arguments.json else result, flush=True)
    if len(ratios) > 1 and not arguments.json:
        print(f"{'geometric mean':64}{statistics.geometric_mean(ratios):7.2f}\n{'worst':64}{max(ratios):7.2f}")
    return status


if __name__ == "__main__":
    sys.exit(main())
