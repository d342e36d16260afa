"""Runs a program a few nodes at a time, so that every tensor can be seen and only a few are ever in memory."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.dtypes import Array
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.ir.simplify import is_constant
from qnnkit.ir.tensor_type import TensorType
from qnnkit.packages.catalog import Catalog
from qnnkit.packages.package import OpPackage
from qnnkit.plugin.importers import SourceModel
from qnnkit.plugin.manager import Plugins
from qnnkit.runtime.backend import open_backend
from qnnkit.runtime.model import Model, load

Values: TypeAlias = dict[Tensor, Array]

SEGMENT_BYTES = 32 << 20
"""A segment ends once its results and weights come to this."""

BAD_DATA = (ErrorCode.GRAPH_ERROR_INVALID_TENSOR, ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE)


@dataclass(frozen=True)
class RunConfig:
    """Where, and in which precision, a program runs."""

    backend: str = "htp"
    float16: bool = True
    threads: int | None = None
    op_packages: tuple[str | OpPackage, ...] = ()
    soc: str | None = None
    plugins: Plugins | None = None
    options: Mapping[str, object] | None = None

    def catalog(self) -> Catalog:
        """The ops that it knows."""
        with open_backend(
            self.backend, self.op_packages, threads=1, plugins=self.plugins, options=self.options
        ) as backend:
            return backend.catalog

    def load(self, source: SourceModel) -> Model:
        """Prepare a model."""
        settings = {"threads": self.threads, "op_packages": self.op_packages, "soc": self.soc, "plugins": self.plugins}
        return load(source, self.backend, relaxed_precision=self.float16, options=self.options, **settings)  # type: ignore[arg-type]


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


def samples_at_once(segments: Sequence[Segment], budget: int | None) -> int:
    """How many samples can be carried from one segment to the next, and so share the cost of preparing each."""
    carried = max((_byte_count(segment.survivors) for segment in segments), default=0)
    return max((budget or SEGMENT_BYTES) // max(2 * carried, 1), 1)


def _byte_count(tensors: Iterable[Tensor]) -> int:
    return sum(math.prod(size or 1 for size in x.type.max_shape) * x.dtype.numpy.itemsize for x in tensors)


def split(program: Program, ends_segment: Callable[[Node], bool]) -> list[Segment]:
    """Cut a program into segments. Sizes that depend on the data cannot cross a cut."""
    nodes = [node for node in program if not is_constant(node)]
    last_reads = {tensor: place for place, node in enumerate(nodes) for tensor in node.operands}
    dynamic = [place for place, node in enumerate(nodes) if any(any(x.type.dynamic) for x in node.outputs)]
    dynamic += [place for tensor, place in last_reads.items() if any(tensor.type.dynamic)]
    uncut = range(min(dynamic, default=0), max(dynamic, default=0))
    segments: list[Segment] = []
    live, start, used = set(program.inputs.values()), 0, 0
    for place, node in enumerate(nodes):
        live.update(node.outputs)
        used += _byte_count([*node.outputs, *(x for x in node.operands if x.data is not None)])
        if ((used >= SEGMENT_BYTES or ends_segment(node)) and place not in uncut) or place == len(nodes) - 1:
            live = {tensor for tensor in live if last_reads.get(tensor, 0) > place}
            segments.append(Segment(nodes[start : place + 1], frozenset(live)))
            start, used = place + 1, 0
    return segments


class Subgraph(SourceModel):
    """The nodes of a segment that some of its results need, as a model. Readers of a `cut` tensor are fed it."""

    def __init__(self, segment: Segment, wanted: Container[Tensor], cut: Container[Tensor] = ()) -> None:
        self.results = [tensor for tensor in segment.results if tensor in wanted]
        """The tensors that it gives."""
        needed = set(self.results)
        backwards: list[Node] = []
        for node in reversed(segment.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(tensor for tensor in node.operands if tensor not in cut)
                backwards.append(node)
        operands = dict.fromkeys(x for node in reversed(backwards) for x in node.operands if x.data is None)
        # Such as the dequantizing of weights, which the importer leaves unfolded.
        constant_nodes = dict.fromkeys(x.producer for x in operands if x.producer and is_constant(x.producer))
        self._nodes = dict.fromkeys([*constant_nodes, *reversed(backwards)])
        self.fed = [tensor for tensor in operands if tensor in cut or tensor.producer not in self._nodes]
        """The tensors that it takes."""
        self.inputs = {f"fed {number}: {tensor.name}": tensor.type for number, tensor in enumerate(self.fed)}

    def build(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> Program:
        outputs = {f"result {number}": tensor for number, tensor in enumerate(self.results)}
        return self.results[0].program.extract(self._nodes, dict(zip(self.inputs, self.fed, strict=True)), outputs)

    def run(self, model: Model, values: Mapping[Tensor, Array]) -> Values:
        """The results, from the loaded subgraph and the values of the tensors that it is fed."""
        outputs = model.run({name: values[tensor] for name, tensor in zip(self.inputs, self.fed, strict=True)})
        return dict(zip(self.results, outputs.values(), strict=True))

    def attempt(self, model: Model, values: Mapping[Tensor, Array]) -> Values:
        """The same, but nothing once wrong values have led to an index or size that ends the run."""
        try:
            return self.run(model, values) if all(tensor in values for tensor in self.fed) else {}
        except QnnError as error:
            if error.code not in BAD_DATA:
                raise
            return {}
