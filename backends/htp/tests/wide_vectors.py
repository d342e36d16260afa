"""The AVX-512 kernels, for a machine without AVX-512.

They use no intrinsics, so the same source, with its 16 lanes and 12 x 32 tiles, also compiles to pairs of AVX2 vectors.
That runs all of their logic, though not the instructions themselves.
"""

import re
from pathlib import Path

from core.tests.compiler import build

RUNTIME = Path(__file__).parents[1] / "runtime"

_TABLE = """
#include "isa.h"
const qk_isa *qk_isa_at(size_t index) { return index ? NULL : &qk_isa_avx512; }
const char *qk_isa_name(size_t index) { return index ? NULL : qk_isa_avx512.name; }
"""


def build_wide_on_avx2(folder):
    library = folder / "libwide.so"
    if library.exists():
        return library
    source, replaced = re.subn(
        r'target\("avx512[^"]*"\)', 'target("avx2,fma,f16c")', (RUNTIME / "isa/avx512.c").read_text()
    )
    assert replaced == 1
    (folder / "wide.c").write_text(source + _TABLE)
    sources = [folder / "wide.c", *RUNTIME.glob("*.c"), *RUNTIME.glob("kernels/*.c"), RUNTIME / "platform/posix.c"]
    flags = ["-shared", "-O1", "-g0", "-std=c11", "-Wno-psabi", "-ffp-contract=off", "-fno-strict-aliasing"]
    return build(library, *flags, f"-I{RUNTIME}", f"-I{RUNTIME / 'include'}", *sources)
