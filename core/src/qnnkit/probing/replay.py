"""What becomes of a model's outputs if one tensor had other values."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from qnnkit.ir.dtypes import Array
from qnnkit.ir.program import Node, Tensor
from qnnkit.plugin.importers import SourceModel, ValueLocation
from qnnkit.probing.probe import Probe, Sample
from qnnkit.probing.segments import RunConfig, Segment, Subgraph, Values
from qnnkit.runtime.model import Model

_NODES_IN_A_SEGMENT = 12  # A change prepares the rest of its own segment anew. The later ones are kept ready.


class Replay:
    """Runs a few samples once, keeps every tensor, and then runs again only what a change reaches. Close it."""

    def __init__(self, model: SourceModel, samples: Sequence[Sample], config: RunConfig) -> None:
        self._runs: list[tuple[_Translated, Values]] = []
        with contextlib.ExitStack() as stack:
            for sample in samples:
                known = (translated for translated, _ in self._runs if translated.probe.suits(sample))
                translated = next(known, None) or _Translated(model, sample, config, stack)
                self._runs.append((translated, translated.run(sample)))
            self._stack = stack.pop_all()
        self.outputs = [translated.outputs(values) for translated, values in self._runs]
        """Each sample's outputs, with nothing changed."""

    def __contains__(self, name: str) -> bool:
        """Whether a tensor is an input or is computed, and so can be changed."""
        return all(name in translated.places for translated, _ in self._runs)

    def arrays(self, name: str) -> list[Array]:
        """A tensor's values for each sample, in the model's own layout."""
        places = [(translated.places[name], values) for translated, values in self._runs]
        return [values[place.tensor].transpose(place.perm) for place, values in places]

    def outputs_with(self, name: str, arrays: Sequence[Array]) -> list[dict[str, Array]]:
        """Each sample's outputs, had a tensor held these values. One is absent if they led to an invalid index."""
        outputs: list[dict[str, Array]] = []
        for translated, runs in itertools.groupby(zip(self._runs, arrays, strict=True), lambda run: run[0][0]):
            outputs += translated.rerun(name, [(values, array) for (_, values), array in runs])
        return outputs

    def close(self) -> None:
        """Release the prepared segments."""
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Translated:
    """The model for one kind of sample, with every segment prepared."""

    def __init__(self, model: SourceModel, sample: Sample, config: RunConfig, stack: contextlib.ExitStack) -> None:
        self.probe = Probe(model, config.catalog(), sample, fuse=False, ends_segment=_every(_NODES_IN_A_SEGMENT))
        inputs = {name: ValueLocation.of(tensor) for name, tensor in self.probe.program.inputs.items()}
        self.places = {**inputs, **self.probe.places}
        self._config = config
        self._outputs = set(self.probe.program.outputs.values())
        self._prepared = [self._prepare(segment, stack) for segment in self.probe.segments]

    def _prepare(self, segment: Segment, stack: contextlib.ExitStack) -> tuple[Subgraph, Model | None]:
        subgraph = Subgraph(segment, segment.survivors | self._outputs)
        return subgraph, stack.enter_context(self._config.load(subgraph)) if subgraph.results else None

    def run(self, sample: Sample) -> Values:
        values = self.probe.feeds(sample)
        for computed in self.probe.walk([sample], self._config, every=True):
            values.update(computed)
        return values

    def outputs(self, values: Mapping[Tensor, Array]) -> dict[str, Array]:
        return {name: values[tensor] for name, tensor in self.probe.program.outputs.items() if tensor in values}

    def rerun(self, name: str, runs: Sequence[tuple[Values, Array]]) -> Iterator[dict[str, Array]]:
        place, segments = self.places[name], self.probe.segments
        first = next((number for number, part in enumerate(segments) if place.tensor.producer in part.nodes), -1)
        with contextlib.ExitStack() as stack:
            steps = self._prepared[first + 1 :]
            if first >= 0:
                rest = Segment(_reached(segments[first].nodes, place.tensor), segments[first].survivors)
                steps.insert(0, self._prepare(rest, stack))
            for original, array in runs:
                stored = np.ascontiguousarray(array.transpose(np.argsort(place.perm)), place.tensor.dtype.numpy)
                values, changed = (
                    original | {place.tensor: stored.reshape(original[place.tensor].shape)},
                    {place.tensor},
                )
                for subgraph, model in steps:
                    if model and not changed.isdisjoint(subgraph.fed):
                        results = subgraph.attempt(model, values)
                        values = {x: kept for x, kept in values.items() if x not in subgraph.results} | results
                        changed.update(subgraph.results)
                yield self.outputs(values)


def _every(count: int) -> Callable[[Node], bool]:
    numbers = itertools.count(1)
    return lambda node: next(numbers) % count == 0


def _reached(nodes: Sequence[Node], start: Tensor) -> list[Node]:
    tensors, reached = {start}, []
    for node in nodes:
        if not tensors.isdisjoint(node.operands):
            tensors.update(node.outputs)
            reached.append(node)
    return reached
