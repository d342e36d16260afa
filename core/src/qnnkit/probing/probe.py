"""A model translated for one kind of sample, with its tensors under the model's own names."""

import itertools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from qnnkit.ir.dtypes import FLOAT16_MAX, Array, DType
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.ir.simplify import is_constant
from qnnkit.packages.catalog import Catalog
from qnnkit.passes.quantized_regions import mark_quantized_regions
from qnnkit.plugin.importers import SourceModel, Translation, UnknownValueError, ValueLocation
from qnnkit.probing.segments import RunConfig, Segment, Subgraph, Values, is_large, share_of_budget, split
from qnnkit.probing.shared_sizes import SharedSizes, shared_types
from qnnkit.probing.tiles import separate_operands
from qnnkit.runtime.model import Model
from qnnkit.runtime.sources import with_shapes
from qnnkit.sizes import size_mismatch
from qnnkit.tooling import Batch, real_values

Sample = Mapping[str, Array]


class SampleKind(NamedTuple):
    """What the samples that share one translation have in common."""

    shapes: Sequence[Mapping[str, tuple[int, ...]]]
    """Those that they may have."""
    fixed_values: Sample

    def suits(self, sample: Sample) -> bool:
        """Whether a sample is of this kind."""
        same_values = all(np.array_equal(sample[name], value) for name, value in self.fixed_values.items())
        return same_values and _shapes_of(sample) in self.shapes


def translate_for(
    model: SourceModel, catalog: Catalog, sample: Sample, *, fuse: bool = True, others: Sequence[Sample] = ()
) -> tuple[Translation, SampleKind]:
    """A model with a sample's values for the inputs that decide the graph, and the sizes that it shares with others."""
    shapes, fixed_values = [*map(_shapes_of, (sample, *others))], dict[str, Array]()
    types = shared_types([with_shapes(model.inputs, each) for each in shapes])
    while True:
        try:
            translation = model.translate(catalog, {name: types[name] for name in model.inputs}, fuse=fuse)
        except UnknownValueError as reason:
            fixed_values |= (values := {name: sample[name] for name in reason.inputs})
            model = model.with_constants(values)
        else:
            return translation, SampleKind(shapes, fixed_values)


def _shapes_of(sample: Sample) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in sample.items()}


class Probe:
    """Runs a model segment by segment. A model's own float16 tensors become float32.

    `fuse` gives the program that `qnnkit.load` runs; without it, the model's nodes stay as they are written.
    A segment also ends after each node that `ends_segment` picks.
    It also suits `others`, samples of any shapes, or raises `QnnError` if one translation cannot serve them all.
    If `tiled`, `walk` takes attention's scores a few rows at a time.
    """

    def __init__(
        self,
        model: SourceModel,
        catalog: Catalog,
        sample: Sample,
        *,
        fuse: bool = True,
        ends_segment: Callable[[Node], bool] = lambda node: False,
        others: Sequence[Sample] = (),
        tiled: bool = False,
    ) -> None:
        translation, self._kind = translate_for(model, catalog, sample, fuse=fuse, others=others)
        self.program = translation.program
        """The model in QNN ops."""
        known = {name: ValueLocation.of(tensor) for name, tensor in self.program.outputs.items()}
        known.update(translation.tensors)
        self.types = {name: declared.dtype for name, declared in model.inputs.items()}
        """The inputs' and results' types, as the model declares them."""
        self.types.update({name: place.tensor.dtype for name, place in known.items()})
        widen_float16(self.program)
        self._shared = SharedSizes(self.program, catalog)
        if not all(map(self.suits, others)):
            raise size_mismatch("the samples differ in a value that decides the graph.")
        for each in (sample, *others) if self._shared.carriers else ():
            self._shared.require_guards(each)
        self.size_constants = self._shared.constants
        """The tensors that depend only on the sizes that vary, with their nodes' sources. `feeds` computes them."""
        mark_quantized_regions(self.program)  # Now, since a segment may hold only a part of one.
        if tiled:
            separate_operands(self.program, catalog, is_large)
        self.segments = split(self.program, self._shared, ends_segment, tiled=tiled)
        """The program's nodes, without the constant ones."""
        self.places = {
            name: place
            for name in model.tensor_names
            if (place := known.get(name)) and place.tensor.producer and not is_constant(place.tensor.producer)
        }
        """Where each of the model's computed tensors is, in the order of execution."""
        self.names: dict[Tensor, list[str]] = {}
        """The model's names for each tensor. Those after the first only rearrange it."""
        for name, place in self.places.items():
            self.names.setdefault(place.tensor, []).append(name)

    def suits(self, sample: Sample) -> bool:
        """Whether a sample has the shapes that this was translated for, and the values that decided its graph."""
        return self._kind.suits(sample)

    def feeds(self, sample: Sample) -> Values:
        """A sample's arrays for the program's inputs, and what follows from their sizes."""
        inputs = {x: sample[name].astype(x.dtype.numpy, copy=False) for name, x in self.program.inputs.items()}
        return inputs | self._shared.values(sample)

    def depends_on_data(self, tensor: Tensor) -> bool:
        """Whether a run finds one of a tensor's sizes."""
        return self._shared.depends_on_data(tensor)

    def tiles(self, segment: Segment, sample: Sample) -> list[slice]:
        """The parts in which `walk` takes a sample through a segment: ranges of the last axis but one."""
        return segment._tiles(self._shared.bound(sample))

    def array(self, name: str, values: Values) -> Array:
        """A tensor's real values, in the model's own layout."""
        place = self.places[name]
        return real_values(values[place.tensor], place.tensor.type).transpose(place.perm)

    def walk(
        self, samples: Sequence[Sample], config: RunConfig, *, every: bool = False
    ) -> Generator[Values, None, None]:
        """For each segment, sample and tile, what the segment reads and the named tensors that it computes.

        With `every`, also those that have no name. Later segments read any value that the caller replaces.
        """
        carried = [self.feeds(sample) for sample in samples]
        for segment in self.segments:
            wanted = {x for x in segment.results if every or x in self.names or x in segment.survivors}
            subgraph = Subgraph(segment, wanted)
            if not subgraph.results:
                yield from ({} for sample in samples for _ in self.tiles(segment, sample))
                continue
            with config.load(subgraph) as model:
                run = partial(self._run_in_float16, subgraph, model) if config.float16 else partial(subgraph.run, model)
                for index, (sample, earlier) in enumerate(zip(samples, carried, strict=True)):
                    if segment.region:
                        values = yield from _in_tiles(segment, self.tiles(segment, sample), earlier, run)
                    else:
                        yield (values := earlier | run(earlier))
                    carried[index] = {tensor: values[tensor] for tensor in segment.survivors if tensor in values}

    def _groups(self, batches: Sequence[Batch], budget: int | None) -> Iterator[list[Batch]]:
        """As many at a time as can be carried between segments, and so share the cost of preparing each."""
        group, used = list[Batch](), 0.0
        for batch in batches:
            share = share_of_budget(self.segments, self._shared.bound(batch.inputs), budget)
            if group and used + share > 1:
                yield group
                group, used = [], 0.0
            group.append(batch)
            used += share
        yield group

    def _run_in_float16(self, subgraph: Subgraph, model: Model, values: Values) -> Values:
        """Preparation clamps a mask that is a constant. It cannot see one that is fed, for its sizes or in tiles."""
        constants = (x for x in subgraph.fed if x in values and (x.data is not None or x in self.size_constants))
        return subgraph.attempt(model, values | {x: clamped(values[x]) for x in constants if x.dtype.is_float})

    def stream(self, samples: Sequence[Sample], config: RunConfig) -> Generator[tuple[int, str, Array], None, None]:
        """A sample's index, a tensor's name and its `array`, for every sample and tensor, a segment at a time."""
        steps = (
            (part, index) for part in self.segments for index, x in enumerate(samples) for _ in self.tiles(part, x)
        )
        for (segment, index), values in zip(steps, self.walk(samples, config), strict=True):
            for name in (name for tensor in segment.results for name in self.names.get(tensor, ())):
                yield index, name, self.array(name, values)

    def stream_outputs(self, samples: Sequence[Sample], config: RunConfig) -> Iterator[tuple[int, str, Array]]:
        """The same for the model's outputs, also those that are inputs or turn out to be constant."""
        outputs = self.program.outputs
        if unplaced := {name: tensor for name, tensor in outputs.items() if name not in self.places}:
            producers = dict.fromkeys(tensor.producer for tensor in unplaced.values() if tensor.producer)
            constants = {tensor: tensor.data for tensor in unplaced.values() if tensor.data is not None}
            if producers:
                subgraph = Subgraph(Segment([*producers], frozenset()), set(unplaced.values()))
                with config.load(subgraph) as model:
                    constants.update(subgraph.run(model, {}))
            for index, sample in enumerate(samples):
                values = constants | self.feeds(sample)
                yield from ((index, name, values[tensor]) for name, tensor in unplaced.items())
        yield from (step for step in self.stream(samples, config) if step[1] in outputs)


