"""docs/c-example/relu.c: one binary, on qnnkit's libraries and on the vendor's."""

import os
import subprocess
from pathlib import Path

import pytest

import qnnkit
from core.tests.compiler import build
from qnnkit_qualcomm.locate import find_library

EXAMPLE = Path(__file__).parent.parent / "docs/c-example"


@pytest.fixture(scope="module")
def relu(tmp_path_factory):
    if "TEST_SRCDIR" in os.environ:  # Bazel has built it.
        return EXAMPLE / "relu"
    return build(tmp_path_factory.mktemp("example") / "relu", EXAMPLE / "relu.c")


@pytest.mark.parametrize("backend", ["cpu", "htp", "qualcomm"])
def test_it_runs_with_no_environment(relu, backend):
    if backend == "qualcomm":
        pytest.importorskip("onnxruntime_qnn")
    library = find_library() if backend == "qualcomm" else qnnkit.library_path(backend)
    result = subprocess.run([relu, library], env={}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-1] == "0 0 0.5 2"


def test_another_pythons_variables_do_no_harm(relu):
    environment = {"PYTHONHOME": "/no/such/python", "PYTHONPATH": "/no/such/modules"}
    result = subprocess.run([relu, qnnkit.library_path("cpu")], env=environment, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("0 0 0.5 2\n", "")
