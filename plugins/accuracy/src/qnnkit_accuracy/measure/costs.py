"""What the quantization of each tensor, by itself, costs the float model's outputs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from qnnkit import Array
from qnnkit.probing import Probe, Replay, RunConfig, Segment, Subgraph
from qnnkit.tooling import Progress, sqnr_of_energies
from qnnkit_accuracy.graph.equalized import Equalization
from qnnkit_accuracy.graph.topology import MOVING, Topology, attribute
from qnnkit_accuracy.measure.importing import CheckedModel
from qnnkit_onnx.api import OnnxNode

_SAME_VALUES = ("DequantizeLinear", "Flatten", "Identity", "QuantizeLinear", "Reshape")
"""Their result has the elements of their first input, in the same order."""

NOTABLE_CLIPPING = 0.01

Sample = Mapping[str, Array]
Counted = Sequence[Mapping[str, Array | None]]
"""For each sample and output, the elements that count; `None` for all."""


@dataclass(frozen=True)
class Cost:
    """One activation's or one layer's weights' share in a quantized model's error."""

    kind: Literal["weights", "activation"]
    node: str
    """The node that reads the weights, or that computes the activation."""
    tensor: str
    sqnr: float
    """That of the outputs, if nothing else were quantized."""
    clips: bool = False
    """Whether most of that comes from values beyond the activation's range."""


def combined(costs: Iterable[Cost], kind: str) -> float:
    """The outputs' SQNR with all the tensors of one kind quantized, if their noises simply add up."""
    return sqnr_of_energies(1, sum(10 ** (-cost.sqnr / 10) for cost in costs if cost.kind == kind))


def relative_noise(replay: Replay, name: str, arrays: Sequence[Array], counted: Counted | None = None) -> float:
    """The float outputs' noise over their signal, summed, had a tensor held these values."""
    results, total = replay.outputs_with(name, arrays), 0.0
    for output in (output for output, array in replay.outputs[0].items() if array.dtype.kind == "f"):
        signal = noise = 0.0
        for index, (original, changed) in enumerate(zip(replay.outputs, results, strict=True)):
            expected, actual = original[output], changed.get(output)
            kept = np.isfinite(expected)
            if counted and (real := counted[index].get(output)) is not None:
                kept &= real
            signal += (energy := float(np.square(expected[kept], dtype=np.float64).sum()))
            lost = actual is None or actual.shape != expected.shape or not np.isfinite(actual[kept]).all()
            noise += energy if lost else float(np.square((actual - expected)[kept], dtype=np.float64).sum())
        total += noise / signal if signal else 0.0
    return total


def quantization_costs(
    model: CheckedModel,
    reference: CheckedModel,
    samples: Sequence[Sample],
    config: RunConfig,
    counted: Counted | None = None,
) -> list[Cost]:
    """The costs of a QDQ model against the float model that it was made from, in the order of execution.

    Each takes a run of the float model from that tensor on, so give it few samples.
    """
    with Replay(reference, samples, config) as replay:
        trials = _Trials(model, replay, Equalization(model, reference))
        results, costs = trials.weighted_results(samples, config), []
        with Progress("weighing each tensor", len(trials.topology.nodes)) as bar:
            for node in trials.topology.nodes:
                if trial := trials.of_weights(node, results) or trials.of_activation(node):
                    noise = relative_noise(replay, trial.changed, trial.arrays, counted)
                    clips = (
                        bool(trial.clipped)
                        and 2 * relative_noise(replay, trial.changed, trial.clipped, counted) > noise
                    )
                    costs.append(Cost(trial.kind, trial.node, trial.tensor, sqnr_of_energies(1, noise), clips))
                bar.advance()
    return costs


class _Trial(NamedTuple):
    """What is tried, and the values that it gives to a tensor of the float model."""

    kind: Literal["weights", "activation"]
    node: str
    tensor: str
    changed: str
    arrays: list[Array]
    clipped: Sequence[Array] = ()
    """Its values if they were only clipped, where that changes many."""


class _Grid(NamedTuple):
    """The real values that an encoding holds."""

    step: float
    low: float
    high: float


