"""The project's C headers: where they are, and their text in the form that cffi takes."""

import re
from pathlib import Path

INCLUDE = Path(__file__).parents[1] / "include"
"""The folder of qnn.h and qnnkit_kernel.h."""

INTEGER = re.compile(r"-?(0x[0-9A-F]+|\d+)")


def c_text(header: Path) -> str:
    """A header without its comments, line continuations and branches for C++."""
    text = re.sub(r"/\*.*?\*/|\\\n", "", header.read_text(encoding="utf-8"), flags=re.DOTALL)
    return re.sub(r"^#ifdef __cplusplus$.*?^#(else|endif)$", "", text, flags=re.DOTALL | re.MULTILINE)


def declarations(header: Path) -> str:
    """What `cdef` takes of a header: its declarations and integer macros, and no other preprocessor line."""
    return re.sub(rf"^#(?!define \w+ {INTEGER.pattern} *$).*", "", c_text(header), flags=re.MULTILINE)
