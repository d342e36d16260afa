"""Builds rows of table.bzl for devices, without Bazel: for the wheel, and for a checkout's emulated devices.

Run as a script, it brings the checkout's up to date.
"""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

# Hatch loads its hook by path, so neighbours cannot be imported.
make, sysroot = (
    SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name(f"{n}.py")))) for n in ("make", "sysroot")
)
EMULATED: list[str] = runpy.run_path(str(sysroot.TARGETS_FILE))["EMULATED"]


def emulated_files() -> dict[Path, tuple[str, str]]:
    """The place of each file that the emulated devices run, relative to the root -> its row and target."""
    return {
        Path(row["package"], row["emulated"], target, make.file_name(name)): (name, target)
        for name, row in make.ROWS.items()
        if "emulated" in row
        for target in EMULATED
    }


def build(name: str, target: str, file: Path, work: Path) -> None:
    """Brings `file` up to date with a row, keeping objects in `work`."""
    work, ziglang = work / target, make.ziglang()
    with make.locked(work):
        system = work / "sysroot"
        sources = [Path(sysroot.__file__), sysroot.TARGETS_FILE, *sysroot.SOURCES.glob("*/*")]
        sources += sysroot.SUPPORT.iterdir()
        if make.is_stale(system / "complete", sources):
            sysroot.fill(ziglang, system)
            (system / "complete").touch()
        flags = sysroot.compiler_flags(ziglang, target)
        objects = make.compile_rows(name, flags, work, "hexagon_srcs" if target.startswith("hexagon") else "srcs")
        command = sysroot.link_command(target, system, file, objects) + make.export_flags(name)
        make.link(command, [*objects, system / "complete"], file, work)


def update_checkout() -> None:
    """Puts the emulated devices' files beside the checkout's Python modules."""
    for place, (name, target) in emulated_files().items():
        build(name, target, make.ROOT / place, make.WORK)


if __name__ == "__main__":
    try:
        update_checkout()
    except make.BuildError as error:
        sys.exit(str(error))
