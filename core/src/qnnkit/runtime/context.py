"""Devices, and the contexts that hold graphs on them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike, DTypeLike

from qnnkit.base import files, overwrites
from qnnkit.base.capabilities import Capability
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, needing_memory, suggest
from qnnkit.base.priority import Priority, as_priority
from qnnkit.ir.dtypes import DType
from qnnkit.ir.program import Program
from qnnkit.plugin.driver import Executable, GraphOptions, Target
from qnnkit.plugin.importers import CompiledModel
from qnnkit.runtime.graph import Graph
from qnnkit.runtime.handles import Handle
from qnnkit.runtime.memory import Memory
from qnnkit.runtime.sources import Shapes, require_fixed_sizes, require_model, with_constants, with_shapes
from qnnkit.sizes import UnknownSizeError
from qnnkit.targets.chips import find_chip

if TYPE_CHECKING:
    from qnnkit.runtime.backend import Backend

QUEUE_DEPTH = 32


class Device(Handle):
    """Where graphs run. Closing it closes the contexts on it."""

    _stale_code = ErrorCode.DEVICE_ERROR_INVALID_HANDLE

    def __init__(self, backend: "Backend", target: Target) -> None:
        if target.device not in backend.driver.devices:
            raise QnnError(
                ErrorCode.DEVICE_ERROR_HARDWARE_UNAVAILABLE,
                f"backend '{backend.name}' has no device '{target.device}'.",
                remedy=suggest(target.device, backend.driver.devices, "devices"),
            )
        if target.soc is not None:
            find_chip(target.soc)  # A misspelt chip is refused even where the backend treats all alike.
        self.backend = backend
        self.target = target
        super().__init__(backend)


class Context(Handle):
    """A set of named graphs, which can be saved together."""

    _stale_code = ErrorCode.CONTEXT_ERROR_INVALID_HANDLE

    def __init__(self, device: Device, priority: Priority, queue_depth: int) -> None:
        if not isinstance(queue_depth, int) or queue_depth < 1:
            summary = f"a queue cannot have the depth {queue_depth!r}."
            raise QnnError(ErrorCode.CONTEXT_ERROR_INVALID_CONFIG, summary, remedy="pass a positive integer.")
        self.device = device
        self.backend = device.backend
        """The backend that it was made from."""
        self.queue_depth = queue_depth
        """How many asynchronous runs each graph may have unfinished."""
        self._priority = as_priority(priority, ErrorCode.CONTEXT_ERROR_INVALID_CONFIG)
        self._graphs: dict[str, Graph] = {}
        self._memories: dict[tuple[int, ...], Memory] = {}
        self._restored = False
        self._holds_compiled_model = False
        self._read_files: overwrites.FileNames = {}
        with device._lock:
            device._check_open()
            self.driver = self.backend.driver.for_context(device.target)
            try:
                super().__init__(device)
            except QnnError:
                self._release()
                raise

    @property
    def priority(self) -> Priority:
        """The priority of the graphs that have not been given their own."""
        return self._priority

    @priority.setter
    def priority(self, priority: Priority) -> None:
        with self._lock:
            self._check_open()
            self._priority = as_priority(priority, ErrorCode.CONTEXT_ERROR_INVALID_CONFIG)
            for graph in self.graphs.values():
                if graph._follows_context:
                    graph._lane.set_priority(self._priority)

    @property
    def graphs(self) -> dict[str, Graph]:
        """The graphs that are open, by name."""
        return {name: graph for name, graph in self._graphs.copy().items() if not graph.closed}

    def create_graph(
        self, name: str, *, priority: Priority | None = None, relaxed_precision: bool = True, saturate: bool = False
    ) -> Graph:
        """Start an empty graph.

        With `relaxed_precision`, a backend may compute float32 ops in float16. There, overflow gives infinity or,
        with `saturate`, the largest finite value.
        """
        options = GraphOptions(name, self.device.target, relaxed_precision, saturate)
        with self._lock:
            return self._add_graph(options, Program(), priority)

    def import_graph(
        self,
        name: str,
        source: object,
        shapes: Shapes | None = None,
        *,
        constants: Mapping[str, ArrayLike] | None = None,
        relaxed_precision: bool = True,
        saturate: bool = False,
    ) -> Graph:
        """Add a model as a finalized graph. The arguments are those of `load`."""
        options = GraphOptions(name, self.device.target, relaxed_precision, saturate)
        self._check_new_graph(name)
        with overwrites.guarding() as read_files:
            model = with_constants(require_model(source, self.backend._plugins), constants)
        inputs = with_shapes(model.inputs, shapes or {})
        with needing_memory("preparing the model"):
            try:
                program = model.build(self.backend.catalog, inputs)
            except UnknownSizeError as reason:
                require_fixed_sizes(inputs, reason.summary)
                raise
            if not self.backend.has_capability(Capability.TENSOR_SUPPORT_DYNAMIC_DIMENSIONS):
                require_fixed_sizes(inputs, f"backend '{self.backend.name}' has no dynamic axes.")
            graph = self._prepare(program, options)
        self._read_files |= read_files
        return graph

    def graph(self, name: str) -> Graph:
        """The graph of this name."""
        self._check_open()
        if not (graph := self._graphs.get(name)):
            remedy = suggest(name, self.graphs, "graphs")
            raise QnnError(ErrorCode.GRAPH_ERROR_GRAPH_DOES_NOT_EXIST, f"there is no graph '{name}'.", remedy=remedy)
        return graph

    def allocate(self, shape: Sequence[int], dtype: DType | DTypeLike) -> Memory:
        """New shared memory, which runs use in place and other processes can map."""
        with self._lock:
            self._check_open()
            return Memory._allocate(self, shape, dtype)

    def register_memory(self, fd: int, shape: Sequence[int], dtype: DType | DTypeLike, offset: int = 0) -> Memory:
        """Use part of a buffer that someone else made, from `offset` bytes in. The descriptor stays the caller's."""
        with self._lock:
            self._check_open()
            return Memory(self, fd, shape, dtype, offset)

    def to_bytes(self) -> bytes:
        """The context binary of all the graphs."""
        with self._executables() as executables:
            return b"".join(self.driver.save(executables))

    def save(self, path: files.PathLike) -> None:
        """Write the context binary to a file, other than one that its graphs came from."""
        guard = overwrites.guarding(self.backend._read_files | self._read_files)
        with guard, self._executables() as executables, files.replacing(path) as file:
            file.writelines(self.driver.save(executables))

    @contextlib.contextmanager
    def _executables(self) -> Iterator[dict[str, Executable]]:
        """Every graph's executable, which no other thread can release meanwhile."""
        with self._lock, needing_memory("saving a context"), contextlib.ExitStack() as held:
            graphs = self.graphs
            self._check_open()
            if self._holds_compiled_model:
                summary = "a compiled model cannot be saved again."
                raise QnnError(ErrorCode.COMMON_ERROR_OPERATION_NOT_PERMITTED, summary, remedy="copy its file.")
            for name, graph in graphs.items():
                held.enter_context(graph._lock)
                if graph._builder:
                    remedy = "finalize every graph before saving the context."
                    raise QnnError(
                        ErrorCode.CONTEXT_ERROR_NOT_FINALIZED, f"graph '{name}' is not finalized.", remedy=remedy
                    )
            yield {name: graph._finalized().executable for name, graph in graphs.items()}

    def _restore(self, binary: memoryview) -> None:
        with self._lock, needing_memory("loading a context"):
            self._check_open()
            for name, executable in self.driver.restore(binary, self.device.target).items():
                self._add_graph(GraphOptions(name, self.device.target), executable)
            self._restored = True

    def _restore_model(self, model: CompiledModel) -> None:
        with self._lock, needing_memory("loading a context"):
            self._check_open()
            executable = model.restore(self.backend.driver, self.device.target, self.backend._plugins)
            self._add_graph(GraphOptions("model", self.device.target), executable)
            self._restored = self._holds_compiled_model = True

    def _prepare(self, program: Program, options: GraphOptions) -> Graph:
        """A finalized graph of a program that an importer built."""
        with self._lock:
            self._check_new_graph(options.name)
            return self._add_graph(options, self.driver.prepare(program, options))

    def _add_graph(
        self, options: GraphOptions, content: Program | Executable, priority: Priority | None = None
    ) -> Graph:
        self._check_new_graph(options.name)
        graph = self._graphs[options.name] = Graph(self, options, priority, content)
        return graph

    def _check_new_graph(self, name: str) -> None:
        self._check_open()
        if self._restored:
            raise QnnError(
                ErrorCode.COMMON_ERROR_OPERATION_NOT_PERMITTED,
                "a context that came from a binary takes no new graphs.",
                remedy="create another context.",
            )
        if not isinstance(name, str) or not name or name in self._graphs:
            raise QnnError(
                ErrorCode.GRAPH_ERROR_INVALID_NAME,
                f"a new graph cannot be named {name!r}.",
                remedy="give each graph of a context its own, non-empty name.",
            )

    def _release(self) -> None:
        self._graphs.clear()
        if self.driver is not self.backend.driver:
            self.driver.close()
