"""A use of each capability. Each raises if the backend does not really have it. Most need the op Relu."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qnnkit import (
    Array,
    Backend,
    Builder,
    Capability,
    DType,
    ErrorCode,
    Graph,
    Input,
    OpDef,
    OpPackage,
    Priority,
    QnnError,
    Quantization,
    TensorType,
    op,
)
from qnnkit.extend import SIGNAL_CAPABILITIES, GraphOptions, RunControl

X = np.arange(-6, 6, dtype=np.float32).reshape(4, 3)
RELU = X.clip(0)


def expect_error(action: Callable[[], object], code: ErrorCode | None = None) -> None:
    """Demand a `QnnError` with a message, and with this code if one is given."""
    try:
        action()
    except QnnError as error:
        assert code is None or error.code == code, f"the error is {error.name}, and should be {code and code.name}"
        assert error.summary, "the error has no message"
    else:
        raise AssertionError("there is no error")


def _expect(actual: Array, wanted: Any, fault: str = "a result is wrong") -> None:
    """Loosely: a probe asks whether a feature works, and the ops' own tests ask how exactly."""
    assert actual.shape == np.shape(wanted) and np.allclose(actual, wanted, rtol=1e-2, atol=1e-2), f"{fault}: {actual}"


def relu_graph(backend: Backend, **declared: Any) -> Graph:
    """`y = Relu(x)`, finalized."""
    graph = _new_graph(backend)
    return _finalized(graph, graph.op("Relu", graph.input("x", X.shape, **declared), name="relu"))


def _new_graph(backend: Backend) -> Graph:
    return backend.create_context().create_graph("graph")


def _finalized(graph: Graph, y: Any) -> Graph:
    graph.output("y", y)
    graph.finalize()
    return graph


def _execute(backend: Backend) -> None:
    graph, x = relu_graph(backend), X.copy()
    first = graph.execute({"x": x})["y"]
    graph.execute({"x": -x})
    _expect(first, RELU, "a result is wrong, or a later run overwrote it")
    _expect(x, X, "the run changed its input")


def _dynamic_dimensions(backend: Backend) -> None:
    graph = relu_graph(backend, dynamic=(True, False))
    expect_error(lambda: graph.execute({"x": np.tile(X, (2, 1))}), ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE)
    for rows in (2, 4, 0, 1):
        _expect(graph.execute({"x": X[:rows]})["y"], RELU[:rows])


def _sparsity(backend: Backend) -> None:
    graph = _new_graph(backend)
    sparse = graph.op("CreateSparse", graph.input("at", (2, 1), np.int32), graph.input("values", (2,)), shape=[3])
    _finalized(graph, graph.op("SparseToDense", graph.op("Relu", sparse)))
    _expect(graph.execute({"at": [[2], [0]], "values": [5, -1]})["y"], [0, 0, 5])
    expect_error(lambda: graph.execute({"at": [[3], [0]], "values": [5, -1]}), ErrorCode.GRAPH_ERROR_TENSOR_SPARSITY)


def _early_termination(backend: Backend) -> None:
    graph = _new_graph(backend)
    _finalized(graph, graph.op("Buffer", graph.input("x", (1,)), buffer_size=2, buffer_dim=0))
    outputs = graph.execute({"x": [1]})
    assert outputs.terminated_early and not outputs, "a Buffer that is not full produced something"
    _expect(graph.execute({"x": [2]})["y"], [1, 2])


