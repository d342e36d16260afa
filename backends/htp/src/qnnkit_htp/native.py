"""The C runtime, as cffi sees it. The declarations are read from its own headers."""

import re
from pathlib import Path
from typing import Any

import cffi

import qnnkit
from qnnkit import ErrorCode, QnnError

_HERE = Path(__file__).parent
_LIBRARY = _HERE / "libqnnkit_htp.so"
_HEADERS = [
    Path(qnnkit.__file__).parent / "include" / "qnnkit_kernel.h",
    _HERE / "include" / "qnnkit_runtime.h",
    _HERE / "include" / "qnnkit_plan.h",
    _HERE / "include" / "qnnkit_binary.h",
]


def declarations(header: Path) -> str:
    """A header without its preprocessor lines, which cffi does not take."""
    return re.sub(r"^#ifdef __cplusplus$.*?^#endif$|^#[^\n]*", "", header.read_text(), flags=re.DOTALL | re.MULTILINE)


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
