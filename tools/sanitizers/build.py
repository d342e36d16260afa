"""Compiles the execute-only library into test programs, with Debian's clang: the pinned one has no sanitizers."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.native.make import ROOT, ROWS, TABLE

HERE = Path(__file__).parent
CLANG = "clang-19"
_ROWS = ["htp_runtime", "htp_platform", "htp_service", "htp_engine", "htp_on_cpu", "provider", "provider_posix"]

MEMORY = "address,undefined,float-cast-overflow"
THREADS = "thread"
# Hexagon's sizes have 32 bits, and so do these.
NARROW = ["-m32", "-msse2", "-mfpmath=sse", "-idirafter/usr/include/x86_64-linux-gnu", "-latomic"]
NARROW += ["-Wno-atomic-alignment"]

_FLAGS = [*TABLE["COPTS"], "-O1", "-gline-tables-only", "-fno-sanitize-recover=all", "-D_GNU_SOURCE="]
_FLAGS += ["-Wno-psabi", "-Wno-missing-field-initializers", "-Wno-gnu-variable-sized-type-not-at-end"]
_FLAGS += ["-Wno-unused-command-line-argument"]
_FLAGS += [f"-I{ROOT / row['package'] / folder}" for row in ROWS.values() for folder in row.get("includes", [])]
# Unrolled, and with these checks on every access, the inner loops take minutes to compile. Addresses are still checked.
_INNER_LOOP_FLAGS = ["-D_Pragma(x)=", "-Wno-builtin-macro-redefined", "-fno-sanitize=pointer-overflow,null,object-size"]
_INNER_LOOP_FLAGS += ["-DQK_PORTABLE_MODELS", "-fno-sanitize-coverage=trace-cmp"]
# The harness stands between the runtime and these.
_WRAPS = "-Wl,--wrap=qk_allocate,--wrap=dlopen,--wrap=dlerror"


class Build:
    """The library, compiled for some sanitizers."""

    def __init__(self, sanitizers: str, folder: Path, *flags: str) -> None:
        if not shutil.which(CLANG):
            raise SystemExit(f"{CLANG} is missing: `.ci/run sanitizers` installs it.")
        self._command, self._folder = [CLANG, *_FLAGS, f"-fsanitize={sanitizers}", *flags], folder
        self._is_fuzzed = sanitizers == MEMORY
        folder.mkdir(parents=True, exist_ok=True)
        globs = [(ROOT / ROWS[name]["package"]).glob(pattern) for name in _ROWS for pattern in ROWS[name]["srcs"]]
        sources = [*(path for found in globs for path in sorted(found)), HERE / "harness.c", HERE / "qnn_app.c"]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            self._objects = list(pool.map(self._compile, sources))

    def program(self, name: str) -> Path:
        """Links one of this folder's programs. Those named fuzz_* take their `main` from libFuzzer."""
        objects = [self._compile(HERE / f"{name}.c"), *self._objects]
        flags = [_WRAPS, *["-fsanitize=fuzzer"] * name.startswith("fuzz_")]
        subprocess.run([*self._command, *flags, *objects, "-o", self._folder / name], check=True)
        return self._folder / name

    def _compile(self, source: Path) -> Path:
        output = self._folder / f"{source.parent.name}-{source.stem}.o"
        guides_fuzzer = self._is_fuzzed and source.stem not in ("checksum", "harness", "qnn_app", "fuzz_binary")
        flags = ["-fsanitize=fuzzer-no-link"] * guides_fuzzer + _INNER_LOOP_FLAGS * (source.parent.name == "isa")
        subprocess.run([*self._command, *flags, "-c", source, "-o", output], check=True)
        return output
