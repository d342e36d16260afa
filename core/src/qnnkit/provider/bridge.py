"""A Python backend as the engine of a published library. The provider's qp_engine.h says what each function must do."""

import atexit
import contextlib
import functools
import itertools
import logging
import mmap
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qnnkit.abi import structs
from qnnkit.abi.declarations import C, CData, c_string, declare, ffi, new, text
from qnnkit.base.capabilities import Capability
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.base.priority import Priority
from qnnkit.ir.opdef import STANDARD_PACKAGE
from qnnkit.ir.tensor_type import TensorType
from qnnkit.packages.package import OpPackage
from qnnkit.plugin.driver import GraphOptions
from qnnkit.plugin.manager import Plugins
from qnnkit.provider.assembler import Assembler, TensorTable
from qnnkit.provider.op_packages import find_packages
from qnnkit.provider.runs import ClientRuns, report
from qnnkit.runtime.backend import Backend, open_backend
from qnnkit.runtime.context import QUEUE_DEPTH, Context
from qnnkit.runtime.graph import Graph

log = logging.getLogger(__name__)

_engines: dict[int, "Engine"] = {}
_attaching = threading.Lock()


def attach(backend: str, address: int) -> None:
    """Fill in a library's `qp_engine`. The library calls this, perhaps more than once."""
    declare(Path(__file__).parent / "include/qp_engine.h")
    with _attaching:
        if address not in _engines:
            _engines[address] = Engine(backend, Plugins.installed(), ffi.cast("qp_engine *", address))


@dataclass
class _Backend:
    backend: Backend
    keep: structs.Keep = field(default_factory=list)


@dataclass
class _Context:
    context: Context
    tensors: TensorTable = field(default_factory=TensorTable)
    graphs: list[CData] = field(default_factory=list)
    binary: tuple[int, bytes] | None = None
    """With the number of its graphs. It is kept from the call that asks for its size to the one that copies it."""
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class _Graph:
    owner: _Context
    name: str
    assembler: Assembler | None = None
    graph: Graph | None = None
    priority: Priority = Priority.NORMAL
    ends: dict[str, tuple[int, TensorType]] = field(default_factory=dict)
    keep: structs.Keep = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def building(self) -> Assembler:
        if not self.assembler:  # Another thread finalized it since the provider looked.
            raise QnnError(ErrorCode.GRAPH_ERROR_GRAPH_FINALIZED, f"graph '{self.name}' is already finalized.")
        return self.assembler


