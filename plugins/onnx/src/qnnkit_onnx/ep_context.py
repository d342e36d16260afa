"""Reads and runs an EPContext model: ONNX Runtime's wrapper of context binaries, with ordinary nodes around them."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qnnkit import Array, Description, ErrorCode, Model, NodeInfo, Plugins, QnnError, TensorType, load
from qnnkit.extend import CompiledModel, Driver, Executable, RunControl, Target, files, listed
from qnnkit_onnx.model import OnnxModel
from qnnkit_onnx.reader.structure import CONTEXT_ATTRIBUTE, OnnxNode

EP_CONTEXT = "com.microsoft::EPContext"
_QNN_SOURCES = ("qnn", "qnnexecutionprovider")


class EpContextModel(CompiledModel):
    """Each EPContext node stands for the graph of its name, in a binary that one of them carries."""

    def __init__(self, model: OnnxModel, *, in_place: bool) -> None:
        self.inputs = model.inputs
        self.model = model
        self.contexts = [node for node in model.graph.nodes if node.qualified_op == EP_CONTEXT]
        self.cpu_nodes = {node.name: node.op_type for node in model.graph.nodes if node.qualified_op != EP_CONTEXT}
        for node in self.contexts:
            if (source := str(_attribute(node, "source", ""))).lower() not in _QNN_SOURCES:
                raise _unusable(node, f"it was compiled by '{source}', and not by the QNN provider.")
            if _attribute(node, "is_multi_soc_ep_context", 0):
                raise _unusable(node, "it holds binaries for several chips, in a container of ONNX Runtime's own.")
        carriers = [node for node in self.contexts if _attribute(node, "main_context", 1)]
        if not carriers:
            raise _unusable(self.contexts[0], "no node carries a context binary.")
        self.binaries = [files.contents(self._binary(node), in_place=in_place) for node in carriers]

    def restore(self, driver: Driver, target: Target, plugins: Plugins) -> Executable:
        with contextlib.ExitStack() as held:
            graphs: dict[str, Executable] = {}
            for binary in self.binaries:
                if (own := driver.for_context(target)) is not driver:
                    held.callback(own.close)
                for name, graph in own.restore(binary, target).items():
                    held.callback(graph.close)
                    graphs[name] = graph
            return _Pipeline(self, graphs, plugins, held)

    def _binary(self, node: OnnxNode) -> memoryview:
        if not isinstance(content := _attribute(node, CONTEXT_ATTRIBUTE, None), bytes) or not content:
            raise _unusable(node, "it has no context binary.")
        if _attribute(node, "embed_mode", 1):
            return memoryview(content)
        return self.model.external_file(node.name, content.decode(errors="surrogateescape"))


class _Edge(NamedTuple):
    """An input or output of a binary's graph. It has the same bytes in the model, whatever its shape and type."""

    name: str
    declared: TensorType
    stored: TensorType


class _Call:
    """One EPContext node."""

    def __init__(self, node: OnnxNode, graph: Executable, types: Mapping[str, TensorType | None]) -> None:
        self.node = node
        self._graph = graph
        renamed = dict(pair.rpartition("=")[::2] for pair in _attribute(node, "io_name_overrides", "").split(";"))
        self.inputs = self._edges(graph.inputs, {renamed.get(name, name): name for name in node.inputs}, types)
        self.outputs = self._edges(graph.outputs, {renamed.get(name, name): name for name in node.outputs}, types)
        if absent := set(node.outputs).difference(edge.name for edge in self.outputs.values()):
            raise _unusable(node, f"its graph does not compute {listed(absent)}.")

    def run(self, values: Mapping[str, Array], control: RunControl | None) -> dict[str, Array]:
        arrays = [_as(values[edge.name], edge.stored) for edge in self.inputs.values()]
        results = self._graph.run(arrays, {}, control)
        return {edge.name: _as(results[name], edge.declared) for name, edge in self.outputs.items()}

    def _edges(
        self, stored: Mapping[str, TensorType], names: Mapping[str, str], types: Mapping[str, TensorType | None]
    ) -> dict[str, _Edge]:
        if strangers := stored.keys() - names.keys():
            raise _unusable(self.node, f"its graph has the tensor {listed(strangers)}, and the node has not.")
        edges = {}
        for name, held in stored.items():
            declared = types.get(names[name]) or TensorType(held.shape, held.dtype.numpy)  # type: ignore[arg-type]
            if any(declared.dynamic):
                declared = declared.with_shape(held.shape)
            if math.prod(declared.shape) != math.prod(held.shape):
                raise _unusable(self.node, f"it declares '{names[name]}' as {declared}, and its graph has {held}.")
            edges[name] = _Edge(names[name], declared, held)
        return edges


