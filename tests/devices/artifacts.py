"""Where the cross-compiled files and the emulators are. Bazel has made them; under plain pytest they are made here."""

import functools
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import qnnkit_qualcomm
from core.tests import compiler
from qnnkit import abi
from qnnkit_htp.emulation.emulators import EMULATORS, ROOT_VARIABLE

ROOT = Path(__file__).parents[2]
UNDER_BAZEL = "TEST_SRCDIR" in os.environ
DEVICES = list(EMULATORS)
SYSROOT = SimpleNamespace(**runpy.run_path(str(ROOT / "tools/native/sysroot.py")))
HEXAGONS = [target for target in SYSROOT.TARGETS if target.startswith("hexagon")]


@functools.cache
def _cross():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "tools/native/cross.py")))


@functools.cache
def set_up_emulators():
    """Never skips: a test that needs an emulator fails without one."""
    if UNDER_BAZEL:
        (note,) = Path(os.environ["TEST_SRCDIR"]).glob("*qnnkit_emulators/root.txt")
        os.environ[ROOT_VARIABLE] = note.read_text().strip()
        return
    _cross().update_checkout()
    if ROOT_VARIABLE not in os.environ:
        fetch = [sys.executable, ROOT / "tools/emulators.py"]
        os.environ[ROOT_VARIABLE] = subprocess.run(fetch, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@functools.cache
def artifact(target, name):
    """A library or program of tools/native/table.bzl, by its file's name. The target may be "host"."""
    if UNDER_BAZEL:
        return next((ROOT / "dist" / target).rglob(name), ROOT / "tests/devices" / target / name).absolute()
    cross = _cross()
    make = cross.make
    (row,) = (key for key, row in make.ROWS.items() if {"file", "library"} & set(row) and make.file_name(key) == name)
    file = make.WORK / "artifacts" / target / name
    make.build(row, file, make.WORK) if target == "host" else cross.build(row, target, file, make.WORK)
    return file


def build_c(target, name, output):
    """Builds a file of c/ for a target: a program, or a library if the output is named like one."""
    source = Path(__file__).parent / "c" / name
    includes = [f"-I{ROOT}/backends/htp/device/{folder}" for folder in ("include", "engine/include")]
    includes.append(f"-I{Path(qnnkit_qualcomm.__file__).parent}/packages/c")
    if target == "host":
        return compiler.build(output, source, *includes)
    ziglang, system, compiled = compiler.ZIG.parent, output.parent / "sysroot", output.with_suffix(".o")
    if not system.exists():
        SYSROOT.fill(ziglang, system)
    flags = [
        *SYSROOT.compiler_flags(ziglang, target),
        *includes,
        f"-I{abi.INCLUDE}",
        "-O2",
        "-fPIC",
        "-Wall",
        "-Werror",
    ]
    compiler.zig("clang", *flags, "-c", source, "-o", compiled)
    compiler.zig(*SYSROOT.link_command(target, system, output, [compiled]), "-o", output)
    return output


def run_program(device, program, *arguments, libraries=(), **options):
    """Runs a program on the host or under a device's emulator. On Android, `libraries` are found by name."""
    set_up_emulators()
    with tempfile.TemporaryDirectory() as scratch:
        for library in libraries:
            Path(scratch, library.name).symlink_to(library)
        start = [program] if device == "host" else EMULATORS[device].command(program, Path(scratch))
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.run([*start, *arguments], text=True, timeout=120, **options)


def target_of(device):
    return "host" if device == "host" else EMULATORS[device].target
