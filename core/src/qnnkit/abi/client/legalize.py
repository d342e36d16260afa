"""Rewrites a program until a foreign library takes each of its nodes."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from qnnkit.base.errors import QnnError
from qnnkit.ir.builder import Builder
from qnnkit.ir.opdef import OpDef
from qnnkit.ir.program import Node, Program
from qnnkit.ir.simplify import clean_up
from qnnkit.packages.catalog import Catalog
from qnnkit.passes.decompose import QuantizedInFloat32, has_decomposition, in_float32
from qnnkit.passes.ranks import merge_reshapes
from qnnkit.rewrite.engine import Firing, replace_node, rewrite
from qnnkit.rewrite.rules import Rule

log = logging.getLogger(__name__)

_DEEPEST_DECOMPOSITION = 48


def lower(
    program: Program, catalog: Catalog, rules: Sequence[type[Rule]], refusal: Callable[[Node], QnnError | None]
) -> list[Firing]:
    """Apply the rules and decompose what the library still refuses, in turn. Raise a refusal that neither fixes."""
    simplify = partial(clean_up, evaluate=catalog.evaluate)
    accepted: set[Node] = set()
    firings: list[Firing] = []
    for depth in range(_DEEPEST_DECOMPOSITION, -1, -1):
        simplify(program)
        firings += (fired := rewrite(program, rules, catalog, after_pass=simplify))
        if fired and depth:
            continue  # A later pass may have left work for an earlier one.
        refused = {node: error for node in program if node not in accepted and (error := refusal(node))}
        if not refused:
            break
        accepted = set(program).difference(refused)
        if stuck := {node: error for node, error in refused.items() if not depth or not can_be_legalized(node)}:
            first = next(iter(stuck.values()))
            first.refused_nodes = {node.source: error.cause or error.summary for node, error in stuck.items()}
            raise first
        for node in refused:
            if any(tensor.uses for tensor in node.outputs):
                replace_node(program, catalog, node, partial(_legalized, node), f"{node.op_type}.decompose")

    # A tensor has one name and one role in QNN, so an output cannot also be an input, a constant or another output.
    accepted = set(program)
    for name, tensor in list(program.outputs.items()):
        if not tensor.producer or tensor.output_names[0] != name:
            program.set_output(name, Builder(program, catalog).Reshape(tensor, shape=tensor.shape, name=name))
    if len(program) > len(accepted):  # Not simplified, which would take the copies away again.
        firings += rewrite(program, [rule for rule in rules if rule is not merge_reshapes], catalog)
    for node in program:
        if node not in accepted and (failure := refusal(node)):
            raise failure
    return firings


def can_be_legalized(node: Node) -> bool:
    """Whether a refusal of this node need not be the last word."""
    return has_decomposition(node) or _is_fixed_point(node)


def _is_fixed_point(node: Node) -> bool:
    return isinstance(node, OpDef) and QuantizedInFloat32().constraint(node)


def _legalized(node: Any, g: Builder) -> Any:
    """A fixed-point node means a float one between Dequantize and Quantize, and first becomes that."""
    if not _is_fixed_point(node):
        return node.decompose(g)
    log.info("%s is refused on fixed-point tensors, and will be computed in floats", node)
    return in_float32(g, node, lambda duplicate: g.like(duplicate, *duplicate.inputs))
