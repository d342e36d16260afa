"""All that a check has measured, by ONNX name. Those of different samples merge."""

from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from qnnkit import DType
from qnnkit_accuracy.measure.costs import Cost
from qnnkit_accuracy.measure.statistics import Agreement, Range, Share


class _Mergeable(Protocol):
    def merged(self, other: Self) -> Self: ...


T = TypeVar("T", bound=_Mergeable)


class Tally(dict[str, T], Generic[T]):
    """A statistic for each name."""

    def add(self, name: str, figure: T) -> None:
        """Take in the figure of more samples."""
        self[name] = self[name].merged(figure) if name in self else figure

    def absorb(self, other: Self) -> None:
        """Take in another tally."""
        for name, figure in other.items():
            self.add(name, figure)


class _Record:
    def absorb(self, other: Self) -> None:
        """Take in what was measured on later samples."""
        for name, own in vars(self).items():
            later = getattr(other, name)
            if isinstance(own, int):
                setattr(self, name, own + later)
            else:
                (own.absorb if isinstance(own, Tally | _Record) else own.update)(later)


class Constant(NamedTuple):
    """A constant that does not sit well in float16, and the source of a node that reads it."""

    source: str
    name: str
    peak: float


@dataclass
class Run(_Record):
    """One translation of the model, in float32 and in float16."""

    ranges: Tally[Range] = field(default_factory=Tally)
    drift: Tally[Agreement] = field(default_factory=Tally)
    """The whole model in float16, where errors add up."""
    alone: Tally[Agreement] = field(default_factory=Tally)
    """Each node in float16, fed with the float32 run's values."""
    inner: Tally[Range] = field(default_factory=Tally)
    """By source, the tensors that have no ONNX name, such as those inside a function."""
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """In the last sample."""
    types: dict[str, DType] = field(default_factory=dict)
    """As the model declares them."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Tensors that only rearrange another, under whose name they are measured."""
    sources: dict[str, str] = field(default_factory=dict)
    """For each tensor that float16 has to hold, the source of the node that computes it."""
    constants: dict[Constant, None] = field(default_factory=dict)
    ties: Tally[Share] = field(default_factory=Tally)
    """By source, the choices that rounding tipped between nearly equal scores."""
    lost: dict[str, None] = field(default_factory=dict)
    """Tensors that the float16 run never reached."""


@dataclass
class Statistics(_Record):
    """Everything measured on some samples."""

    samples: int = 0
    fused: Run = field(default_factory=Run)
    written: Run = field(default_factory=Run)
    device: Tally[Agreement] = field(default_factory=Tally)
    """A dump, or another backend's outputs, against float32."""
    quantized: Tally[Agreement] = field(default_factory=Tally)
    """Against the float model that this one was quantized from."""
    costs: dict[Cost, None] = field(default_factory=dict)
    """On the first sample."""
    clipped: Tally[Share] = field(default_factory=Tally)
    limits: dict[tuple[str, str], None] = field(default_factory=dict)
    """A node's source, and why the real HTP would refuse it."""
