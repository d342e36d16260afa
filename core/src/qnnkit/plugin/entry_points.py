"""Finds the entry points of installed projects. Importing importlib.metadata would take ten times as long."""

import contextlib
import importlib
import os
import re
import sys
from collections.abc import Iterator
from functools import reduce
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple


class EntryPoint(NamedTuple):
    """A name for `module`, or for `module:attribute`."""

    name: str
    value: str

    def load(self) -> object:
        """Import what it names."""
        module, _, attribute = self.value.partition("[")[0].partition(":")
        return reduce(getattr, filter(None, attribute.strip().split(".")), importlib.import_module(module.strip()))


def entry_points(group: str) -> list[EntryPoint]:
    """Those of a group. Of a project that is installed twice, the first on `sys.path` counts."""
    own_finders = any(each is not PathFinder and hasattr(each, "find_distributions") for each in sys.meta_path)
    if own_finders or any(Path(entry).is_file() or str(entry).endswith(".egg") for entry in sys.path):
        from importlib import metadata  # It knows archives, eggs and frozen programs too.

        return [EntryPoint(entry.name, entry.value) for entry in metadata.entry_points(group=group)]
    projects: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder or "."):  # noqa: PTH208 - a `Path` for each would double the time.
                if name.lower().endswith((".dist-info", ".egg-info")):
                    project = re.sub(r"[_.]+", "_", name.rpartition(".")[0].partition("-")[0]).lower()
                    projects.setdefault(project, os.path.join(folder, name, "entry_points.txt"))  # noqa: PTH118
    return [entry for file in projects.values() for entry in _listed(file, group)]


def _listed(file: str, group: str) -> Iterator[EntryPoint]:
    section = None
    with contextlib.suppress(OSError), open(file, encoding="utf-8") as lines:  # noqa: PTH123
        for line in map(str.strip, lines):
            if line.startswith("["):
                section = line.strip("[]")
            elif section == group and "=" in line and not line.startswith("#"):
                yield EntryPoint(*map(str.strip, line.split("=", 1)))
