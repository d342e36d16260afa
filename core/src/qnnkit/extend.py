"""What a plugin needs to add a backend, a model format or a command. An op package needs only `qnnkit` itself."""

from qnnkit.catalog import Catalog
from qnnkit.driver import Driver, Executable, GraphOptions, RunControl, Target
from qnnkit.hookspecs import Command
from qnnkit.importers import Importer, SourceModel
from qnnkit.ir import Program
from qnnkit.sizes import symbol

__all__ = [
    "Catalog",
    "Command",
    "Driver",
    "Executable",
    "GraphOptions",
    "Importer",
    "Program",
    "RunControl",
    "SourceModel",
    "Target",
    "symbol",
]
