"""What a check can find."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

Severity = Literal["fault", "warning", "allowed", "note"]
SEVERITIES: tuple[Severity, ...] = ("fault", "warning", "allowed", "note")

KINDS = {
    "overflow": "A value passes 65,504 and becomes infinite.",
    "nan": "A node gives NaN or infinity although its float32 result fits.",
    "underflow": "Values are too small for float16, and the loss shows.",
    "accuracy": "An output falls below `--min-sqnr`.",
    "divergence": "A dump or another backend leaves the expected values.",
    "chip": "The chip of `--soc` has no float16.",
    "unfused_overflow": "An overflow that fusing avoids, such as the square inside a norm.",
    "unfused_nan": "A NaN that fusing avoids.",
    "clamped": "A constant beyond 65,504, which qnnkit clamps and other converters may not.",
    "headroom": "A tensor that comes within a factor of two of 65,504.",
    "htp_limit": "A node that Qualcomm's HTP is documented to refuse.",
    "clipping": "An encoding cuts off more than 1% of the float model's values.",
    "precision": "One of the nodes that lose most accuracy by themselves.",
    "absorbed": "An overflow that does no harm, as on the way into a Tanh.",
}
RANGE_KINDS = frozenset({"overflow", "nan", "underflow", "unfused_overflow", "unfused_nan", "clamped", "headroom"})
"""Those that rescaling may repair."""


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


def decibels(sqnr: float) -> str:
    """An SQNR as messages show it."""
    return {float("inf"): "exact", float("-inf"): "not finite"}.get(sqnr, f"{sqnr:.1f} dB")


def counted(count: int, noun: str) -> str:
    """Such as "1 fault" or "2 faults"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
