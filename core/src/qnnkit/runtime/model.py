"""`load`: a model file, ready to run in one call."""

import logging
import os
import zlib
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qnnkit import ops
from qnnkit.base import files, overwrites
from qnnkit.base.capabilities import Capability
from qnnkit.base.codes import ErrorCode
from qnnkit.base.collector import collector_paused
from qnnkit.base.errors import QnnError, listed, needing_memory, usage_error
from qnnkit.base.priority import Priority, as_priority
from qnnkit.ir.binding import InputChecker, bind_sizes, check_names
from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import Array
from qnnkit.ir.program import Program
from qnnkit.ir.tensor_type import TensorType
from qnnkit.packages.package import OpPackage
from qnnkit.plugin.driver import Driver, GraphOptions
from qnnkit.plugin.importers import CompiledModel, SourceModel, UnknownValueError
from qnnkit.plugin.manager import Plugins
from qnnkit.runtime.backend import Backend, open_backend
from qnnkit.runtime.context import Context, Device
from qnnkit.runtime.graph import Graph
from qnnkit.runtime.handles import Handle
from qnnkit.runtime.memory import Memory
from qnnkit.runtime.profiling import Profile
from qnnkit.runtime.runner import Outputs
from qnnkit.runtime.signals import Signal
from qnnkit.runtime.sources import Shapes, read_model, with_constants, with_shapes
from qnnkit.sizes import UnknownSizeError

log = logging.getLogger(__name__)

_SPECIALISED_GRAPHS_KEPT = 4
_FIX_THE_VALUE = "fix it with `constants=` (on the command line, --constant NAME=VALUE)."
_REFUSALS_OF_SOUND_BINARIES = (ErrorCode.BACKEND_ERROR_OP_PACKAGE_NOT_FOUND, ErrorCode.COMMON_ERROR_NOT_SUPPORTED)


