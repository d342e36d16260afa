"""Runs public models through ONNX Runtime's QNN provider on the published htp library, beside a direct run.

python -m tools.benchmarks.provider resnet50 minilm distilgpt2
"""

import argparse
from pathlib import Path
from typing import Any

import onnxruntime
import onnxruntime_qnn

import qnnkit
from qnnkit.tooling import sqnr
from tools.benchmarks.models import MODELS, Arrays, fetch
from tools.benchmarks.timing import median_milliseconds


def open_through_provider(path: Path, plain: Any, inputs: Arrays) -> Any:
    """A session that may run nothing on ONNX Runtime's own CPU kernels. Its provider needs fixed sizes."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    for declared in plain.get_inputs():
        for symbol, size in zip(declared.shape, inputs[declared.name].shape, strict=True):
            if isinstance(symbol, str):
                options.add_free_dimension_override_by_name(symbol, size)
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == onnxruntime_qnn.EP_NAME]
    options.add_provider_for_devices(devices, {"backend_path": qnnkit.library_path("htp")})
    return onnxruntime.InferenceSession(path, options, enable_fallback=False)


def measure(name: str, seconds: float) -> str:
    path, inputs = fetch(name)
    plain = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    session, model = open_through_provider(path, plain, inputs), qnnkit.load(path)
    worst = min(map(sqnr, plain.run(None, inputs), session.run(None, inputs)))
    through, direct = median_milliseconds([lambda: session.run(None, inputs), lambda: model.run(inputs)], seconds)
    return f"{name:18}{through:14.2f}{direct:12.2f}{through / direct:8.2f}{worst:10.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="provider", description=__doc__)
    parser.add_argument("models", nargs="+", choices=MODELS, metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--seconds", type=float, default=3, help="to time each way for; default: %(default)s")
    arguments = parser.parse_args()
    onnxruntime.register_execution_provider_library(onnxruntime_qnn.EP_NAME, onnxruntime_qnn.get_library_path())
    print(f"{'model':18}{'provider ms':>14}{'direct ms':>12}{'ratio':>8}{'SQNR dB':>10}")
    for name in arguments.models:
        print(measure(name, arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
