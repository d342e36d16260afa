"""Opening a backend: the root of QNN's handles."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral

from qnnkit.base import files, overwrites
from qnnkit.base.capabilities import CORE_CAPABILITIES, SIGNAL_CAPABILITIES, Capability
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.base.priority import Priority
from qnnkit.packages.catalog import Catalog
from qnnkit.packages.package import OpPackage
from qnnkit.plugin.driver import Driver, Target
from qnnkit.plugin.manager import Plugins
from qnnkit.plugin.options import option_values
from qnnkit.runtime.context import QUEUE_DEPTH, Context, Device
from qnnkit.runtime.handles import Handle
from qnnkit.runtime.profiling import Profile
from qnnkit.runtime.signals import Signal


class Backend(Handle):
    """An open backend with its op packages. `open_backend` makes one."""

    _stale_code = ErrorCode.BACKEND_ERROR_INVALID_HANDLE

    def __init__(self, driver: Driver, plugins: Plugins) -> None:
        super().__init__()
        self.driver = driver
        self.name = driver.name
        """What `open_backend` knows it by."""
        self.catalog = driver.catalog
        self._plugins = plugins
        self._read_files: overwrites.FileNames = {}  # No context of it may be saved over these.

    def has_capability(self, capability: Capability) -> bool:
        """Whether this backend has one of QNN's optional features."""
        self._check_open()
        if not isinstance(capability, Integral):
            remedy = "pass a member of `qnnkit.Capability`."
            raise QnnError(
                ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, f"{capability!r} is not a capability.", remedy=remedy
            )
        if capability in SIGNAL_CAPABILITIES:
            return self.driver.polls_attention
        return capability in CORE_CAPABILITIES or capability in self.driver.capabilities

    def require(self, capability: Capability) -> None:
        """Raise unless this backend has a feature."""
        if not self.has_capability(capability):
            raise QnnError(
                ErrorCode.COMMON_ERROR_NOT_SUPPORTED,
                f"backend '{self.name}' does not support this.",
                f"it lacks the capability {capability.name}.",
                "do without the feature, or use a backend that has it: `qnnkit backends` lists them.",
            )

    def register_op_package(self, package: str | OpPackage) -> None:
        """Load an op package: an installed one by name, or the object itself."""
        with self._lock:
            self._check_open()
            found = package if isinstance(package, OpPackage) else self._plugins.op_package(package)
            with overwrites.guarding() as read_files:
                overwrites.will_read(*found._files())
            self._read_files |= read_files
            self.catalog.add(found)

    def create_device(self, name: str = "host", soc: str | None = None) -> Device:
        """Choose where graphs run and, by a name such as `"SM8650"`, the chip to prepare them for."""
        return Device(self, Target(name, soc))

    def create_context(
        self, device: Device | None = None, *, priority: Priority = Priority.NORMAL, queue_depth: int = QUEUE_DEPTH
    ) -> Context:
        """Start an empty context, on the host unless a device is given."""
        self._check_open()
        if device is not None and getattr(device, "backend", None) is not self:
            raise QnnError(
                ErrorCode.CONTEXT_ERROR_INVALID_HANDLE,
                f"{device!r} is not a device of this backend.",
                remedy="pass what this backend's `create_device` returned.",
            )
        return Context(device or self.create_device(), priority, queue_depth)

    def create_signal(self, timeout: float | None = None) -> Signal:
        """A signal that aborts a run when it is triggered or, given a timeout, after that many seconds."""
        self.require(Capability.SIGNAL_SUPPORT_ABORT if timeout is None else Capability.SIGNAL_SUPPORT_TIMEOUT)
        return Signal(self, timeout)

    def create_profile(self, *, detailed: bool = True) -> Profile:
        """A profile to pass to `finalize` or to a run. Unless it is `detailed`, it leaves out the nodes' events."""
        return Profile(self, detailed)

    def load_context(
        self,
        binary: files.PathLike | bytes | memoryview,
        device: Device | None = None,
        *,
        priority: Priority = Priority.NORMAL,
        queue_depth: int = QUEUE_DEPTH,
        in_place: bool = False,
    ) -> Context:
        """Open a context binary, from a path or from memory. With `in_place` it is not copied, and must not change."""
        with overwrites.guarding() as read_files:
            data = files.contents(binary, in_place=in_place)
        context = self.create_context(device, priority=priority, queue_depth=queue_depth)
        context._read_files = read_files
        try:
            context._restore(data)
        except BaseException:
            context.close()
            raise
        return context

    def _release(self) -> None:
        self.driver.close()


def open_backend(
    name: files.PathLike | type[Driver] = "htp",
    op_packages: Iterable[str | OpPackage] = (),
    *,
    threads: int | None = None,
    plugins: Plugins | None = None,
    options: Mapping[str, object] | None = None,
) -> Backend:
    """Open a backend by its name or its class, or any QNN library by its path.

    `threads` defaults to every core. `options` are the backend's own, which `qnnkit backends` lists.
    """
    if threads is not None and (not isinstance(threads, Integral) or threads < 1):
        raise QnnError(
            ErrorCode.BACKEND_ERROR_INVALID_CONFIG,
            f"a backend cannot run on {threads!r} threads.",
            remedy="pass a positive integer, or nothing to use every core.",
        )
    threads = threads and int(threads)
    plugins = plugins or Plugins.installed()
    catalog = Catalog(references=plugins.references)
    if isinstance(name, type) and issubclass(name, Driver):
        driver = name(catalog, threads)
    elif isinstance(name, os.PathLike) or os.sep in str(name) or ".so" in str(name):
        from qnnkit.abi.client.driver import open_library

        driver = open_library(name, catalog, threads, plugins)
    else:
        driver = plugins.backend(name)(catalog, threads)
    backend = Backend(driver, plugins)
    try:
        driver.option_values = option_values(driver.declared_options, options or {}, driver.name)
        for package in [op_packages] if isinstance(op_packages, str | OpPackage) else op_packages or ():
            backend.register_op_package(package)
    except BaseException:
        backend.close()
        raise
    return backend