class Engine:
    """Each public method is the table's function of that name, without its `call`."""

    def __init__(self, name: str, plugins: Plugins, table: CData) -> None:
        self._open = functools.partial(open_backend, name, plugins=plugins)
        self._plugins = plugins
        self._registered: list[OpPackage] = []
        self._objects: dict[int, Any] = {}
        self._numbers = itertools.count(1)
        self._runs = ClientRuns()
        with self._open() as probe:
            self._capabilities = {key for key in Capability if probe.has_capability(key)}
        lacking = () if Capability.CONTEXT_SUPPORT_CACHING in self._capabilities else ("load_context", "save_context")
        self._callbacks = {
            slot: ffi.callback(member.type, _guarded(getattr(self, slot), member.type))
            for slot, member in ffi.typeof(table[0]).fields
            if slot not in lacking
        }
        for slot, callback in self._callbacks.items():
            setattr(table, slot, callback)
        # A client may free its handles after Python has gone. With an empty table, the provider does that alone.
        atexit.register(ffi.memmove, table, bytes(ffi.sizeof(table[0])), ffi.sizeof(table[0]))

    def has_capability(self, key: int) -> bool:
        return key in self._capabilities

    def open_backend(self, backend: CData) -> None:
        backend[0] = self._remember(_Backend(self._open()))

    def release_backend(self, backend: CData) -> None:
        self._forget(backend).backend.close()

    def register_package(self, pointer: CData, path: CData, symbol: CData) -> None:
        backend: Backend = self._find(pointer).backend
        for package in find_packages(text(path), text(symbol), self._plugins):
            if package in backend.catalog.packages:
                summary = f"op package '{package.name}' is registered already."
                raise QnnError(ErrorCode.BACKEND_ERROR_OP_PACKAGE_DUPLICATE, summary, remedy="register it once.")
            backend.register_op_package(package)
            self._registered = [package, *(other for other in self._registered if other.name != package.name)]

    def list_operations(self, pointer: CData, count: CData, operations: CData) -> None:
        owner: _Backend = self._find(pointer)
        names = [(c_string(op.package), c_string(op.op_name)) for op in owner.backend.catalog.ops.values()]
        listed = ffi.new("QnnBackend_OperationName_t[]", names)
        owner.keep += names, listed
        count[0], operations[0] = len(names), listed

    def validate_node(self, pointer: CData, config: CData) -> None:
        backend: Backend = self._find(pointer).backend
        try:
            for node in Assembler(backend.catalog).trial(config):
                backend.driver.validate(node)
        except QnnError as error:
            known = text(config.packageName) in (STANDARD_PACKAGE, *(each.name for each in backend.catalog.packages))
            code = C.QNN_OP_PACKAGE_ERROR_VALIDATION_FAILURE if known else C.QNN_BACKEND_ERROR_OP_PACKAGE_NOT_FOUND
            raise QnnError(code, error.summary, error.cause, error.remedy) from None

    def create_context(self, backend: CData, options: CData, context: CData) -> None:
        created = self._find(backend).backend.create_context(queue_depth=options.queue_depth or QUEUE_DEPTH)
        context[0] = self._remember(_Context(created))

    def load_context(
        self, pointer: CData, options: CData, binary: CData, size: int, context: CData, graph_count: CData
    ) -> None:
        backend: Backend = self._find(pointer).backend
        data: Any = ffi.buffer(binary, size)
        if options.describe_only:  # A System library has no way to register what the binary needs.
            for package in [*self._registered, *self._plugins.op_packages]:
                with contextlib.suppress(QnnError):
                    backend.register_op_package(package)
        elif not options.persistent:
            data, borrowed = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), data
            data.write(borrowed)
        depth = options.queue_depth or QUEUE_DEPTH
        owner = _Context(backend.load_context(memoryview(data), queue_depth=depth, in_place=True))
        owner.graphs = [self._remember(_Graph(owner, name, graph=each)) for name, each in owner.context.graphs.items()]
        context[0], graph_count[0] = self._remember(owner), len(owner.graphs)

    def loaded_graph(self, context: CData, index: int, graph: CData) -> None:
        graph[0] = self._find(context).graphs[index]

    def save_context(self, context: CData, buffer: CData, capacity: int, size: CData) -> None:
        owner: _Context = self._find(context)
        with owner.lock:
            if not owner.binary or owner.binary[0] != len(owner.graphs):
                owner.binary = len(owner.graphs), owner.context.to_bytes()
            size[0] = len(binary := owner.binary[1])
            if buffer and capacity >= len(binary):
                ffi.memmove(buffer, binary, len(binary))
                owner.binary = None

    def release_context(self, context: CData) -> None:
        owner: _Context = self._forget(context)
        for graph in owner.graphs:
            self._forget(graph)
        owner.context.close()

    def create_graph(self, context: CData, name: CData, graph: CData) -> None:
        owner: _Context = self._find(context)
        assembler = Assembler(owner.context.backend.catalog, owner.tensors)
        owner.graphs.append(pointer := self._remember(_Graph(owner, text(name), assembler, ends=assembler.ends)))
        graph[0] = pointer

    def add_tensor(self, context: CData, graph: CData, tensor: CData) -> None:
        with (entry := self._find(graph or context)).lock:
            (entry.building().create_tensor if graph else entry.tensors.create)(tensor)

    def add_node(self, graph: CData, config: CData) -> None:
        with (entry := self._find(graph)).lock:
            entry.building().add_node(config)

    def finalize_graph(self, graph: CData, relaxed_precision: bool) -> None:
        with (entry := self._find(graph)).lock:
            if entry.assembler:
                context: Context = entry.owner.context
                options = GraphOptions(entry.name, context.device.target, bool(relaxed_precision))
                entry.graph = context._prepare(entry.assembler.finish(entry.name), options)
                entry.graph.priority, entry.assembler = entry.priority, None

    def set_priority(self, graph: CData, priority: int) -> None:
        with (entry := self._find(graph)).lock:
            entry.priority = Priority(priority)
            if entry.graph:
                entry.graph.priority = entry.priority

    def describe_graph(self, pointer: CData, description: CData) -> None:
        entry: _Graph = self._find(pointer)
        assert entry.graph

        def tensors(side: str, role: int) -> tuple[int, CData]:
            described = []
            for name, tensor_type in getattr(entry.graph, side).items():
                tensor_id, declared = entry.ends.get(name) or (0, structs.bounded(tensor_type))
                described.append(struct := new("Qnn_Tensor_t"))
                structs.write_tensor(struct, name, role, declared, entry.keep)
                structs.upgrade(struct)
                struct.v2.id = tensor_id
            entry.keep.append(array := structs.side_by_side("Qnn_Tensor_t", described))
            return len(described), array

        entry.keep.append(name := c_string(entry.name))
        description.graphName = name
        description.numGraphInputs, description.graphInputs = tensors("inputs", C.QNN_TENSOR_TYPE_APP_WRITE)
        description.numGraphOutputs, description.graphOutputs = tensors("outputs", C.QNN_TENSOR_TYPE_APP_READ)

    def execute(self, run: CData, graph: CData) -> None:
        self._runs.execute(run, self._find(graph).graph)

    def submit(self, run: CData, graph: CData) -> None:
        self._runs.submit(run, self._find(graph).graph)

    def interrupt(self, number: int) -> None:
        self._runs.interrupt(number)

    def _remember(self, thing: object) -> CData:
        self._objects[number := next(self._numbers)] = thing
        return ffi.cast("void *", number)

    def _find(self, pointer: CData) -> Any:
        return self._objects[int(ffi.cast("uintptr_t", pointer))]

    def _forget(self, pointer: CData) -> Any:
        return self._objects.pop(int(ffi.cast("uintptr_t", pointer)))


def _guarded(method: Callable[..., Any], signature: Any) -> Callable[..., Any]:
    """Wrap a method so that no exception reaches C: each becomes a code, and the call's message."""
    first = signature.args[0].cname

    def with_call(call: CData, *arguments: Any) -> int:
        try:
            method(*arguments) if first == "qp_call *" else method(call, *arguments)
        except BaseException as error:
            return report(ffi.cast("qp_call *", call), error)
        return 0

    def without_call(*arguments: Any) -> Any:
        try:
            return method(*arguments)
        except BaseException:
            log.exception("%s failed", method.__name__)
            return None if signature.result.kind == "void" else False

    return with_call if first in ("qp_call *", "qp_run *") else without_call
