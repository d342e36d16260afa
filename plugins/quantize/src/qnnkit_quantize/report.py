"""What `quantize` has to say."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from qnnkit.extend import listed
from qnnkit.passes import clean_up, qdq_fusions, rewrite
from qnnkit.targets import Chip, needs_float16
from qnnkit.tooling import counted, decibels, printable, to_json
from qnnkit_onnx.api import OnnxModel
from qnnkit_quantize.encodings.assignment import FLOAT16, Precision
from qnnkit_quantize.encodings.tables import Encodings
from qnnkit_quantize.graph.layers import Network
from qnnkit_quantize.graph.outline import Outline, translated

_SHOWN_OUTPUTS = 5


@dataclass(frozen=True)
class Report:
    """`str(report)` is what the command prints."""

    ok: bool
    """Whether the model was written: it is not if it misses `min_sqnr`, or needs float16 on a chip that has none."""
    verdict: str
    """The result in one sentence."""
    path: Path | None
    chip: str
    sqnr: dict[str, float]
    """Each float output's, in decibels, against the float model on the samples that were held out."""
    top1: dict[str, float]
    """For an output of class scores, the share of rows with the float model's winner; for integers, of equal ones."""
    multiply_adds: dict[str, float]
    """The share at each precision, such as `"w8a16"`."""
    layers: dict[str, str] = field(repr=False)
    """Each layer's precision, by its node's name in the written model."""
    calibration_samples: int
    held_out_samples: int
    remarks: tuple[str, ...] = ()
    """What was done to the model, and what to do next."""

    def to_json(self) -> str:
        """Strict JSON, in which an infinite number is null."""
        return to_json(vars(self))

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        yield self.verdict
        names = sorted({**self.sqnr, **self.top1}, key=lambda name: self.sqnr.get(name, 0))
        for name in names[:_SHOWN_OUTPUTS]:
            figures = [decibels(self.sqnr[name])] if name in self.sqnr else []
            if name in self.top1:
                figures.append(f"{'top-1 ' * (name in self.sqnr)}agreement {self.top1[name]:.0%}")
            yield f"  {name}: {', '.join(figures)}"
        if len(names) > _SHOWN_OUTPUTS:
            yield f"  and {counted(len(names) - _SHOWN_OUTPUTS, 'better output')}"
        if shares := [f"{share:.1%} {precision}" for precision, share in self.multiply_adds.items()]:
            yield f"Multiply-adds: {', '.join(shares)}."
        yield from self.remarks


def precisions_of(network: Network, encodings: Encodings) -> dict[str, str]:
    """The widths at which each layer computes. For a product of two activations, `w` is the second."""

    def bits(name: str, position: int, tensor: str) -> int | None:
        found = encodings.constants.get((name, position)) or encodings.conversions.get((name, position))
        encoding = found or encodings.tensors.get(tensor)
        return encoding.bits if encoding else None

    precisions = {}
    for layer in (layer for layer in network.layers if not layer.moves):
        widths = [bits(layer.name, position, layer.node.inputs[position]) for position in layer.roles]
        if not widths[0] or not all(widths[:2]) or not all(name in encodings.tensors for name in layer.results):
            precisions[layer.name] = str(FLOAT16)
        else:
            precisions[layer.name] = (
                str(Precision(widths[1] or 0, widths[0])) if layer.multiply_adds else f"a{widths[0]}"
            )
    return precisions


def shares_of_work(network: Network, precisions: dict[str, str]) -> dict[str, float]:
    """Of the multiply-adds, the largest first."""
    work = Counter[str]()
    for layer in (layer for layer in network.layers if layer.multiply_adds):
        work[precisions[layer.name]] += layer.multiply_adds
    return {precision: count / work.total() for precision, count in work.most_common()}


def float_nodes(quantized: OnnxModel, outline: Outline, chip: Chip) -> str:
    """Words for the nodes that a chip would have to run in float16, by the rules of `check --soc`, if there are any."""
    program, catalog = translated(quantized, outline.sample, outline.config).program, outline.config.catalog()
    rewrite(program, qdq_fusions(), catalog)
    clean_up(program, catalog.evaluate)
    sources = dict.fromkeys(node.source for node in program if needs_float16(node) or chip.quantization.violation(node))
    return f"{counted(len(sources), 'node')} ({listed(sources, limit=4)})" if sources else ""
