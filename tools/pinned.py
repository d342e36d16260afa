"""Installs what tools/locks pins, checked by hash. Needs only the standard library, and uses the user's pip settings.

tools/bazel, .ci/run and the benchmarks import this; Bazel's repository rules run it.
"""

import asyncio
import fcntl
import hashlib
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypedDict

LOCKS = Path(__file__).absolute().parent / "locks"


class Package(TypedDict):
    requirement: str  # With its marker and hashes.
    deps: list[str]


def python_packages() -> dict[str, Package]:
    """The Python lock. Under each requirement, its comments name the packages that need it."""
    entries = re.findall(
        r"^(([\w.-]+)==(?:.*\\\n)*.*\n)((?: +#.*\n)*)", (LOCKS / "python.txt").read_text(), re.MULTILINE
    )
    return {
        name: {"requirement": requirement, "deps": [dep for _, dep, users in entries if name in users.split()]}
        for requirement, name, _ in entries
    }


def requirements(names: Iterable[str]) -> str:
    """The lock's lines for these packages and all that they need."""
    packages = python_packages()
    needed = list(names)
    for name in needed:
        needed += [dep for dep in packages[name]["deps"] if dep not in needed]
    return "".join(packages[name]["requirement"] for name in sorted(needed))


def pip_install(pinned_requirements: str, *, python: Path | None = None, target: Path | None = None) -> None:
    """Installs into the environment of another interpreter, or into a folder."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
        file.write(pinned_requirements)
        file.flush()
        command = [*pip(python), "install", "--quiet", "--require-hashes", "--no-deps", "--only-binary=:all:"]
        command += ["--no-warn-conflicts", "--requirement", file.name, *([f"--target={target}"] if target else [])]
        subprocess.run(command, check=True, stdout=sys.stderr)


def pip(python: Path | None = None) -> list[str]:
    """The pip command. A Python without pip usually still carries its wheel, which runs as it is."""
    options = ["--disable-pip-version-check", *([f"--python={python}"] if python else [])]
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", *options]
    bundled = sysconfig.get_config_var("WHEEL_PKG_DIR") or Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled")
    for wheel in Path(bundled).glob("pip-*.whl"):
        return [sys.executable, str(wheel / "pip"), *options]
    sys.exit(f"{sys.executable} has no pip. Install it (on Debian and Ubuntu: apt install python3-pip).")


def empty_environment(folder: Path) -> Path:
    """Makes a virtual environment with nothing in it, and gives its interpreter."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin/python"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "qnnkit")


def cached(name: str, key: str, install: Callable[[Path], None]) -> Path:
    """A folder in the user's cache, which `install` fills the first time that `key` is seen."""
    cache = cache_folder() / "tools"
    folder = cache / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            print(f"Installing {name} into {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            (folder / ".complete").touch()
    return folder


def conda_program(name: str) -> Path:
    """The prefix that holds the conda-forge packages of locks/NAME.txt, whose lines read SUBDIR/FILE#SHA256."""
    lock = (LOCKS / f"{name}.txt").read_text()
    return cached(name, lock, lambda prefix: _conda_install(lock.split(), prefix))


def _conda_install(lines: list[str], prefix: Path) -> None:
    rattler_lock = requirements(["py-rattler"])
    key = sys.version + rattler_lock
    sys.path.insert(0, str(cached("rattler", key, lambda folder: pip_install(rattler_lock, target=folder))))
    import rattler

    channel = rattler.Channel(os.environ.get("QNNKIT_CONDA_CHANNEL", "conda-forge")).base_url
    records = []
    for line in lines:
        path, sha256 = line.split("#")
        subdir, file = path.split("/")
        name, version, build = file.removesuffix(".conda").rsplit("-", 2)
        package = rattler.PackageRecord(
            name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256)
        )
        records.append(rattler.RepoDataRecord(package, file, channel + path, channel))
    with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
        asyncio.run(rattler.install(records, prefix, cache_dir=Path(downloads), show_progress=False))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["list"]:
            print(json.dumps(python_packages()))
        case ["install", requirement, folder]:
            pip_install(requirement, target=Path(folder))
        case _:
            sys.exit("usage: pinned.py list | install REQUIREMENT FOLDER")
