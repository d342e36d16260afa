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
TABLE = runpy.run_path(str(ROOT / "tools/native/table.bzl"))
ROWS: dict[str, dict[str, Any]] = TABLE["ROWS"]
GLIBC_MINOR: int = TABLE["GLIBC_MINOR"]
MACHINE = platform.machine()
PLATFORM_TAG = f"manylinux_2_{GLIBC_MINOR}_{MACHINE}"


class BuildError(Exception):
    """The C could not be built; the message has the compiler's own words."""


def libraries() -> dict[str, Path]:
    """Row name -> its shared library's place, relative to the root."""
    return {name: Path(row["package"], row["library"]) for name, row in ROWS.items() if "library" in row}


def published_headers() -> dict[Path, Path]:
    """Folder of headers -> its place in a Python package, both relative to the root."""
    return {
        Path(row["package"], folder): Path(row["package"], place)
        for row in ROWS.values()
        for folder, place in row.get("publish", {}).items()
    }


def build(name: str, library: Path, work: Path) -> None:
    """Brings `library` up to date with a row, keeping objects in `work`. Several processes may call this at once."""
    work = work / name
    with _locked(work), ThreadPoolExecutor(os.cpu_count()) as pool:
        commands = [[*_compiler(row), str(source)] for row in _with_deps(name) for source in _sources(row)]
        objects = list(pool.map(partial(_compile, work=work), commands))
        target = f"{MACHINE}-linux-gnu.2.{GLIBC_MINOR}"
        # Zig's compiler_rt would put its own memcpy and expf in the place of glibc's faster ones.
        link = ["build-lib", "-dynamic", "-target", target, "-OReleaseFast", "-lc", "-fno-compiler-rt", "-flld"]
        link += ["-z", "defs", f"-fsoname={library.name}", *map(str, objects)]
        linked = work / f"{_digest(link)}.so"
        if _is_stale(linked, objects):
            _produce(linked, link)
        if not library.exists() or library.stat().st_mtime_ns != linked.stat().st_mtime_ns:
            # Never write into the old file: a running process may have it mapped.
            library.parent.mkdir(parents=True, exist_ok=True)
            Path(shutil.copy2(linked, library.with_suffix(".new.so"))).replace(library)


def _with_deps(name: str) -> list[str]:
    return list(dict.fromkeys([name, *(row for dep in ROWS[name].get("deps", []) for row in _with_deps(dep))]))


def _sources(name: str) -> list[Path]:
    package = ROOT / ROWS[name]["package"]
    return sorted({path.relative_to(ROOT) for pattern in ROWS[name].get("srcs", []) for path in package.glob(pattern)})


@cache
def _ziglang() -> Path:
    if sys.platform != "linux" or MACHINE not in TABLE["GLIBC_INCLUDES"]:
        raise BuildError(f"qnnkit builds on Linux for x86-64 and arm64, not on {sys.platform} for {MACHINE}.")
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise BuildError("The C compiler is missing: run `pip install -e '.[compiler]'` in the checkout.")
    return Path(spec.origin).parent


def _compiler(name: str) -> list[str]:
    # `zig clang` is the plain driver that Bazel's toolchain uses too; `zig cc` would add flags of its own.
    system = ["include", *(f"libc/include/{folder}" for folder in TABLE["GLIBC_INCLUDES"].get(MACHINE, []))]
    rows = [ROWS[row] for row in _with_deps(name)]
    return [
        *["clang", f"--target={MACHINE}-linux-gnu", f"-D__GLIBC_MINOR__={GLIBC_MINOR}", "-nostdinc", "-fPIC", "-c"],
        *(f"-isystem{_ziglang()}/lib/{folder}" for folder in system),
        *(f"-I{row['package']}/{folder}" for row in rows for folder in row.get("includes", [])),
        *TABLE["COPTS"],
    ]


def _compile(command: list[str], work: Path) -> Path:
    compiled = work / f"{Path(command[-1]).stem}-{_digest(command)}.o"
    depfile = compiled.with_suffix(".d")
    if not depfile.exists() or _is_stale(compiled, _read_depfile(depfile)):
        compiled.unlink(missing_ok=True)
        _produce(compiled, [*command, "-MMD", "-MT", "object", "-MF", str(depfile)])
    return compiled


def _read_depfile(depfile: Path) -> list[Path]:
    return [ROOT / word for word in shlex.split(depfile.read_text().replace("\\\n", " "))[1:]]


def _is_stale(output: Path, inputs: list[Path]) -> bool:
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
    destination = ["-o", str(unfinished)] if arguments[0] == "clang" else [f"-femit-bin={unfinished}"]
    result = subprocess.run(
        [_ziglang() / "zig", *arguments, *destination],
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
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def update_checkout() -> None:
    """Puts the libraries, and links to the published headers, beside the checkout's Python modules."""
    work = ROOT / "build/native"
    with _locked(work):
        for folder, place in published_headers().items():
            if not (link := ROOT / place).is_symlink():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(os.path.relpath(folder, place.parent))
    failures = []
    for name, place in libraries().items():
        try:
            build(name, ROOT / place, work)
        except BuildError as error:
            failures.append(f"Could not build {place}:\n{error}")
    if failures:
        raise BuildError("\n".join(failures))


if __name__ == "__main__":
    try:
        update_checkout()
    except BuildError as error:
        sys.exit(str(error))
