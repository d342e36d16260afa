"""Unpacks the emulators of locks/emulators.txt into the user's cache, without root, and prints the folder.

The lock's lines read PATH#SHA256, in Debian's archive. The mirror is QNNKIT_DEBIAN_MIRROR, or else one of apt's.
Debian drops superseded files, so if they cannot be had, the system's own emulators serve: the folder is then "/".
"""

import hashlib
import io
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import urllib.request
from pathlib import Path

sys.path.insert(0, str(Path(__file__).absolute().parents[1]))

from tools import pinned

_APT_HELPER = Path("/usr/lib/apt/apt-helper")
_WANTED = ("./usr/bin/qemu-aarch64-static", "./usr/bin/qemu-hexagon-static", "./usr/aarch64-linux-gnu/lib/")


class UnavailableError(Exception):
    """No mirror gave a pinned file."""


def root() -> Path:
    """The folder to put in QNNKIT_EMULATORS."""
    lock = (pinned.LOCKS / "emulators.txt").read_text()
    try:
        if platform.machine() != "x86_64":
            raise UnavailableError("The pinned emulators are for x86-64.")
        return pinned.cached("emulators", lock, lambda folder: _install(lock.split(), folder))
    except UnavailableError as error:
        print(f"{error} The system's emulators will be used, if it has any.", file=sys.stderr)
        return Path("/")


def _install(lines: list[str], folder: Path) -> None:
    folder.mkdir()
    for line in lines:
        path, sha256 = line.split("#")
        with tarfile.open(fileobj=io.BytesIO(_data_archive(_download(path, sha256, folder))), mode="r|*") as archive:
            for member in archive:
                if member.isfile() and member.name.startswith(_WANTED) and (content := archive.extractfile(member)):
                    (file := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(content.read())
                    file.chmod(0o755)


def _mirrors() -> list[str]:
    if chosen := os.environ.get("QNNKIT_DEBIAN_MIRROR"):
        return [chosen]
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    sources = subprocess.run(query, capture_output=True, text=True).stdout.split() if shutil.which(query[0]) else []
    return [source for source in dict.fromkeys(sources) if source.rstrip("/").endswith("/debian")]


def _download(path: str, sha256: str, folder: Path) -> bytes:
    file = folder / "download.deb"
    for mirror in _mirrors():
        address = f"{mirror.rstrip('/')}/{path}"
        try:
            if _APT_HELPER.exists():  # It knows the user's proxies.
                subprocess.run([_APT_HELPER, "download-file", address, file], check=True, capture_output=True)
            else:
                urllib.request.urlretrieve(address, file)
        except (OSError, subprocess.CalledProcessError):
            continue
        package = file.read_bytes()
        file.unlink()
        if hashlib.sha256(package).hexdigest() == sha256:
            return package
    raise UnavailableError(f"No Debian mirror gave {path}; QNNKIT_DEBIAN_MIRROR may name one.")


def _data_archive(package: bytes) -> bytes:
    """A .deb is an `ar` archive: after its magic, each member has a 60-byte header and is padded to an even size."""
    at = 8
    while not package.startswith(b"data.tar", at):
        size = int(package[at + 48 : at + 58])
        at += 60 + size + size % 2
    return package[at + 60 : at + 60 + int(package[at + 48 : at + 58])]


if __name__ == "__main__":
    print(root())