def _in_tiles(
    segment: Segment, tiles: Sequence[slice], earlier: Values, run: Callable[[Values], Values]
) -> Generator[Values, None, Values]:
    """Yields each tile's values, and returns the whole of those that later segments read."""
    assert segment.region
    whole = {x: array for x in segment.region.sliced if (array := earlier.get(x, x.data)) is not None}
    parts: dict[Tensor, list[Array]] = {tensor: [] for tensor in segment.survivors & segment.region.results}
    for rows in tiles:
        fed = earlier | {tensor: array[..., rows, :] for tensor, array in whole.items()}
        yield (values := fed | run(fed))
        for tensor in parts.keys() & values.keys():
            parts[tensor].append(values[tensor])
    return earlier | {x: np.concatenate(own, axis=-2) for x, own in parts.items() if len(own) == len(tiles)}


def probes(
    batches: Sequence[Batch], make: Callable[[Sample], Probe], budget: int | None = None
) -> Iterator[tuple[Probe, Sequence[Batch]]]:
    """The batches in groups, each with a probe that suits it. `make` gives a new one.

    `budget` is the memory in bytes for what two runs of a group carry from one segment to the next.
    """
    while batches:
        probe = make(batches[0].inputs)
        alike = [batches[0], *itertools.takewhile(lambda batch: probe.suits(batch.inputs), batches[1:])]  # noqa: B023
        yield from ((probe, group) for group in probe._groups(alike, budget))
        batches = batches[len(alike) :]


def clamped(mask: Array) -> Array:
    """A mask as a float16 run has it: its finite values are within float16's range."""
    return np.where(np.isfinite(mask), np.clip(mask, -FLOAT16_MAX, FLOAT16_MAX), mask)


def widen_float16(program: Program) -> None:
    """Make a program's own float16 tensors float32, so that it can serve as a reference."""
    for tensor in (*program.inputs.values(), *(x for node in program for x in (*node.operands, *node.outputs))):
        if tensor.dtype is DType.FLOAT16:
            tensor.type = tensor.type.with_dtype(DType.FLOAT32)
            tensor.data = None if tensor.data is None else tensor.data.astype(np.float32)
    for node in program:
        if node.params.get("dtype") is DType.FLOAT16:
            node.params = {**node.params, "dtype": DType.FLOAT32}
            vars(node).update(node.params)