class Model(Handle):
    """A loaded model.

    One graph serves all input sizes where it can. Where the model's shape arithmetic or the backend needs fixed
    sizes, a graph is prepared for each new set of sizes, and the latest few are kept. So it is for each new value of
    an input that decides a shape or a branch.
    """

    _stale_code = ErrorCode.GRAPH_ERROR_INVALID_HANDLE

    def __init__(self, device: Device, inputs: Mapping[str, TensorType], options: GraphOptions) -> None:
        self.backend: Backend = device.backend
        """The backend that was opened for it, and is closed with it."""
        self.inputs = dict(inputs)
        """The inputs' types, in order."""
        self._device = device
        self._options = options
        self._general: Graph | None = None
        self._source: SourceModel | None = None
        self._specialised: OrderedDict[Hashable, Graph] = OrderedDict()
        self._fixed_values: list[str] = []  # The inputs whose values decide the graph.
        self._sizes_stay_open = self.backend.has_capability(Capability.TENSOR_SUPPORT_DYNAMIC_DIMENSIONS)
        self._priority = Priority.NORMAL
        self._graphs_prepared = 0
        super().__init__()
        self._adopt(self.backend)

    @property
    def priority(self) -> Priority:
        """How urgent its runs are."""
        return self._priority

    @priority.setter
    def priority(self, priority: Priority) -> None:
        self._check_open()
        self._priority = as_priority(priority, ErrorCode.GRAPH_ERROR_INVALID_ARGUMENT)
        for graph in filter(None, [self._general, *self._specialised.copy().values()]):
            graph._lane.set_priority(self._priority)

    @property
    def graph(self) -> Graph:
        """The finalized graph, for `describe` and the rest of the graph API."""
        self._check_open()
        if graph := self._general or next(reversed(self._specialised.copy().values()), None):
            return graph
        if self._fixed_values:
            raise QnnError(
                ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE,
                f"this model has no graph until the value of input {listed(self._fixed_values)} is known.",
                "that value decides a shape or a branch.",
                f"run it once, or {_FIX_THE_VALUE}",
            )
        raise QnnError(
            ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE,
            "this model has no graph until its input sizes are known.",
            f"its inputs are {', '.join(f'{name}: {each}' for name, each in self.inputs.items())}.",
            "pass `shapes=` to `load` (on the command line, --shape), or run it once.",
        )

    @property
    def outputs(self) -> dict[str, TensorType]:
        """The outputs' types, in order: those of `graph`."""
        return self.graph.outputs

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        outputs: Mapping[str, Array | Memory] | None = None,
        *,
        signal: Signal | None = None,
        profile: Profile | None = None,
    ) -> Outputs:
        """Run the model on arrays given by name. The other arguments are those of `Graph.execute`."""
        self._check_open()
        if self._general:
            try:
                return self._general.execute(inputs, outputs, signal=signal, profile=profile)
            except QnnError as error:
                if error.code != ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE or not self._source:
                    raise
        # Exporters often give one name to sizes that differ, such as a mask's length and the new tokens'.
        check_names(inputs, self.inputs, "input", complete=True)
        arrays = {name: InputChecker({name: each}).check({name: inputs[name]})[0] for name, each in self.inputs.items()}
        with self._lock:
            self._check_open()
            while True:
                try:
                    return self._run_specialised(arrays, outputs=outputs, signal=signal, profile=profile)
                except UnknownValueError as reason:  # It lay behind a branch, or behind a dynamic axis.
                    self._add_fixed_values(reason)

    def save(self, path: files.PathLike) -> None:
        """Write the model as a context binary, which `load` opens without preparing anything."""
        self._only_context().save(path)

    def to_bytes(self) -> bytes:
        """The context binary that `save` writes."""
        return self._only_context().to_bytes()

    def _only_context(self) -> Context:
        self._check_open()
        if self._fixed_values and not self._general:
            raise QnnError(
                ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE,
                f"this model cannot be saved: it has a graph for each value of input {listed(self._fixed_values)}.",
                "that value decides a shape or a branch, and a context binary would keep only one.",
                _FIX_THE_VALUE,
            )
        return self.graph.context

    def _import(self, source: SourceModel) -> None:
        dynamic = any(any(each.dynamic) for each in self.inputs.values())
        try:
            if dynamic and not self._sizes_stay_open:
                source.build(self.backend.catalog, self.inputs)  # Obstacles are reported now, not at the first run.
            else:
                self._general = self._prepare(source, self.inputs)
        except UnknownValueError as reason:
            self._add_fixed_values(reason)
        except UnknownSizeError as reason:
            if not dynamic:
                raise
            self._fix_sizes(reason)
        self._source = source if dynamic or self._fixed_values else None  # Otherwise its float32 weights can go.

    def _add_fixed_values(self, reason: UnknownValueError) -> None:
        log.info("a graph will be prepared for each value of %s: %s", listed(reason.inputs), reason.cause)
        self._fixed_values += reason.inputs

    def _fix_sizes(self, reason: QnnError) -> None:
        log.info("a graph will be prepared for each set of input sizes: %s", reason.summary)
        self._sizes_stay_open = False

    @needing_memory("preparing the model")
    @collector_paused()
    def _prepare(self, source: SourceModel, inputs: Mapping[str, TensorType]) -> Graph:
        program = source.build(self.backend.catalog, inputs)
        if self._graphs_prepared:
            self._reseed(program)
        self._graphs_prepared += 1
        context = self.backend.create_context(self._device, priority=self._priority)
        try:
            return context._prepare(program, self._options)
        except BaseException:
            context.close()
            raise

    def _reseed(self, program: Program) -> None:
        """Give a further graph's random ops sequences of their own, or they would repeat the first graph's."""
        for node in [node for node in program if isinstance(node, ops.RandomUniformLike)]:
            seed = zlib.crc32(f"{node.key} {self._graphs_prepared}".encode()) >> 8  # Float32 holds 24 bits.
            g = Builder(program, self.backend.catalog, replacing=node)
            program.redirect(node.out, g.RandomUniformLike(node.new_shape, g.constant(np.float32(seed)), **node.params))
            program.remove_unused([node])

    def _run_specialised(self, arrays: Mapping[str, Array], **options: Any) -> Outputs:
        """Run the graph for these values: one with dynamic axes if that will do, or else one for these sizes."""
        fixed_values = {name: arrays[name].copy() for name in self._fixed_values}
        data = {name: array for name, array in arrays.items() if name not in fixed_values}
        declared = {name: self.inputs[name] for name in data}
        fixed = {name: each.with_shape(data[name].shape) for name, each in declared.items()}
        if fixed_values and self._sizes_stay_open and declared != fixed:
            try:
                return self._graph_for(fixed_values, declared).execute(data, **options)
            except UnknownSizeError as reason:
                self._fix_sizes(reason)
            except QnnError as error:
                if error.code != ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE or isinstance(error, UnknownValueError):
                    raise
        try:
            graph = self._graph_for(fixed_values, fixed)
        except UnknownValueError:
            raise
        except QnnError:
            bind_sizes(declared, [each.shape for each in data.values()])  # Sizes of one name may differ by mistake.
            raise
        return graph.execute(data, **options)

    def _graph_for(self, fixed_values: Mapping[str, Array], inputs: Mapping[str, TensorType]) -> Graph:
        assert self._source
        key = (*(each.tobytes() for each in fixed_values.values()), *inputs.values())
        if key not in self._specialised:
            log.info("preparing a graph for %s", ", ".join(f"{a}: {b}" for a, b in {**inputs, **fixed_values}.items()))
            source = self._source.with_constants(fixed_values) if fixed_values else self._source
            self._specialised[key] = self._prepare(source, inputs)
            if len(self._specialised) > _SPECIALISED_GRAPHS_KEPT:
                self._specialised.popitem(last=False)[1].context.close()
        self._specialised.move_to_end(key)
        return self._specialised[key]

    def _release(self) -> None:
        self._source = None


