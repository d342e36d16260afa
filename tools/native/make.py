"""Compiles the C of table.bzl with the ziglang wheel, for the qnnkit wheel or for a checkout.

Run as a script, it brings the libraries beside the checkout's Python modules up to date.
"""

import fcntl
import hashlib
import importlib.util
import os
import platform
import runpy
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build/native"
TABLE = runpy.run_path(str(ROOT / "tools/native/table.bzl"))
ROWS: dict[str, dict[str, Any]] = TABLE["ROWS"]
GLIBC = runpy.run_path(str(ROOT / "core/src/qnnkit/native/glibc.bzl"))
GLIBC_MINOR: int = GLIBC["GLIBC_MINOR"]
MACHINE = platform.machine()
PLATFORM_TAG = f"manylinux_2_{GLIBC_MINOR}_{MACHINE}"


class BuildError(Exception):
    """The C could not be built; the message has the compiler's own words."""


def libraries() -> dict[str, Path]:
    """Row name -> its shared library's place, relative to the root."""
    return {name: Path(row["package"], row["library"]) for name, row in ROWS.items() if "library" in row}


def bindings() -> dict[str, Path]:
    """Row name -> the place of its library's declarations for cffi, relative to the root."""
    return {name: Path(row["package"], row["bindings"]) for name, row in ROWS.items() if "bindings" in row}


def published_headers() -> dict[Path, Path]:
    """Folder of headers -> its place in a Python package, both relative to the root."""
    return {
        Path(row["package"], folder): Path(row["package"], place)
        for row in ROWS.values()
        for folder, place in row.get("publish", {}).items()
    }


def file_name(name: str) -> str:
    """The library or program that a row makes."""
    return Path(ROWS[name].get("file") or ROWS[name]["library"]).name


def build(name: str, file: Path, work: Path) -> None:
    """Brings `file` up to date with a row, keeping objects in `work`. Several processes may call this at once."""
    work = work / "host"
    with locked(work):
        objects = compile_rows(name, _host_flags(), work)
        kind = ["build-lib", "-dynamic", f"-fsoname={file.name}"] if file.suffix == ".so" else ["build-exe"]
        # Zig's compiler_rt would put its own memcpy and expf in the place of glibc's faster ones.
        options = ["-target", f"{MACHINE}-linux-gnu.2.{GLIBC_MINOR}", "-OReleaseFast", "-lc", "-fno-compiler-rt"]
        link([*kind, *options, "-flld", "-z", "defs", *export_flags(name), *map(str, objects)], objects, file, work)


def build_bindings(name: str, file: Path) -> None:
    """Brings `file` up to date with the headers that a row declares."""
    headers, script = [ROOT / header for header in ROWS[name]["declared"]], ROOT / "tools/native/bindings.py"
    if is_stale(file, [*headers, script]):
        unfinished = file.with_stem("unfinished")
        runpy.run_path(str(script))["write_bindings"](headers, unfinished)
        unfinished.replace(file)


def export_flags(name: str) -> list[str]:
    """What the linker needs in order to heed a row's `exports`."""
    row = ROWS[name]
    return ["--version-script", f"{row['package']}/{row['exports']}"] if "exports" in row else []


def compile_rows(name: str, flags: list[str], work: Path, srcs: str = "srcs") -> list[Path]:
    """The objects of a row and its deps. `flags` choose the target, and `srcs` is the key to prefer."""
    commands = [[*_compiler(row, flags), str(source)] for row in _with_deps(name) for source in _sources(row, srcs)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(partial(_compile, work=work), commands))


def link(command: list[str], inputs: list[Path], file: Path, work: Path) -> None:
    """Brings `file` up to date with a linker's command."""
    linked = work / f"{_digest(command)}{file.suffix}"
    if is_stale(linked, inputs):
        _produce(linked, command)
    if not file.exists() or file.stat().st_mtime_ns != linked.stat().st_mtime_ns:
        # Never write into the old file: a running process may have it mapped.
        file.parent.mkdir(parents=True, exist_ok=True)
        Path(shutil.copy2(linked, file.with_suffix(".new.so"))).replace(file)


def _with_deps(name: str) -> list[str]:
    return list(dict.fromkeys([name, *(row for dep in ROWS[name].get("deps", []) for row in _with_deps(dep))]))


