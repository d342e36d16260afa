"""Compiles a test's C with the pinned compiler."""

import importlib.util
import os
import platform
import subprocess
import tempfile
from pathlib import Path

from qnnkit import abi

ZIG = Path(importlib.util.find_spec("ziglang").origin).parent / "zig"
_CACHE = str(Path(tempfile.gettempdir(), f"qnnkit-tests-zig-{os.getuid()}"))


def zig(*arguments):
    environment = os.environ | {"ZIG_GLOBAL_CACHE_DIR": _CACHE, "ZIG_LOCAL_CACHE_DIR": _CACHE}
    result = subprocess.run([ZIG, *map(str, arguments)], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def build(output, *sources_and_flags):
    """A program, or with -shared a library, built against qnn.h."""
    target = f"{platform.machine()}-linux-gnu.2.28"
    zig(
        "cc",
        "-target",
        target,
        "-O2",
        "-Wall",
        "-Wextra",
        "-Werror",
        f"-I{abi.INCLUDE}",
        *sources_and_flags,
        "-o",
        output,
    )
    return output
