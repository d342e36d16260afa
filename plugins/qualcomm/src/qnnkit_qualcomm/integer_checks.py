"""The library wraps 64-bit integers and ignores indices out of range. These checks make both errors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from qnnkit import Array, DType, ErrorCode, Node, QnnError, Tensor, ops
from qnnkit.extend import Catalog, Program
from qnnkit.passes import QuantizedInFloat32, decompose_unless, has_decomposition, rewrite
from qnnkit_qualcomm.messages import refusing
from qnnkit_qualcomm.ranges import INT32, indexed_lengths, value_range

_INDEXING = (ops.Gather, ops.GatherElements, ops.GatherNd, ops.Scattering)
_GROWING = (ops.ElementWiseAdd, ops.ElementWiseSubtract, ops.ElementWiseMultiply)
_HASHING_FACTOR = 2**15  # Times a token's number, this leaves 32 bits.
_NARROWING = "the HTP computes 64-bit integers in 32 bits."
_REMEDY = "compute that part outside the graph, or use backend 'htp'."


class _Limit(NamedTuple):
    subject: str
    low: Any
    high: Any
    is_index: bool


def refuse_wide_arithmetic(program: Program) -> None:
    """Raise for int64 arithmetic whose constants show that it is meant to leave 32 bits, as a hash is."""
    for node in program:
        if isinstance(node, _GROWING) and node.out.dtype is DType.INT64 and not _within(node.out, *INT32):
            most = _HASHING_FACTOR if isinstance(node, ops.ElementWiseMultiply) else INT32[1]
            if any(x.data is not None and x.size == 1 and not _within(x, -most, most) for x in node.operands):
                summary = f"{node} cannot run on backend 'qualcomm': its constant takes its result beyond 32 bits."
                raise refusing(node, QnnError(ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG, summary, _NARROWING, _REMEDY))


def _within(x: Tensor, low: Any, high: Any) -> bool:
    lowest, highest = value_range(x)
    return bool(np.all(low <= lowest) and np.all(highest <= high))


def _limits(node: Node) -> list[tuple[Tensor, _Limit]]:
    limits = []
    if isinstance(node, _INDEXING):
        lengths = indexed_lengths(node)
        limits.append((node.indices, _Limit(f"an index of {node}", -lengths, lengths - 1, is_index=True)))
    only_selects = node.moves_data and all(x.data is None or _within(x, *INT32) for x in node.operands)
    if node.out.dtype is DType.INT64 and not only_selects:
        limits.append((node.out, _Limit(f"the result of {node}", *INT32, is_index=False)))
    return limits


class IntegerChecks:
    """Computes on the host, before each run, those integers whose range the graph itself does not settle."""

    def __init__(self, program: Program, catalog: Catalog) -> None:
        self._catalog = catalog
        self._program = program = program.copy()
        wide = {name: x for name, x in program.inputs.items() if x.dtype is DType.INT64 and x.uses}
        watched = [(x, _Limit(f"input '{name}'", *INT32, is_index=False)) for name, x in wide.items()]
        unknown: set[Tensor] = set()  # The host cannot compute these as the library will.
        for node in program:
            is_opaque = node.stateful or not (catalog.has_reference(node) or has_decomposition(node))
            if is_opaque or not unknown.isdisjoint(node.operands):
                unknown.update(node.outputs)
            watched += [(x, limit) for x, limit in _limits(node) if not _within(x, limit.low, limit.high)]
        for tensor in program.outputs.values():
            tensor.output_names = ()
        program.outputs.clear()
        self._limits = {str(number): limit for number, (x, limit) in enumerate(watched) if x not in unknown}
        for name in self._limits:
            program.set_output(name, watched[int(name)][0])
        program.remove_unused(program)
        rewrite(program, [QuantizedInFloat32], catalog)
        decompose_unless(program, catalog, catalog.has_reference, "qualcomm")

    def __call__(self, inputs: Mapping[str, Array]) -> None:
        """Raise if a run on these inputs would wrap an integer or drop an index."""
        values: dict[Tensor, Any] = {x: inputs[name] for name, x in self._program.inputs.items()}
        for tensor in self._program.outputs.values():
            if not tensor.producer:
                self._check(tensor, values.get(tensor, tensor.data))
        for node in self._program:
            arguments = [x and values.get(x, x.data) for x in node.inputs]
            results = self._catalog.references[type(node)].run(node, arguments, {})
            for tensor, result in zip(node.outputs, results or (), strict=True):
                values[tensor] = result
                self._check(tensor, result)

    def _check(self, tensor: Tensor, array: Any) -> None:
        for limit in (self._limits[name] for name in tensor.output_names):
            if (outside := (array < limit.low) | (array > limit.high)).any():
                summary, code = f"{limit.subject} is {array[outside].flat[0]}", ErrorCode.GRAPH_ERROR_INVALID_TENSOR
                if limit.is_index:
                    remedy = f"keep it from {limit.low} to {limit.high}."
                    raise QnnError(code, f"{summary}, which is out of range.", remedy=remedy)
                raise QnnError(code, f"{summary}, which backend 'qualcomm' cannot hold.", _NARROWING, _REMEDY)
