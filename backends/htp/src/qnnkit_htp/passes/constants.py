"""Computes constant nodes at prepare time. Weights are narrowed and packed by the runtime, which is much faster."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from qnnkit import Array, Builder, Description, DType, KernelFlag, Node, Tensor, TensorType, ops
from qnnkit.extend import Program, symbol
from qnnkit.passes import replace_node
from qnnkit.sizes import Expr
from qnnkit_htp.execution.executable import HostExecutable
from qnnkit_htp.execution.machine import Machine
from qnnkit_htp.ir.primitives import Primitive, elementwise, memory_order, value
from qnnkit_htp.ir.terms import stored_type
from qnnkit_htp.passes.selection import KernelChooser
from qnnkit_htp.plan.plan import Plan
from qnnkit_htp.plan.planner import plan_program

_FREE_GROWTH_BYTES = 1 << 16
_WORTH_THE_RUNTIME = 1 << 14  # Elements.
_UNDESCRIBED = Description(())  # With none at all, a plan is taken to be a file's, and has its outputs cleared.


class ConstantFolder:
    """The evaluators that `clean_up` takes, for each stage of preparation."""

    def __init__(self, chooser: KernelChooser, machine: Machine) -> None:
        self._chooser = chooser
        self._catalog = chooser.catalog
        self._machine = machine
        self._packings: dict[object, Plan] = {}

    def among_rules(self, node: Node) -> Sequence[Array] | None:
        """Fold a node by its reference, unless it narrows a constant."""
        if isinstance(node, ops.Cast) and node.x.dtype is DType.FLOAT32 and node.dtype is DType.FLOAT16:
            assert node.x.data is not None
            return [self._narrow(node.x.data)]
        return self._catalog.evaluate(node)

    def among_steps(self, node: Node) -> Sequence[Array] | None:
        """Run a step now, unless its result would make the plan much larger."""
        assert isinstance(node, Primitive)
        if any(isinstance(parameter, Expr) for parameter in node.integers()):
            return None
        if node.kernel == "pack":
            return self._pack(node)
        if _bytes(node.outputs) > 2 * _bytes(node.operands) + _FREE_GROWTH_BYTES:
            return None
        return self._run(self._alone(node))

    def fold_constant_kernels(self, program: Program) -> None:
        """Replace each node of fixed shapes whose cheapest kernel is flagged IS_CONST with that kernel's results."""
        kernels = (kernel for package in self._catalog.packages for kernel in package.kernels)
        flagged = tuple(kernel.op for kernel in kernels if KernelFlag.IS_CONST in kernel.flags)
        for node in [node for node in program if isinstance(node, flagged)]:
            fixed = not any(any(tensor.type.dynamic) for tensor in (*node.operands, *node.outputs))
            choice = node in program and fixed and self._catalog.may_fold(node) and self._chooser.cheapest(node)
            if choice and KernelFlag.IS_CONST in choice.kernel.flags and (arrays := self._run(self._alone(node))):
                replace_node(program, self._catalog, node, partial(_constants, node, arrays), f"kernel '{choice.name}'")

    def _alone(self, node: Node) -> Plan:
        """A plan of one node. Its inputs that are not constant are zeros."""
        g = self._catalog.builder()
        inputs = [
            x and _constant(g, x, np.zeros(x.shape, x.dtype.numpy) if x.data is None else x.data) for x in node.inputs
        ]
        results = g.like(node, *inputs)
        for tensor in results if isinstance(results, tuple) else [results]:
            g.output(tensor.name, tensor)
        if not isinstance(node, Primitive):
            self._chooser.lower(g.program)
        return plan_program(g.program)

    def _narrow(self, wide: Array) -> Array:
        if wide.size < _WORTH_THE_RUNTIME:
            with np.errstate(over="ignore"):
                return wide.astype(np.float16)
        order = memory_order(wide)
        stored = wide.transpose(order)
        (narrow,) = self._run(self._narrowing, stored.reshape(-1))
        return narrow.reshape(stored.shape).transpose(np.argsort(order))

    @cached_property
    def _narrowing(self) -> Plan:
        g = self._catalog.builder()
        x = g.input("wide", TensorType((symbol("count"),), DType.FLOAT32))
        g.output("narrow", elementwise(g, value(x), x.type.with_dtype(DType.FLOAT16)))
        return plan_program(g.program)

    def _pack(self, step: Primitive) -> list[Array]:
        """Weights of one shape share a plan."""
        (weights,) = step.operands
        assert weights.data is not None
        stored = TensorType(weights.shape, stored_type(weights.dtype))
        if (key := (stored, step.parameters, step.out.shape)) not in self._packings:
            g = self._catalog.builder()
            g.output("packed", g.like(step, g.input("weights", stored)))
            self._packings[key] = plan_program(g.program)
        return self._run(self._packings[key], weights.data)

    def _run(self, plan: Plan, *inputs: Array) -> list[Array]:
        executable = HostExecutable(plan, _UNDESCRIBED, self._machine)
        try:
            arrays = [np.require(array, requirements=("C", "A")) for array in inputs]
            return list(executable.run(arrays, {}, None).values())
        finally:
            executable.close()


def _bytes(tensors: Sequence[Tensor]) -> int:
    return sum(int(tensor.size) * tensor.dtype.numpy.itemsize for tensor in tensors)


def _constants(node: Node, arrays: list[Array], g: Builder) -> list[Tensor]:
    return [_constant(g, tensor, array) for tensor, array in zip(node.outputs, arrays, strict=True)]


def _constant(g: Builder, like: Tensor, data: Array) -> Tensor:
    return g.constant(data, like.dtype, name=like.name, quantization=like.quantization)