class _Pipeline(Executable):
    """Runs the binaries' graphs in order, and the other nodes on the `cpu` backend."""

    def __init__(
        self, source: EpContextModel, graphs: Mapping[str, Executable], plugins: Plugins, held: contextlib.ExitStack
    ) -> None:
        model = source.model
        self.inputs = source.inputs
        self._steps: list[_Call | Model] = []
        self._nodes = tuple(
            NodeInfo(node.name, node.op_type, "cpu" if node.name in source.cpu_nodes else "context binary", node.name)
            for node in model.graph.nodes
        )
        ready = dict(source.inputs)

        def compute(names: Sequence[str]) -> Model | None:
            if not (missing := [name for name in dict.fromkeys(names) if name not in ready]):
                return None
            part = model.part(ready, missing)
            self._steps.append(step := held.enter_context(load(part, "cpu", plugins=plugins)))
            return step

        for node in source.contexts:
            if not (graph := next(iter(graphs.values())) if len(graphs) == 1 else graphs.get(node.name)):
                raise _unusable(node, f"no graph has its name: the binary holds {listed(graphs)}.")
            types = {name: ready.get(name) or model.declared_type(name) for name in (*node.inputs, *node.outputs)}
            call = _Call(node, graph, types)
            compute([edge.name for edge in call.inputs.values()])
            self._steps.append(call)
            ready |= {edge.name: edge.declared for edge in call.outputs.values()}
        if last := compute(model.graph.outputs):
            try:
                ready |= last.outputs
            except QnnError:  # Its graph waits for the inputs' sizes.
                ready |= {name: found for name in model.graph.outputs if (found := model.declared_type(name))}
        if untyped := [name for name in model.graph.outputs if name not in ready]:
            raise _unusable(source.contexts[0], f"the model does not give the type of its output {listed(untyped)}.")
        self.outputs = {name: ready[name] for name in model.graph.outputs}
        self._held = held.pop_all()

    def run(
        self, inputs: Sequence[Array], outputs: Mapping[str, Array], control: RunControl | None
    ) -> dict[str, Array]:
        values = dict(zip(self.inputs, inputs, strict=True))
        for step in self._steps:
            if isinstance(step, _Call):
                values |= step.run(values, control)
            else:
                values |= step.run({name: values[name] for name in step.inputs})
        return {name: values[name].copy() if name in self.inputs else values[name] for name in self.outputs}

    def describe(self) -> Description:
        return Description(self._nodes)

    def close(self) -> None:
        self._held.close()


def _as(array: Array, wanted: TensorType) -> Array:
    """ONNX Runtime's own binaries may hold as int32 what the model has as int64."""
    dtype, shape = wanted.dtype.numpy, [int(size) for size in wanted.shape]
    if array.size != math.prod(shape):
        summary = f"the compiled graph takes {wanted}, and was given {array.size:,} values."
        raise QnnError(ErrorCode.GRAPH_ERROR_INVALID_TENSOR, summary, remedy="pass the sizes that it was compiled for.")
    contiguous = np.ascontiguousarray(array)
    return (contiguous.view(dtype) if dtype.itemsize == array.itemsize else contiguous.astype(dtype)).reshape(shape)


def _attribute(node: OnnxNode, name: str, default: object) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def _unusable(node: OnnxNode, cause: str) -> QnnError:
    summary, remedy = f"the EPContext node '{node.name}' cannot be loaded.", "compile the original model again."
    return QnnError(ErrorCode.CONTEXT_ERROR_CREATE_FROM_BINARY, summary, cause, remedy)
