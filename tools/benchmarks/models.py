"""The public models that the benchmarks run, and the cache outside the tree that they are exported into."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tools import pinned

Arrays = dict[str, NDArray[Any]]

ROOT = Path(__file__).absolute().parents[2]
REPAIR = "qnnkit check --fix"
SCHEMES = {"w8a8": "QUInt8", "w8a16": "QUInt16"}
"""The recipes of ONNX Runtime's quantizer for QNN, and their activations' types."""


@dataclass(frozen=True)
class Model:
    recipe: str  # A function of export.py, REPAIR, or one of SCHEMES.
    source: str  # The name on Hugging Face; if untrained, the architecture's; else the original's name here.
    summary: str


MODELS = {
    "resnet50": Model("classifier", "microsoft/resnet-50", "1×3×224×224"),
    "minilm": Model("published", "Xenova/all-MiniLM-L6-v2", "1×128, padded; symbolic sizes"),
    "distilgpt2": Model("decoder", "distilbert/distilgpt2", "1×8, no cache"),
    "flan-t5-small": Model("t5_encoder", "google/flan-t5-small", "encoder, 1×64; overflows float16"),
    "flan-t5-small-repaired": Model(REPAIR, "flan-t5-small", "encoder, 1×64; rescaled to fit float16"),
    "vit-base": Model("vision_transformer", "google/vit-base-patch16-224", "1×3×224×224"),
    "mobilenet-v2": Model("untrained_classifier", "mobilenet_v2", "1×3×224×224; random weights"),
    "efficientnet-b0": Model("untrained_classifier", "efficientnet", "1×3×224×224; random weights"),
    "regnet-y-4gf": Model("untrained_classifier", "regnet", "1×3×224×224; random weights"),
    "convnext-tiny": Model("untrained_classifier", "convnext", "1×3×224×224; random weights"),
    "swin-tiny": Model("untrained_classifier", "swin", "1×3×224×224; random weights"),
    "llama": Model("untrained_decoder", "llama", "6 layers of 576, 1×1024; random weights"),
    "detr": Model("detector", "facebook/detr-resnet-50", "1×3×480×480"),
    "whisper-tiny": Model("speech_encoder", "openai/whisper-tiny", "encoder, 1×80×3000"),
    "distilgpt2-cache": Model("decoder_with_cache", "distilbert/distilgpt2", "1 token after 32; symbolic sizes"),
    "resnet50-qdq": Model("quantized_classifier", "microsoft/resnet-50", "8-bit QDQ; judge it against resnet50"),
    "mobilenet-v3": Model("mobilenet", "timm/mobilenetv3_large_100.ra_in1k", "1×3×224×224"),
    "resnet50-w8a8": Model("w8a8", "resnet50", "QDQ for QNN"),
    "resnet50-w8a16": Model("w8a16", "resnet50", "QDQ for QNN"),
    "mobilenet-v3-w8a8": Model("w8a8", "mobilenet-v3", "QDQ for QNN"),
    "mobilenet-v3-w8a16": Model("w8a16", "mobilenet-v3", "QDQ for QNN"),
    "vit-base-w8a8": Model("w8a8", "vit-base", "QDQ for QNN"),
    "bert-base": Model("text_encoder", "google-bert/bert-base-uncased", "1×384, padded"),
    "flan-t5-base": Model("t5_encoder", "google/flan-t5-base", "encoder, 1×64; overflows float16"),
    "flan-t5-base-repaired": Model(REPAIR, "flan-t5-base", "encoder, 1×64; rescaled to fit float16"),
}
HEADLINE = (
    *("resnet50", "mobilenet-v3", "vit-base", "detr", "whisper-tiny"),
    *("minilm", "bert-base", "flan-t5-small-repaired", "distilgpt2", "distilgpt2-cache"),
)
"""The pretrained float models."""


def fetch(name: str) -> tuple[Path, Arrays]:
    """A model's ONNX file and its inputs. The first call downloads and exports it."""
    folder = pinned.cache_folder() / "models" / name
    if not folder.exists():
        _export(name, folder)
    with np.load(folder / "inputs.npz") as inputs:
        return folder / "model.onnx", dict(inputs)


def export_python() -> Path:
    """An interpreter with pyproject.toml's `export` group."""
    return Path(os.environ.get("QNNKIT_EXPORT_PYTHON") or _export_environment() / "bin/python")


def _export(name: str, folder: Path) -> None:
    print(f"Exporting {name} into {folder}", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        unfinished = Path(scratch, name)
        unfinished.mkdir()
        if MODELS[name].recipe == REPAIR:
            _repair(MODELS[name].source, unfinished)
        elif MODELS[name].recipe in SCHEMES:
            _quantize(MODELS[name].source, SCHEMES[MODELS[name].recipe], unfinished)
        else:
            command: list[str | Path] = [export_python(), "-m", "tools.benchmarks.export", name, unfinished]
            if subprocess.call(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, stdout=sys.stderr):
                sys.exit(f"Could not export {name}: see the messages above.")
        unfinished.rename(folder)


def _repair(original: str, folder: Path) -> None:
    from qnnkit_accuracy import check  # The environment that exports has no qnnkit, and imports this module too.

    path, inputs = fetch(original)
    report = check(path, inputs, fix=folder / "model.onnx")
    if not (report.repair and report.repair.path):
        sys.exit(str(report))
    shutil.copy(path.with_name("inputs.npz"), folder)


def _quantize(original: str, activations: str, folder: Path) -> None:
    """Per channel, calibrated on the model's own picture, mirrored and shifted."""
    from onnxruntime import quantization
    from onnxruntime.quantization.execution_providers import qnn

    path, inputs = fetch(original)

    class Pictures(quantization.CalibrationDataReader):  # type: ignore[misc]
        remaining = (
            {name: np.roll(picture[..., ::direction], shift, -1) for name, picture in inputs.items()}
            for direction in (1, -1)
            for shift in (0, 50)
        )

        def get_next(self) -> Arrays | None:
            return next(self.remaining, None)

    types = {"activation_type": quantization.QuantType[activations], "weight_type": quantization.QuantType.QInt8}
    config = qnn.get_qnn_qdq_config(path, Pictures(), per_channel=True, **types)
    quantization.quantize(path, folder / "model.onnx", config)
    shutil.copy(path.with_name("inputs.npz"), folder)


def _export_environment() -> Path:
    """PyTorch is large and only exporting needs it, so it gets an environment of its own, outside the lock."""
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["export"]

    def install(folder: Path) -> None:
        command = [*pinned.pip(pinned.empty_environment(folder)), "install", "--quiet", *packages]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": ""}, stdout=sys.stderr)

    return pinned.cached("export", f"{sys.version} {packages}", install)
