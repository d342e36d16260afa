"""Compiles an op package's C with the pinned compiler, and keeps the results by content."""

import hashlib
import importlib.util
import os
import platform
import re
import runpy
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from qnnkit.base import files
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.native.headers import INCLUDE

_CFLAGS = ("-std=c11", "-O3", "-Wall", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-math-errno")
_LOCAL_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


@dataclass(frozen=True)
class CTarget:
    """A processor and system to compile for."""

    triple: str
    cflags: tuple[str, ...] = ()
    ldflags: tuple[str, ...] = ()
    libc_includes: tuple[str, ...] = ()
    """Folders under the compiler's lib/libc/include. With none, only the freestanding headers are there."""


def host_target(*, vector: bool = False) -> CTarget:
    """This machine. With `vector`, x86 code may use AVX2, FMA and F16C; arm64 always has NEON."""
    machine, glibc = platform.machine(), runpy.run_path(str(Path(__file__).with_name("glibc.bzl")))
    extensions = ("-mavx2", "-mfma", "-mf16c") if vector and machine == "x86_64" else ()
    cflags = (f"-D__GLIBC_MINOR__={glibc['GLIBC_MINOR']}", *extensions)
    return CTarget(f"{machine}-linux-gnu", cflags, libc_includes=tuple(glibc["GLIBC_INCLUDES"][machine]))


def find_compiler() -> Path:
    """The pinned compiler's program."""
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise QnnError(
            ErrorCode.BACKEND_ERROR_OP_PACKAGE_REGISTRATION_FAILED,
            "a kernel's C source cannot be compiled.",
            "the C compiler is an optional extra, and is not installed.",
            'run `pip install "qnnkit[compiler]"`.',
        )
    return Path(spec.origin).parent / "zig"


def compile_object(source: Path | str, target: CTarget) -> Path:
    """The object file for a C file, or for C text."""

    def build(output: Path) -> None:
        lib = find_compiler().parent / "lib"
        system = [lib / "include", *(lib / "libc/include" / folder for folder in target.libc_includes)]
        file = output.with_name("kernel.c") if isinstance(source, str) else source.absolute()
        if isinstance(source, str):
            file.write_text(source, encoding="utf-8")
        options = [f"--target={target.triple}", *_CFLAGS, *target.cflags, "-nostdinc", f"-I{INCLUDE}"]
        # Run from the file's folder, messages name it briefly.
        arguments = ["clang", *options, *(f"-isystem{each}" for each in system), "-c", f"./{file.name}"]
        _run([*arguments, "-o", str(output)], file.parent, source)

    return _cached(f"{_digest(source, target)}.o", build)


def compile_library(source: Path | str, target: CTarget) -> Path:
    """The shared library for a C file, or for C text. The loading process supplies what it takes from libc."""

    def build(output: Path) -> None:
        compiled = compile_object(source, target)
        _run(["ld.lld", "-shared", str(compiled), *target.ldflags, "-o", str(output)], output.parent, source)

    return _cached(f"{_digest(source, target)}.so", build)


def _digest(source: Path | str, target: CTarget) -> str:
    """A hash of the target, the source, and the headers beside it or of qnnkit's that it reaches."""
    digest = hashlib.sha256(repr((target, _CFLAGS)).encode())
    if isinstance(source, str):
        pending = [(INCLUDE, source.encode())]
    else:
        pending = [(source.parent, files.existing_file(source).read_bytes())]
    seen: set[str] = set()
    while pending:
        folder, text = pending.pop()
        digest.update(hashlib.sha256(text).digest())
        for name in map(os.fsdecode, _LOCAL_INCLUDE.findall(text)):
            header = next((each for each in (folder / name, INCLUDE / name) if each.is_file()), None)
            if header and os.path.realpath(header) not in seen:
                seen.add(os.path.realpath(header))
                pending.append((header.parent, files.existing_file(header).read_bytes()))
    return digest.hexdigest()[:32]


def _cached(name: str, build: Callable[[Path], None]) -> Path:
    folder = files.cache_folder("kernels")
    try:
        if not (folder / name).exists():
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:  # Another process sees all of a file, or none.
                build(Path(scratch, name))
                Path(scratch, name).replace(folder / name)
    except OSError as error:
        raise QnnError(
            ErrorCode.COMMON_ERROR_SYSTEM,
            f"a compiled kernel cannot be kept in '{folder}'.",
            f"{error}.",
            "set XDG_CACHE_HOME to a folder that can be written.",
        ) from None
    return folder / name


def _run(arguments: Sequence[str], folder: Path, source: Path | str) -> None:
    result = subprocess.run([find_compiler(), *arguments], cwd=folder, capture_output=True, errors="replace")
    if result.returncode:
        subject = "a kernel's C text" if isinstance(source, str) else f"'{source}'"
        raise QnnError(
            ErrorCode.BACKEND_ERROR_OP_PACKAGE_REGISTRATION_FAILED,
            f"{subject} does not compile.",
            f"the compiler says:\n{result.stderr.rstrip()}",
            "correct the C; a file is given as a `Path`, and a `str` is the C text itself.",
        )
