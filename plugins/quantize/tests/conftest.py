from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from qnnkit_cli import main
from qnnkit_quantize import quantize


@pytest.fixture
def quantized(tmp_path):
    """Quantizes a case on its own samples, and gives the report."""

    def run(case, samples=16, name="out.onnx", **options):
        return quantize(case.model, case.samples(samples), tmp_path / name, **{"threads": 1, **options})

    return run


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Saves a case's model and samples in an empty folder, and runs `qnnkit quantize` there."""
    monkeypatch.chdir(tmp_path)

    def run(case, *words, samples=8):
        onnx.save(case.model, "model.onnx")
        (tmp_path / "samples").mkdir(exist_ok=True)
        for number, sample in enumerate(case.samples(samples)):
            np.savez(f"samples/{number}.npz", **sample)
        status = main(["quantize", "model.onnx", *["--inputs", "samples"] * bool(samples), *map(str, words)])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run
