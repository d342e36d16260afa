"""A report for the terminal, on one screen."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Sequence

from qnnkit.tooling import Style, counted, decibels, printable, styled
from qnnkit_accuracy.diagnose.findings import OUTPUT_KINDS, Finding
from qnnkit_accuracy.report.report import Repair, Report

_WIDTH = 118
_SHOWN_OF_A_KIND = {"fault": 4, "warning": 2, "allowed": 1, "note": 1}
_SHOWN_OUTPUTS = 3
_MANY_FINDINGS = 10
_IN_DECIBELS = ("accuracy", "precision", "unfused_accuracy")
_WORSE_WHEN_LOWER = (*_IN_DECIBELS, "underflow")
_STYLES = {
    "fault": Style.BAD,
    "warning": Style.NOTICE,
    "allowed": Style.FAINT,
    "note": Style.FAINT,
    "good": Style.GOOD,
    "heading": Style.HEADING,
}


def render(report: Report, *, colour: bool = False) -> str:
    """The verdict, the findings, the repair, and what to do next. `colour` applies if stdout is a terminal."""
    page = _Page(colour)
    blocks = [page.summary(report), page.findings(report.findings)]
    if report.repair:
        blocks += page.repair(report.repair)
    blocks.append(line for each in report.advice for line in page.wrapped(each, "next: "))
    return "\n\n".join(filter(None, map("\n".join, blocks)))


class _Page:
    def __init__(self, colour: bool) -> None:
        self._colour = colour

    def summary(self, report: Report) -> Iterator[str]:
        counted_kinds = [finding.kind for finding in report.findings if finding.severity in ("fault", "warning")]
        verdict, kinds = report.verdict, len(set(counted_kinds))
        if len(counted_kinds) > _MANY_FINDINGS:
            verdict = f"{verdict.removesuffix('.')}, of {counted(kinds, 'kind')}."
        yield self._painted(printable(verdict), "good" if report.ok else "fault")
        compared = f"{counted(len(report.layers), 'tensor')} on {counted(report.samples, 'sample')}"
        yield from self.wrapped(f"Compared {compared}. Outputs: {', '.join(_headline_outputs(report))}.")
        if inherited := sum(layer.status == "inherited" for layer in report.layers):
            yield f"The causes are below; {counted(inherited, 'tensor')} only inherited the damage."
        for remark in report.remarks:
            yield from self.wrapped(remark)

    def findings(self, findings: Sequence[Finding]) -> Iterator[str]:
        groups: dict[tuple[str, str], list[Finding]] = {}
        for finding in findings:
            groups.setdefault((finding.severity, finding.kind), []).append(finding)
        width = max((len(kind) for _, kind in groups), default=0)
        for (severity, kind), found in groups.items():
            group = _worst_first(found)
            label = f"{severity:<8}{kind:<{width}}  "
            for finding in group[: _SHOWN_OF_A_KIND[severity]]:
                first, *rest = self.wrapped(
                    f"{finding.node}: {finding.message}" if finding.node else finding.message, label
                )
                yield from (self._painted(label, severity) + first[len(label) :], *rest)
            if (hidden := len(group) - _SHOWN_OF_A_KIND[severity]) > 0:
                yield self._painted(f"{'':<{len(label)}}and {hidden:,} more like it{_extent(group)}", "note")

    def repair(self, repair: Repair) -> Iterator[Iterator[str]]:
        if not repair.report:
            yield self.wrapped(f"There is no exact repair, and nothing was written: {repair.reason}")
            return
        changes = (line for each in repair.changes for line in self.wrapped(each, "  - "))
        if repair.changes:
            heading = f"Wrote {repair.path}, with {counted(len(repair.changes), 'change')}:"
            agreement = f"In float32, against the original: {decibels(repair.float32_sqnr or 0)}."
            yield itertools.chain([self._painted(printable(heading), "heading")], changes, [agreement])
            yield self.summary(repair.report)
            yield self.findings([each for each in repair.report.findings if each.severity != "note"])
        else:
            yield self.wrapped(f"Nothing needs rescaling: {repair.path} is the same model.")

    def wrapped(self, text: str, label: str = "") -> Iterator[str]:
        options = {"initial_indent": label, "subsequent_indent": " " * len(label)}
        return iter(textwrap.wrap(printable(text), _WIDTH, break_long_words=False, break_on_hyphens=False, **options))  # type: ignore[arg-type]

    def _painted(self, text: str, use: str) -> str:
        return styled(text, _STYLES[use]) if self._colour else text


def _headline_outputs(report: Report) -> Iterator[str]:
    """The worst outputs, and always the first: a decoder's logits come before dozens of caches."""
    ranked = sorted(report.outputs, key=lambda name: (name not in report.mismatches, report.outputs[name]))
    shown = dict.fromkeys([*ranked[:_SHOWN_OUTPUTS], *itertools.islice(report.outputs, 1)])
    yield from (f"{name} {report.mismatches.get(name) or decibels(report.outputs[name])}" for name in shown)
    if len(ranked) > len(shown):
        yield f"and {len(ranked) - len(shown)} more"


def _worst_first(group: list[Finding]) -> list[Finding]:
    """Findings of one kind and severity. Causes of faults stay in graph order, since the first is where to start."""
    kind = group[0].kind
    if group[0].severity == "fault" and kind not in OUTPUT_KINDS:
        return group
    sign = 1 if kind in _WORSE_WHEN_LOWER else -1
    return sorted(group, key=lambda finding: -math.inf if finding.value is None else sign * finding.value)


def _extent(group: list[Finding]) -> str:
    """How far a group reaches, where its values are SQNRs."""
    values = [finding.value for finding in group if finding.value is not None]
    return f", the best with {decibels(max(values))}" if values and group[0].kind in _IN_DECIBELS else ""
