"""Any QNN library as a backend."""

import contextlib
import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from qnnkit.abi import structs
from qnnkit.abi.client.binaries import read_binary_info
from qnnkit.abi.client.composer import Composer, Dialect
from qnnkit.abi.client.legalize import can_be_legalized, lower
from qnnkit.abi.client.remote_graph import InputCheck, RemoteGraph
from qnnkit.abi.client.session import Session
from qnnkit.abi.declarations import NULL, C, CData, ffi, new, text
from qnnkit.abi.library import Provider, newest_compatible, providers
from qnnkit.base.capabilities import Capability
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.base.files import PathLike
from qnnkit.ir.opdef import STANDARD_PACKAGE, OpDef
from qnnkit.ir.program import Node, Program
from qnnkit.packages.catalog import Catalog
from qnnkit.passes.description import Description, NodeInfo
from qnnkit.plugin.driver import Driver, Executable, GraphOptions, Target
from qnnkit.plugin.manager import Plugins

# What both the library and this client must be able to do. The core provides the rest by itself.
_PASSED_ON = (
    Capability.CONTEXT_SUPPORT_CACHING,
    Capability.GRAPH_SUPPORT_EARLY_TERMINATION,
    Capability.GRAPH_SUPPORT_ONLINE_PREPARE,
    Capability.TENSOR_SUPPORT_DYNAMIC_DIMENSIONS,
    Capability.TENSOR_SUPPORT_SPARSITY,
    Capability.TENSOR_SUPPORT_QUANTIZATION_ENCODING_SCALE_OFFSET,
    Capability.TENSOR_SUPPORT_QUANTIZATION_ENCODING_AXIS_SCALE_OFFSET,
)


def open_library(path: PathLike, catalog: Catalog, threads: int | None, plugins: Plugins) -> Driver:
    """The driver for a library. A plugin's backend claims one by having its provider's name as `provider_name`."""
    provider = backend_provider(path)
    claims: list[Any] = [each for each in plugins.backends if getattr(each, "provider_name", None) == provider.name]
    driver: Driver = (claims[0] if claims else LibraryDriver)(catalog, threads, provider)
    return driver


def backend_provider(path: PathLike) -> Provider:
    """The provider that qnnkit uses of a backend library."""
    return newest_compatible(providers(path), C.QNN_API_VERSION_MAJOR, path)


