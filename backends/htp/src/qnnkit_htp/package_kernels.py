"""An op package's kernel as a plan refers to it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from qnnkit import CFunction, ErrorCode, Kernel, KernelFlag, QnnError
from qnnkit.catalog import Catalog
from qnnkit_htp.numpy_steps import NumpyStep

if TYPE_CHECKING:
    from qnnkit_htp.plan import Plan


@dataclass(frozen=True)
class PackageKernel:
    """A function, and whose it is."""

    package: str
    op_type: str
    symbol: str
    function: CFunction | NumpyStep
    uses_hvx: bool = False

    @classmethod
    def of(cls, package: str, op_type: str, kernel: Kernel, function: CFunction | NumpyStep) -> "PackageKernel":
        """The plan's form of a declared kernel."""
        return cls(package, op_type, kernel.name, function, KernelFlag.RESOURCE_HVX in kernel.flags)

    @property
    def name(self) -> str:
        """What `describe`, profiles and errors call it."""
        return f"{self.package}::{self.symbol}"


def find_kernel(catalog: Catalog, package: str, symbol: str) -> PackageKernel:
    """The C kernel that a saved plan names."""
    loaded = next((each for each in catalog.packages if each.name == package), None)
    for kernel in loaded.kernels if loaded else ():
        if isinstance(kernel.implementation, CFunction) and kernel.name == symbol:
            return PackageKernel.of(package, getattr(kernel.op, "op_type", ""), kernel, kernel.implementation)
    raise QnnError(
        ErrorCode.BACKEND_ERROR_OP_PACKAGE_NOT_FOUND,
        f"this graph needs the kernel '{package}::{symbol}'.",
        f"op package '{package}' {'has no such C kernel' if loaded else 'is not loaded'}.",
        "load the version of it that the graph was prepared with." if loaded else f'pass `op_packages=["{package}"]`.',
    )


def require_c_kernels(plan: "Plan", purpose: str) -> None:
    """Refuse a plan that needs Python. `purpose` completes "this graph cannot be"."""
    for kernel in plan.kernels:
        if isinstance(kernel, PackageKernel) and isinstance(kernel.function, NumpyStep):
            raise QnnError(
                ErrorCode.COMMON_ERROR_NOT_SUPPORTED,
                f"this graph cannot be {purpose}.",
                f"{kernel.function.node} uses the numpy kernel '{kernel.name}', which runs only on the host.",
                "give the op a C kernel, or a decomposition and no numpy kernel.",
            )
