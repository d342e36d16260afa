"""Finds the tensors whose channels can be rescaled together without changing what the model computes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from qnnkit_accuracy.api import attribute, linear_operands
from qnnkit_onnx.api import OnnxNode
from qnnkit_quantize.graph.affine import output_axis
from qnnkit_quantize.graph.outline import Outline

_NORMS = ("InstanceNormalization", "LayerNormalization", "RMSNormalization")
_ELEMENTWISE = ("Abs", "Add", "Identity", "LeakyRelu", "Max", "Min", "Neg", "PRelu", "Relu", "Sub")
_SPATIAL = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Resize")
_RESHAPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_REDUCING = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
_GATES = ("HardSigmoid", "Sigmoid", "Tanh", "Gelu")


@dataclass
class Region:
    """Its sources can divide each channel by a factor, and its sinks multiply by it again."""

    axes: dict[str, int] = field(default_factory=dict)
    """Each tensor's axis of channels."""
    sources: dict[OnnxNode, None] = field(default_factory=dict)
    sinks: dict[OnnxNode, None] = field(default_factory=dict)
    swishes: dict[OnnxNode, None] = field(default_factory=dict)
    """A HardSwish passes a factor on only once it is written as x × gate, with a gate that gets the true x."""
    exits: list[tuple[OnnxNode, str]] = field(default_factory=list)
    """Other readers of a HardSwish's result, such as a residual sum, which are to get the true values back."""


def find_regions(outline: Outline) -> Iterator[Region]:
    """All of them, in order."""
    seen: set[str] = set()
    for node in outline.nodes:
        if (axis := _input_axis(node, outline)) is not None and node.inputs[0] not in seen:
            region = Region({node.inputs[0]: axis})
            if _grow(region, outline):
                yield region
            seen.update(region.axes)


def _grow(region: Region, outline: Outline) -> bool:
    """Add all that must share the region's factors, and say whether every edge of it can absorb them."""
    pending = list(region.axes)

    def join(node: OnnxNode, name: str) -> bool:
        passage = next((way for way in _passages(node, outline) if way.get(name) == region.axes[name]), None)
        if node.qualified_op == "HardSwish":
            region.swishes[node] = None
        for other, axis in (passage or {}).items():
            if other not in region.axes:
                pending.append(other)
            if region.axes.setdefault(other, axis) != axis:
                return False
        return passage is not None

    while pending:
        name = pending.pop()
        if name in outline.outputs or not (producer := outline.producers.get(name)):
            return False
        if _result_axis(producer, outline) == region.axes[name]:
            region.sources[producer] = None
        elif not join(producer, name):
            return False
        for reader in outline.readers[name]:
            if _input_axis(reader, outline) == region.axes[name]:
                region.sinks[reader] = None
            elif producer.qualified_op == "HardSwish" and reader.qualified_op == "Add" and len(set(reader.inputs)) == 2:
                region.exits.append((reader, name))
            elif not join(reader, name):
                return False
    return not any(reader.outputs[0] in region.axes for reader, _ in region.exits)


def _input_axis(node: OnnxNode, outline: Outline) -> int | None:
    if output_axis(node, outline) is None or node.op_type == "ConvTranspose":
        return None
    return 1 if node.op_type == "Conv" else len(outline.shape(node.inputs[0])) - 1


def _result_axis(node: OnnxNode, outline: Outline) -> int | None:
    if node.qualified_op in _NORMS:
        shapes = [
            outline.constants[name].shape if name in outline.constants else None for name in node.inputs[1:] if name
        ]
        axis = 1 if node.op_type == "InstanceNormalization" else len(outline.shape(node.outputs[0])) - 1
        by_channel = all(shape == (outline.shape(node.outputs[0])[axis],) for shape in shapes)
        return axis if by_channel and not any(node.outputs[1:]) else None
    if output_axis(node, outline) is None:
        return None
    return 1 if node.op_type.startswith("Conv") else len(outline.shape(node.outputs[0])) - 1


def _passages(node: OnnxNode, outline: Outline) -> Iterator[dict[str, int]]:
    """Each way in which a factor for every channel passes through a node: its tensors, and their axes."""
    op, result = node.qualified_op, node.outputs[0]
    operands = [node.inputs[position] for position in linear_operands(node, outline.constants)]
    if op == "Mul" and node.inputs[0] != node.inputs[1]:  # Of x × gate, x carries the factor.
        gates = [(other := outline.producers.get(name)) and other.op_type in _GATES for name in node.inputs]
        operands = [node.inputs[bool(gates[0] or node.inputs[0] not in outline.varying)]]
    if op == "HardSwish" and len(outline.shape(result)) == 4:
        yield {node.inputs[0]: 1, result: 1}
    if not operands or not outline.is_float(result) or any(node.outputs[1:]):
        return
    before, after = outline.shape(operands[0]), outline.shape(result)
    if op in (*_ELEMENTWISE, "Mul"):
        for axis, size in enumerate(after):
            if all(len(outline.shape(name)) == len(after) and outline.shape(name)[axis] == size for name in operands):
                yield dict.fromkeys([*operands, result], axis)
    elif op in _SPATIAL and before[1:2] == after[1:2]:
        yield {operands[0]: 1, result: 1}
    elif op == "Transpose":
        order = attribute(node, "perm", range(len(before))[::-1])
        yield from ({operands[0]: old, result: new} for new, old in enumerate(order))
    elif op in _RESHAPING:
        old_axes = {(math.prod(before[:axis]), size): axis for axis, size in enumerate(before) if size > 1}
        places = ((math.prod(after[:axis]), size) for axis, size in enumerate(after))
        yield from (
            {operands[0]: old_axes[place], result: new} for new, place in enumerate(places) if place in old_axes
        )
    elif op in _REDUCING and (axes := outline.constants.get((*node.inputs, "")[1])) is not None and axes.size:
        kept = [axis for axis in range(len(before)) if axis not in axes % len(before)]
        yield from (
            {operands[0]: old, result: old if len(after) == len(before) else new} for new, old in enumerate(kept)
        )
