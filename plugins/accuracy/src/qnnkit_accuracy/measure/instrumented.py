"""A model translated for one kind of sample, with its tensors under their ONNX names."""

from collections.abc import Generator, Mapping, Sequence

import numpy as np

from qnnkit import Array, DType, Tensor, TensorType
from qnnkit.extend import Catalog, Program, UnknownValueError, with_shapes
from qnnkit.passes import is_constant, mark_quantized_regions
from qnnkit.tooling import Batch, real_values
from qnnkit_accuracy.measure.importing import CheckedModel
from qnnkit_accuracy.measure.segments import RunConfig, Values, split, walk
from qnnkit_onnx.api import Translation, ValueLocation

Sample = Mapping[str, Array]


class InstrumentedModel:
    """`fuse` gives the program that `qnnkit.load` runs. Without it, the ONNX nodes stay as they are written."""

    def __init__(self, model: CheckedModel, catalog: Catalog, sample: Sample, *, fuse: bool) -> None:
        types = with_shapes(model.inputs, {name: array.shape for name, array in sample.items()})
        self._shapes = [array.shape for array in sample.values()]
        self._settings: dict[str, Array] = {}
        translation = self._translate(model, catalog, types, sample, fuse=fuse)
        self.program = translation.program
        edges = {
            name: ValueLocation(tensor, tuple(range(tensor.rank))) for name, tensor in self.program.outputs.items()
        }
        known = {**edges, **translation.tensors}
        self.types = {name: each.dtype for name, each in types.items()}
        """The inputs' and results' types, as the model declares them."""
        self.types.update({name: place.tensor.dtype for name, place in known.items()})
        widen(self.program)
        mark_quantized_regions(self.program)  # Now, since a segment may hold only a part of one.
        self.segments = split(self.program)
        self.places = {
            name: place
            for name in (name for node in model.graph.nodes for name in node.outputs)
            if (place := known.get(name)) and place.tensor.producer and not is_constant(place.tensor.producer)
        }
        """Where each ONNX node's result is, in the order of execution."""
        self.names: dict[Tensor, list[str]] = {}
        """The ONNX names of each tensor. Those after the first only rearrange it."""
        for name, place in self.places.items():
            self.names.setdefault(place.tensor, []).append(name)

    def _translate(
        self, model: CheckedModel, catalog: Catalog, types: Mapping[str, TensorType], sample: Sample, *, fuse: bool
    ) -> Translation:
        try:
            return model.translate(catalog, {name: types[name] for name in model.inputs}, fuse=fuse)
        except UnknownValueError as reason:
            self._settings.update(values := {name: sample[name] for name in reason.inputs})
            return self._translate(model.with_constants(values), catalog, types, sample, fuse=fuse)

    def suits(self, batch: Batch) -> bool:
        """Whether a batch has the shapes that this was translated for, and the values that decided its graph."""
        sample = batch.inputs
        same_settings = all(np.array_equal(sample[name], value) for name, value in self._settings.items())
        return same_settings and [array.shape for array in sample.values()] == self._shapes

    def feeds(self, sample: Sample) -> Values:
        """A sample's arrays, for the program's inputs."""
        return {x: sample[name].astype(x.dtype.numpy, copy=False) for name, x in self.program.inputs.items()}

    def as_in_onnx(self, name: str, values: Values) -> Array:
        """A tensor's real values, in the ONNX model's layout."""
        place = self.places[name]
        return real_values(values[place.tensor], place.tensor.type).transpose(place.perm)

    def stream(self, samples: Sequence[Sample], engine: RunConfig) -> Generator[tuple[int, str, Array], None, None]:
        """Each sample's index, and each of its tensors' name and values."""
        runs = walk(self.segments, [self.feeds(each) for each in samples], engine, self.names)
        steps = ((segment, index) for segment in self.segments for index in range(len(samples)))
        for (segment, index), values in zip(steps, runs, strict=True):
            for name in (name for tensor in segment.results for name in self.names.get(tensor, ())):
                yield index, name, self.as_in_onnx(name, values)


def widen(program: Program) -> None:
    """Make a model's own float16 tensors float32: otherwise both runs would overflow alike, and agree."""
    for tensor in (*program.inputs.values(), *(x for node in program for x in (*node.operands, *node.outputs))):
        if tensor.dtype is DType.FLOAT16:
            tensor.type = tensor.type.with_dtype(DType.FLOAT32)
            tensor.data = None if tensor.data is None else tensor.data.astype(np.float32)
    for node in program:
        if node.params.get("dtype") is DType.FLOAT16:
            node.params = {**node.params, "dtype": DType.FLOAT32}
            vars(node).update(node.params)