def _caching(backend: Backend) -> None:
    binary = relu_graph(backend).context.to_bytes()
    _expect(backend.load_context(binary).graph("graph").execute({"x": X})["y"], RELU)
    expect_error(lambda: backend.load_context(binary[: len(binary) // 2]))


def _op_package(backend: Backend) -> None:
    @op("Conformance::Relu")
    class Relu(OpDef):
        x = Input()

        def decompose(self, g: Builder) -> Any:
            return g.Relu(self.x)

    backend.register_op_package(OpPackage("Conformance", ops=[Relu]))
    graph = _new_graph(backend)
    _expect(_finalized(graph, graph.op(Relu, graph.input("x", X.shape))).execute({"x": X})["y"], RELU)


def _encoding(dtype: DType, axis: int | None, backend: Backend) -> None:
    scale = 0.5 if axis is None else np.array([0.5, 1, 2])
    graph = _new_graph(backend)
    x = graph.input("x", X.shape, dtype, quantization=Quantization(scale, -1, axis))
    y = _finalized(graph, graph.op("Dequantize", x)).execute({"x": X.astype(np.int8)})["y"]
    _expect(y, (X - 1) * scale)


def _asynchronous(backend: Backend) -> None:
    graph = relu_graph(backend)
    graph.priority = Priority.HIGH
    for scale, future in [(scale, graph.execute_async({"x": scale * X})) for scale in range(4)]:
        _expect(future.result()["y"], scale * RELU)


def _profile(backend: Backend) -> None:
    profile = backend.create_profile()
    _expect(relu_graph(backend).execute({"x": X}, profile=profile)["y"], RELU)
    assert profile.events, "the profile is empty"


def _memory(backend: Backend) -> None:
    graph = relu_graph(backend)
    x, y = (graph.context.allocate(X.shape, np.float32) for _ in range(2))
    x.array[...] = X
    graph.execute({"x": x}, {"y": y})
    _expect(y.array, RELU)


class _Interrupting(RunControl):
    def checkpoint(self) -> None:
        raise QnnError(ErrorCode.GRAPH_ERROR_ABORTED, "the run was aborted.")


def _signals(backend: Backend) -> None:
    """The core's signals rest on one thing: that a run which is asked for attention calls `checkpoint`."""
    g = backend.catalog.builder()
    g.program.set_output("y", g.Relu(g.input("x", TensorType(X.shape, DType.FLOAT32))))
    executable, control = backend.create_context().driver.prepare(g.program, GraphOptions("graph")), _Interrupting()
    outputs: dict[str, Array] = {}
    try:
        control.attention[0] = 1
        expect_error(lambda: executable.run([X], outputs, control), ErrorCode.GRAPH_ERROR_ABORTED)
        control.attention[0] = 0
        _expect(executable.run([X], outputs, control)["y"], RELU)
    finally:
        executable.close()


_ENCODING = "TENSOR_SUPPORT_QUANTIZATION_ENCODING"
_USES: dict[str, Callable[[Backend], None]] = {
    "GRAPH_SUPPORT_EXECUTE": _execute,
    "TENSOR_SUPPORT_DYNAMIC_DIMENSIONS": _dynamic_dimensions,
    "TENSOR_SUPPORT_SPARSITY": _sparsity,
    "GRAPH_SUPPORT_EARLY_TERMINATION": _early_termination,
    "CONTEXT_SUPPORT_CACHING": _caching,
    "BACKEND_SUPPORT_OP_PACKAGE": _op_package,
    f"{_ENCODING}_SCALE_OFFSET": partial(_encoding, DType.SFIXED8, None),
    f"{_ENCODING}_AXIS_SCALE_OFFSET": partial(_encoding, DType.SFIXED8, 1),
    f"{_ENCODING}_BW_SCALE_OFFSET": partial(_encoding, DType.SFIXED4, None),
    f"{_ENCODING}_BW_AXIS_SCALE_OFFSET": partial(_encoding, DType.SFIXED4, 1),
    "GRAPH_SUPPORT_ASYNC_EXECUTION": _asynchronous,
    "GRAPH_SUPPORT_PRIORITY_CONTROL": _asynchronous,
    **{each.name: _profile for each in Capability if each.name.endswith(("GROUP_PROFILE", "PER_API_PROFILING"))},
    **{each.name: _memory for each in Capability if "MEMORY_SUPPORT" in each.name or "MEMHANDLE" in each.name},
    "GROUP_MEMORY": _memory,
    **{each.name: _signals for each in SIGNAL_CAPABILITIES},
}
PROBES = {Capability[name]: use for name, use in _USES.items()}

REFUSED_WITHOUT = [
    Capability.TENSOR_SUPPORT_DYNAMIC_DIMENSIONS,
    Capability.TENSOR_SUPPORT_SPARSITY,
    Capability.GRAPH_SUPPORT_EARLY_TERMINATION,
    Capability.CONTEXT_SUPPORT_CACHING,
]
"""On a backend that does not claim one of these, using it must be a clear error."""
