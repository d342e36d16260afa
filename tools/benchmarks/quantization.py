"""Quantizes public models on 32 real samples, and scores 64 others in ONNX Runtime, unoptimised, against float32.

tools/bazel run //tools/benchmarks:quantization -- --pictures FOLDER --text FILE --peers
python -m tools.benchmarks.quantization minilm --text FILE --scheme w8a8 --min_sqnr 20 --soc QCS6490 --emulate 8
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

import qnnkit
from qnnkit import Array
from qnnkit.tooling import sqnr
from tools.benchmarks.models import ROOT, Arrays, export_python, fetch

CALIBRATING, SCORING = 32, 64
TARGETS: dict[str, dict[str, float]] = {  # In decibels.
    "resnet50": {"w8a8": 30, "w8a16": 35},
    "mobilenet-v3": {"w8a8": 10, "w8a16": 25},
    "minilm": {"w8a8": 6, "w8a16": 32.5},
}
CORPORA = {"resnet50": "pictures", "mobilenet-v3": "pictures", "vit-base": "pictures", "minilm": "text"}


def outputs(run: Callable[[Arrays], Array], samples: Sequence[Arrays]) -> Array:
    """The first output of all the samples, without padded positions."""
    return np.concatenate([run(x)[x["attention_mask"] > 0 if "attention_mask" in x else ...] for x in samples])


def unoptimised(path: Path) -> Callable[[Arrays], Array]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda sample: session.run(None, sample)[0]


def spend(command: Sequence[object], log: Path) -> str | None:
    """Words for what a command took, or `None` if it failed."""
    start, path = time.monotonic(), os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with log.open("w") as file:
        process = subprocess.Popen(
            [*map(str, command)], stdout=file, stderr=file, env=os.environ | {"PYTHONPATH": path}
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds = f"{time.monotonic() - start:8.0f}{usage.ru_utime + usage.ru_stime:7.0f}"
    return None if status else f"{seconds}{usage.ru_maxrss / 2**20:6.1f}"


def rows(name: str, arguments: argparse.Namespace, folder: Path) -> Iterator[tuple[str, bool]]:
    """Each line of the table, and whether it meets its target."""
    (model, _), calibrating, result, log = fetch(name), folder / "calibrating", folder / "out.onnx", folder / "log"
    corpus = [export_python(), "-m", "tools.benchmarks.corpus", name, getattr(arguments, CORPORA[name])]
    if not spend([*corpus, CALIBRATING + SCORING, folder], log):
        sys.exit(log.read_text())
    calibrating.mkdir()
    for path in sorted(folder.glob("*.npz"))[:: (CALIBRATING + SCORING) // CALIBRATING]:
        path.rename(calibrating / path.name)
    samples = [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]
    expected = outputs(unoptimised(model), samples)
    flags = [f"--{flag}={value}" for flag in ("soc", "min_sqnr", "block_size") if (value := getattr(arguments, flag))]
    peers = {"onnxruntime": arguments.peers and sys.executable, "aimet": arguments.aimet}
    for scheme in arguments.scheme or ("w8a8", "w8a16"):
        commands = {"qnnkit": [sys.executable, "-m", "qnnkit_cli", "quantize", model, "--scheme", scheme, *flags]}
        commands["qnnkit"] += ["--inputs", calibrating, "-o"]
        for peer, python in peers.items():
            if python and scheme.startswith("w8"):
                commands[peer] = [python, "-m", "tools.benchmarks.quantizers", peer, scheme, model, calibrating]
        for tool, command in commands.items():
            label = f"{name:14}{scheme:7}{tool:13}"
            if not (cost := spend([*command, result], log)):
                yield f"{label}failed: {' '.join(log.read_text().strip().splitlines()[-1:])[:100]}", tool != "qnnkit"
                continue
            reached = sqnr(expected, outputs(unoptimised(result), samples))
            target = tool == "qnnkit" and (arguments.min_sqnr or TARGETS.get(name, {}).get(scheme))
            yield f"{label}{reached:8.1f}{target or '':>8}{cost}", not target or reached >= target
            if tool == "qnnkit" and arguments.min_sqnr:
                yield from ((f"  {line}", True) for line in log.read_text().splitlines() if line.startswith("Multiply"))
            if tool == "qnnkit" and arguments.emulate:
                yield emulate(model, result, samples[: arguments.emulate], arguments.soc), True


def emulate(model: Path, quantized: Path, samples: Sequence[Arrays], soc: str | None) -> str:
    expected = outputs(unoptimised(model), samples)
    with qnnkit.load(quantized, "qualcomm", soc=soc) as loaded:
        emulated = sqnr(expected, outputs(lambda sample: next(iter(loaded.run(sample).values())), samples))
    usual = sqnr(expected, outputs(unoptimised(quantized), samples))
    return f"  On {len(samples)} samples: Qualcomm's emulator {emulated:.1f} dB, ONNX Runtime {usual:.1f} dB."


def main() -> int:
    parser = argparse.ArgumentParser("quantization", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(CORPORA)}")
    parser.add_argument("--pictures", type=Path, metavar="FOLDER", help="at least 96 photographs")
    parser.add_argument("--text", type=Path, metavar="FILE", help="at least 96 paragraphs, each on a line")
    parser.add_argument("--scheme", action="append", help="default: w8a8 and w8a16")
    parser.add_argument("--soc")
    parser.add_argument("--min_sqnr", type=float)
    parser.add_argument("--block_size", type=int)
    parser.add_argument("--peers", action="store_true", help="also run ONNX Runtime's quantizer")
    parser.add_argument("--aimet", metavar="PYTHON", help="also run AIMET, with an interpreter that has aimet-onnx")
    parser.add_argument("--emulate", type=int, metavar="N", help="also score N samples on Qualcomm's emulator")
    arguments = parser.parse_args()
    names = arguments.models or [name for name in TARGETS if getattr(arguments, CORPORA[name])]
    if not names or not all(name in CORPORA and getattr(arguments, CORPORA[name]) for name in names):
        parser.error(f"give --pictures or --text, for models among {', '.join(CORPORA)}")
    print(f"{'model':14}{'scheme':7}{'tool':13}{'SQNR dB':>8}{'target':>8}{'seconds':>8}{'CPU s':>7}{'GB':>6}")
    passed = True
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            for line, meets in rows(name, arguments, Path(folder)):
                print(line, flush=True)
                passed &= meets
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