def load(
    source: object,
    backend: files.PathLike | type[Driver] = "htp",
    device: str = "host",
    shapes: Shapes | None = None,
    threads: int | None = None,
    op_packages: Iterable[str | OpPackage] = (),
    soc: str | None = None,
    *,
    relaxed_precision: bool = True,
    saturate: bool = False,
    plugins: Plugins | None = None,
    in_place: bool = False,
    options: Mapping[str, object] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
) -> Model:
    """Load an ONNX file, an `onnx.ModelProto`, a PyTorch model, a context binary or an EPContext model.

    `shapes` fixes inputs' shapes, or symbolic sizes by name; those left open are taken from each run.
    `constants` fixes the values of inputs, which the model then no longer has.
    With `in_place`, a context binary or external data is not copied, and must not change while the model is open.
    `options` are the backend's own, as for `open_backend`.
    """
    with collector_paused(), overwrites.guarding() as read_files:
        plugins = plugins or Plugins.installed()
        if isinstance(source, str | os.PathLike):
            source = files.existing_file(source)
        opened = open_backend(backend, op_packages, threads=threads, plugins=plugins, options=options)
        try:
            place = opened.create_device(device, soc)
            if parsed := read_model(source, plugins, in_place=in_place):
                read_files |= parsed.read_files
                parsed = with_constants(parsed, constants)
            if isinstance(parsed, CompiledModel):
                model = _restored(open_binary(parsed, place, plugins), shapes or {})
            elif parsed:
                graph_options = GraphOptions("model", place.target, relaxed_precision, saturate)
                model = Model(place, with_shapes(parsed.inputs, shapes or {}), graph_options)
                model._import(parsed)
            elif constants:
                summary = "a context binary's inputs cannot become constants."
                raise usage_error(summary, "fix them when the model is compiled.")
            else:
                model = _restored(open_binary(source, place, plugins, in_place=in_place), shapes or {})
        except BaseException:
            opened.close()
            raise
    opened._read_files |= read_files
    return model


def open_binary(source: object, device: Device, plugins: Plugins, *, in_place: bool = False) -> Context:
    """Open a compiled model, or else a context binary. If it is neither, the error names the formats tried."""
    if isinstance(source, CompiledModel):
        context = device.backend.create_context(device)
        context._restore_model(source)
        return context
    formats = " or ".join([*(importer.name for importer in plugins.importers), "a context binary"])
    subject = f"'{source}'" if isinstance(source, Path) else f"this {type(source).__name__}"
    if not isinstance(source, Path | bytes | memoryview):
        raise QnnError(
            ErrorCode.COMMON_ERROR_INVALID_ARGUMENT,
            f"{subject} is not a model.",
            plugins.describe_failures(),
            f"pass a path to {formats}.",
        )
    try:
        return device.backend.load_context(source, device, in_place=in_place)
    except QnnError as error:
        cause = " ".join(filter(None, [error.summary, error.cause, plugins.describe_failures()]))
        has_binaries = device.backend.has_capability(Capability.CONTEXT_SUPPORT_CACHING)
        tried = "" if has_binaries and error.code in _REFUSALS_OF_SOUND_BINARIES else f" as {formats}"
        raise QnnError(error.code, f"{subject} cannot be loaded{tried}.", cause, error.remedy) from None


def _restored(context: Context, shapes: Shapes) -> Model:
    device = context.device
    if len(context.graphs) != 1:
        raise QnnError(
            ErrorCode.CONTEXT_ERROR_INVALID_ARGUMENT,
            f"this context binary holds the graphs {listed(context.graphs)}, and a model is one graph.",
            remedy="open it with `open_backend(...).load_context(path)`, and choose one with `.graph(name)`.",
        )
    (graph,) = context.graphs.values()
    model = Model(device, with_shapes(graph.inputs, shapes), GraphOptions(graph.name, device.target))
    model._general = graph
    return model
