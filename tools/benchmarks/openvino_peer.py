"""OpenVINO's CPU plugin, in float32 and tuned for latency."""

import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from tools import pinned
from tools.benchmarks.models import Arrays

VERSION = "2026.5.1"


@cache
def _core() -> Any:
    def install(folder: Path) -> None:
        # Without its dependencies: it needs only numpy, and the other one sends telemetry.
        command = [*pinned.pip(), "install", "--quiet", "--no-deps", f"--target={folder}", f"openvino=={VERSION}"]
        subprocess.run(command, check=True, stdout=sys.stderr)

    sys.path.append(str(pinned.cached("openvino", f"{sys.version} {VERSION}", install)))
    import openvino

    return openvino.Core()


def openvino_run(path: Path, inputs: Arrays, threads: int) -> Callable[[], object]:
    """One inference. The model is compiled for these very shapes, and the arrays are not copied."""
    model = _core().read_model(path)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = _core().compile_model(model, "CPU", settings).create_infer_request()
    return partial(request.infer, inputs, share_inputs=True, share_outputs=True)
