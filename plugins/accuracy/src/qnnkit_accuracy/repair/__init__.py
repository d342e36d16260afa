"""Repairs a model by exact rescaling, and writes it only once it has proved itself."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from qnnkit import Array, DType, TensorType
from qnnkit.extend import Catalog, Program, SourceModel, listed
from qnnkit.probing import RunConfig, widen_float16
from qnnkit.tooling import Batch, Progress, decibels, usage_error
from qnnkit_accuracy.diagnose.findings import OUTPUT_KINDS, RANGE_KINDS, UNFUSED_KINDS, Finding
from qnnkit_accuracy.graph.topology import Topology
from qnnkit_accuracy.measure.importing import CheckedModel
from qnnkit_accuracy.measure.statistics import compare
from qnnkit_accuracy.measure.survey import Run
from qnnkit_accuracy.report.report import Repair, Report
from qnnkit_onnx.api import OnnxGraph, OnnxModel

__all__ = ["CheckResult", "repair"]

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
    if not isinstance(checked.model, OnnxModel):
        return Repair(None, "only an ONNX or PyTorch model can be rewritten. Export the model to ONNX.")
    from qnnkit_accuracy.repair.rescaling import Rescaling  # These load onnx-ir, which a plain check does not need.
    from qnnkit_accuracy.repair.versions import NoRepairError
    from qnnkit_onnx.edit import Editor, save, with_functions_inlined

    original = checked.model
    if (editable := with_functions_inlined(original)) is not original:
        checked = examine(editable.proto, editable, path.name)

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
    facts = checked.graph, checked.topology, checked.run, checked.masked
    best: tuple[Repair, onnx.ModelProto] | None = None
    for guards in (False, True):  # A guard against rows of zeros keeps a norm from fusing, so it comes second.
        try:
            proto, changes = Rescaling(Editor(editable, checked.graph), *facts, lifts=lifts, guards=guards).model()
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
    cured = changed and any(finding.severity == "fault" and finding.kind in RANGE_KINDS for finding in before.findings)
    for finding in after.findings:
        imprecise = cured and finding.kind in OUTPUT_KINDS and finding.value not in (None, -math.inf)
        untouched = not changed and finding.severity == "warning" and finding.kind in UNFUSED_KINDS
        if untouched or (finding.severity == "fault" and finding.kind != "chip" and not imprecise):
            return finding
    return None


class _InFloat32(SourceModel):
    """A model's nodes as they are written, with float32 for any float16."""

    def __init__(self, model: OnnxModel) -> None:
        self.inputs = {
            name: declared.with_dtype(DType.FLOAT32) if declared.dtype is DType.FLOAT16 else declared
            for name, declared in model.inputs.items()
        }
        self._model = model

    def build(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> Program:
        declared = {name: each.with_dtype(self._model.inputs[name].dtype) for name, each in inputs.items()}
        program = self._model.translate(catalog, declared, fuse=False).program
        widen_float16(program)
        return program

    def with_constants(self, values: Mapping[str, Array]) -> SourceModel:
        raise usage_error(
            f"this model cannot be repaired as it is: the value of input {listed(values)} decides its graph.",
            "fix it with `constants=` (on the command line, --constant NAME=VALUE).",
            "a repair would be proved only for the samples' values.",
        )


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
