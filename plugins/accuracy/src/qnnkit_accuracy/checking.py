"""`check`: the samples, the sweep, the diagnosis and the repair, put together."""

import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from qnnkit import OpPackage, Plugins
from qnnkit.extend import Shapes, files, overwrites, suggest, with_shapes
from qnnkit.probing import RunConfig, make_up_sample, sweep
from qnnkit.targets import find_chip
from qnnkit.tooling import (
    Batch,
    FileFormat,
    counted,
    decibels,
    named_constants,
    named_shapes,
    read_samples,
    usage_error,
)
from qnnkit_accuracy.diagnose.diagnosis import Demands, Diagnosis
from qnnkit_accuracy.diagnose.findings import KINDS, RANGE_KINDS, SEVERITIES, Finding
from qnnkit_accuracy.diagnose.shipping import Shipping
from qnnkit_accuracy.graph.nesting import flattened, with_distinct_names
from qnnkit_accuracy.graph.topology import Topology
from qnnkit_accuracy.measure import samples
from qnnkit_accuracy.measure.costs import combined, quantization_costs
from qnnkit_accuracy.measure.dumps import HOW_TO_DUMP, find_dump, result_folder
from qnnkit_accuracy.measure.importing import CheckedModel, opened, with_fixed_inputs
from qnnkit_accuracy.measure.masks import Masks, find_masks
from qnnkit_accuracy.measure.measuring import Job, measure
from qnnkit_accuracy.measure.quantization import require_same_edges
from qnnkit_accuracy.measure.statistics import Agreement
from qnnkit_accuracy.measure.survey import Statistics
from qnnkit_accuracy.repair import CheckResult, repair
from qnnkit_accuracy.report.report import Report, layers_of

log = logging.getLogger(__name__)


@overwrites.guarding()
def check(
    source: object,
    inputs: object = None,
    *,
    shapes: Shapes | None = None,
    constants: Mapping[str, object] | None = None,
    min_sqnr: float = 30.0,
    strict: bool = False,
    allow: Iterable[str] = (),
    fix: files.PathLike | None = None,
    html: files.PathLike | None = None,
    against: files.PathLike | None = None,
    reference: object = None,
    backend: str = "htp",
    soc: str | None = None,
    options: Mapping[str, object] | None = None,
    op_packages: Iterable[str | OpPackage] = (),
    threads: int | None = None,
    executor: Executor | None = None,
    file_format: FileFormat | None = None,
    plugins: Plugins | None = None,
) -> Report:
    """Run a model, as `load` takes one, in float32 and in float16, and compare every tensor.

    `inputs` is a dict of arrays, an iterable of such dicts, or paths: .npz files, a folder of them, or an input list.
    Without it a sample is made up. `executor` shares the samples out, and `plugins` is as for `load`.
    The other arguments are the command's flags.
    """
    if not isinstance(min_sqnr, int | float) or math.isnan(min_sqnr):
        raise usage_error(f"{min_sqnr!r} is not an SQNR.", "give a number of decibels, such as 30.")
    if against is not None and (inputs is None or backend != "htp"):
        summary = "a dump needs the inputs that the device ran on, and takes the place of another backend."
        raise usage_error(summary, "pass the inputs, and leave out the backend.")
    for output in (fix, html):
        if output is not None:
            files.require_new_file(output)
    waivers = frozenset(map(_waiver, [allow] if isinstance(allow, str) else allow))
    packages = (op_packages,) if isinstance(op_packages, str | OpPackage) else tuple(op_packages)
    engine = RunConfig(threads=threads, op_packages=packages, plugins=plugins)
    target = replace(engine, backend=backend, soc=soc, options=options)
    if soc is not None:
        find_chip(soc)  # A misspelt one is refused before the work.
    device = "the device" if backend == "htp" else f"'{backend}'"
    demands = Demands(min_sqnr, device, has_dump=against is not None)
    catalog = (engine if backend == "htp" and soc is not None else target).catalog()
    model = opened(source, engine, shapes or {})
    title = Path(source).name if isinstance(source, str | os.PathLike) else "The model"
    float_model = None if reference is None else opened(reference, engine, shapes or {})
    fixed = named_constants(constants, {**(float_model or model).inputs, **model.inputs})
    shapes = named_shapes(shapes or {}, model.inputs)
    source, model = with_fixed_inputs(source, model, fixed, engine)
    types = with_shapes(model.inputs, shapes)
    if not types.keys() >= set(model.graph.inputs):
        model.build(catalog, types)  # Says why it cannot take one of its inputs.
    if float_model is not None:
        reference, float_model = with_fixed_inputs(reference, float_model, fixed, engine)
        require_same_edges(float_model, model)
        reference = reference if executor else float_model
    given = make_up_sample(model, catalog, types) if inputs is None else inputs
    batches = read_samples(given, types, file_format, fixed)
    if isinstance(given, Iterator) and (fix is not None or backend != "htp" or soc is not None):  # Read again.
        batches = list(batches)
    job = Job(source, Masks(), engine, None if against is None else find_dump(against), reference, shapes)
    if job.dump:  # Workers read it, out of the guard's sight.
        overwrites.will_read(*job.dump.rglob("*.raw"), *job.dump.rglob("*.npy"))
    checker = _Checker(job, target, batches, executor, demands, waivers, strict, made_up=inputs is None)
    checked = checker.examine(source, model, title)
    for kind, node in sorted(waivers):
        if not any(each.kind == kind and node in ("", each.node) for each in checked.report.findings):
            log.warning("--allow %s matches no finding", f"{kind}:{node}".removesuffix(":"))
    report = checked.report
    if fix is not None:
        again = replace(checker, job=replace(job, dump=None))  # The dump is the original's.
        outcome = repair(checked, Path(fix), batches, engine, again.examine)
        report = replace(report, repair=outcome, advice=outcome.report.advice if outcome.report else ())
    if html is not None:
        with files.replacing(html) as file:
            file.write(report.to_html().encode())
    return report


