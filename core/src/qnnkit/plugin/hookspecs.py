"""The hooks through which everything reaches qnnkit, built-ins included.

Every command loads every plugin, so a plugin's module imports heavy libraries only when it is used.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pluggy

from qnnkit.ir.references import Reference
from qnnkit.packages.package import OpPackage
from qnnkit.plugin.driver import Driver
from qnnkit.plugin.importers import Importer

PROJECT = "qnnkit"

hookimpl = pluggy.HookimplMarker(PROJECT)
_hookspec = pluggy.HookspecMarker(PROJECT)


@dataclass(frozen=True)
class Command:
    """A subcommand of `qnnkit`."""

    name: str
    summary: str
    add_arguments: Callable[[ArgumentParser], None]
    run: Callable[[Namespace], int]
    """Returns the exit status."""


@_hookspec
def qnnkit_backends() -> Sequence[type[Driver]]:  # type: ignore[empty-body]
    """Backends, which `open_backend` finds by name."""


@_hookspec
def qnnkit_op_packages() -> Sequence[OpPackage]:  # type: ignore[empty-body]
    """Op packages, which `op_packages=` finds by name."""


@_hookspec
def qnnkit_references() -> Sequence[Reference]:  # type: ignore[empty-body]
    """Formulas for standard ops. Constants are folded with them."""


@_hookspec
def qnnkit_importers() -> Sequence[Importer]:  # type: ignore[empty-body]
    """Model formats that `load` can read."""


@_hookspec
def qnnkit_commands() -> Sequence[Command]:  # type: ignore[empty-body]
    """Subcommands of `qnnkit`."""