def _sources(name: str, key: str) -> list[Path]:
    package = ROOT / ROWS[name]["package"]
    patterns = ROWS[name].get(key, ROWS[name].get("srcs", []))
    return sorted({path.relative_to(ROOT) for pattern in patterns for path in package.glob(pattern)})


@cache
def ziglang() -> Path:
    """The compiler's folder."""
    if sys.platform != "linux" or MACHINE not in GLIBC["GLIBC_INCLUDES"]:
        raise BuildError(f"qnnkit builds on Linux for x86-64 and arm64, not on {sys.platform} for {MACHINE}.")
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise BuildError("The C compiler is missing: run `pip install -e '.[compiler]'` in the checkout.")
    return Path(spec.origin).parent


def _host_flags() -> list[str]:
    system = ["include", *(f"libc/include/{folder}" for folder in GLIBC["GLIBC_INCLUDES"].get(MACHINE, []))]
    flags = [f"--target={MACHINE}-linux-gnu", f"-D__GLIBC_MINOR__={GLIBC_MINOR}", "-nostdinc"]
    return [*flags, *(f"-isystem{ziglang()}/lib/{folder}" for folder in system)]


def _compiler(name: str, flags: list[str]) -> list[str]:
    # `zig clang` is the plain driver that Bazel's toolchain uses too; `zig cc` would add flags of its own.
    rows = [ROWS[row] for row in _with_deps(name)]
    includes = [f"-I{row['package']}/{folder}" for row in rows for folder in row.get("includes", [])]
    return ["clang", *flags, "-fPIC", "-c", *includes, *TABLE["COPTS"]]


def _compile(command: list[str], work: Path) -> Path:
    compiled = work / f"{Path(command[-1]).stem}-{_digest(command)}.o"
    depfile = compiled.with_suffix(".d")
    if not depfile.exists() or is_stale(compiled, _read_depfile(depfile)):
        compiled.unlink(missing_ok=True)
        _produce(compiled, [*command, "-MMD", "-MT", "object", "-MF", str(depfile)])
    return compiled


def _read_depfile(depfile: Path) -> list[Path]:
    return [ROOT / word for word in shlex.split(depfile.read_text().replace("\\\n", " "))[1:]]


def is_stale(output: Path, inputs: list[Path]) -> bool:
    """Whether a file is missing, or older than one of those that it was made from."""
    try:
        built = output.stat().st_mtime_ns
        # An input's ctime moves even when an older file is renamed over it.
        return any(path.stat().st_ctime_ns > built for path in inputs)
    except FileNotFoundError:
        return True


def _produce(output: Path, arguments: list[str]) -> None:
    """Runs zig. The output is dated from the start, so that a source saved meanwhile leaves it stale."""
    started = time.time_ns()
    unfinished = output.with_stem("unfinished-" + output.stem)
    zig_cache = os.environ.get("ZIG_GLOBAL_CACHE_DIR") or str(output.parents[1] / "zig")
    destination = ["-o", str(unfinished)] if arguments[0] in ("clang", "ld.lld") else [f"-femit-bin={unfinished}"]
    result = subprocess.run(
        [ziglang() / "zig", *arguments, *destination],
        cwd=ROOT,
        env=os.environ | {"ZIG_GLOBAL_CACHE_DIR": zig_cache, "ZIG_LOCAL_CACHE_DIR": zig_cache},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise BuildError(result.stderr)
    os.utime(unfinished, ns=(started, started))
    unfinished.replace(output)


@cache
def _compiler_version() -> str:
    return metadata.version("ziglang")


def _digest(command: list[str]) -> str:
    return hashlib.sha256("\0".join([_compiler_version(), *command]).encode()).hexdigest()[:12]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other processes from building in a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def update_checkout() -> None:
    """Puts the libraries, their bindings and links to the published headers, beside the checkout's Python modules."""
    with locked(WORK):
        for folder, place in published_headers().items():
            if not (link := ROOT / place).is_symlink():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(os.path.relpath(folder, place.parent))
        for name, place in bindings().items():
            build_bindings(name, ROOT / place)
    failures = []
    for name, place in libraries().items():
        try:
            build(name, ROOT / place, WORK)
        except BuildError as error:
            failures.append(f"Could not build {place}:\n{error}")
    if failures:
        raise BuildError("\n".join(failures))


if __name__ == "__main__":
    try:
        update_checkout()
    except BuildError as error:
        sys.exit(str(error))
