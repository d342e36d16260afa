import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from qnnkit_cli import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Saves a model and its sample in an empty folder, and runs `qnnkit check` there."""
    monkeypatch.chdir(tmp_path)

    def run(model, sample, *words):
        onnx.save(model, "model.onnx")
        if sample is not None:
            np.savez("sample.npz", **sample)
        status = main(["check", "model.onnx", *["--inputs", "sample.npz"] * (sample is not None), *map(str, words)])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, json=json.loads(out) if "--json" in words else None)

    return run
