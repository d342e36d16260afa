"""Each float tensor's type and largest magnitude: measured where a run computes it, and otherwise inferred."""

from collections.abc import Mapping

import numpy as np
from onnx import defs

from qnnkit import Array, DType
from qnnkit_accuracy.graph.nesting import CHOICE
from qnnkit_accuracy.graph.topology import Topology, attribute, stated_value
from qnnkit_accuracy.measure.statistics import MASK_FLOOR, peak_of
from qnnkit_accuracy.measure.survey import Run
from qnnkit_accuracy.repair.algebra import FLOATS, Algebra, Law
from qnnkit_accuracy.repair.regions import CEILING
from qnnkit_onnx.api import OnnxNode

_BY_NUMPY = {each.numpy: each for each in FLOATS.values()}
_GROWING_WITH_OPERANDS = (Law.LINEAR, Law.PRODUCT, Law.QUOTIENT, Law.POWER, Law.RECTIFYING)


def float_types(topology: Topology, run: Run) -> dict[str, DType]:
    """The type of each float tensor."""
    types = {name: _BY_NUMPY.get(array.dtype) for name, array in topology.constants.items()} | run.types
    for node in topology.nodes:
        for number, name in enumerate(node.outputs):
            if name and name not in types:
                types[name] = _inferred_type(node, number, types)
    return {name: dtype for name, dtype in types.items() if dtype and dtype in FLOATS.values()}


def _inferred_type(node: OnnxNode, number: int, types: Mapping[str, DType | None]) -> DType | None:
    if node.qualified_op == "Cast":
        return FLOATS.get(attribute(node, "to"))
    if node.qualified_op == "ConstantOfShape":
        return DType.FLOAT32 if (value := stated_value(node)) is None else _BY_NUMPY.get(value.dtype)
    if not defs.has(node.op_type, node.domain):
        return None
    schema = defs.get_schema(node.op_type, node.domain)
    variable = schema.outputs[min(number, len(schema.outputs) - 1)].type_str
    alike = (name for name, formal in zip(node.inputs, schema.inputs, strict=False) if formal.type_str == variable)
    return types.get(next(alike, ""))


def float_peaks(
    topology: Topology, laws: Mapping[OnnxNode, Algebra], types: Mapping[str, DType], run: Run, masked: frozenset[str]
) -> dict[str, float]:
    """The largest magnitude of each float tensor, apart from a mask's."""

    def stated(name: str, array: Array) -> float:
        return peak_of(array[np.abs(array) < MASK_FLOOR] if name in masked else array)

    known = {name: stated(name, array) for name, array in topology.constants.items() if name in types}
    by_source = {source: extent.peak for source, extent in run.inner.items()}
    for name in types:
        if (measured := run.aliases.get(name, name)) not in run.ranges:
            continue
        known[name] = run.ranges[measured].peak
        if source := run.sources.get(measured):
            by_source[source] = max(by_source.get(source, 0), known[name])
        elif measured not in run.sources:  # It is never held in float16, so it needs no room.
            known[name] = min(known[name], CEILING)
    peaks = dict(known)
    for node in (*topology.nodes, *topology.nodes):  # The second pass carries a loop's results back to its start.
        for name in (name for name in node.outputs if name in types and name not in known):
            if node.op_type == "ConstantOfShape":
                peaks[name] = 0.0 if (value := stated_value(node)) is None else stated(name, value)
            elif node.name in by_source and node.op_type != CHOICE:
                peaks[name] = by_source[node.name]
            elif laws[node].law in _GROWING_WITH_OPERANDS:  # It only moves data, is constant, or never ran.
                operands = (node.inputs[number] for number in laws[node].operands)
                peaks[name] = max((peaks[each] for each in operands if each in peaks), default=1.0)
            else:
                peaks[name] = 1.0
    return dict.fromkeys(types, 1.0) | peaks
