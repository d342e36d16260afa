"""Measures context binaries and the emulated devices.

python -m tools.benchmarks.devices load resnet50      loading a context binary, beside ONNX Runtime's session creation
python -m tools.benchmarks.devices packets            the HVX Relu beside the scalar one, by the emulator's counter
python -m tools.benchmarks.devices android resnet50   one run under the emulator, beside the host's result
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import cast

import numpy as np

import qnnkit
import qnnkit_relu_fp16
from qnnkit import CFunction, Cost, Kernel, OpPackage
from qnnkit.tooling import sqnr
from qnnkit_htp.emulation.executable import EmulatedExecutable

_RELU_SOURCE = Path(__file__).parents[2] / "oppackages/relu_fp16/src/qnnkit_relu_fp16/c/float16.c"


def loading(path: Path, repeats: int = 9) -> dict[str, float]:
    """Median times in a warm process, taken in turns, with both files in the page cache."""
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "model.qnnctx")
        with qnnkit.load(path) as model:
            model.save(binary)
        loaders = [lambda: qnnkit.load(binary), lambda: onnxruntime.InferenceSession(path)]
        ours, theirs = map(statistics.median, zip(*([*map(_seconds, loaders)] for _ in range(repeats)), strict=True))
        size_ratio = binary.stat().st_size / path.stat().st_size
    return {"load_ms": 1000 * ours, "session_ms": 1000 * theirs, "time_ratio": ours / theirs, "size_ratio": size_ratio}


def relu_packets() -> dict[str, int]:
    """A whole run of Relu on every float16: as shipped, and from the same source without its HVX loop."""
    scalar = CFunction("relu_f16", source=f"#undef __HVX__\n{_RELU_SOURCE.read_text()}")
    packages = {
        "hvx": qnnkit_relu_fp16.PACKAGE,
        "scalar": OpPackage("Scalar", kernels=[Kernel(qnnkit.ops.Relu, scalar, cost=Cost.FAST)]),
    }
    x, packets = np.arange(1 << 16, dtype=np.uint16).view(np.float16), {}
    for name, package in packages.items():
        with qnnkit.open_backend("htp", [package]) as backend:
            graph = backend.create_context(backend.create_device("hexagon-qemu")).create_graph(name)
            graph.output("y", graph.op("Relu", graph.input("x", x.shape, x.dtype)))
            graph.finalize()
            assert [step.kernel for step in graph.describe().steps] == [f"{package.name}::relu_f16"]
            graph.execute({"x": x})
            packets[name] = cast(EmulatedExecutable, graph._finalized().executable).caller.instruction_packets
    return packets


def on_android(path: Path, inputs: dict[str, np.ndarray]) -> dict[str, float]:
    """The worst output's signal-to-noise ratio against the host's."""
    with qnnkit.load(path) as here, qnnkit.load(path, device="android-qemu") as there:
        expected, start = here.run(inputs), time.perf_counter()
        actual, seconds = there.run(inputs), time.perf_counter() - start
    worst = min(sqnr(expected[name], actual[name]) for name in expected)
    return {"emulated_seconds": seconds, "decibels": float(worst)}


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    _kept = action()  # Freeing it is not part of the time.
    return time.perf_counter() - start


def main() -> None:
    from tools.benchmarks.models import fetch

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["load", "packets", "android"])
    parser.add_argument("model", nargs="?", default="resnet50")
    arguments = parser.parse_args()
    if arguments.what == "packets":
        packets = relu_packets()
        print(json.dumps({**packets, "ratio": packets["scalar"] / packets["hvx"]}))
    else:
        path, inputs = fetch(arguments.model)
        print(json.dumps(loading(path) if arguments.what == "load" else on_android(path, inputs)))


if __name__ == "__main__":
    main()
