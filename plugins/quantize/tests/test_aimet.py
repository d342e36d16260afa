"""Encodings files, against what AIMET wrote and computed for a small model: see aimet/generate.py."""

import json
from pathlib import Path

import numpy as np
import pytest

from plugins.accuracy.tests.models import run
from qnnkit import QnnError
from qnnkit.tooling import sqnr
from qnnkit_quantize import quantize

from .networks import convolutional, transformer

FOLDER = Path(__file__).parent / "aimet"
RESULTS = dict(np.load(FOLDER / "results.npz"))
SAMPLES = [{"x": x} for x in RESULTS["x"]]


def apply(path, tmp_path, **options):
    return quantize(FOLDER / "model.onnx", SAMPLES, tmp_path / "out.onnx", from_encodings=path, threads=1, **options)


def edited(name, edit, tmp_path):
    content = json.loads((FOLDER / f"{name}.encodings").read_bytes())
    edit(content)
    (tmp_path / "edited.encodings").write_text(json.dumps(content), "utf-8-sig")
    return tmp_path / "edited.encodings"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.encodings")), ids=lambda path: path.stem)
def test_a_file_of_any_version_gives_aimets_results(path, tmp_path):
    report, kind = apply(path, tmp_path), path.stem.partition("-")[0]
    actual, exact = (np.stack([run(model, x)["y"] for x in SAMPLES]) for model in (report.path, FOLDER / "model.onnx"))
    # AIMET leaves biases in float, which now and then tips a rounding.
    assert sqnr(RESULTS[kind], actual) > sqnr(RESULTS[kind], exact) + (6 if kind == "w8a8" else 40)
    assert "float16" not in report.layers.values()


@pytest.mark.parametrize("kind", ["w8a8", "lpbq", "blocks"])
def test_what_is_written_has_the_entries_that_aimet_writes(kind, tmp_path):
    apply(FOLDER / f"{kind}-2.0.0.encodings", tmp_path, encodings=tmp_path / "ours")
    theirs, ours = (json.loads(path.read_bytes()) for path in (FOLDER / f"{kind}-1.0.0.encodings", tmp_path / "ours"))
    assert ours["version"] == theirs["version"]
    for key in ("activation_encodings", "param_encodings"):
        by_name = {entry["name"].removesuffix("_rounded"): entry for entry in ours[key]}
        for entry in theirs[key]:
            symmetric = entry["is_sym"] or entry["offset"] == [-128]  # Then both mean the same.
            expected = entry | {"scale": pytest.approx(entry["scale"], rel=1e-7), "is_sym": symmetric}
            assert by_name[entry["name"]] | {"name": entry["name"]} == expected


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (convolutional, {"scheme": "w8a8", "pins": {"depthwise": "w8a16", "stem": "float16"}}),
        (transformer, {"scheme": "w4a16", "block_size": 32, "soc": "SM8450"}),
    ],
)
def test_the_written_pair_describes_the_written_model(case, options, quantized, tmp_path):
    case = case()
    first = quantized(case, encodings=tmp_path / "m.encodings", **options)
    second = quantize(
        tmp_path / "m.encodings.onnx", case.samples(2), tmp_path / "again.onnx", from_encodings=tmp_path / "m.encodings"
    )
    assert second.layers == first.layers
    assert all(sqnr(*run(first.path, x).values(), *run(second.path, x).values()) > 80 for x in case.samples(2))


def test_a_float_entry_stays_float(tmp_path):
    def edit(content):
        content["activation_encodings"]["y"] = content["param_encodings"]["head"] = [{"dtype": "float", "bitwidth": 16}]

    assert apply(edited("w8a8-0.6.1", edit, tmp_path), tmp_path).layers["gemm"] == "float16"


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda content: content.update(version="3.0.0"), "its version is 3.0.0"),
        (lambda content: content.pop("param_encodings"), "lacks the key 'param_encodings'"),
        (lambda content: content["param_encodings"][0].update(name="other"), "no tensor 'other'"),
        (lambda content: content["param_encodings"][0].update(scale=[1, 2, 3]), "3 scales do not fit"),
        (lambda content: content["param_encodings"][0].update(scale=[0]), "not a positive number"),
        (lambda content: content["activation_encodings"][0].update(bw=4), "8 or 16 bits"),
        (lambda content: content.update(param_encodings=7), "not an encodings file"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(edit, words, tmp_path):
    with pytest.raises(QnnError, match=words):
        apply(edited("w8a8-1.0.0", edit, tmp_path), tmp_path)
