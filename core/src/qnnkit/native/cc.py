"""Compiles an op package's C with the pinned compiler, and keeps the results by content."""

import hashlib
import importlib.util
import os
import platform
import re
import runpy
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from qnnkit.base import files
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed
from qnnkit.native.headers import INCLUDE

_CFLAGS = ("-std=c11", "-O3", "-Wall", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-math-errno")
__all__ = [
    "CTarget",
    "compile_library",
    "compile_object",
    "device_targets",
    "find_compiler",
    "host_library",
    "host_target",
    "link_library",
]

_LOCAL_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


@dataclass(frozen=True)
class CTarget:
    """A processor and system to compile for."""

    triple: str
    cflags: tuple[str, ...] = ()
    ldflags: tuple[str, ...] = ()
    libc_includes: tuple[str, ...] = ()
    """Folders under the compiler's lib/libc/include. With none, only the freestanding headers are there."""
    support: Path | None = None
    """C that every library holds."""
    imports: Mapping[str, str] = field(default_factory=dict)
    """The names that a library may import, with spaces between, by the library that has them.

    The key "" stands for a process that has only those names, so that importing any other fails the build.
    """


def host_target(*, vector: bool = False) -> CTarget:
    """This machine. With `vector`, x86 code may use AVX2, FMA and F16C; arm64 always has NEON."""
    machine, glibc = platform.machine(), runpy.run_path(str(Path(__file__).with_name("glibc.bzl")))
    extensions = ("-mavx2", "-mfma", "-mf16c") if vector and machine == "x86_64" else ()
    cflags = (f"-D__GLIBC_MINOR__={glibc['GLIBC_MINOR']}", *extensions)
    return CTarget(f"{machine}-linux-gnu", cflags, libc_includes=tuple(glibc["GLIBC_INCLUDES"][machine]))


def device_targets() -> dict[str, CTarget]:
    """Android and each version of Hexagon, by names such as "android-arm64" and "hexagon-v75"."""
    return {
        name: CTarget(
            row["triple"],
            tuple(row["copts"]),
            (*row["linkopts"], *row["library_linkopts"]),
            tuple(row["libc_includes"]),
            Path(__file__).with_name("support") / row["support"],
            row["imports"],
        )
        for name, row in runpy.run_path(str(Path(__file__).with_name("targets.bzl")))["TARGETS"].items()
    }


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
        _run([*arguments, "-o", str(output)], file.parent, _subject(source))

    return _cached(f"{_digest(source, target)}.o", build)


def compile_library(source: Path | str, target: CTarget) -> Path:
    """The shared library for a C file, or for C text. The loading process supplies what it takes from libc."""
    return link_library([compile_object(source, target)], target, _subject(source))


def host_library(library: Path | None, source: Path | str | None, vector: bool) -> Path:
    """A `CFunction`'s code on this machine: its library if that exists, or else its source, compiled."""
    if source is None or (library and Path(library).exists()):
        return Path(library or "").absolute()
    return compile_library(source, host_target(vector=vector))


def link_library(objects: Sequence[Path], target: CTarget, subject: str) -> Path:
    """The shared library of some object files. `subject` is what a failure calls them."""

    def build(output: Path) -> None:
        inputs = [*objects, *([compile_object(target.support, target)] if target.support else [])]
        # An empty library of the right name makes the loader look there, so nothing of the device's is needed here.
        inputs += [_stub_library(name, symbols, target) for name, symbols in target.imports.items() if name]
        link = ["ld.lld", "-shared", *(str(path.absolute()) for path in inputs), *target.ldflags, "-o", str(output)]
        if "" in target.imports:
            _run([*link, "-z", "defs", str(_stubs(target.imports[""], target))], output.parent, subject)
        _run(link, output.parent, subject)

    digest = hashlib.sha256(repr(target).encode())
    for path in (*objects, *filter(None, [target.support])):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return _cached(f"{digest.hexdigest()[:32]}.so", build)


def _stubs(symbols: str, target: CTarget) -> Path:
    """An object file that defines some names, as functions that do nothing."""
    text = "".join(f"void {name}(void) {{}}\n" for name in symbols.split())
    return compile_object(text, CTarget(target.triple, (*target.cflags, "-fvisibility=default", "-w")))


def _stub_library(name: str, symbols: str, target: CTarget) -> Path:
    return link_library([_stubs(symbols, target)], CTarget(target.triple, ldflags=(f"-soname={name}",)), name)


def _subject(source: Path | str) -> str:
    return "a kernel's C text" if isinstance(source, str) else f"'{source}'"


def _digest(source: Path | str, target: CTarget) -> str:
    """A hash of the target, the source, and the headers beside it or of qnnkit's that it reaches."""
    digest = hashlib.sha256(repr((target.triple, target.cflags, target.libc_includes, _CFLAGS)).encode())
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


def _run(arguments: Sequence[str], folder: Path, subject: str) -> None:
    result = subprocess.run([find_compiler(), *arguments], cwd=folder, capture_output=True, errors="replace")
    if not result.returncode:
        return
    code = ErrorCode.BACKEND_ERROR_OP_PACKAGE_REGISTRATION_FAILED
    if missing := re.findall(r"undefined symbol: (\S+)", result.stderr):
        remedy = "use the functions of qnnkit_math.h, such as `qk_exp`, or define them in the kernel's source."
        raise QnnError(code, f"{subject} does not link.", f"the device has no {listed(missing)}.", remedy)
    raise QnnError(
        code,
        f"{subject} does not compile.",
        f"the compiler says:\n{result.stderr.rstrip()}",
        "correct the C; a file is given as a `Path`, and a `str` is the C text itself.",
    )
