"""Finds the vendor's library."""

import importlib.util
import os
import platform
from pathlib import Path
from typing import TYPE_CHECKING

from qnnkit import ErrorCode, QnnError

if TYPE_CHECKING:
    from qnnkit.abi import Provider

LIBRARY = "libQnnHtp.so"

_OLDEST_SDK, _ITS_CORE_API = "2.51", (2, 40)
_SDK_FOLDERS = {"x86_64": "x86_64-linux-*", "aarch64": "aarch64-*linux*"}
_HOW_TO_GET_IT = (
    "run `pip install 'qnnkit[qualcomm]'` (x86-64 Linux), set QNN_SDK_ROOT to an unpacked SDK, "
    f"or give the path of {LIBRARY} as the backend."
)


def find_library() -> Path:
    """The one under `QNN_SDK_ROOT` if that is set, or else the one in the onnxruntime-qnn package."""
    if root := os.environ.get("QNN_SDK_ROOT"):
        folder = Path(root).expanduser()
        pattern = f"lib/{_SDK_FOLDERS.get(platform.machine(), '*')}/{LIBRARY}"
        if found := [*sorted(folder.glob(pattern)), *folder.glob(LIBRARY)]:
            return found[0]
        raise _missing(f"QNN_SDK_ROOT is '{root}', which holds no {pattern}.", "correct it, or unset it.")
    spec = importlib.util.find_spec("onnxruntime_qnn")  # Importing it would load ONNX Runtime.
    for location in (spec and spec.submodule_search_locations) or ():
        if (library := Path(location, LIBRARY)).is_file():
            return library
    raise _missing("the package onnxruntime-qnn is not installed, and QNN_SDK_ROOT is not set.", _HOW_TO_GET_IT)


def supported(provider: "Provider") -> "Provider":
    """A provider, after checking its age. Older releases lay out the HTP's structs differently, and have other bugs."""
    if provider.api_version < _ITS_CORE_API:
        raise QnnError(
            ErrorCode.BACKEND_ERROR_CANNOT_INITIALIZE,
            f"'{provider.library}' is from a QNN SDK older than {_OLDEST_SDK}, the oldest that qnnkit supports.",
            remedy=f"use a newer one: {_HOW_TO_GET_IT}",
        )
    return provider


def _missing(cause: str, remedy: str) -> QnnError:
    return QnnError(
        ErrorCode.BACKEND_ERROR_CANNOT_INITIALIZE, "backend 'qualcomm' cannot find its library.", cause, remedy
    )
