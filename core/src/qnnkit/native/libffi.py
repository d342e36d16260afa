"""Loads cffi so that it keeps its own libffi.

Qualcomm's library exports another version, and ONNX Runtime loads it with RTLD_GLOBAL. A cffi that is loaded after
that binds to the wrong one, and cannot make callbacks.
"""

import ctypes
import importlib
import os
import sys


def load_cffi() -> None:
    """Call this before anything imports cffi's extension."""
    flags = sys.getdlopenflags()
    if hasattr(ctypes.CDLL(None), "ffi_prep_closure"):
        sys.setdlopenflags(flags | getattr(os, "RTLD_DEEPBIND", 0))
    try:
        importlib.import_module("_cffi_backend")
    finally:
        sys.setdlopenflags(flags)
