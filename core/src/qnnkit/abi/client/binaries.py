"""What a context binary holds, as a System library tells it."""

from dataclasses import dataclass
from pathlib import Path

from qnnkit.abi import structs
from qnnkit.abi.client.remote_graph import End, Ends
from qnnkit.abi.declarations import C, CData, ffi, text
from qnnkit.abi.library import newest_compatible, system_providers
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError

SYSTEM_LIBRARY = "libQnnSystem.so"


@dataclass(frozen=True)
class BinaryInfo:
    """Who wrote a binary, for which chip, and its graphs by name."""

    build_id: str
    soc_model: int | None
    graphs: dict[str, Ends]
    graph_blobs: dict[str, bytes]
    """What the backend records of each graph, in a struct of its own."""


def read_binary_info(library: Path, binary: memoryview) -> BinaryInfo:
    """Ask the System library that lies beside a backend's."""
    path = library.with_name(SYSTEM_LIBRARY)
    system = newest_compatible(system_providers(path), C.QNN_SYSTEM_API_VERSION_MAJOR, path)
    handle = system.create("systemContextCreate")
    try:
        found, data = ffi.new("const QnnSystemContext_BinaryInfo_t **"), structs.pointer_to(binary)
        if "systemContextGetMetaData" in system.slots:
            system.call("systemContextGetMetaData", handle, data, len(data), found)
        else:
            system.call("systemContextGetBinaryInfo", handle, data, len(data), found, ffi.new("uint64_t *"))
        info = getattr(found[0], f"contextBinaryInfoV{found[0].version}", None)
        if info is None:
            summary = f"'{path}' describes binaries in a form newer than qnnkit knows, version {found[0].version}."
            raise QnnError(ErrorCode.CONTEXT_ERROR_BINARY_VERSION, summary, remedy="upgrade qnnkit.")
        graphs = {text(graph.graphInfoV1.graphName): graph for graph in info.graphs[0 : info.numGraphs]}
        return BinaryInfo(
            text(info.buildId),
            getattr(info, "socModel", None),
            {name: _graph(graph.graphInfoV1) for name, graph in graphs.items()},
            {name: _blob(graph) for name, graph in graphs.items()},
        )
    finally:
        system.systemContextFree(handle)


def _graph(graph: CData) -> Ends:
    return Ends(_ends(graph.graphInputs, graph.numGraphInputs), _ends(graph.graphOutputs, graph.numGraphOutputs))


def _blob(graph: CData) -> bytes:
    if graph.version != C.QNN_SYSTEM_CONTEXT_GRAPH_INFO_VERSION_3 or not graph.graphInfoV3.graphBlobInfo:
        return b""
    return bytes(ffi.buffer(graph.graphInfoV3.graphBlobInfo, graph.graphInfoV3.graphBlobInfoSize))


def _ends(tensors: CData, count: int) -> dict[str, End]:
    named = {text(tensors[index].v1.name): tensors[index] for index in range(count)}
    return {name: End(struct.v1.id, name, structs.read_type(struct, name)) for name, struct in named.items()}
