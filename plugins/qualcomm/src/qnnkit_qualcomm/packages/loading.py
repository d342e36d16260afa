"""Gives a package's kernels to the vendor's library in this process."""

import ctypes
import hashlib
import threading
from pathlib import Path

from qnnkit import ErrorCode, KernelFlag, OpPackage, QnnError
from qnnkit.native import cc
from qnnkit_qualcomm.packages.libraries import build_adapter
from qnnkit_qualcomm.packages.names import c_kernels, vendor_name

_loaded: dict[str, tuple[bytes, Path]] = {}
"""By package, a digest of its code, and its adapter. The library keeps a name's first code until the process ends."""
_lock = threading.Lock()


def load_adapter(package: OpPackage) -> Path:
    """The file to register, already loaded and bound to the kernels. The vendor's library must be open."""
    name, adapter = vendor_name(package.name), build_adapter(package)
    libraries = [
        (function.symbol, cc.host_library(function.library, function.source, KernelFlag.RESOURCE_HVX in kernel.flags))
        for kernel, function in c_kernels(package)
    ]
    with _lock:
        try:
            digest = hashlib.sha256(adapter.name.encode())
            for library in dict.fromkeys(path for _, path in libraries):
                digest.update(library.read_bytes())
            if name not in _loaded:
                slots = (ctypes.c_void_p * len(libraries)).in_dll(ctypes.CDLL(str(adapter)), "qa_kernels")
                slots[:] = [ctypes.cast(ctypes.CDLL(str(path))[symbol], ctypes.c_void_p) for symbol, path in libraries]
                _loaded[name] = digest.digest(), adapter
        except (OSError, AttributeError) as error:
            raise QnnError(
                ErrorCode.BACKEND_ERROR_OP_PACKAGE_NOT_FOUND,
                f"the C kernels of op package '{package.name}' cannot be loaded.",
                str(error),
                "build the op package's library, and put QK_EXPORT before each kernel.",
            ) from None
    if _loaded[name][0] != digest.digest():
        raise QnnError(
            ErrorCode.BACKEND_ERROR_OP_PACKAGE_DUPLICATE,
            f"op package '{package.name}' has changed since Qualcomm's library loaded it.",
            "that library keeps a package's first kernels until the process ends.",
            "start a new process, or give the package another name.",
        )
    return adapter
