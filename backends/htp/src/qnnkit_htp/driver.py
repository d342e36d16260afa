"""The backend's face to the core. What it needs is imported on first use, since every command loads this module."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

from qnnkit import Capability, Node
from qnnkit.extend import Driver, Executable, GraphOptions, Program, Target

if TYPE_CHECKING:
    from qnnkit_htp.emulation.devices import EmulatedDevices
    from qnnkit_htp.execution.machine import Machine
    from qnnkit_htp.plan.weight_pool import WeightPool


class HtpDriver(Driver):
    """Prepares graphs in Python, and runs them in C."""

    name = "htp"
    summary = "float16 with op packages and rules, as on the HTP, in tuned C (not Qualcomm's library)"
    polls_attention = True
    devices = ("host", "android-qemu", "hexagon-qemu")
    capabilities = frozenset(
        {
            Capability.GRAPH_SUPPORT_EXECUTE,
            Capability.GRAPH_SUPPORT_EARLY_TERMINATION,
            Capability.BACKEND_SUPPORT_OP_PACKAGE,
            Capability.CONTEXT_SUPPORT_CACHING,
            Capability.TENSOR_SUPPORT_DYNAMIC_DIMENSIONS,
            Capability.TENSOR_SUPPORT_SPARSITY,
            Capability.TENSOR_SUPPORT_QUANTIZATION_ENCODING_SCALE_OFFSET,
            Capability.TENSOR_SUPPORT_QUANTIZATION_ENCODING_AXIS_SCALE_OFFSET,
            Capability.TENSOR_SUPPORT_QUANTIZATION_ENCODING_BW_SCALE_OFFSET,
            Capability.TENSOR_SUPPORT_QUANTIZATION_ENCODING_BW_AXIS_SCALE_OFFSET,
        }
    )

    @cached_property
    def machine(self) -> "Machine":
        """This process's runtime, with the backend's threads."""
        from qnnkit_htp.execution.machine import Machine

        return Machine(self.threads)

    @cached_property
    def emulated(self) -> "EmulatedDevices":
        """The other devices."""
        from qnnkit_htp.emulation.devices import EmulatedDevices

        return EmulatedDevices(self.threads)

    @cached_property
    def weights(self) -> "WeightPool":
        """The packed weights of all its graphs."""
        from qnnkit_htp.plan.weight_pool import WeightPool

        return WeightPool()

    def for_context(self, target: Target) -> Driver:
        if target.device != "host":
            self.emulated.link(target.device)  # A missing emulator is reported before any work is done.
        return self

    def validate(self, node: Node) -> None:
        from qnnkit_htp.passes.selection import KernelChooser
        from qnnkit_htp.passes.sparsity import is_sparse

        # Quantized and sparse nodes are computed as dense float ones.
        if not is_sparse(node) and not any(tensor.quantization for tensor in node.operands):
            KernelChooser(self.catalog).choose(node)

    def prepare(self, program: Program, options: GraphOptions) -> Executable:
        from qnnkit_htp.execution.executable import HostExecutable
        from qnnkit_htp.preparation import prepare

        plan, description = prepare(program, options, self.catalog, self.machine)
        plan = replace(plan, constants=tuple(map(self.weights.shared, plan.constants)))
        if options.target.device != "host":
            return self.emulated.open_plan(options.target.device, plan, description)
        return HostExecutable(plan, description, self.machine)

    def save(self, graphs: Mapping[str, Executable]) -> Sequence[bytes | memoryview]:
        from qnnkit_htp.binary.writer import write_binary
        from qnnkit_htp.execution.executable import PlanExecutable

        return write_binary({name: cast(PlanExecutable, each).plan for name, each in graphs.items()})

    def restore(self, binary: memoryview, target: Target) -> dict[str, Executable]:
        from qnnkit_htp.binary import reader
        from qnnkit_htp.execution.executable import HostExecutable

        plans = reader.restore(binary, self.catalog)
        if target.device != "host":
            return self.emulated.open_binary(target.device, [binary], plans)
        return {name: HostExecutable(plan, None, self.machine) for name, plan in plans.items()}

    def close(self) -> None:
        if "emulated" in vars(self):
            self.emulated.close()
        if "machine" in vars(self):
            self.machine.close()
