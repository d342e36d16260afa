"""Hatch's build hook: adds the compiled C, for the host and the emulated devices, and its headers to the wheel."""

import runpy
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Hatch loads this file by its path, so its neighbours cannot be imported.
cross = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("cross.py"))))
make = cross.make


class NativeHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._work = tempfile.TemporaryDirectory()
        if version == "editable":
            make.update_checkout()
            cross.update_checkout()
            return
        # cffi opens the libraries without Python's C API, so one wheel serves every Python version.
        build_data.update(pure_python=False, tag=f"py3-none-{make.PLATFORM_TAG}")
        work = Path(self._work.name)
        files = build_data["force_include"]
        for name, place in make.libraries().items():
            make.build(name, work / place, work)
            files[str(work / place)] = str(place)
        for name, place in make.bindings().items():
            make.build_bindings(name, work / place)
            files[str(work / place)] = str(place)
        for place, (name, target) in cross.emulated_files().items():
            cross.build(name, target, work / place, work)
            files[str(work / place)] = str(place)
        for folder, place in make.published_headers().items():
            files.update({str(header): str(place / header.name) for header in (make.ROOT / folder).glob("*.h")})

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._work.cleanup()
