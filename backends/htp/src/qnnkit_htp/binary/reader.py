"""Context binaries as Python sees them. The runtime's loader does the parsing and the checking."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qnnkit import Array, DType, ErrorCode, QnnError, Quantization, Size, TensorType
from qnnkit.extend import Catalog, listed
from qnnkit_htp.binary.stored_sizes import StoredSizes
from qnnkit_htp.binary.writer import MAGIC
from qnnkit_htp.ir.package_kernels import find_kernel
from qnnkit_htp.native import ffi, lib
from qnnkit_htp.plan.plan import Plan

_COPY_AGAIN = "copy the file again, or compile the model again."
_REFUSALS = {
    lib.QK_FOREIGN: (
        ErrorCode.CONTEXT_ERROR_CREATE_FROM_BINARY,
        "if Qualcomm's tools wrote it, use the backend 'qualcomm'; otherwise compile the model with qnnkit.",
    ),
    lib.QK_NEWER: (ErrorCode.CONTEXT_ERROR_BINARY_VERSION, "upgrade qnnkit, or compile the model with this release."),
    lib.QK_NO_MEMORY: (ErrorCode.COMMON_ERROR_MEM_ALLOC, "free some memory."),
}


class KernelName(NamedTuple):
    """How a file refers to a kernel. A built-in primitive has no package."""

    package: str
    name: str

    def __str__(self) -> str:
        return f"{self.package}::{self.name}" if self.package else self.name


def is_binary(data: memoryview) -> bool:
    """Whether bytes start as qnnkit's context binaries do, whatever the state of the rest."""
    return data[: len(MAGIC)] == MAGIC


def describe(data: memoryview) -> dict[str, Any]:
    """What a file holds and what it needs, found without loading any of its op packages."""
    binary = _read(data)
    kernels = sorted({kernel for graph in binary.graphs.values() for kernel in graph.kernels})
    return {
        "format_version": binary.version,
        "producer": binary.producer,
        "weight_bytes": binary.weight_bytes,
        "op_packages": sorted({kernel.package for kernel in kernels} - {""}),
        "kernels": [*map(str, kernels)],
        "graphs": {
            name: {"inputs": graph.inputs, "outputs": graph.outputs, "steps": graph.steps}
            for name, graph in binary.graphs.items()
        },
    }


def restore(data: memoryview, catalog: Catalog) -> dict[str, Plan]:
    """The plans of a context binary. Their constants are views of it."""
    return {name: graph.plan(catalog) for name, graph in _read(data).graphs.items()}


class _StoredGraph:
    """A `qk_stored_graph`, as data that outlives it."""

    def __init__(self, stored: Any, view: Callable[[Any, int], Array]) -> None:
        self.words = view(stored.words, 8 * stored.word_count).view(np.int64)
        self.constants = tuple(view(each.data, each.size) for each in stored.constants[0 : stored.constant_count])
        self.kernels = [
            KernelName(_text(each.package), _text(each.name)) for each in stored.kernels[0 : stored.kernel_count]
        ]
        self.steps = tuple(
            (_text(each.node), str(self.kernels[each.kernel])) for each in stored.steps[0 : stored.step_count]
        )
        self.guards = tuple(map(_text, stored.guards[0 : stored.guard_count]))
        ports = list(stored.ports[0 : stored.input_count + stored.output_count])
        declared = [[_size(port, axis) for axis in range(port.rank)] for port in ports]
        shapes = StoredSizes(self.words, declared).shapes()
        named = [(_text(port.name), _type(port, shape)) for port, shape in zip(ports, shapes, strict=True)]
        self.inputs, self.outputs = _unique(named[: stored.input_count]), _unique(named[stored.input_count :])

    def plan(self, catalog: Catalog) -> Plan:
        kernels = tuple(find_kernel(catalog, *each) if each.package else each.name for each in self.kernels)
        return Plan(self.inputs, self.outputs, self.words, self.constants, kernels, self.steps, self.guards)


@dataclass(frozen=True)
class _Binary:
    version: int
    producer: str
    weight_bytes: int
    graphs: dict[str, _StoredGraph]


def _read(data: memoryview) -> _Binary:
    file = _aligned(np.frombuffer(data if data.c_contiguous else data.tobytes(), np.uint8))
    start, opened = ffi.from_buffer(file), ffi.new("const qk_binary **")
    if status := lib.qk_binary_open(start, len(file), False, opened):
        raise _refusal(status)

    def view(pointer: Any, size: int) -> Array:
        offset = ffi.cast("char *", pointer) - start
        return file[offset : offset + size]

    binary = opened[0]
    try:
        graphs = [(_text(each.name), _StoredGraph(each, view)) for each in binary.graphs[0 : binary.graph_count]]
        return _Binary(binary.version, _text(binary.producer), binary.weight_bytes, _unique(graphs))
    finally:
        lib.qk_binary_close(binary)


def _aligned(file: Array) -> Array:
    """The loader would make its own copy of misaligned bytes, which no array could keep alive."""
    if file.ctypes.data % lib.QK_BINARY_ALIGNMENT == 0:
        return file
    room = np.empty(len(file) + lib.QK_BINARY_ALIGNMENT, np.uint8)
    copy = room[-room.ctypes.data % lib.QK_BINARY_ALIGNMENT :][: len(file)]
    copy[:] = file
    return copy


def _refusal(status: int, cause: str = "") -> QnnError:
    code, remedy = _REFUSALS.get(status, (ErrorCode.CONTEXT_ERROR_CREATE_FROM_BINARY, _COPY_AGAIN))
    return QnnError(
        code, "backend 'htp' cannot open this file.", cause or f"{_text(lib.qk_status_text(status))}.", remedy
    )


def _unique(named: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(by_name := dict(named)) < len(named):
        raise _refusal(lib.QK_MALFORMED, f"a name is repeated among {listed(by_name)}.")
    return by_name


def _size(port: Any, axis: int) -> tuple[str | None, int]:
    return _text(port.size_names[axis]) if port.size_names[axis] else None, port.shape[axis]


def _type(port: Any, shape: tuple[Size, ...]) -> TensorType:
    quantization = None
    if (dtype := DType(port.dtype)).is_quantized:
        pairs = port.encodings[0 : port.encoding_count]
        axis = None if port.encoding_axis < 0 else port.encoding_axis
        try:
            with np.errstate(over="ignore"):
                quantization = Quantization([each.scale for each in pairs], [each.offset for each in pairs], axis)
        except QnnError as error:
            raise _refusal(lib.QK_MALFORMED, error.cause) from None
    declared = TensorType(shape, dtype, quantization)
    if any(size and size < 0 for size in declared.max_shape):
        raise _refusal(lib.QK_MALFORMED, f"'{_text(port.name)}' is {declared}, which always has a negative size.")
    if fault := declared.fault():
        raise _refusal(lib.QK_MALFORMED, f"'{_text(port.name)}' is not valid: {fault}")
    return declared


def _text(pointer: Any) -> str:
    return str(ffi.string(pointer).decode(errors="replace"))
