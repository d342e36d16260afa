"""Finds attention masks: huge values that only say "leave this out", and whose size does not matter."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from qnnkit import Array
from qnnkit_accuracy.graph.topology import MOVING, Topology, op_set, stated_value
from qnnkit_accuracy.measure.statistics import MASK_FLOOR
from qnnkit_onnx.api import OnnxNode

_ENDS = op_set("ArgMax Equal Exp ReduceMax Sigmoid Softmax")
_CARRIERS = MOVING | op_set("Add Cast CastLike Concat Max Min Neg Pad ScatterND Sub Sum Where")
_ON_FLAGS = _CARRIERS | op_set("Abs Mul")
_MAKING_FLAGS = op_set("And Equal Greater GreaterOrEqual Less LessOrEqual Not Or Shape Xor")


class Masks(NamedTuple):
    """The masks, and all that carries their values on the way into a Softmax or the like."""

    tensors: frozenset[str] = frozenset()
    nodes: frozenset[str] = frozenset()
    """Those that compute the tensors."""


def find_masks(topology: Topology, sample: Mapping[str, Array]) -> Masks:
    """The sample tells which of the inputs are masks."""
    flags = _find_flags(topology, sample)

    def carries(node: OnnxNode, name: str) -> bool:
        if node.qualified_op not in ("Mul", "Div"):
            return node.qualified_op in _CARRIERS
        # A huge factor on real data is no mask, but a mask may be switched on and off, or tempered.
        other = node.inputs[node.inputs[0] == name]
        factor = topology.constants.get(other)
        return other in flags or (factor is not None and factor.size == 1)

    harmless = topology.ending_in(_ENDS, carries)
    fills = {node.outputs[0]: stated_value(node) for node in topology.nodes if node.op_type == "ConstantOfShape"}
    masks = [name for name, array in {**topology.constants, **fills}.items() if name in harmless and _is_huge(array)]
    masks += [name for name, array in sample.items() if name in harmless and _is_additive_mask(array)]
    tensors = frozenset(harmless.intersection(topology.downstream(masks, harmless.__contains__)))
    return Masks(tensors, frozenset(topology.producers[name].name for name in tensors if name in topology.producers))


def _is_huge(array: Array | None) -> bool:
    return array is not None and array.dtype.kind == "f" and bool((np.abs(array) >= MASK_FLOOR).any())


def _is_additive_mask(array: Array) -> bool:
    return array.dtype.kind == "f" and bool(np.all((array == 0) | (array <= -MASK_FLOOR)))


def _find_flags(topology: Topology, sample: Mapping[str, Array]) -> set[str]:
    """The tensors made only of truth values, integers, zeros and ones."""
    given = {**topology.constants, **sample}
    flags = {name for name, array in given.items() if array.dtype.kind != "f" or _holds_flags(array)}
    for node in topology.nodes:
        combines_flags = node.op_type in _ON_FLAGS and flags.issuperset(node.reads)
        fills_flags = node.op_type == "ConstantOfShape" and not _is_huge(stated_value(node))
        if node.op_type in _MAKING_FLAGS or combines_flags or fills_flags:
            flags.update(node.outputs)
    return flags


def _holds_flags(array: Array) -> bool:
    return all(np.isin(part, (-1, 0, 1)).all() for part in (array.flat[:16], array))
