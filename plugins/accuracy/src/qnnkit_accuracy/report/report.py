"""The result of a check."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from qnnkit.extend import FLOAT16_MAX
from qnnkit.tooling import counted
from qnnkit_accuracy.diagnose.diagnosis import Diagnosis
from qnnkit_accuracy.diagnose.findings import Finding, Record
from qnnkit_accuracy.graph.topology import Topology
from qnnkit_accuracy.measure.costs import Cost
from qnnkit_accuracy.measure.survey import Statistics


@dataclass(frozen=True)
class Layer(Record):
    """One tensor. An SQNR is the worst sample's: infinite where it is exact, minus infinity where it is broken."""

    node: str
    op: str
    tensor: str
    shape: tuple[int, ...]
    status: Literal["ok", "cause", "inherited", "unfused", "absorbed"]
    """An "unfused" one breaks only where it is not fused."""
    fused: bool
    """It lies inside one of qnnkit's fused ops, so its figures are those of the run with no fusing."""
    peak: float
    """The largest magnitude in float32, leaving out a mask's."""
    sqnr: float | None
    """With the whole model in float16."""
    own_sqnr: float | None
    """With its node fed exact inputs."""
    device_sqnr: float | None = None
    """In a dump, or on another backend."""
    reference_sqnr: float | None = None
    """Against the float model."""
    clipped: float | None = None
    """The share of the float model's values that its encoding cuts off."""


@dataclass(frozen=True)
class Repair:
    """What `fix=` did."""

    path: Path | None
    """The file that it wrote; `None` if there is no exact repair."""
    reason: str = ""
    """Why there is none."""
    changes: tuple[str, ...] = ()
    float32_sqnr: float | None = None
    """The repaired model against the original, both in float32."""
    report: "Report | None" = None
    """The check of the repaired model."""


@dataclass(frozen=True)
class Report:
    """`str(report)` is what the command prints."""

    model: str
    ok: bool
    """Whether the model, as it was given, has no fault; or, if the check was strict, no warning either."""
    findings: list[Finding]
    """Faults first, then warnings, each in graph order."""
    layers: list[Layer] = field(repr=False)
    outputs: dict[str, float]
    """Each output's SQNR."""
    samples: int
    remarks: tuple[str, ...] = ()
    """What was and was not checked."""
    advice: tuple[str, ...] = ()
    """What to do next."""
    repair: Repair | None = None
    mismatches: dict[str, str] = field(default_factory=dict)
    """In words, how each output differs that has another size, or wrong integers or truth values."""
    costs: tuple[Cost, ...] = field(default=(), repr=False)
    """With a `reference`, what each quantized tensor costs the outputs, on the first sample."""

    @property
    def verdict(self) -> str:
        """The result in one sentence."""
        faults, warnings = (sum(finding.severity == kind for finding in self.findings) for kind in ("fault", "warning"))
        counts = ", ".join(counted(*each) for each in ((faults, "fault"), (warnings, "warning")) if each[0])
        outcome = "passes" if self.ok else "fails" if faults else "fails the strict check"
        return f"{self.model} {outcome}{': ' * bool(counts)}{counts}."

    def to_json(self) -> str:
        """Strict JSON, in which an infinite number is null."""
        return json.dumps(self._plain(), indent=2, allow_nan=False)

    def to_html(self) -> str:
        """One page that needs no other file."""
        from qnnkit_accuracy.report.page import render

        return render(self)

    def __str__(self) -> str:
        from qnnkit_accuracy.report.text import render

        return render(self)

    def _plain(self) -> dict[str, Any]:
        plain = {"ok": self.ok, "verdict": self.verdict, **vars(self), "costs": [*map(vars, self.costs)]}
        if self.repair:
            checked = self.repair.report and self.repair.report._plain()
            plain["repair"] = {
                **vars(self.repair),
                "path": self.repair.path and str(self.repair.path),
                "report": checked,
            }
        return _finite(plain)  # type: ignore[no-any-return]


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def layers_of(
    topology: Topology, statistics: Statistics, diagnosis: Diagnosis, findings: list[Finding]
) -> Iterator[Layer]:
    """A row for each tensor that a run computes."""
    statuses: dict[str | None, Any] = dict.fromkeys(diagnosis.written.harmful, "unfused")
    statuses |= {finding.tensor: "absorbed" for finding in findings if finding.kind == "absorbed"}
    causing = ("overflow", "nan", "underflow", "divergence")
    statuses |= {
        finding.tensor: "cause" for finding in findings if finding.kind in causing and finding.severity != "warning"
    }
    behind_faults = set(topology.downstream(diagnosis.fused.harmful))
    for name, node in topology.producers.items():
        hidden = statistics.fused.aliases.get(name, name) not in statistics.fused.ranges
        causes = diagnosis.written if hidden else diagnosis.fused
        if extent := causes.run.ranges.get(measured := causes.run.aliases.get(name, name)):
            device, quantized = (
                statistics.device.get(name) or statistics.device.get(measured),
                statistics.quantized.get(name),
            )
            inherited = name in causes.inheritors and name in behind_faults
            unfused = hidden and extent.peak > FLOAT16_MAX
            yield Layer(
                node.name,
                node.qualified_op,
                name,
                causes.run.shapes[name],
                statuses.get(name, "inherited" if inherited else "unfused" if unfused else "ok"),
                hidden,
                extent.peak,
                causes.drift(name).sqnr if measured in causes.run.drift else None,
                causes.own_sqnr(name),
                device.sqnr if device else None,
                quantized.sqnr if quantized else None,
                float(statistics.clipped[name]) if name in statistics.clipped else None,
            )
