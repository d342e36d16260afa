"""Runs a program a few nodes at a time, so that every tensor can be seen and only a few are ever in memory."""

import itertools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from qnnkit import sizes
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
from qnnkit.probing.shared_sizes import SharedSizes
from qnnkit.probing.tiles import Region, grouped, narrow_to_tile, tile_type
from qnnkit.runtime.backend import open_backend
from qnnkit.runtime.model import Model, load
from qnnkit.sizes import Size, Symbol

Values: TypeAlias = dict[Tensor, Array]

SEGMENT_BYTES = 32 << 20
"""A segment ends once its results and weights come to this. So do the results of one tile."""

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
    carriers: Sequence[Tensor] = ()
    """Where samples differ in shape, the tensors whose lengths are the sizes that vary."""
    region: Region | None = None
    """Its nodes, if it runs in tiles."""

    @property
    def results(self) -> list[Tensor]:
        """All that its nodes compute."""
        return [tensor for node in self.nodes for tensor in node.outputs]

    def _tiles(self, known: Mapping[Symbol, Size]) -> list[slice]:
        """The rows of each tile, for a sample of these sizes."""
        if not self.region:
            return [slice(None)]
        rows = int(sizes.substitute(self.region.rows, known))
        count = max(min(math.ceil(_byte_count(self.results, known) / SEGMENT_BYTES), rows), 1)
        return [slice(*ends) for ends in itertools.pairwise(rows * number // count for number in range(count + 1))]


def share_of_budget(segments: Sequence[Segment], known: Mapping[Symbol, Size], budget: int | None) -> float:
    """How much of a budget two runs of a sample of these sizes take, with what they carry between segments."""
    carried = max((_byte_count(segment.survivors, known) for segment in segments), default=0)
    return 2 * carried / (budget or SEGMENT_BYTES)


def _byte_count(tensors: Iterable[Tensor], known: Mapping[Symbol, Size] | None = None) -> int:
    """A size that is not known counts at its largest."""
    types = (tensor.type.substitute(known or {}) for tensor in tensors)
    return sum(math.prod(size or 1 for size in each.max_shape) * each.dtype.numpy.itemsize for each in types)


def is_large(scores: Tensor) -> bool:
    """Whether attention needs tiles. It has about four such tensors, and smaller ones fit into one segment."""
    return _byte_count([scores]) > SEGMENT_BYTES // 4


def split(program: Program, shared: SharedSizes, ends_segment: Callable[[Node], bool], *, tiled: bool) -> list[Segment]:
    """Cut a program into segments. Sizes that depend on the data cannot cross a cut."""
    nodes = [node for node in program if not is_constant(node)]
    endings = set(filter(ends_segment, nodes))
    unsized = [
        place for place, node in enumerate(nodes) if any(map(shared.depends_on_data, (*node.operands, *node.outputs)))
    ]
    uncut = nodes[unsized[0] : unsized[-1] + 1] if unsized else []
    apart = {*endings, *uncut}
    units = grouped(nodes, is_large, apart.__contains__) if tiled else nodes
    groups = list(_cut(units, endings, set(uncut[:-1])))
    last_reads = {x: number for number, (own, _) in enumerate(groups) for node in own for x in node.operands}
    segments, live = [], {*program.inputs.values(), *shared.constants}
    for number, (own, region) in enumerate(groups):
        live.update(tensor for node in own for tensor in node.outputs)
        live = {tensor for tensor in live if last_reads.get(tensor, 0) > number}
        segments.append(Segment(own, frozenset([*live, *shared.carriers]), shared.carriers, region))
    return segments


def _cut(
    units: Iterable[Node | Region], endings: Container[Node], no_cut_after: Container[Node]
) -> Iterator[tuple[list[Node], Region | None]]:
    nodes, used = list[Node](), 0
    for unit in units:
        if not isinstance(unit, Region):
            nodes.append(unit)
            used += _byte_count([*unit.outputs, *(x for x in unit.operands if x.data is not None)])
        if nodes and nodes[-1] in no_cut_after:
            nodes += unit.nodes if isinstance(unit, Region) else ()
            continue
        if nodes and (isinstance(unit, Region) or used >= SEGMENT_BYTES or unit in endings):
            yield nodes, None
            nodes, used = [], 0
        if isinstance(unit, Region):
            yield unit.nodes, unit
    if nodes:
        yield nodes, None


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
        tiled = {*segment.region.sliced, *segment.region.results} if segment.region else set()
        read = (x for node in reversed(backwards) for x in node.operands if x.data is None or x in tiled)
        operands = dict.fromkeys([*segment.carriers, *read])
        # Such as the dequantizing of weights, which the importer leaves unfolded.
        constant_nodes = dict.fromkeys(x.producer for x in operands if x.producer and is_constant(x.producer))
        self._nodes = dict.fromkeys([*constant_nodes, *reversed(backwards)])
        self.fed = [tensor for tensor in operands if tensor in cut or tensor.producer not in self._nodes]
        """The tensors that it takes."""
        self.inputs = {
            f"fed {number}: {tensor.name}": tile_type(tensor.type) if tensor in tiled else tensor.type
            for number, tensor in enumerate(self.fed)
        }
        self._is_tile = bool(tiled)

    def build(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> Program:
        outputs = {f"result {number}": tensor for number, tensor in enumerate(self.results)}
        program = self.results[0].program.extract(self._nodes, dict(zip(self.inputs, self.fed, strict=True)), outputs)
        if self._is_tile:
            narrow_to_tile(program)
            for name, tensor in program.inputs.items():
                tensor.type = self.inputs[name]
        return program

    def run(self, model: Model, values: Mapping[Tensor, Array]) -> Values:
        """The results, from the loaded subgraph and the values of the tensors that it is fed."""
        outputs = model.run({name: values[tensor] for name, tensor in zip(self.inputs, self.fed, strict=True)})
        return dict(zip(self.results, outputs.values(), strict=True))

    def attempt(self, model: Model, values: Mapping[Tensor, Array]) -> Values:
        """The same, but nothing once wrong values have led to an index or size that ends the run."""
        if not all(tensor in values for tensor in self.fed):
            return {}
        try:
            return self.run(model, values)
        except QnnError as error:
            if error.code not in BAD_DATA:
                raise
            return {}
