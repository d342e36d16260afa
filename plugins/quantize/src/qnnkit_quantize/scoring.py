"""Compares a quantized model's outputs with the float model's, on the samples that were held out."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from qnnkit import Array
from qnnkit.probing import RunConfig
from qnnkit.tooling import Batch, sqnr_of_energies
from qnnkit_onnx.api import OnnxModel
from qnnkit_quantize.calibration.padding import Padding, unpadded

_CLASS_SCORES = re.compile("logit|prob|score|class|pred", re.IGNORECASE)
_STANDARD_ERRORS = 3.0  # The samples are few, and a search keeps the plan that they happen to flatter.


@dataclass(frozen=True)
class Score:
    """By output."""

    sqnr: dict[str, float]
    """Of the samples pooled."""
    assured: dict[str, float]
    """That less what other samples might lose, judging by how much these differ."""
    top1: dict[str, float]
    """For class scores, the share of rows with the same winner. For integers, the share that are equal."""

    @property
    def worst(self) -> float:
        return min(self.sqnr.values(), default=math.inf)


class Judge:
    """Holds the float model's outputs. Padded positions do not count."""

    def __init__(self, model: OnnxModel, batches: Iterable[Batch], padding: Padding | None, config: RunConfig) -> None:
        self.samples = [batch.inputs for batch in batches]
        self.expected: list[Mapping[str, Array]] = []
        self.counted: list[dict[str, Array | None]] = []
        self._config = replace(config, float16=True)
        with config.load(model) as loaded:
            for sample in self.samples:
                outputs = loaded.run(sample)
                other = loaded.run(repadded) if padding and (repadded := padding.repadded(sample)) else {}
                self.expected.append(outputs)
                self.counted.append({name: unpadded(array, other.get(name)) for name, array in outputs.items()})
        last_ops = {name: node.op_type for node in model.graph.nodes for name in node.outputs}
        self._class_scores = {
            name
            for name, array in self.expected[0].items()
            if array.ndim in (2, 3) and array.shape[-1] > 1
            if _CLASS_SCORES.search(name) or (array.ndim == 2 and last_ops.get(name) in ("Gemm", "Softmax"))
        }

    def score(self, quantized: OnnxModel) -> Score:
        """Run a model as a chip would: float layers in float16."""
        with self._config.load(quantized) as loaded:
            results = [loaded.run(sample) for sample in self.samples]
        score = Score({}, {}, {})
        for name, first in self.expected[0].items():
            runs = [
                (expected[name], actual[name], counted[name])
                for expected, actual, counted in zip(self.expected, results, self.counted, strict=True)
            ]
            if first.dtype.kind == "f":
                signals, noises = np.array([_energies(*run) for run in runs]).T
                score.sqnr[name] = sqnr_of_energies(signals.sum(), noises.sum())
                score.assured[name] = sqnr_of_energies(signals.sum(), noises.sum() + _uncertainty(signals, noises))
            if first.dtype.kind != "f" or name in self._class_scores:
                agreeing = np.concatenate([_agreement(*run) for run in runs])
                score.top1[name] = float(agreeing.mean()) if agreeing.size else 1.0
        return score


def _energies(expected: Array, actual: Array, counted: Array | None) -> tuple[float, float]:
    kept = np.isfinite(expected) if counted is None else counted & np.isfinite(expected)
    signal = expected[kept].astype(np.float64)
    noise = np.square(signal - actual[kept]).sum() if actual.shape == expected.shape else math.inf
    return float(np.square(signal).sum()), float(noise)


def _uncertainty(signals: Array, noises: Array) -> float:
    """Of the pooled noise, for the same pooled signal."""
    if len(noises) < 2 or not signals.sum() or not np.isfinite(noises).all():
        return 0.0
    residuals = noises - signals * noises.sum() / signals.sum()
    return _STANDARD_ERRORS * float(residuals.std(ddof=1)) * math.sqrt(len(noises))


def _agreement(expected: Array, actual: Array, counted: Array | None) -> Array:
    if actual.shape != expected.shape:
        return np.zeros(1, bool)
    if expected.dtype.kind == "f":
        expected, actual = expected.argmax(-1), actual.argmax(-1)
        counted = None if counted is None else np.asarray(counted.all(-1))
    return np.ravel((expected == actual)[... if counted is None else counted])
