"""Repairs a model by exact rescaling, and writes it only once it has proved itself."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from qnnkit import DType, TensorType
from qnnkit.extend import Catalog, Program, SourceModel
from qnnkit.tooling import Batch, Progress, decibels
from qnnkit_accuracy.diagnose.findings import OUTPUT_KINDS, RANGE_KINDS, UNFUSED_KINDS, Finding
from qnnkit_accuracy.graph.topology import Topology
from qnnkit_accuracy.measure.importing import CheckedModel, is_plain_onnx
from qnnkit_accuracy.measure.instrumented import widen
from qnnkit_accuracy.measure.segments import RunConfig
from qnnkit_accuracy.measure.statistics import compare
from qnnkit_accuracy.measure.survey import Run
from qnnkit_accuracy.repair.editor import NoRepairError
from qnnkit_accuracy.repair.rescaling import Rescaling
from qnnkit_accuracy.repair.storage import require_new_file, save, skeleton_of, with_functions_inlined
from qnnkit_accuracy.report.report import Repair, Report
from qnnkit_onnx.api import OnnxGraph, OnnxModel

__all__ = ["CheckResult", "repair", "require_new_file"]

_SAME_FUNCTION_DB = 100.0
_FROM_SMALL_VALUES = ("underflow", "nan", "unfused_nan", "unfused_accuracy")


@dataclass(frozen=True)
class CheckResult:
    """A model that has been checked."""

    source: object
    model: CheckedModel
    graph: OnnxGraph
    """With distinct names."""
    topology: Topology
    """Of that graph, flattened."""
    run: Run
    """Its nodes as they are written."""
    masked: frozenset[str]
    report: Report


Examine = Callable[[object, OnnxModel, str], CheckResult]
"""Checks a model, given its source, the same read, and a title."""


def repair(checked: CheckResult, path: Path, batches: Iterable[Batch], engine: RunConfig, examine: Examine) -> Repair:
    """Write a model that computes the same in float32 and passes in float16, or say why there is none."""
    if not isinstance(checked.model, OnnxModel) or not is_plain_onnx(checked.source):
        return Repair(None, "only an ONNX file or `ModelProto` can be rewritten. Export the model to ONNX.")
    original, skeleton = checked.model, skeleton_of(checked.source, checked.topology)
    if skeleton.functions:
        inlined = with_functions_inlined(skeleton, checked.topology)
        checked = examine(inlined, OnnxModel(inlined), path.name)
        skeleton = skeleton_of(inlined, checked.topology)

    def proved(proto: onnx.ModelProto, changes: tuple[str, ...]) -> Repair:
        sqnr, report = math.inf, replace(checked.report, model=path.name)
        if changes:
            model = OnnxModel(proto)
            with Progress("repairing"):
                sqnr = _agreement(original, model, batches, engine)
            if sqnr < _SAME_FUNCTION_DB:
                return Repair(None, f"the rescaled model differs from the original in float32 ({decibels(sqnr)}).")
            report = examine(proto, model, path.name).report
        if left := _uncured(checked.report, report, changed=bool(changes)):
            return Repair(None, f"rescaling leaves a {left.severity} at '{left.node}'. {left.message}")
        return Repair(path, "", changes, sqnr, report)

    lifts = any(finding.kind in _FROM_SMALL_VALUES for finding in checked.report.findings)
    facts = skeleton, checked.graph, checked.topology, checked.run, checked.masked
    best: tuple[Repair, onnx.ModelProto] | None = None
    for guards in (False, True):  # A guard against rows of zeros keeps a norm from fusing, so it comes second.
        try:
            proto, changes = Rescaling(*facts, lifts=lifts, guards=guards).model()
        except NoRepairError as error:
            return Repair(None, str(error))
        if best and proto == best[1]:
            break
        outcome = proved(proto, changes)
        if best is None or _merit(outcome) > _merit(best[0]):
            best = outcome, proto
        if all(_merit(outcome)):
            break
    assert best
    if best[0].path:
        save(best[1], path)
    return best[0]


def _merit(outcome: Repair) -> tuple[bool, bool]:
    """Whether it works, and whether it does so without fusing."""
    if not outcome.report:
        return False, False
    findings = outcome.report.findings
    return True, not any(finding.severity == "warning" and finding.kind in UNFUSED_KINDS for finding in findings)


def _uncured(before: Report, after: Report, *, changed: bool) -> Finding | None:
    """A model whose range is repaired is worth writing, even if it still lacks the precision that is demanded."""
    cured = changed and any(each.severity == "fault" and each.kind in RANGE_KINDS for each in before.findings)
    for each in after.findings:
        imprecise = cured and each.kind in OUTPUT_KINDS and each.value not in (None, -math.inf)
        untouched = not changed and each.severity == "warning" and each.kind in UNFUSED_KINDS
        if untouched or (each.severity == "fault" and each.kind != "chip" and not imprecise):
            return each
    return None


class _InFloat32(SourceModel):
    """A model's nodes as they are written, with float32 for any float16."""

    def __init__(self, model: OnnxModel) -> None:
        self.inputs = {
            name: each.with_dtype(DType.FLOAT32) if each.dtype is DType.FLOAT16 else each
            for name, each in model.inputs.items()
        }
        self._model = model

    def build(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> Program:
        declared = {name: each.with_dtype(self._model.inputs[name].dtype) for name, each in inputs.items()}
        program = self._model.translate(catalog, declared, fuse=False).program
        widen(program)
        return program


def _agreement(original: OnnxModel, repaired: OnnxModel, batches: Iterable[Batch], engine: RunConfig) -> float:
    """The worst SQNR of any output and sample, in float32. Nothing is fused, so that both round alike."""
    engine, worst = replace(engine, float16=False), math.inf
    with engine.load(_InFloat32(original)) as before, engine.load(_InFloat32(repaired)) as after:
        for batch in batches:
            expected, actual = before.run(batch.inputs), after.run(batch.inputs)
            for name, array in expected.items():
                agreement = compare(array, actual[name])
                worst = min(worst, -math.inf if agreement.mismatches else agreement.sqnr)
    return worst