@dataclass(frozen=True)
class _Checker:
    """One set of samples and demands, for a model and then for its repair."""

    job: Job
    target: RunConfig
    """The backend and the chip that the model is meant for."""
    batches: Iterable[Batch]
    executor: Executor | None
    demands: Demands
    waivers: frozenset[tuple[str, str]]
    strict: bool
    made_up: bool

    def examine(self, source: object, model: CheckedModel, title: str) -> CheckResult:
        graph = with_distinct_names(model.graph)
        topology, flat = Topology(graph), Topology(flattened(graph))
        first, batches = samples.peek(self.batches)
        masks = find_masks(flat, first.inputs)
        job = replace(self.job, model=_portable(source) if self.executor else model, masks=masks)
        measuring, statistics = partial(measure, replace(job, reference=_portable(job.reference))), Statistics()
        for measured in sweep(measuring, batches, self.executor, f"checking {title}"):
            statistics.absorb(measured)
        count = statistics.samples
        if job.dump and not statistics.device:
            cause = "no file has both the name of one of its tensors and that tensor's size."
            raise usage_error(
                f"the dump in '{job.dump}' does not match this model.", f"on the device, {HOW_TO_DUMP}.", cause
            )
        if job.reference is not None and topology.is_quantized:
            reference, exact = opened(job.reference, job.engine, job.shapes), replace(job.engine, float16=False)
            statistics.costs = dict.fromkeys(quantization_costs(model, reference, [first.inputs], exact))
        shipping = Shipping(self.target, topology)
        shipping.examine(model, first, None if self.made_up else self.batches)
        for name, verdict in shipping.verification.outputs.items() if shipping.verification else ():
            # What quantizing costs is for --reference to judge.
            if verdict.sqnr is not None and (verdict.status == "diverges" or not topology.is_quantized):
                statistics.device[name] = Agreement(verdict.sqnr)
        demands = replace(self.demands, shipping=tuple(shipping.findings))
        diagnosis = Diagnosis(topology, statistics, masks.tensors, count, demands)
        findings = [self._waived(finding) for finding in dict.fromkeys(diagnosis.findings())]
        findings.sort(
            key=lambda finding: (SEVERITIES.index(finding.severity), topology.place(finding.node), finding.kind)
        )
        ok = not any(
            finding.severity == "fault" or (self.strict and finding.severity == "warning") for finding in findings
        )
        report = Report(
            title,
            ok,
            findings,
            list(layers_of(topology, statistics, diagnosis, findings)),
            {name: diagnosis.output_sqnr(name) for name in model.graph.outputs},
            count,
            (*shipping.remarks, *self._remarks(topology, statistics, count)),
            tuple(self._advice(findings, masks, ok)),
            costs=tuple(statistics.costs),
            mismatches={name: words for name in model.graph.outputs if (words := diagnosis.output_difference(name))},
        )
        return CheckResult(source, model, graph, flat, statistics.written, masks.tensors, report)

    def _waived(self, finding: Finding) -> Finding:
        waived = not self.waivers.isdisjoint({(finding.kind, finding.node), (finding.kind, "")})
        return replace(finding, severity="allowed") if waived else finding

    def _remarks(self, topology: Topology, statistics: Statistics, count: int) -> Iterator[str]:
        if self.made_up:
            yield "No inputs were given, so they were made up. Real ones reach other values: pass --inputs."
        if self.job.dump:
            total = counted(len(statistics.written.shapes), "tensor")
            yield f"The dump matched {len(statistics.device):,} of {total}."
            if lacking := sum(not result_folder(self.job.dump, number).is_dir() for number in range(count)):
                yield f"It has no results for {lacking:,} of the {count:,} samples."
        if outputs := [statistics.device[name].sqnr for name in topology.outputs if name in statistics.device]:
            yield f"The worst output on {self.demands.device}: {decibels(min(outputs))}."
        if self.job.reference is not None:
            yield f"The float model was compared at {counted(len(statistics.quantized), 'tensor')}."
            if statistics.costs:
                weights, activations = (
                    decibels(combined(statistics.costs, kind)) for kind in ("weights", "activation")
                )
                yield f"On the first sample, the weights alone would give {weights}, and the activations {activations}."
        elif topology.is_quantized:
            yield "The model is quantized, and quantization was not checked: pass --reference FLOAT.onnx."

    def _advice(self, findings: Sequence[Finding], masks: Masks, ok: bool) -> Iterator[str]:
        faults = {each.kind for each in findings if each.severity == "fault"}
        open_findings = (finding for finding in findings if finding.severity in ("fault", "warning"))
        rescalable = (finding for finding in open_findings if finding.kind in RANGE_KINDS and finding.value)
        if any(finding.kind != "clamped" or finding.tensor not in masks.tensors for finding in rescalable):
            yield "`--fix OUT.onnx` rescales the model to fit any float16 runtime, if that can be done exactly."
        if "accuracy" in faults:
            yield "Start at the `precision` findings. Values that you never read, such as those of padding, count too."
        if "mismatch" in faults:
            yield "Keep indices in an integer type, as float16 is exact only to 2,048, and offsets out of scores."
        if "divergence" in faults:
            yield "Check that layer's inputs, encoding and kernel on the device; the layers before it are sound."
            if self.job.dump:
                yield "If it is the first layer, the device may have had other inputs, or another layout: see --layout."
        if not ok:
            yield "`--html FILE` shows every layer, and `--allow KIND:NODE` waives a finding."
        elif not self.job.dump:
            yield f"This predicts the NPU, and is not the NPU. If a device still goes wrong, {HOW_TO_DUMP}."


def _portable(source: object) -> object:
    """A worker may have another working directory."""
    return Path(source).expanduser().absolute() if isinstance(source, str | os.PathLike) else source


def _waiver(text: str) -> tuple[str, str]:
    kind, _, node = text.partition(":")
    if (kind := kind.strip().lower().replace("-", "_")) not in KINDS:
        raise usage_error(f"'{text}' does not start with a kind of finding.", suggest(kind, KINDS, "kinds"))
    return kind, node
