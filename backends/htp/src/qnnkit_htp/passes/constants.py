"""Computes constant nodes at prepare time. Weights are narrowed and packed by the runtime, which is much faster."""

from collections.abc import Sequence

import numpy as np

from qnnkit import Array, DType, Node, TensorType, ops
from qnnkit.extend import Catalog, Program
from qnnkit.sizes import Expr
from qnnkit_htp.execution.executable import HostExecutable
from qnnkit_htp.execution.machine import Machine
from qnnkit_htp.ir.primitives import Primitive, elementwise, memory_order, value
from qnnkit_htp.plan.planner import plan_program

_FREE_GROWTH_BYTES = 1 << 16
_WORTH_THE_RUNTIME = 1 << 14  # Elements.


class ConstantFolder:
    """The evaluators that `clean_up` takes, for each stage of preparation."""

    def __init__(self, catalog: Catalog, machine: Machine) -> None:
        self._catalog = catalog
        self._machine = machine

    def among_rules(self, node: Node) -> Sequence[Array] | None:
        """Fold a node by its reference, unless it narrows a constant."""
        if isinstance(node, ops.Cast) and node.x.dtype is DType.FLOAT32 and node.dtype is DType.FLOAT16:
            assert node.x.data is not None
            return [self._narrow(node.x.data)]
        return self._catalog.evaluate(node)

    def among_steps(self, node: Node) -> Sequence[Array] | None:
        """Run a step now, unless its result would make the plan much larger."""
        assert isinstance(node, Primitive)
        taken, given = (
            sum(int(x.size) * x.dtype.numpy.itemsize for x in each) for each in (node.operands, node.outputs)
        )
        if node.kernel != "pack" and given > 2 * taken + _FREE_GROWTH_BYTES:
            return None
        if any(isinstance(word, Expr) for word in node.all_words()):
            return None
        g = self._catalog.builder()
        inputs = [x and g.constant(x.data, x.dtype, quantization=x.quantization) for x in node.inputs]  # type: ignore[arg-type]
        g.like(node, *inputs)
        return self._run(g.program)

    def _narrow(self, wide: Array) -> Array:
        if wide.size < _WORTH_THE_RUNTIME:
            with np.errstate(over="ignore"):
                return wide.astype(np.float16)
        order = memory_order(wide)
        g = self._catalog.builder()
        x = g.constant(wide.transpose(order))
        elementwise(g, value(x), TensorType(x.shape, DType.FLOAT16))
        return self._run(g.program)[0].transpose(np.argsort(order))

    def _run(self, program: Program) -> list[Array]:
        """The outputs of a program's only step."""
        (step,) = program
        for tensor in step.outputs:
            program.set_output(tensor.name, tensor)
        executable = HostExecutable(plan_program(program), None, self._machine)
        try:
            return list(executable.run([], {}, None).values())
        finally:
            executable.close()
