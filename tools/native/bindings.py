"""Writes what cffi makes of some C headers, so that a program which opens their library need not parse them.

python tools/native/bindings.py OUTPUT HEADER...
"""

import contextlib
import io
import runpy
import sys
from collections.abc import Iterable
from pathlib import Path

import cffi

# Importing qnnkit would take its dependencies, which a build does not have.
_HEADERS = runpy.run_path(str(Path(__file__).parents[2] / "core/src/qnnkit/native/headers.py"))


def write_bindings(headers: Iterable[Path], file: Path) -> None:
    """The file is Python that defines `ffi`. It holds no offset or size, and so serves every machine."""
    ffi, code = cffi.FFI(), io.StringIO()
    ffi.cdef("".join(map(_HEADERS["declarations"], headers)))
    ffi.set_source(file.stem, None)
    with contextlib.redirect_stdout(None):  # It reports its progress.
        ffi.emit_python_code(code)
    file.write_text(code.getvalue())


if __name__ == "__main__":
    write_bindings(map(Path, sys.argv[2:]), Path(sys.argv[1]))
