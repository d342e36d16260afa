"""What is to be compiled: models with their sizes, constants and samples."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from qnnkit import Array, Plugins, TensorType
from qnnkit.extend import CompiledModel, Shapes, SourceModel, require_model, with_constants, with_shapes
from qnnkit.probing import RunConfig
from qnnkit.tooling import Batch, FileFormat, named_constants, named_shapes, read_samples, usage_error
from qnnkit_onnx.api import OnnxModel


@dataclass(frozen=True)
class GraphSource:
    """One of the graphs that `compile_model` puts in a binary. These add to that function's own arguments."""

    source: object
    inputs: object = None
    shapes: Shapes = field(default_factory=dict)
    constants: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    """A model that has been read, with the inputs that the binary is to have."""

    model: SourceModel
    types: Mapping[str, TensorType]
    constants: Mapping[str, Array] = field(default_factory=dict)
    batches: Iterable[Batch] | None = None

    @property
    def shapes(self) -> Shapes:
        """The sizes that `types` fixes, as `shapes=` takes them."""
        pairs = (zip(self.model.inputs[name].shape, fixed.shape, strict=True) for name, fixed in self.types.items())
        sizes = [pair for axes in pairs for pair in axes]
        return {str(size): fixed for size, fixed in sizes if isinstance(fixed, int) and not isinstance(size, int)}

    def with_samples(self, inputs: object, file_format: FileFormat | None = None) -> "Request":
        """The same, to be verified on some samples, if there are any."""
        if inputs is None:
            return self
        batches = read_samples(inputs, self.types, file_format, self.constants)
        return replace(self, batches=list(batches) if isinstance(inputs, Iterator) else batches)


def read_request(graph: GraphSource, config: RunConfig, layout: str = "nchw") -> Request:
    """Read a model, and give it its constants, sizes and layout. Shapes are in the model's own layout."""
    if layout not in ("nchw", "nhwc"):
        raise usage_error(f"{layout!r} is not a layout.", 'pass "nchw" for the model\'s own, or "nhwc".')
    model = require_model(graph.source, config.plugins or Plugins.installed())
    if isinstance(model, CompiledModel):
        raise usage_error("the model is compiled already.", "pass the model that it was made from.")
    types = with_shapes(model.inputs, named_shapes(graph.shapes, model.inputs))
    constants = named_constants(graph.constants, types)
    model = with_constants(model, constants)
    types = {name: types[name] for name in model.inputs}
    if layout == "nhwc":
        from qnnkit_onnx.edit import with_channels_last

        model = with_channels_last(require_onnx(model, "the layout nhwc"), config.catalog(), types)
        types = dict(model.inputs)
    return Request(model, types, constants)


def require_onnx(model: SourceModel, purpose: str) -> OnnxModel:
    """For what is done by editing the ONNX graph."""
    if not isinstance(model, OnnxModel):
        summary = f"{purpose} needs an ONNX or PyTorch model, with no inner tensors added to its outputs."
        raise usage_error(summary, "export it to ONNX, with all the outputs that it is to have.")
    return model
