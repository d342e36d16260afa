"""A prepared graph as plain data: all that is needed to run it, here or on another machine."""

from collections.abc import Mapping
from dataclasses import dataclass

from qnnkit import Array, ErrorCode, QnnError, TensorType
from qnnkit_htp.ir.numpy_steps import NumpyStep
from qnnkit_htp.ir.package_kernels import PackageKernel


@dataclass(frozen=True)
class Plan:
    """The words that runtime/plan.c reads, what they refer to by number, and the names that messages need."""

    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    words: Array
    constants: tuple[Array, ...]
    kernels: tuple[str | PackageKernel, ...]
    steps: tuple[tuple[str, str], ...]
    """For each step, the user's node and the kernel's name."""
    guards: tuple[str, ...]
    """For each guard, what it means when it fails."""
    format_version: int = 1
    """The lowest that can hold it. A new primitive needs no new version."""


def require_c_kernels(plan: Plan, purpose: str) -> None:
    """Refuse a plan that needs Python. `purpose` completes "this graph cannot be"."""
    for kernel in plan.kernels:
        if isinstance(kernel, PackageKernel) and isinstance(kernel.function, NumpyStep):
            raise QnnError(
                ErrorCode.COMMON_ERROR_NOT_SUPPORTED,
                f"this graph cannot be {purpose}.",
                f"{kernel.function.node} uses the numpy kernel '{kernel.name}', which runs only on the host.",
                "give the op a C kernel, or a decomposition and no numpy kernel.",
            )