class _Trials:
    def __init__(self, model: CheckedModel, replay: Replay, equalization: Equalization) -> None:
        self.topology = Topology(model.graph)
        self._model = model
        self._replay = replay
        self._equalization = equalization

    def of_activation(self, node: OnnxNode) -> _Trial | None:
        """The float tensor, rounded as a QuantizeLinear rounds it."""
        grid = self._grid(node)
        if not grid or self._is_rounded_already(node, grid) or not (name := self._counterpart(node.inputs[0])):
            return None
        rounded, clipped, share = [], [], 0.0
        for array in self._replay.arrays(name):
            divisors = self._equalization.divisors(name, array.shape)
            within = np.clip(scaled := array / divisors, grid.low, grid.high)
            rounded.append(np.rint(within / grid.step) * grid.step * divisors)
            clipped.append(within * divisors)
            share = max(share, np.count_nonzero(within != scaled) / max(array.size, 1))
        source = self.topology.producers.get(node.inputs[0], node)
        return _Trial("activation", source.name, name, name, rounded, clipped if share > NOTABLE_CLIPPING else ())

    def of_weights(self, node: OnnxNode, results: Mapping[str, list[Array]]) -> _Trial | None:
        """The float tensor behind a node, as the node computes it from exact inputs with its quantized constants."""
        if not (weights := self._weights(node)) or (result := self._result(node)) not in results:
            return None
        name = self._counterpart(result)
        assert name
        grids = filter(None, map(self._grid, self.topology.readers[result]))
        _, low, high = next(grids, _Grid(0, -math.inf, math.inf))  # The encoding may stand for a Relu.
        arrays = []
        for expected, actual in zip(self._replay.arrays(name), results[result], strict=True):
            if actual.size != expected.size:
                return None
            divisors = self._equalization.divisors(name, expected.shape)
            error = np.clip(actual.reshape(expected.shape), low, high) - np.clip(expected / divisors, low, high)
            arrays.append(expected + np.nan_to_num(error) * divisors)
        return _Trial("weights", node.name, weights.removesuffix("_quantized"), name, arrays)

    def weighted_results(self, samples: Sequence[Sample], config: RunConfig) -> dict[str, list[Array]]:
        """For each sample, what each node with quantized constants makes of the float model's tensors."""
        wanted = {result for node in self.topology.nodes if self._weights(node) and (result := self._result(node))}
        results: dict[str, list[Array]] = {}
        for index, sample in enumerate(samples):
            probe = Probe(self._model, config.catalog(), sample, fuse=False)
            values = probe.feeds(sample)
            for name, place in probe.places.items():
                if place.tensor.dtype.is_float and (other := self._counterpart(name)):
                    exact = self._replay.arrays(other)[index]
                    shape = [place.tensor.type.max_shape[axis] for axis in place.perm]
                    if not any(place.tensor.type.dynamic) and exact.size == math.prod(shape):  # type: ignore[arg-type]
                        exact = exact / self._equalization.divisors(other, exact.shape)
                        values[place.tensor] = exact.reshape(shape).transpose(np.argsort(place.perm))  # type: ignore[arg-type]
            nodes = [node for segment in probe.segments for node in segment.nodes]
            placed = wanted.intersection(probe.places)
            subgraph = Subgraph(Segment(nodes, frozenset()), {probe.places[name].tensor for name in placed}, values)
            if subgraph.results:
                with config.load(subgraph) as loaded:
                    computed = subgraph.run(loaded, values)
                for name in placed:
                    results.setdefault(name, []).append(probe.array(name, computed))
        return {name: arrays for name, arrays in results.items() if len(arrays) == len(samples)}

    def _weights(self, node: OnnxNode) -> str | None:
        """The largest quantized constant that a node reads."""
        constants, sources = self.topology.constants, (self.topology.producers.get(name) for name in node.inputs)
        stored = (source.inputs[0] for source in sources if source and source.op_type == "DequantizeLinear")
        arrays = (name for name in stored if name in constants and constants[name].size > 1)
        return (
            None
            if node.op_type == "DequantizeLinear"
            else max(arrays, key=lambda name: constants[name].size, default=None)
        )

    def _result(self, node: OnnxNode) -> str:
        """The first tensor behind a node that the float model has too, or no name."""
        name = node.outputs[0]
        while not self._counterpart(name):
            if len(readers := self.topology.readers[name]) != 1:
                return ""
            name = readers[0].outputs[0]
        return name

    def _counterpart(self, name: str) -> str | None:
        """The float model's name for a tensor's values, which quantizers keep before or after a QDQ pair."""
        return next((other for other in self._same_values(name) if other in self._replay), None)

    def _same_values(self, name: str) -> Iterator[str]:
        earlier = later = name
        yield name
        while (node := self.topology.producers.get(earlier)) and node.op_type in _SAME_VALUES:
            yield (earlier := node.inputs[0])
        while node := next((reader for reader in self.topology.readers[later] if reader.op_type in _SAME_VALUES), None):
            yield (later := node.outputs[0])

    def _grid(self, node: OnnxNode) -> _Grid | None:
        """That of a QuantizeLinear with one constant scale."""
        if node.op_type != "QuantizeLinear":
            return None
        scale, zero_point = (self.topology.constants.get(name) for name in (*node.inputs[1:], "")[:2])
        if zero_point is None and not any(node.inputs[2:]) and not attribute(node, "output_dtype"):
            zero_point = np.zeros((), np.uint8)
        if scale is None or zero_point is None or scale.size != 1 or not scale.item() > 0:
            return None
        limits, step = np.iinfo(zero_point.dtype), float(scale.item())
        return _Grid(step, (limits.min - zero_point.item()) * step, (limits.max - zero_point.item()) * step)

    def _is_rounded_already(self, node: OnnxNode, grid: _Grid) -> bool:
        """Whether a QuantizeLinear gets only rearranged values of the same encoding, or of a constant."""
        source = self.topology.producers.get(node.inputs[0])
        while source and source.op_type in MOVING | {"DequantizeLinear", "MaxPool"}:
            if source.inputs[0] in self.topology.constants:
                return True
            source = self.topology.producers.get(source.inputs[0])
        return source is not None and self._grid(source) == grid
