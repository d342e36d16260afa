"""An op package's kernel as a plan refers to it."""

from dataclasses import dataclass

from qnnkit import CFunction, ErrorCode, Kernel, KernelFlag, QnnError
from qnnkit.extend import Catalog
from qnnkit_htp.ir.numpy_steps import NumpyStep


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
