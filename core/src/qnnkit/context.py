"""Devices, and the contexts that hold graphs on them."""

from typing import TYPE_CHECKING

from qnnkit import files
from qnnkit.codes import ErrorCode
from qnnkit.driver import Executable, GraphOptions, Target
from qnnkit.errors import QnnError, suggest
from qnnkit.graph import Graph
from qnnkit.handles import Handle
from qnnkit.ir import Program
from qnnkit.priority import Priority

if TYPE_CHECKING:
    from qnnkit.backend import Backend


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
        super().__init__(backend)
        self.backend = backend
        self.target = target


class Context(Handle):
    """A set of named graphs, which can be saved together."""

    _stale_code = ErrorCode.CONTEXT_ERROR_INVALID_HANDLE

    def __init__(self, device: Device, priority: Priority) -> None:
        device._check_open()
        self.device = device
        self.backend = device.backend
        self.priority = priority
        self.driver = self.backend.driver.for_context(device.target)
        self._graphs: dict[str, Graph] = {}
        self._restored = False
        super().__init__(device)

    @property
    def graphs(self) -> dict[str, Graph]:
        """The graphs that are open, by name."""
        return {name: graph for name, graph in self._graphs.items() if not graph.closed}

    def create_graph(
        self, name: str, *, priority: Priority | None = None, relaxed_precision: bool = True, saturate: bool = False
    ) -> Graph:
        """Start an empty graph.

        With `relaxed_precision`, a backend may compute float32 ops in float16. There, overflow gives infinity or,
        with `saturate`, the largest finite value.
        """
        return self._add_graph(GraphOptions(name, self.device.target, relaxed_precision, saturate), Program(), priority)

    def graph(self, name: str) -> Graph:
        """The graph of this name."""
        self._check_open()
        if name not in self.graphs:
            remedy = suggest(name, self.graphs, "graphs")
            raise QnnError(ErrorCode.GRAPH_ERROR_GRAPH_DOES_NOT_EXIST, f"there is no graph '{name}'.", remedy=remedy)
        return self._graphs[name]

    def to_bytes(self) -> bytes:
        """The context binary of all the graphs."""
        return b"".join(self.driver.save(self._executables()))

    def save(self, path: files.PathLike) -> None:
        """Write the context binary to a file."""
        pieces = self.driver.save(self._executables())
        with files.replacing(path) as file:
            file.writelines(pieces)

    def _executables(self) -> dict[str, Executable]:
        self._check_open()
        for name, graph in self.graphs.items():
            if not graph._executable:
                remedy = "finalize every graph before saving the context."
                raise QnnError(
                    ErrorCode.CONTEXT_ERROR_NOT_FINALIZED, f"graph '{name}' is not finalized.", remedy=remedy
                )
        return {name: graph._finalized() for name, graph in self.graphs.items()}

    def _restore(self, binary: memoryview) -> None:
        for name, executable in self.driver.restore(binary, self.device.target).items():
            self._add_graph(GraphOptions(name, self.device.target), executable)
        self._restored = True

    def _add_graph(
        self, options: GraphOptions, content: Program | Executable, priority: Priority | None = None
    ) -> Graph:
        self._check_open()
        if self._restored:
            raise QnnError(
                ErrorCode.COMMON_ERROR_OPERATION_NOT_PERMITTED,
                "a context that came from a binary takes no new graphs.",
                remedy="create another context.",
            )
        if not isinstance(options.name, str) or not options.name or options.name in self.graphs:
            raise QnnError(
                ErrorCode.GRAPH_ERROR_INVALID_NAME,
                f"a new graph cannot be named {options.name!r}.",
                remedy="give each graph of a context its own, non-empty name.",
            )
        graph = self._graphs[options.name] = Graph(
            self, options, self.priority if priority is None else priority, content
        )
        return graph

    def _release(self) -> None:
        self._graphs.clear()
        if self.driver is not self.backend.driver:
            self.driver.close()
