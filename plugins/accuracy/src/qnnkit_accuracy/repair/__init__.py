"""Repairs a model by exact rescaling, and writes it only once it has proved itself."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from qnnkit import TensorType
from qnnkit.catalog import Catalog
from qnnkit.importers import SourceModel
from qnnkit.ir import Program
from qnnkit.tooling import Batch, Progress
from qnnkit_accuracy.findings import decibels
from qnnkit_accuracy.measuring import opened
from qnnkit_accuracy.repair.rescaling import NoRepairError, Rescaling
from qnnkit_accuracy.repair.storage import require_new_file, save, skeleton_of
from qnnkit_accuracy.report import Repair, Report
from qnnkit_accuracy.segments import Engine
from qnnkit_accuracy.statistics import compare
from qnnkit_accuracy.survey import Run
from qnnkit_accuracy.topology import Topology
from qnnkit_onnx.model import OnnxModel

__all__ = ["Patient", "repair", "require_new_file"]

_SAME_FUNCTION_DB = 100.0


@dataclass(frozen=True)
class Patient:
    """A model that has been checked."""

    source: object
    model: OnnxModel
    topology: Topology
    run: Run
    """Its nodes as they are written."""
    masked: frozenset[str]
    report: Report


Examine = Callable[[object, OnnxModel, str], Patient]
"""Checks a model, given its source, the same read, and a title."""


def repair(patient: Patient, path: Path, batches: Iterable[Batch], engine: Engine, examine: Examine) -> Repair:
    """Write a model that computes the same in float32 and passes in float16, or say why there is none."""
    skeleton, reason = skeleton_of(patient.source, patient.topology), ""
    lifts = any(each.kind in ("underflow", "nan", "unfused_nan") for each in patient.report.findings)
    # Clamping a mask changes a row that is masked throughout. If the samples have one, the masks stay.
    for clamps in (True, False) if patient.masked else (True,):
        try:
            with Progress("repairing"):
                rescaling = Rescaling(
                    skeleton, patient.topology, patient.run, patient.masked, clamps=clamps, lifts=lifts
                )
                proto, changes = rescaling.model(), tuple(rescaling.changes())
                model = opened(proto)
                sqnr = _agreement(patient.model, model, batches, engine) if changes else math.inf
        except NoRepairError as error:
            return Repair(None, str(error))
        if sqnr < _SAME_FUNCTION_DB:
            reason = f"the rescaled model differs from the original in float32 ({decibels(sqnr)})."
            continue
        report = examine(proto, model, path.name).report if changes else patient.report
        if fault := next((each for each in report.findings if each.severity == "fault" and each.kind != "chip"), None):
            return Repair(None, f"rescaling leaves a fault at '{fault.node}'. {fault.message}")
        save(proto, path)
        return Repair(path, "", changes, sqnr, report)
    return Repair(None, reason)


class _AsWritten(SourceModel):
    def __init__(self, model: OnnxModel) -> None:
        self.inputs = model.inputs
        self._model = model

    def build(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> Program:
        return self._model.translate(catalog, inputs, fuse=False).program


def _agreement(original: OnnxModel, repaired: OnnxModel, batches: Iterable[Batch], engine: Engine) -> float:
    """The worst SQNR of any output and sample, in float32. Nothing is fused, so that both round alike."""
    engine, worst = replace(engine, float16=False), math.inf
    with engine.load(_AsWritten(original)) as before, engine.load(_AsWritten(repaired)) as after:
        for batch in batches:
            expected, actual = before.run(batch.inputs), after.run(batch.inputs)
            worst = min([worst, *(compare(array, actual[name]).sqnr for name, array in expected.items())])
    return worst
