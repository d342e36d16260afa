"""The AMX, AVX-512 and VNNI kernels, for a machine that has only AVX2.

Compiled to AVX2, with a portable model in the place of each dot-product instruction, they keep their lanes and tiles.
That runs all of their logic, though not the instructions themselves.
"""

from pathlib import Path

from core.tests.compiler import build

RUNTIME = Path(__file__).parents[1] / "runtime"
MODELLED = ["amx", "avx512-vnni", "avx-vnni"]


def build_models(folder):
    library = folder / "libmodels.so"
    if library.exists():
        return library
    rows = [RUNTIME / f"isa/{name}.c" for name in ("table", "amx", "avx512", "integer_avx512_vnni", "integer_avx_vnni")]
    sources = [*RUNTIME.glob("*.c"), *RUNTIME.glob("kernels/*.c"), *rows, RUNTIME / "platform/posix.c"]
    flags = ["-shared", "-O1", "-g0", "-std=c11", "-Wno-psabi", "-ffp-contract=off", "-fno-strict-aliasing"]
    flags += ["-DQK_PORTABLE_MODELS", "-D_Pragma(x)=", "-Wno-builtin-macro-redefined"]  # Unrolling takes long.
    # The rows that need no model are not compiled again.
    flags += [f"-Dqk_isa_{name}=qk_isa_avx512" for name in ("avx2", "portable")]
    flags += [f"-Dqk_integer_{name}=qk_integer_avx_vnni" for name in ("avx2", "portable")]
    return build(library, *flags, f"-I{RUNTIME}", f"-I{RUNTIME / 'include'}", *sources)
