"""Compares a quantized model's tensors with those of the float model that it was made from."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from qnnkit import Array, ErrorCode, QnnError, TensorType
from qnnkit.extend import Catalog, listed
from qnnkit.probing import Probe, RunConfig, Values
from qnnkit.tooling import Batch, real_values
from qnnkit_accuracy.graph.equalized import Equalization
from qnnkit_accuracy.graph.topology import Topology
from qnnkit_accuracy.measure.importing import CheckedModel
from qnnkit_accuracy.measure.masks import find_masks
from qnnkit_accuracy.measure.statistics import MASK_FLOOR, Share, compare
from qnnkit_accuracy.measure.survey import Statistics


def require_same_edges(reference: CheckedModel, model: CheckedModel) -> None:
    """Refuse a reference that is another model."""
    if reference.inputs.keys() != model.inputs.keys() or len(reference.graph.outputs) != len(model.graph.outputs):
        raise QnnError(
            ErrorCode.COMMON_ERROR_INVALID_ARGUMENT,
            "the reference does not have the model's inputs and outputs.",
            f"it takes {listed(reference.inputs)} and gives {listed(reference.graph.outputs)}.",
            "pass the float model that this one was quantized from.",
        )


class FloatOriginal:
    """The float model, run just far enough ahead to give each tensor when the quantized one reaches it."""

    def __init__(
        self,
        reference: CheckedModel,
        model: CheckedModel,
        probe: Probe,
        batches: Sequence[Batch],
        catalog: Catalog,
        engine: RunConfig,
    ) -> None:
        samples = [batch.inputs for batch in batches]
        original = Probe(reference, catalog, samples[0], fuse=False, others=samples[1:])
        self._probe = probe
        self._stream = original.stream(samples, replace(engine, float16=False))
        outputs = dict(zip(model.graph.outputs, reference.graph.outputs, strict=True))
        pairs = {**_counterparts(Topology(model.graph), original), **outputs}
        self._pairs = {
            name: other for name, other in pairs.items() if name in probe.places and other in original.places
        }
        self._uses = Counter((index, other) for other in self._pairs.values() for index in range(len(batches)))
        self._equalization = Equalization(model, reference)
        self._masked = find_masks(Topology(reference.graph), batches[0].inputs).tensors
        self._waiting: dict[tuple[int, str], Array] = {}

    def recorder(self, statistics: Statistics) -> Callable[[int, str, Values, Values], None]:
        """An observer that fills in the statistics."""

        def observe(index: int, name: str, exact: Values, half: Values) -> None:
            if name not in self._pairs or (tensor := self._probe.places[name].tensor) not in half:
                return
            expected, actual = self._take((index, other := self._pairs[name])), self._probe.array(name, half)
            expected = (
                expected / self._equalization.divisors(other, expected.shape)
                if expected.dtype.kind == "f"
                else expected
            )
            if other in self._masked and expected.shape == actual.shape:  # A mask's size does not matter.
                expected = np.where(np.abs(expected) < MASK_FLOOR, expected, actual)
            statistics.quantized.add(name, compare(expected, actual))
            if tensor.quantization and expected.shape == actual.shape:
                stored = expected.transpose(np.argsort(self._probe.places[name].perm))
                statistics.clipped.add(name, _clipped(stored, tensor.type))

        return observe

    def close(self) -> None:
        """End the float model's run."""
        self._stream.close()

    def _take(self, key: tuple[int, str]) -> Array:
        while key not in self._waiting:
            index, name, array = next(self._stream)
            if (index, name) in self._uses:
                self._waiting[index, name] = array
        self._uses[key] -= 1
        return self._waiting[key] if self._uses[key] else self._waiting.pop(key)


def _counterparts(topology: Topology, original: Probe) -> dict[str, str]:
    """Quantizers keep the float tensor's name before the QuantizeLinear, or after the DequantizeLinear."""
    pairs = {name: name for name in topology.producers}
    for node in topology.nodes:
        if node.op_type == "QuantizeLinear":
            before, stored = node.inputs[0], node.outputs[0]
            pairs.pop(before, None)  # It may lack a Relu that the encoding now does.
            after = [reader.outputs[0] for reader in topology.readers[stored] if reader.op_type == "DequantizeLinear"]
            pairs[stored] = next((name for name in (before, *after) if name in original.places), stored)
    return pairs


def _clipped(values: Array, encoded: TensorType) -> Share:
    """The values that lie more than half a step outside an encoding's range."""
    low, high = encoded.dtype.limits
    lowest, highest = (real_values(np.full((1,) * values.ndim, end), encoded) for end in (low - 0.5, high + 0.5))
    return Share(int(np.count_nonzero((values < lowest) | (values > highest))), values.size)
