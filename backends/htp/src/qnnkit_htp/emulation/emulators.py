"""The emulated devices: where their programs are, and how they are started."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from qnnkit import CFunction, ErrorCode, QnnError
from qnnkit.native import cc

ROOT_VARIABLE = "QNNKIT_EMULATORS"
"""A folder into which Debian's packages were unpacked. Without it, the system's own are used."""

_HERE = Path(__file__).parent
_ARM_LIBRARIES = "usr/aarch64-linux-gnu/lib"
# glibc stands in for bionic, under bionic's names.
_BIONIC = {"libc.so": "libc.so.6", "libdl.so": "libc.so.6", "libm.so": "libm.so.6"}


@dataclass(frozen=True)
class Emulator:
    """One of QEMU's user-mode emulators, and the target whose files it runs."""

    device: str
    target: str
    program: str
    debian_packages: str

    def locate(self) -> Path:
        """The emulator's program. Raises `QnnError`, with the remedy, if anything that it needs is missing."""
        folders = os.pathsep.join([f"{_root()}/usr/bin"] * (ROOT_VARIABLE in os.environ) + os.get_exec_path())
        found = shutil.which(f"{self.program}-static", path=folders) or shutil.which(self.program, path=folders)
        if not found:
            raise self._missing(f"{self.program} is not on PATH.")
        if self._is_android and not (_root() / _ARM_LIBRARIES / "libc.so.6").exists():
            raise self._missing(f"the C library for arm64 is not in {_root() / _ARM_LIBRARIES}.")
        if not self.runner.exists():
            remedy = "install qnnkit with pip; in a checkout, run `python tools/native/cross.py`."
            raise self._missing(f"the runtime has not been built for {self.target}.", remedy)
        return Path(found).absolute()

    @property
    def runner(self) -> Path:
        """The cross-compiled `qnnkit-run`."""
        return _HERE.parent.absolute() / self.target / "qnnkit-run"

    def command(self, program: Path, scratch: Path) -> list[str]:
        """The words that start a cross-compiled program. `scratch` is a folder that lasts as long as it runs."""
        emulator = str(self.locate())
        if not self._is_android:
            return [emulator, "-cpu", "v67", str(program)]  # The newest core that QEMU 7.2 names.
        libraries = _root() / _ARM_LIBRARIES
        for name, stand_in in _BIONIC.items():
            if not (scratch / name).is_symlink():
                (scratch / name).symlink_to(libraries / stand_in)
        loader = [str(libraries / "ld-linux-aarch64.so.1"), "--library-path", f"{scratch}:{libraries}"]
        return [emulator, *loader, str(program)]

    def library_of(self, function: CFunction) -> Path:
        """A C kernel's library for this device: one that was built beside the host's, or else its source compiled."""
        if function.library:
            host = Path(function.library).absolute()
            if (built := host.parent / self.target / host.name).exists():
                return built
        if function.source is None:
            raise QnnError(
                ErrorCode.BACKEND_ERROR_OP_PACKAGE_NOT_FOUND,
                f"the C kernel '{function.symbol}' cannot run on '{self.device}'.",
                f"there is no '{built}'.",
                "build the library for that target, or give the `CFunction` its `source=`.",
            )
        return cc.compile_library(function.source, cc.device_targets()[self.target])

    @property
    def _is_android(self) -> bool:
        return self.target.startswith("android")

    def _missing(self, cause: str, remedy: str = "") -> QnnError:
        remedy = remedy or (
            f"on Debian and Ubuntu, run `sudo apt install {self.debian_packages}`. "
            f"Without root, unpack that with `dpkg -x` and set {ROOT_VARIABLE} to the folder."
        )
        summary = f"device '{self.device}' is not available."
        return QnnError(ErrorCode.DEVICE_ERROR_HARDWARE_UNAVAILABLE, summary, cause, remedy)


def _root() -> Path:
    return Path(os.environ.get(ROOT_VARIABLE) or "/").absolute()


EMULATORS = {
    emulator.device: emulator
    for emulator in [
        Emulator("android-qemu", "android-arm64", "qemu-aarch64", "qemu-user-static libc6-arm64-cross"),
        Emulator("hexagon-qemu", "hexagon-v68", "qemu-hexagon", "qemu-user-static"),
    ]
}
