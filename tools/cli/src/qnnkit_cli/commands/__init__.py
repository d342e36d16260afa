"""The built-in commands. Each module here is one: it defines `COMMAND`, and imports heavy libraries only to run."""

import importlib
import pkgutil

from qnnkit import hookimpl
from qnnkit.extend import Command


@hookimpl
def qnnkit_commands() -> list[Command]:
    """Offer them through the hook that any plugin uses."""
    return [importlib.import_module(module.name).COMMAND for module in pkgutil.iter_modules(__path__, f"{__name__}.")]
