"""Splits a model into parts, and reads them one at a time."""

from dataclasses import dataclass

from qnnkit.tooling import Progress
from qnnkit_llm.build.quantizing import Quantizer, round_table
from qnnkit_llm.graphs.weights import Matrix, Part, read_final_norm, read_layer, read_table
from qnnkit_llm.source.architecture import Architecture
from qnnkit_llm.source.checkpoint import Checkpoint

PART_WEIGHTS = 1 << 28
"""A build's memory follows its largest part. It also keeps a binary far below the NPU's limit of 4 GB."""


@dataclass(frozen=True)
class Span:
    """What a part holds."""

    number: int
    embeds: bool
    layers: range
    scores: bool


def split(model: Architecture, most_weights: int) -> list[Span]:
    """The embedding, the layers and the head, in order, in parts that are as full as may be."""
    table = model.vocabulary * model.hidden
    sizes = [table, *[model.layer_weights] * model.layers, table]
    starts, held = [0], 0
    for stage, size in enumerate(sizes):
        if held and held + size > most_weights:
            starts.append(stage)
            held = 0
        held += size
    return [
        Span(number, start == 0, range(max(start - 1, 0), min(end - 1, model.layers)), end == len(sizes))
        for number, (start, end) in enumerate(zip(starts, [*starts[1:], len(sizes)], strict=True), 1)
    ]


def read_part(checkpoint: Checkpoint, span: Span, quantizer: Quantizer | None, progress: Progress) -> Part:
    """A part's weights, rounded as soon as each layer is read."""

    def table(*, head: bool) -> Matrix:
        floats = read_table(checkpoint, head=head)
        if quantizer and not head:
            quantizer.start(floats)
        return round_table(floats) if quantizer else floats

    embedding, layers = table(head=False) if span.embeds else None, []
    for index in span.layers:
        layer = read_layer(checkpoint, index)
        layers.append(quantizer.round_layer(layer) if quantizer else layer)
        progress.advance()
    if not span.scores:
        return Part(span.number, embedding, layers, None, None)
    head = embedding if embedding is not None and checkpoint.architecture.tied else table(head=True)
    return Part(span.number, embedding, layers, head, read_final_norm(checkpoint))
