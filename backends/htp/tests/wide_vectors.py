"""The AVX-512 and VNNI kernels, for a machine that has only AVX2.

Compiled to AVX2, with a portable model in the place of each dot-product instruction, they keep their lanes and tiles.
That runs all of their logic, though not the instructions themselves.
"""

from pathlib import Path

from core.tests.compiler import build

RUNTIME = Path(__file__).parents[1] / "runtime"
MODELLED = ["avx512-vnni", "avx-vnni"]


def build_models(folder):
    library = folder / "libmodels.so"
    if library.exists():
        return library
    sources = [
        *RUNTIME.glob("*.c"),
        *RUNTIME.glob("kernels/*.c"),
        *RUNTIME.glob("isa/*.c"),
        RUNTIME / "platform/posix.c",
    ]
    flags = ["-shared", "-O1", "-g0", "-std=c11", "-Wno-psabi", "-ffp-contract=off", "-fno-strict-aliasing"]
    flags += ["-DQK_PORTABLE_MODELS", "-D_Pragma(x)=", "-Wno-builtin-macro-redefined"]  # Unrolling takes long.
    return build(library, *flags, f"-I{RUNTIME}", f"-I{RUNTIME / 'include'}", *sources)
