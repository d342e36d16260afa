"""What is written compiles for chips without float16, in qnnkit and in ONNX Runtime, and the emulator agrees."""

import subprocess
import sys

import numpy as np
import pytest

import qnnkit
from plugins.accuracy.tests.models import run
from qnnkit.tooling import sqnr

from .networks import CASES, convolutional, transformer

pytest.importorskip("onnxruntime_qnn")

MIXED = {"scheme": "w8a8", "pins": {"scores": "w8a16", "down": "w8a16"}}
PROVIDER = """
import sys
import numpy as np, onnxruntime as ort, onnxruntime_qnn

ort.register_execution_provider_library("QNNExecutionProvider", onnxruntime_qnn.get_library_path())
devices = [device for device in ort.get_ep_devices() if device.ep_name == "QNNExecutionProvider"]
for path in sys.argv[1:]:
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    provider = {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), "soc_model": "57"}
    provider["offload_graph_io_quantization"] = "0"
    options.add_provider_for_devices(devices, provider)
    np.save(f"{path}.npy", ort.InferenceSession(path, options).run(None, dict(np.load(f"{path}.npz")))[0])
"""


@pytest.mark.parametrize(
    ("name", "soc", "options"),
    [
        *((name, "QCS6490", {"scheme": "w8a8"}) for name in CASES if name != "rms norm"),
        pytest.param("rms norm", "QCS6490", {"scheme": "w8a8"}, marks=pytest.mark.xfail(reason="it loses 2.8 dB")),
        ("rms norm", "QCS6490", {}),
        ("one tap", "QCS6490", {}),
        *((name, "QCM6690", {"scheme": scheme}) for name in [*CASES][:2] for scheme in ("w8a16", "w4a16")),
        ("transformer", "QCS6490", MIXED),
        ("transformer", "QCM6690", MIXED),
        ("transformer", "QCM6690", {"scheme": "w4a16", "block_size": 32}),
        ("convolutional", "QCS6490", {"scheme": "w8a8", "pins": {"depthwise": "w8a16", "swish": "w8a16"}}),
    ],
)
def test_the_emulator_is_within_2_db(name, soc, options, quantized):
    case = CASES[name]()
    report = quantized(case, 8, soc=soc, **options)
    with qnnkit.load(report.path, "qualcomm", soc=soc) as model:  # It refuses a float op for these chips.
        assert case.sqnr(model, 3, qnnkit.Model.run) > case.sqnr(report.path, 3) - 2


def test_a_split_swish_compiles_in_16_bits_and_meets_its_target(quantized):
    case = CASES["uneven swish"]()
    report = quantized(case, 32, soc="QCS6490", scheme="w8a8", min_sqnr=36)
    assert any("restored" in name and precision == "w8a16" for name, precision in report.layers.items())
    with qnnkit.load(report.path, "qualcomm", soc="QCS6490") as model:
        assert case.sqnr(model, 3, qnnkit.Model.run) > 36


def test_onnx_runtimes_qnn_provider_takes_every_node(quantized):
    bert, expected = transformer(dynamic=False), {}
    jobs = [
        (convolutional(), {"scheme": "w8a8"}),
        (bert, {}),
        (bert, MIXED),
        (bert, {"scheme": "w4a16", "block_size": 32}),
    ]
    for number, (case, options) in enumerate(jobs):
        path, sample = quantized(case, 8, f"{number}.onnx", **options).path, case.samples(1)[0]
        sample = {**sample, "mask": sample["mask"] * 0 + 1} if "mask" in sample else sample
        np.savez(f"{path}.npz", **sample)
        expected[path] = [*run(case.model, sample).values(), *run(path, sample).values()]
    done = subprocess.run([sys.executable, "-c", PROVIDER, *expected], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr[-3000:]
    for path, (exact, on_cpu) in expected.items():  # There a product of two 16-bit activations keeps under 40 dB.
        assert sqnr(exact, np.load(f"{path}.npy")) > min(sqnr(exact, on_cpu), 40) - 3, path.name
