"""The C runtime, as cffi sees it. The build reads the declarations from its own headers."""

import runpy
from pathlib import Path
from typing import Any

from qnnkit import ErrorCode, QnnError

_LIBRARY = Path(__file__).with_name("libqnnkit_htp.so")

try:
    ffi: Any = runpy.run_path(str(_LIBRARY.with_suffix(".cffi")))["ffi"]
    # A graph that is still open when Python exits may be closed after `lib` has gone.
    lib: Any = ffi.dlopen(str(_LIBRARY), ffi.RTLD_NOW | ffi.RTLD_NODELETE)
except OSError as error:
    raise QnnError(
        ErrorCode.BACKEND_ERROR_CANNOT_INITIALIZE,
        "the htp backend's runtime cannot be loaded.",
        str(error),
        "install qnnkit with pip, which compiles it; in a checkout, run `python tools/native/make.py`.",
    ) from None