class LibraryDriver(Driver):
    """Drives a library through its table. A plugin subclasses it for a library that needs more."""

    name = "library"
    log = logging.getLogger("qnnkit.abi")
    dialect = Dialect()
    survives_fork = True
    """If not, a process that was forked after the library made a context gets errors, where it would hang."""

    def __init__(self, catalog: Catalog, threads: int | None, provider: Provider) -> None:
        super().__init__(catalog, threads)
        if type(self) is LibraryDriver:
            self.name = provider.library.name  # type: ignore[misc]
        self.provider = provider
        self.session = Session(provider, self.log, survives_fork=self.survives_fork)
        asks = "propertyHasCapability" in provider.slots
        self.capabilities = frozenset(key for key in _PASSED_ON if asks and not provider.propertyHasCapability(key))
        self._operations = self._list_operations()
        self.target: Target | None = None
        """That of the context which this driver serves, if it serves one."""
        self._device: CData = None
        self._context: CData = None
        self._has_graphs = False
        self._keep: structs.Keep = []

    def device_config(self, target: Target, keep: structs.Keep) -> CData:
        """The `config` argument of deviceCreate."""
        if target.soc is not None:
            summary = f"backend '{self.name}' cannot prepare for the chip '{target.soc}'."
            raise QnnError(ErrorCode.DEVICE_ERROR_INVALID_CONFIG, summary, remedy="leave it out, or use 'qualcomm'.")
        return None

    def context_config(self, keep: structs.Keep) -> CData:
        """The `config` argument of contextCreate."""
        return None

    def graph_config(self, options: GraphOptions) -> list[CData]:
        """The library's own structs for graphCreate, each of which becomes a CUSTOM option."""
        if self.provider.backend_id != C.QNN_BACKEND_ID_HTP:
            return []
        custom = new("QnnHtpGraph_CustomConfig_t")
        custom.option = C.QNN_HTP_GRAPH_CONFIG_OPTION_PRECISION
        custom.precision = C.QNN_PRECISION_FLOAT16 if options.relaxed_precision else C.QNN_PRECISION_FLOAT32
        return [custom]

    def for_context(self, target: Target) -> Driver:
        duplicate = copy.copy(self)
        duplicate._keep = []
        duplicate.move_to(target)
        return duplicate

    def move_to(self, target: Target) -> None:
        """Give this context, which has no graphs yet, its device."""
        if self._device is not None:
            self.session.free(self._device)
        self.target, self._device = target, None
        config = self.device_config(target, self._keep)
        try:
            self._device = self.session.create("device", self.session.logger, config)
        except QnnError as error:  # Some libraries have only their default device.
            if config is not None or error.code != ErrorCode.COMMON_ERROR_NOT_SUPPORTED:
                raise

    def validate(self, node: Node) -> None:
        if (refusal := self.refusal(node)) and not can_be_legalized(node):
            raise refusal

    def refusal(self, node: Node) -> QnnError | None:
        """Why the library will not take a node as it is, if so."""
        assert isinstance(node, OpDef)
        if node.package != STANDARD_PACKAGE or (self._operations and node.op_name not in self._operations):
            cause = "it has no such op, and the op has no decomposition into others."
            return self.blame(node, QnnError(ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG, "", cause))
        try:
            if "backendValidateOpConfig" in self.provider.slots:
                Composer(self.session, self.dialect).validate(node)
        except QnnError as error:
            if error.code == ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE:
                raise
            if error.code != ErrorCode.BACKEND_ERROR_NOT_SUPPORTED:
                return self.blame(node, error)
        return None

    def legalize(self, program: Program) -> Description:
        """Rewrite a program into one that the library takes, and describe what was done, but for the nodes."""
        return Description((), firings=tuple(lower(program, self.catalog, (), self.refusal)))

    def input_check(self, program: Program) -> InputCheck | None:
        """What to call before each run of a program, if there are mistakes that the library would not report."""
        return None

    def prepare(self, program: Program, options: GraphOptions) -> Executable:
        if options.saturate:
            summary = f"backend '{self.name}' cannot be told to saturate: QNN's C interface has no such option."
            raise QnnError(ErrorCode.COMMON_ERROR_NOT_SUPPORTED, summary, remedy="leave it out, or use 'htp'.")
        inputs = {name: tensor.type for name, tensor in program.inputs.items()}
        outputs = {name: tensor.type for name, tensor in program.outputs.items()}
        for tensor_type in inputs.values():
            structs.largest_shape(tensor_type)  # Unbounded sizes are reported before any work is done.
        check = self.input_check(program)
        description = self.legalize(program)
        if not self.dialect.runs_without_inputs and not any(tensor.uses for tensor in program.inputs.values()):
            raise QnnError(
                ErrorCode.COMMON_ERROR_NOT_SUPPORTED,
                f"backend '{self.name}' cannot run graph '{options.name}'.",
                "its outputs depend on no input's values, and the library runs only graphs that read an input.",
                "compute them once, on backend 'cpu'.",
            )
        if self._context is None:
            config = self.context_config(self._keep)
            self._context = self.session.create("context", self.session.backend, self._device, config)
        try:
            handle, composer = self._compose(program, options)
        except BaseException:
            if not self._has_graphs:  # A graph cannot be freed, and a broken one would spoil the context.
                self.session.free(self._context)
                self._context = None
            raise
        self._has_graphs = True
        self._keep.append(composer)
        description = replace(description, nodes=tuple(map(self.describe_node, program)))
        return RemoteGraph(
            self.session, handle, inputs, outputs, composer.ends, description, list(program.guards), check
        )

    def describe_node(self, node: Node) -> NodeInfo:
        """A node that the library was given, as users see it."""
        return NodeInfo.of(node, self.provider.name)

    def save(self, graphs: Mapping[str, Executable]) -> Sequence[bytes | memoryview]:
        if Capability.CONTEXT_SUPPORT_CACHING not in self.capabilities:
            return super().save(graphs)
        if self._context is None:
            raise QnnError(ErrorCode.CONTEXT_ERROR_NOT_FINALIZED, "this context has no graphs to save.")
        size = ffi.new("uint64_t *")
        self.session.call("contextGetBinarySize", self._context, size)
        binary = bytearray(size[0])
        self.session.call("contextGetBinary", self._context, ffi.from_buffer(binary), len(binary), size)
        return [memoryview(binary)[: size[0]]]

    def restore(self, binary: memoryview, target: Target) -> dict[str, Executable]:
        if Capability.CONTEXT_SUPPORT_CACHING not in self.capabilities:
            return super().restore(binary, target)
        handle = ffi.new("Qnn_ContextHandle_t *")
        data = structs.pointer_to(binary)
        self.session.call(
            "contextCreateFromBinary", self.session.backend, self._device, None, data, len(data), handle, None
        )
        self._context = self.session.own("context", handle[0])
        graphs: dict[str, Executable] = {}
        for name, ends in read_binary_info(self.provider.library, binary).graphs.items():
            self.session.call("graphRetrieve", self._context, name, handle)
            if not self.provider.propertyHasCapability(Capability.GRAPH_SUPPORT_FINALIZE_DESERIALIZED_GRAPH):
                self.session.call("graphFinalize", handle[0], None, None)
            inputs, outputs = ({key: end.type for key, end in side.items()} for side in ends)
            graphs[name] = RemoteGraph(self.session, handle[0], inputs, outputs, ends, Description(()))
        return graphs

    def close(self) -> None:
        if not self.target:
            self.session.close()
            return
        for handle in (self._context, self._device):
            if handle is not None:
                self.session.free(handle)
        self._context = self._device = None
        self._keep.clear()

    def _list_operations(self) -> frozenset[str]:
        count, listed = ffi.new("uint32_t *"), ffi.new("const QnnBackend_OperationName_t **")
        with contextlib.suppress(QnnError):  # Without the list, validation decides.
            self.session.call("backendGetSupportedOperations", self.session.backend, count, listed)
        return frozenset(text(listed[0][index].name) for index in range(count[0]))

    def _compose(self, program: Program, options: GraphOptions) -> tuple[CData, Composer]:
        handle = self._create_graph(self._context, options)
        composer = Composer(self.session, self.dialect, handle, prefix=f"{options.name}/" if self._has_graphs else "")
        composer.add_program(program, self.blame)
        try:
            composer.finalize()
        except QnnError as error:
            raise self._find_culprit(program, options) or QnnError(
                error.code,
                f"backend '{self.name}' cannot finalize graph '{options.name}', though it takes each node alone: "
                + error.summary,
                error.cause,
                "split the graph in two, to find the part at fault.",
            ) from None
        return handle, composer

    def _create_graph(self, context: CData, options: GraphOptions) -> CData:
        customs = self.graph_config(options)
        entries = [new("QnnGraph_Config_t") for _ in customs]
        for entry, custom in zip(entries, customs, strict=True):
            entry.option, entry.customConfig = C.QNN_GRAPH_CONFIG_OPTION_CUSTOM, custom
        config = [*entries, NULL] if entries else None
        handle = ffi.new("Qnn_GraphHandle_t *")
        self.session.call("graphCreate", context, options.name, config, handle)
        return handle[0]

    def _find_culprit(self, program: Program, options: GraphOptions) -> QnnError | None:
        """Validation passes some nodes that finalizing does not, so finalize each kind of node alone."""
        kinds: dict[object, Node] = {}
        for node in program:
            operands = tuple((tensor.type, tensor.data is None) for tensor in (*node.operands, *node.outputs))
            kinds.setdefault((node.op_type, operands, tuple(node.params.values())), node)
        for node in kinds.values():
            if any(tensor.type.sparsity for tensor in (*node.operands, *node.outputs)):
                continue  # It cannot stand alone.
            context = self.session.create("context", self.session.backend, self._device, None)
            try:
                composer = Composer(self.session, self.dialect, self._create_graph(context, options))
                composer.add_alone(node)
                composer.finalize()
            except QnnError as error:
                return self.blame(node, error)
            finally:
                self.session.free(context)
        return None

    def blame(self, node: Node, error: QnnError) -> QnnError:
        """An error as the fault of a node."""
        inputs, outputs = (", ".join(str(each.type) for each in side) for side in (node.operands, node.outputs))
        return QnnError(
            error.code,
            f"{node} cannot run on backend '{self.name}', from {inputs or 'nothing'} to {outputs}.",
            " ".join(filter(None, [error.summary, error.cause])),
            "change its types or ranks, build it from other ops, or use backend 'htp'.",
        )
