"""Runs the kernels that are flagged IS_CONST, once, so that what follows sees constants."""

from functools import partial

import numpy as np

from qnnkit import Array, Builder, KernelFlag, Node, Tensor
from qnnkit.extend import Program
from qnnkit.passes import replace_node
from qnnkit_htp.execution.executable import HostExecutable
from qnnkit_htp.execution.machine import Machine
from qnnkit_htp.passes.selection import KernelChooser
from qnnkit_htp.plan.planner import plan_program


def fold_constant_kernels(program: Program, chooser: KernelChooser, machine: Machine) -> None:
    """Replace each node of fixed shapes whose cheapest kernel has the flag with that kernel's results."""
    catalog = chooser.catalog
    flagged = tuple(k.op for each in catalog.packages for k in each.kernels if KernelFlag.IS_CONST in k.flags)
    for node in [node for node in program if isinstance(node, flagged)]:
        fixed = not any(any(tensor.type.dynamic) for tensor in (*node.operands, *node.outputs))
        choice = node in program and fixed and catalog.may_fold(node) and chooser.cheapest(node)
        if choice and KernelFlag.IS_CONST in choice.kernel.flags and (arrays := _run_alone(node, chooser, machine)):
            replace_node(program, catalog, node, partial(_constants, node, arrays), f"kernel '{choice.name}'")


def _run_alone(node: Node, chooser: KernelChooser, machine: Machine) -> list[Array]:
    g = chooser.catalog.builder()
    inputs = [x and _like(g, x, np.zeros(x.shape, x.dtype.numpy) if x.data is None else x.data) for x in node.inputs]
    results = g.like(node, *inputs)
    for tensor in results if isinstance(results, tuple) else [results]:
        g.program.set_output(tensor.name, tensor)
    chooser.lower(g.program)
    executable = HostExecutable(plan_program(g.program), None, machine)
    try:
        return list(executable.run([], {}, None).values())
    finally:
        executable.close()


def _constants(node: Node, arrays: list[Array], g: Builder) -> list[Tensor]:
    return [_like(g, tensor, array) for tensor, array in zip(node.outputs, arrays, strict=True)]


def _like(g: Builder, tensor: Tensor, data: Array) -> Tensor:
    return g.constant(data, tensor.dtype, name=tensor.name, quantization=tensor.quantization)
