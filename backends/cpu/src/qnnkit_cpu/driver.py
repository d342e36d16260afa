"""Runs a program node by node."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qnnkit import Array, Capability, Description, Node, NodeInfo, Size, Tensor, sizes
from qnnkit.extend import Catalog, Driver, Executable, GraphOptions, Program, RunControl, bind_sizes
from qnnkit.passes import QuantizedInFloat32, clean_up, decompose_unless, has_decomposition, rewrite, unsupported
from qnnkit.sizes import Symbol

KERNEL = "numpy"


class CpuDriver(Driver):
    """Computes each node in float64 and rounds it once to its declared type. It applies no package's rules."""

    name = "cpu"
    summary = "the numpy reference, in each tensor's declared precision"
    capabilities = frozenset(
        {
            Capability.GRAPH_SUPPORT_EXECUTE,
            Capability.GRAPH_SUPPORT_EARLY_TERMINATION,
            Capability.TENSOR_SUPPORT_DYNAMIC_DIMENSIONS,
            Capability.TENSOR_SUPPORT_SPARSITY,
            Capability.TENSOR_SUPPORT_QUANTIZATION_ENCODING_SCALE_OFFSET,
            Capability.TENSOR_SUPPORT_QUANTIZATION_ENCODING_AXIS_SCALE_OFFSET,
            Capability.TENSOR_SUPPORT_QUANTIZATION_ENCODING_BW_SCALE_OFFSET,
            Capability.TENSOR_SUPPORT_QUANTIZATION_ENCODING_BW_AXIS_SCALE_OFFSET,
        }
    )
    polls_attention = True

    def validate(self, node: Node) -> None:
        if not self._has_reference(node) and not has_decomposition(node):
            raise unsupported(node, self.name)

    def prepare(self, program: Program, options: GraphOptions) -> Executable:
        rewrite(program, [QuantizedInFloat32], self.catalog)
        decompose_unless(program, self.catalog, self._has_reference, self.name)
        clean_up(program, self.catalog.evaluate)
        return Interpreter(program, self.catalog)

    def _has_reference(self, node: Node) -> bool:
        return type(node) in self.catalog.references


class Interpreter(Executable):
    """A program and the state that its ops keep between runs."""

    def __init__(self, program: Program, catalog: Catalog) -> None:
        self.inputs = {name: tensor.type for name, tensor in program.inputs.items()}
        self.outputs = {name: tensor.type for name, tensor in program.outputs.items()}
        self._program = program
        self._references = catalog.references
        self._last_reader = {tensor: node for node in program for tensor in node.operands if not tensor.output_names}
        self._states: defaultdict[Node, dict[str, Any]] = defaultdict(dict)

    def run(
        self, inputs: Sequence[Array], outputs: Mapping[str, Array], control: RunControl | None
    ) -> dict[str, Array]:
        known = bind_sizes(self.inputs, (array.shape for array in inputs))
        guards = sizes.check_guards(self._program.guards, known)
        values: dict[Tensor, Any] = dict(zip(self._program.inputs.values(), inputs, strict=True))
        for node in self._program:
            if control and control.attention[0]:
                control.checkpoint()
            bound, start = len(known), time.monotonic_ns()
            self._step(node, values, known)
            if control and control.timings is not None:
                control.timings.append((node.source, KERNEL, start, time.monotonic_ns()))
            if len(known) > bound:
                guards = sizes.check_guards(guards, known)
        results = {name: values.get(tensor, tensor.data) for name, tensor in self._program.outputs.items()}
        # A result may be a view of an input, of a constant or of another result.
        return {name: np.array(result, order="C") for name, result in results.items() if result is not None}

    def describe(self) -> Description:
        return Description(tuple(NodeInfo.of(node, KERNEL) for node in self._program))

    def _step(self, node: Node, values: dict[Tensor, Any], known: dict[Symbol, Size]) -> None:
        """Compute a node, unless an early end upstream left one of its inputs unproduced."""
        if all(tensor in values or tensor.data is not None for tensor in node.operands):
            arguments = [tensor and values.get(tensor, tensor.data) for tensor in node.inputs]
            state = self._states[node] if node.stateful else None
            results = self._references[type(node)].run(node, arguments, known, state)
            values.update(zip(node.outputs, results or (), strict=False))
        for tensor in node.operands:
            if self._last_reader.get(tensor) is node:
                values.pop(tensor, None)
