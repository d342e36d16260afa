"""Makes the files that stand in for the NDK's and the Hexagon SDK's when linking. Bazel and make.py both run this."""

import runpy
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TARGETS_FILE = ROOT / "core/src/qnnkit/native/targets.bzl"
SUPPORT = TARGETS_FILE.with_name("support")
SOURCES = ROOT / "tools/toolchains"
TARGETS = runpy.run_path(str(TARGETS_FILE))["TARGETS"]


def compiler_flags(ziglang: Path, target: str) -> list[str]:
    """What clang needs in order to compile for a device."""
    settings = TARGETS[target]
    folders = ["include", *(f"libc/include/{folder}" for folder in settings["libc_includes"])]
    system = [f"-isystem{ziglang}/lib/{folder}" for folder in folders]
    return [f"--target={settings['triple']}", *settings["copts"], "-nostdinc", *system]


def link_command(target: str, folder: Path, file: Path, objects: list[Path]) -> list[str]:
    """Zig's arguments, but for the output, to make a library or a program. `folder` is one that `fill` wrote."""
    settings, shared = TARGETS[target], file.suffix == ".so"
    system = [folder / each for each in settings["system_files"] + ([] if shared else settings["program_files"])]
    kind = (
        ["-shared", f"-soname={file.name}", *settings["library_linkopts"]] if shared else settings["program_linkopts"]
    )
    return ["ld.lld", *kind, *settings["linkopts"], *map(str, [*objects, *system])]


def fill(ziglang: Path, folder: Path) -> None:
    """Write the `system_files` and `program_files` of every target."""

    def zig(*arguments: str | Path, source: str = "") -> None:
        subprocess.run([ziglang / "zig", *arguments], input=source, text=True, check=True)

    def clang(target: str) -> list[str]:
        strict = ["-Wall", "-Wextra", "-Werror", "-fno-strict-aliasing"]
        return ["clang", *compiler_flags(ziglang, target), *strict, "-O2", "-fPIC", "-c"]

    for system, target in [("android", "android-arm64"), ("hexagon", "hexagon-v68")]:
        (folder / system).mkdir(parents=True, exist_ok=True)
        sources = {"common.o": SUPPORT / TARGETS[target]["support"], "start.o": SOURCES / system / "start.c"}
        for name, source in sources.items():
            zig(*clang(target), "-fvisibility=hidden", source, "-o", folder / system / name)
    # Linking with this shows that a library imports nothing else. It is never part of one that ships.
    lines = [f"void {name}(void) {{}}" for name in TARGETS["hexagon-v68"]["imports"][""].split()]
    zig(*clang("hexagon-v68"), "-xc", "-", "-o", folder / "hexagon/imports.o", source="\n".join(lines))
    for library, symbols in TARGETS["android-arm64"]["imports"].items():
        stub = folder / "android/stub.o"
        lines = [f"void *{name};" if name == "stderr" else f"void {name}(void) {{}}" for name in symbols.split()]
        zig(*clang("android-arm64"), "-xc", "-", "-o", stub, source="\n".join(lines))
        zig("ld.lld", "-shared", f"-soname={library}", stub, "-o", folder / "android" / library)
        stub.unlink()


if __name__ == "__main__":
    fill(*map(Path, sys.argv[1:]))
