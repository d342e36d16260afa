"""The C runtime, as cffi sees it. The declarations are read from its own headers."""

from pathlib import Path
from typing import Any

import cffi

from qnnkit import ErrorCode, QnnError
from qnnkit.native import INCLUDE, declarations

_HERE = Path(__file__).parent
_LIBRARY = _HERE / "libqnnkit_htp.so"
_HEADERS = [
    INCLUDE / "qnnkit_kernel.h",
    _HERE / "include" / "qnnkit_runtime.h",
    _HERE / "include" / "qnnkit_plan.h",
    _HERE / "include" / "qnnkit_binary.h",
]

ffi: Any = cffi.FFI()
try:
    ffi.cdef("".join(map(declarations, _HEADERS)))
    lib: Any = ffi.dlopen(str(_LIBRARY))
except OSError as error:
    raise QnnError(
        ErrorCode.BACKEND_ERROR_CANNOT_INITIALIZE,
        "the htp backend's runtime cannot be loaded.",
        str(error),
        "install qnnkit with pip, which compiles it; in a checkout, run `python tools/native/make.py`.",
    ) from None
