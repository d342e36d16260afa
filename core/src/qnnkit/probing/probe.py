"""A model translated for one kind of sample, with its tensors under the model's own names."""

import itertools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qnnkit.ir.dtypes import Array, DType
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.ir.simplify import is_constant
from qnnkit.packages.catalog import Catalog
from qnnkit.passes.quantized_regions import mark_quantized_regions
from qnnkit.plugin.importers import SourceModel, Translation, UnknownValueError, ValueLocation
from qnnkit.probing.segments import RunConfig, Segment, Subgraph, Values, samples_at_once, split
from qnnkit.runtime.sources import with_shapes
from qnnkit.tooling import Batch, real_values

Sample = Mapping[str, Array]


class SampleKind(NamedTuple):
    """What the samples that share one translation have in common."""

    shapes: Mapping[str, tuple[int, ...]]
    fixed_values: Sample

    def suits(self, sample: Sample) -> bool:
        """Whether a sample is of this kind."""
        same_values = all(np.array_equal(sample[name], value) for name, value in self.fixed_values.items())
        return same_values and {name: array.shape for name, array in sample.items()} == self.shapes


def translate_for(
    model: SourceModel, catalog: Catalog, sample: Sample, *, fuse: bool = True
) -> tuple[Translation, SampleKind]:
    """A model with a sample's sizes, and with its values for the inputs that decide the graph."""
    shapes, fixed_values = {name: array.shape for name, array in sample.items()}, dict[str, Array]()
    types = with_shapes(model.inputs, shapes)
    while True:
        try:
            translation = model.translate(catalog, {name: types[name] for name in model.inputs}, fuse=fuse)
        except UnknownValueError as reason:
            fixed_values |= (values := {name: sample[name] for name in reason.inputs})
            model = model.with_constants(values)
        else:
            return translation, SampleKind(shapes, fixed_values)


class Probe:
    """Runs a model segment by segment. A model's own float16 tensors become float32.

    `fuse` gives the program that `qnnkit.load` runs; without it, the model's nodes stay as they are written.
    A segment also ends after each node that `ends_segment` picks.
    """

    def __init__(
        self,
        model: SourceModel,
        catalog: Catalog,
        sample: Sample,
        *,
        fuse: bool = True,
        ends_segment: Callable[[Node], bool] = lambda node: False,
    ) -> None:
        translation, self._kind = translate_for(model, catalog, sample, fuse=fuse)
        self.program = translation.program
        """The model in QNN ops."""
        known = {name: ValueLocation.of(tensor) for name, tensor in self.program.outputs.items()}
        known.update(translation.tensors)
        self.types = {name: declared.dtype for name, declared in model.inputs.items()}
        """The inputs' and results' types, as the model declares them."""
        self.types.update({name: place.tensor.dtype for name, place in known.items()})
        widen_float16(self.program)
        mark_quantized_regions(self.program)  # Now, since a segment may hold only a part of one.
        self.segments = split(self.program, ends_segment)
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
        """A sample's arrays, for the program's inputs."""
        return {x: sample[name].astype(x.dtype.numpy, copy=False) for name, x in self.program.inputs.items()}

    def array(self, name: str, values: Values) -> Array:
        """A tensor's real values, in the model's own layout."""
        place = self.places[name]
        return real_values(values[place.tensor], place.tensor.type).transpose(place.perm)

    def walk(
        self, samples: Sequence[Sample], config: RunConfig, *, every: bool = False
    ) -> Generator[Values, None, None]:
        """For each segment and then each sample, what the segment reads and the named tensors that it computes.

        With `every`, also those that have no name. Later segments read any value that the caller replaces.
        """
        carried = [self.feeds(sample) for sample in samples]
        for segment in self.segments:
            wanted = {x for x in segment.results if every or x in self.names or x in segment.survivors}
            subgraph = Subgraph(segment, wanted)
            if not subgraph.results:
                yield from itertools.repeat({}, len(carried))
                continue
            with config.load(subgraph) as model:
                for index, earlier in enumerate(carried):
                    values = earlier | (subgraph.attempt if config.float16 else subgraph.run)(model, earlier)
                    yield values
                    carried[index] = {tensor: values[tensor] for tensor in segment.survivors if tensor in values}

    def stream(self, samples: Sequence[Sample], config: RunConfig) -> Generator[tuple[int, str, Array], None, None]:
        """A sample's index, a tensor's name and its `array`, for every sample and tensor, a segment at a time."""
        steps = itertools.product(self.segments, range(len(samples)))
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


def probes(
    batches: Sequence[Batch], make: Callable[[Sample], Probe], budget: int | None = None
) -> Iterator[tuple[Probe, Sequence[Batch]]]:
    """The batches in groups, each with a probe that suits it. `make` gives a new one.

    `budget` is the memory in bytes for what two runs of a group carry from one segment to the next.
    """
    while batches:
        probe = make(batches[0].inputs)
        alike = [batches[0], *itertools.takewhile(lambda batch: probe.suits(batch.inputs), batches[1:])]  # noqa: B023
        count = samples_at_once(probe.segments, budget)
        yield from ((probe, alike[start : start + count]) for start in range(0, len(alike), count))
        batches = batches[len(alike) :]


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
