"""A report for the terminal, on one screen."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence

from qnnkit_accuracy.findings import Finding, counted, decibels
from qnnkit_accuracy.report import Repair, Report

_WIDTH = 118
_SHOWN_OF_A_KIND = {"fault": 4, "warning": 2, "allowed": 1, "note": 1}
_SHOWN_OUTPUTS = 3
_COLOURS = {"fault": 31, "warning": 33, "allowed": 2, "note": 2, "good": 32, "heading": 1}


def render(report: Report, *, colour: bool = False) -> str:
    """The verdict, the findings, the repair, and what to do next."""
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
        yield self._painted(_printable(report.verdict), "good" if report.ok else "fault")
        worst = sorted(report.outputs.items(), key=lambda pair: pair[1])
        outputs = [f"{name} {decibels(sqnr)}" for name, sqnr in worst[:_SHOWN_OUTPUTS]]
        outputs += [f"and {len(worst) - _SHOWN_OUTPUTS} better"] * (len(worst) > _SHOWN_OUTPUTS)
        compared = f"{counted(len(report.layers), 'tensor')} on {counted(report.samples, 'sample')}"
        yield from self.wrapped(f"Compared {compared}. Outputs: {', '.join(outputs)}.")
        if inherited := sum(layer.status == "inherited" for layer in report.layers):
            yield f"The causes are below; {counted(inherited, 'tensor')} only inherited the damage."
        for remark in report.remarks:
            yield from self.wrapped(remark)

    def findings(self, findings: Sequence[Finding]) -> Iterator[str]:
        groups: dict[tuple[str, str], list[Finding]] = {}
        for each in findings:
            groups.setdefault((each.severity, each.kind), []).append(each)
        width = max((len(kind) for _, kind in groups), default=0)
        for (severity, kind), group in groups.items():
            label = f"{severity:<8}{kind:<{width}}  "
            for each in group[: _SHOWN_OF_A_KIND[severity]]:
                first, *rest = self.wrapped(f"{each.node}: {each.message}" if each.node else each.message, label)
                yield from (self._painted(label, severity) + first[len(label) :], *rest)
            if (hidden := len(group) - _SHOWN_OF_A_KIND[severity]) > 0:
                yield self._painted(f"{'':<{len(label)}}and {hidden:,} more like it", "note")

    def repair(self, repair: Repair) -> Iterator[Iterator[str]]:
        if not repair.report:
            yield self.wrapped(f"There is no exact repair, and nothing was written: {repair.reason}")
            return
        changes = (line for each in repair.changes for line in self.wrapped(each, "  - "))
        if repair.changes:
            heading = f"Wrote {repair.path}, with {counted(len(repair.changes), 'change')}:"
            agreement = f"In float32, against the original: {decibels(repair.float32_sqnr or 0)}."
            yield itertools.chain([self._painted(_printable(heading), "heading")], changes, [agreement])
            yield self.summary(repair.report)
            yield self.findings([each for each in repair.report.findings if each.severity != "note"])
        else:
            yield self.wrapped(f"Nothing needs rescaling: {repair.path} is the same model.")

    def wrapped(self, text: str, label: str = "") -> Iterator[str]:
        options = {"initial_indent": label, "subsequent_indent": " " * len(label)}
        return iter(textwrap.wrap(_printable(text), _WIDTH, break_long_words=False, break_on_hyphens=False, **options))  # type: ignore[arg-type]

    def _painted(self, text: str, use: str) -> str:
        return f"\x1b[{_COLOURS[use]}m{text}\x1b[0m" if self._colour else text


def _printable(text: str) -> str:
    """Names come from the model, and a terminal must not obey them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
