"""What `qnnkit export` writes runs under ONNX Runtime's QNN provider, as the lines that it prints say."""

import json
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import softsign

import qnnkit
import qnnkit_relu_fp16
from plugins.qualcomm.tests import sample_package
from qnnkit import Input, OpDef, OpPackage
from qnnkit_cli import package_libraries
from qnnkit_cli.package_export import export_package, read_examples
from qnnkit_pytest import PackageConformance
from qnnkit_qualcomm import compile_model
from qnnkit_qualcomm.packages.instructions import registration
from qnnkit_qualcomm.packages.libraries import HOST

pytest.importorskip("onnxruntime_qnn")

# In a process of its own, since the library keeps a package's first kernels.
CLIENT = """
import json, pathlib, sys
import numpy as np, onnxruntime as ort, onnxruntime_qnn

ort.register_execution_provider_library("QNNExecutionProvider", onnxruntime_qnn.get_library_path())
devices = [device for device in ort.get_ep_devices() if device.ep_name == "QNNExecutionProvider"]
for case in map(pathlib.Path, sys.argv[2:]):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    provider = {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), "soc_model": "57", "op_packages": sys.argv[1]}
    options.add_provider_for_devices(devices, provider)
    described = json.loads((case / "case.json").read_text())
    feeds, expected = (
        {
            name: np.fromfile(case / x["file"], "f4" if "FLOAT" in x["dataType"] else "i4").reshape(x["dimensions"])
            for name, x in described[side].items()
        }
        for side in ("inputs", "outputs")
    )
    results = ort.InferenceSession(case / "model.onnx", options).run(list(expected), feeds)
    for result, wanted in zip(results, expected.values()):
        np.testing.assert_allclose(result, wanted, rtol=2e-3, atol=2e-3, err_msg=str(case))
"""


@pytest.mark.parametrize(
    "package",
    [softsign.PACKAGE, qnnkit_relu_fp16.PACKAGE, sample_package.PACKAGE],
    ids=lambda package: package.name,
)
def test_each_case_runs_under_onnx_runtime(package, tmp_path, monkeypatch):
    monkeypatch.setattr(package_libraries, "targets", lambda: [HOST])
    written = export_package(package, tmp_path)
    lines = registration(package, str(next(path for path in written if path.suffix == ".so")))
    folders = [tmp_path / op.op_name for op in package.ops if op is not sample_package.Halve]
    # The last case of each has infinities, which the library's casts do not keep.
    cases = [folder / f"case_{n}" for folder in folders for n in range(min(3, len(list(folder.iterdir())) - 1))]
    assert len(cases) >= 2 * len(folders)
    environment = os.environ | {"ORT_QNN_CUSTOM_OP_DOMAINS": lines["ORT_QNN_CUSTOM_OP_DOMAINS"]}
    subprocess.run([sys.executable, "-c", CLIENT, lines["onnxruntime"], *cases], env=environment, check=True)


COMPILED_CLIENT = """
import sys
import numpy as np, onnxruntime as ort, onnxruntime_qnn

ort.register_execution_provider_library("QNNExecutionProvider", onnxruntime_qnn.get_library_path())
options = ort.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
provider = {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), "soc_model": "57", "op_packages": sys.argv[2]}
options.add_provider_for_devices([x for x in ort.get_ep_devices() if x.ep_name == "QNNExecutionProvider"], provider)
x = np.float32([-2, -1, 0, 0.5, 1, 1.5, 2, 3])
np.testing.assert_allclose(ort.InferenceSession(sys.argv[1], options).run(None, {"x": x})[0], x.clip(0, 1.5), atol=1e-3)
"""


def test_an_ep_context_model_with_kernels_runs_with_the_exported_library(tmp_path, monkeypatch):
    monkeypatch.setattr(package_libraries, "targets", lambda: [HOST])
    package = qnnkit_relu_fp16.PACKAGE
    library = next(path for path in export_package(package, tmp_path) if path.suffix == ".so")
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20, "ReluFp16": 1]>
        net (float[8] x) => (float[8] y) { y = ReluFp16.ReluX<x_val = 1.5>(x) }""")
    path = tmp_path / "app.onnx"
    compilation = compile_model(model, path, op_packages=[package], options={"prefer_kernels": True})
    assert compilation.graphs["model"].description.libraries == (library.name,)
    lines = registration(package, str(library))
    subprocess.run([sys.executable, "-c", COMPILED_CLIENT, path, lines["onnxruntime"]], check=True)


@qnnkit.op("Wide::Contract")
class Contract(OpDef):
    a = Input(shape=("m", "k"))
    b = Input(shape=("k", "n", "p", "q"))

    def infer(self):
        return self.a.type.with_shape((self.a.shape[0], *self.b.shape[1:]))


WIDE = OpPackage(
    "Wide",
    [Contract],
    [qnnkit.reference(Contract)(lambda a, b: (a @ b.reshape(len(b), -1)).reshape(len(a), *b.shape[1:]))],
)


def test_an_op_with_many_named_sizes_gets_small_cases(tmp_path):
    type("Suite", (PackageConformance,), {"package": WIDE})().test_op(Contract)
    assert 0 < sum(path.stat().st_size for path in export_package(WIDE, tmp_path)) < 1 << 20


def test_the_authors_examples_become_the_cases(tmp_path):
    (tests := tmp_path / "test_wide.py").write_text(
        "from qnnkit_pytest import Example, PackageConformance, real\n"
        "class TestWide(PackageConformance):\n"
        "    examples = [Example('Wide::Contract', real(2, 3), real(3, 4, 5, 6))]\n"
    )
    (case,) = (path for path in export_package(WIDE, tmp_path, read_examples(tests)) if path.name == "case.json")
    assert json.loads(Path(case).read_text())["outputs"]["out0"]["dimensions"] == [2, 4, 5, 6]
