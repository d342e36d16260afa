"""What a check can find."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

Severity = Literal["fault", "warning", "allowed", "note"]
SEVERITIES: tuple[Severity, ...] = ("fault", "warning", "allowed", "note")

UNFUSED_KINDS = frozenset({"unfused_overflow", "unfused_nan", "unfused_accuracy"})
RANGE_KINDS = UNFUSED_KINDS | {"overflow", "nan", "underflow", "clamped", "headroom"}
"""The kinds that rescaling may repair."""
OUTPUT_KINDS = frozenset({"accuracy", "mismatch"})
"""The kinds that say that an output fails, and not why."""
KINDS = sorted(
    RANGE_KINDS | OUTPUT_KINDS | {"absorbed", "chip", "clipping", "divergence", "htp_limit", "near_tie", "precision"}
)


class Record(Mapping[str, Any]):
    """A dataclass that also reads as its JSON object does: `finding.node` or `finding["node"]`."""

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in fields(self))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


@dataclass(frozen=True)
class Finding(Record):
    """One thing that a check has to say."""

    kind: str
    severity: Severity
    node: str | None
    """Its name in the ONNX model; for a node without a name of its own, its op and position."""
    tensor: str | None
    value: float | None
    """A magnitude in float32, an SQNR in decibels or a share, by the kind."""
    message: str


def magnitude(value: float) -> str:
    """A number as messages show it."""
    return f"{value:,.0f}" if 1000 <= value < 1e7 else f"{value:.3g}"
