"""This process's processor and threads, and the kernels that run on them."""

import itertools
import math
import os
from pathlib import Path
from typing import Any

from qnnkit import CFunction, ErrorCode, QnnError
from qnnkit.extend import listed
from qnnkit.native import cc
from qnnkit_htp.ir.package_kernels import PackageKernel
from qnnkit_htp.native import ffi, lib

ISA_VARIABLE = "QNNKIT_ISA"


def instruction_sets() -> list[str]:
    """The kernel families that this processor can run, fastest first."""
    names = itertools.takewhile(bool, map(lib.qk_isa_name, itertools.count()))
    return [ffi.string(name).decode() for name in names]


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, or fewer if its container's quota pays for fewer."""
    cores = len(os.sched_getaffinity(0))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in files).split())
        except (OSError, ValueError):  # No such controller, or a quota of "max".
            continue
        if quota > 0:
            return min(cores, math.ceil(quota / period))
    return cores


class Machine:
    """A thread pool and a choice of instruction set, shared by one backend's graphs."""

    def __init__(self, threads: int | None) -> None:
        available = instruction_sets()
        self.isa = os.environ.get(ISA_VARIABLE) or available[0]
        if self.isa not in available:
            raise QnnError(
                ErrorCode.BACKEND_ERROR_INVALID_CONFIG,
                f"this processor cannot run the '{self.isa}' kernels that {ISA_VARIABLE} asks for.",
                remedy=f"unset it, or set it to one of {listed(available)}.",
            )
        self.has_vectors = self.isa != "portable"
        self.isa_index = available.index(self.isa)
        self.pool = ffi.gc(lib.qk_pool_create(min(threads or usable_cores(), 1 << 16)), lib.qk_pool_destroy)
        self._libraries: dict[Path, Any] = {}

    def kernel(self, kernel: str | PackageKernel) -> Any:
        """The address of a primitive, or of a package's C function. Python's steps have none."""
        if isinstance(kernel, str):
            if address := lib.qk_find_primitive(kernel.encode()):
                return address
            raise QnnError(
                ErrorCode.CONTEXT_ERROR_BINARY_VERSION,
                f"this runtime has no kernel '{kernel}'.",
                remedy="upgrade qnnkit.",
            )
        if not isinstance(kernel.function, CFunction):
            return ffi.NULL
        return ffi.cast(
            "qk_kernel *",
            self._symbol(kernel, cc.host_library(kernel.function.library, kernel.function.source, kernel.uses_hvx)),
        )

    def close(self) -> None:
        """Stop the threads. Every graph must be closed by now."""
        ffi.release(self.pool)

    def _symbol(self, kernel: PackageKernel, library: Path) -> int:
        import ctypes  # Unlike cffi, it finds a symbol that was never declared.

        try:
            if library not in self._libraries:
                self._libraries[library] = ctypes.CDLL(str(library))
            return ctypes.cast(self._libraries[library][kernel.symbol], ctypes.c_void_p).value or 0
        except (OSError, AttributeError) as error:
            raise QnnError(
                ErrorCode.BACKEND_ERROR_OP_PACKAGE_NOT_FOUND,
                f"the C kernel '{kernel.name}' cannot be loaded.",
                str(error),
                "build the op package's library, and put QK_EXPORT before the kernel.",
            ) from None
