"""Finds plugins and collects what they offer."""

import functools
import logging
from collections.abc import Callable, Iterable
from typing import Any

import pluggy

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed, suggest
from qnnkit.ir.references import Reference
from qnnkit.packages.package import OpPackage
from qnnkit.plugin import hookspecs
from qnnkit.plugin.driver import Driver
from qnnkit.plugin.entry_points import entry_points
from qnnkit.plugin.hookspecs import PROJECT, Command
from qnnkit.plugin.importers import Importer

log = logging.getLogger(__name__)

_OFFERS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "qnnkit_backends": (
        "subclasses of Driver, each with a name",
        lambda offer: isinstance(offer, type) and issubclass(offer, Driver) and hasattr(offer, "name"),
    ),
    "qnnkit_op_packages": ("OpPackages", lambda offer: isinstance(offer, OpPackage)),
    "qnnkit_references": ("References", lambda offer: isinstance(offer, Reference)),
    "qnnkit_importers": ("Importers", lambda offer: isinstance(offer, Importer)),
    "qnnkit_commands": ("Commands", lambda offer: isinstance(offer, Command)),
}


class Plugins:
    """A set of plugins. One that fails is recorded in `failures`, and the others go on working.

    An app that vendors qnnkit passes the modules themselves: `Plugins([qnnkit_cpu, qnnkit_htp])`.
    """

    def __init__(self, modules: Iterable[object] = ()) -> None:
        self.failures: dict[str, str] = {}
        """The name of each plugin that did not load, and why."""
        self._manager = pluggy.PluginManager(PROJECT)
        self._manager.add_hookspecs(hookspecs)
        self._offers: dict[str, list[tuple[str, Any]]] = {}
        for module in modules:
            self._register(self._manager.get_canonical_name(module), lambda module=module: module)  # type: ignore[misc]

    @staticmethod
    @functools.cache
    def installed() -> "Plugins":
        """The plugins in the `qnnkit` entry-point group."""
        plugins = Plugins()
        for entry in sorted(entry_points(PROJECT)):
            taken = plugins._manager.has_plugin(entry.name)
            plugins._register(f"{entry.name} ({entry.value})" if taken else entry.name, entry.load)
        return plugins

    @property
    def backends(self) -> list[type[Driver]]:
        """Every backend on offer."""
        return [offer for _, offer in self._collect("qnnkit_backends")]

    @property
    def op_packages(self) -> list[OpPackage]:
        """Every op package on offer."""
        return [offer for _, offer in self._collect("qnnkit_op_packages")]

    @property
    def references(self) -> list[Reference]:
        """The standard ops' formulas."""
        return [offer for _, offer in self._collect("qnnkit_references")]

    @property
    def importers(self) -> list[Importer]:
        """Every model format on offer."""
        return [offer for _, offer in self._collect("qnnkit_importers")]

    @property
    def commands(self) -> list[Command]:
        """Every subcommand on offer."""
        return [offer for _, offer in self._collect("qnnkit_commands")]

    def backend(self, name: str) -> type[Driver]:
        """The backend of this name."""
        driver: type[Driver] = self._find("qnnkit_backends", "backend", name, ErrorCode.BACKEND_ERROR_INVALID_ARGUMENT)
        return driver

    def op_package(self, name: str) -> OpPackage:
        """The op package of this name."""
        code = ErrorCode.BACKEND_ERROR_OP_PACKAGE_NOT_FOUND
        package: OpPackage = self._find("qnnkit_op_packages", "op package", name, code)
        return package

    def describe_failures(self) -> str:
        """A sentence for each plugin that did not load: the likely cause when something is missing."""
        return " ".join(f"plugin '{name}' failed to load: {reason}." for name, reason in self.failures.items())

    def _register(self, name: str, load: Callable[[], object]) -> None:
        plugin = None
        try:
            plugin = load()
            if self._manager.is_registered(plugin):
                return
            self._manager.register(plugin, name)
            self._manager.check_pending()
        except (Exception, SystemExit) as error:
            if plugin is not None and self._manager.is_registered(plugin):
                self._manager.unregister(plugin)
            self._record_failure(name, error)

    def _record_failure(self, name: str, error: BaseException) -> None:
        self.failures[name] = f"{type(error).__name__}: {error}"
        log.warning("plugin '%s' failed to load: %s", name, self.failures[name])

    def _collect(self, hook: str) -> list[tuple[str, Any]]:
        """Each offer with its plugin's name. Plugins are called one by one, so that a fault stays with its own."""
        if hook not in self._offers:
            offers = []
            for implementation in getattr(self._manager.hook, hook).get_hookimpls():
                try:
                    offers += [(implementation.plugin_name, each) for each in _checked(hook, implementation.function())]
                except (Exception, SystemExit) as error:
                    self._record_failure(implementation.plugin_name, error)
            self._offers[hook] = offers
        return self._offers[hook]

    def _find(self, hook: str, kind: str, name: str, code: ErrorCode) -> Any:
        offers = self._collect(hook)
        claims = [(plugin, offer) for plugin, offer in offers if offer.name == name]
        if not claims:
            remedy = suggest(name, (offer.name for _, offer in offers), f"{kind}s")
            raise QnnError(code, f"there is no {kind} '{name}'.", self.describe_failures(), remedy)
        if len(claims) > 1:
            raise QnnError(
                ErrorCode.BACKEND_ERROR_OP_PACKAGE_DUPLICATE if kind == "op package" else code,
                f"the {kind} name '{name}' is claimed more than once.",
                f"the plugins {listed(plugin for plugin, _ in claims)} each offer it.",
                "uninstall or rename one of them.",
            )
        return claims[0][1]


def _checked(hook: str, returned: object) -> list[Any]:
    """A wrong offer would otherwise break whoever looks for another plugin's."""
    wanted, fits = _OFFERS[hook]
    if not isinstance(returned, Iterable) or not all(map(fits, offers := list(returned))):
        raise TypeError(f"{hook} must return a list of {wanted}, and returned {returned!r}")
    return offers
