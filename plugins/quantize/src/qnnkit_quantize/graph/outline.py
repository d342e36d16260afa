"""A model's tensors for one sample: their types, and which of them the inputs' values reach."""

from collections.abc import Iterable, Mapping

from qnnkit import Array, DType, TensorType
from qnnkit.extend import Translation, UnknownValueError, with_shapes
from qnnkit.probing import RunConfig
from qnnkit_accuracy.api import Topology
from qnnkit_onnx.api import OnnxModel, OnnxNode

Sample = Mapping[str, Array]

_MAKING_SEQUENCES = ("SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SplitToSequence")


class Outline(Topology):
    """A topology with types."""

    def __init__(self, model: OnnxModel, sample: Sample, config: RunConfig) -> None:
        super().__init__(model.graph)
        self.model, self.sample, self.config = model, sample, config
        sequences = {name for node in self.nodes if _makes_sequences(node, self) for name in node.outputs}
        results = [name for name in model.tensor_names if name in model.graph.needed and name not in sequences]
        program = translated(model.with_outputs(results), sample, config).program
        self.types = {
            name: TensorType(array.shape, DType.of(array.dtype)) for name, array in {**self.constants, **sample}.items()
        }
        self.types.update({name: tensor.type for name, tensor in program.outputs.items()})
        random = [name for node in self.nodes if node.op_type.startswith("Random") for name in node.outputs]
        self.varying = set(self.downstream([*model.inputs, *random]))
        """The others are constant once the inputs' sizes are fixed."""

    def is_float(self, name: str) -> bool:
        return name in self.types and self.types[name].dtype is DType.FLOAT32

    def shape(self, name: str) -> tuple[int, ...]:
        """For the sample. A size that depends on the data counts as its maximum."""
        return tuple(1 if size is None else size for size in self.types[name].max_shape)

    def sole_reader(self, name: str) -> OnnxNode | None:
        """The node that reads a tensor, if nothing else needs its values."""
        return self.readers[name][0] if len(self.readers[name]) == 1 and name not in self.outputs else None

    def evaluate(self, names: Iterable[str]) -> dict[str, Array]:
        """Some tensors' values for the sample."""
        with self.config.load(self.model.with_outputs(list(names))) as loaded:
            return dict(loaded.run(self.sample))


def translated(model: OnnxModel, sample: Sample, config: RunConfig) -> Translation:
    """A model in QNN ops, for a sample's sizes and for any of its values that decide the graph."""
    try:
        shapes = {name: sample[name].shape for name in model.inputs}
        return model.translate(config.catalog(), with_shapes(model.inputs, shapes))
    except UnknownValueError as reason:
        return translated(model.with_constants({name: sample[name] for name in reason.inputs}), sample, config)


def _makes_sequences(node: OnnxNode, topology: Topology) -> bool:
    passed_on = (topology.producers.get(name) for name in node.inputs if node.subgraphs or node.op_type == "Identity")
    inner = (inner for body in node.subgraphs for inner in body.nodes)
    return any(other and other.op_type in _MAKING_SEQUENCES for other in (node, *passed_on, *inner))
