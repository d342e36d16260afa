"""Runs a program a few nodes at a time, so that every tensor can be seen and only a few are ever in memory."""

import itertools
import math
from collections.abc import Collection, Container, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from qnnkit import Array, ErrorCode, Model, Node, OpPackage, Plugins, QnnError, Tensor, TensorType, load, open_backend
from qnnkit.extend import Catalog, Program, SourceModel
from qnnkit.passes import is_constant
from qnnkit_accuracy.measure.ties import is_choice

Values: TypeAlias = dict[Tensor, Array]

SEGMENT_BYTES = 32 << 20
"""A segment ends once its results and weights come to this."""

_BAD_DATA = (ErrorCode.GRAPH_ERROR_INVALID_TENSOR, ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE)


@dataclass(frozen=True)
class RunConfig:
    """Where, and in which precision, a program runs."""

    backend: str = "htp"
    float16: bool = True
    threads: int | None = None
    op_packages: tuple[str | OpPackage, ...] = ()
    soc: str | None = None
    plugins: Plugins | None = None

    def catalog(self) -> Catalog:
        """The ops that it knows."""
        with open_backend(self.backend, self.op_packages, threads=1, plugins=self.plugins) as backend:
            return backend.catalog

    def load(self, source: SourceModel) -> Model:
        """Prepare a model."""
        options = {"threads": self.threads, "op_packages": self.op_packages, "soc": self.soc, "plugins": self.plugins}
        return load(source, self.backend, relaxed_precision=self.float16, **options)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Segment:
    """Consecutive nodes."""

    nodes: Sequence[Node]
    survivors: frozenset[Tensor]
    """The tensors, from here or earlier, that later segments read."""

    @property
    def results(self) -> list[Tensor]:
        """All that its nodes compute."""
        return [tensor for node in self.nodes for tensor in node.outputs]


def byte_count(tensors: Iterable[Tensor]) -> int:
    """The memory that tensors take, at most."""
    return sum(math.prod(size or 1 for size in x.type.max_shape) * x.dtype.numpy.itemsize for x in tensors)


def split(program: Program) -> list[Segment]:
    """Cut a program into segments. Sizes that depend on the data cannot cross a cut.

    A choice ends its segment, so that near ties can be settled before any node reads it.
    """
    nodes = [node for node in program if not is_constant(node)]
    last_reads = {tensor: place for place, node in enumerate(nodes) for tensor in node.operands}
    dynamic = [place for place, node in enumerate(nodes) if any(any(x.type.dynamic) for x in node.outputs)]
    whole = range(dynamic[0], max(dynamic[-1], *(_dynamic_reads(last_reads)))) if dynamic else range(0)
    segments: list[Segment] = []
    live, start, used = set(program.inputs.values()), 0, 0
    for place, node in enumerate(nodes):
        live.update(node.outputs)
        used += byte_count([*node.outputs, *(x for x in node.operands if x.data is not None)])
        if ((used >= SEGMENT_BYTES or is_choice(node)) and place not in whole) or place == len(nodes) - 1:
            live = {tensor for tensor in live if last_reads.get(tensor, 0) > place}
            segments.append(Segment(nodes[start : place + 1], frozenset(live)))
            start, used = place + 1, 0
    return segments


def _dynamic_reads(last_reads: Mapping[Tensor, int]) -> list[int]:
    return [0, *(place for tensor, place in last_reads.items() if any(tensor.type.dynamic))]


class Subgraph(SourceModel):
    """The nodes of a segment that some of its results need, as a model. Readers of a `cut` tensor are fed it."""

    def __init__(self, segment: Segment, wanted: Container[Tensor], cut: Container[Tensor] = ()) -> None:
        self._program = Program()
        self._duplicates: dict[Tensor, Tensor] = {}
        self._cut = cut
        self.fed: dict[Tensor, Tensor] = {}
        self.results = [tensor for tensor in segment.results if tensor in wanted]
        needed, nodes = set(self.results), []
        for node in reversed(segment.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(tensor for tensor in node.operands if tensor not in cut)
                nodes.append(node)
        for node in reversed(nodes):
            self._copy(node)
        for number, tensor in enumerate(self.results):
            self._program.set_output(f"result {number}", self._duplicates[tensor])
        self._program.inputs = {tensor.name: tensor for tensor in self.fed.values()}
        self.inputs = {name: tensor.type for name, tensor in self._program.inputs.items()}

    def build(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> Program:
        return self._program

    def run(self, model: Model, values: Mapping[Tensor, Array]) -> Values:
        """The results, from the values of the tensors that it is fed."""
        outputs = model.run({duplicate.name: values[tensor] for tensor, duplicate in self.fed.items()})
        return dict(zip(self.results, outputs.values(), strict=True))

    def attempt(self, model: Model, values: Mapping[Tensor, Array]) -> Values:
        """The same, but nothing once wrong values have led to an index or size that ends the run."""
        try:
            return self.run(model, values) if all(tensor in values for tensor in self.fed) else {}
        except QnnError as error:
            if error.code not in _BAD_DATA:
                raise
            return {}

    def _copy(self, node: Node) -> None:
        duplicate = node.with_inputs([tensor and self._operand(tensor) for tensor in node.inputs])
        duplicate.outputs = tuple(Tensor(self._program, tensor.name, tensor.type) for tensor in node.outputs)
        self._duplicates.update(zip(node.outputs, duplicate.outputs, strict=True))
        self._program.unique_name(node.name)
        self._program.guards.update(dict.fromkeys(getattr(node, "guards", ())))
        self._program.insert(duplicate)

    def _operand(self, tensor: Tensor) -> Tensor:
        if tensor not in self._duplicates and tensor.data is not None:
            self._duplicates[tensor] = Tensor(self._program, tensor.name, tensor.type, tensor.data)
        elif tensor not in self._duplicates and tensor.producer and is_constant(tensor.producer):
            self._copy(tensor.producer)  # Such as quantized weights, which the importer leaves unfolded.
        elif tensor not in self._duplicates or tensor in self._cut:
            return self.fed.setdefault(tensor, Tensor(self._program, f"fed {tensor.name}", tensor.type))
        return self._duplicates[tensor]


def walk(
    segments: Sequence[Segment], samples: Sequence[Values], engine: RunConfig, seen: Collection[Tensor] | None = None
) -> Generator[Values, None, None]:
    """For each segment and then each sample, what the segment reads and computes; or only what is to be `seen`.

    Later segments read any value that the caller replaces.
    """
    carried = list(samples)
    for segment in segments:
        wanted = {x for x in segment.results if seen is None or x in seen or x in segment.survivors}
        if not (piece := Subgraph(segment, wanted)).results:
            yield from itertools.repeat({}, len(carried))
            continue
        with engine.load(piece) as model:
            for number, earlier in enumerate(carried):
                values = earlier | (piece.attempt if engine.float16 else piece.run)(model, earlier)
                yield values
                carried[number] = {tensor: values[tensor] for tensor in segment.survivors if tensor in values}
