"""A QNN library's providers, and calls through their tables."""

import contextlib
import ctypes
import functools
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from qnnkit.abi.declarations import NULL, C, CData, c_string, declare, ffi, text
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, suggest
from qnnkit.base.explain import explain
from qnnkit.base.files import PathLike, existing_file

# Tables grow at their end. This is the last slot that every version in use has.
_LAST_EARLY_SLOTS = ("errorFreeVerboseMessage", "systemContextFree")


def error_code(handle: int) -> int:
    """`QNN_GET_ERROR_CODE`: the low 16 bits of an error handle."""
    return handle & 0xFFFF


class Provider:
    """One table of QNN's calls. Each slot is a method that returns the 16-bit code; `None` passes NULL."""

    def __init__(self, library: Path, provider: CData, version: CData, table: CData, declared_minor: int) -> None:
        self.library = library
        self.name = text(provider.providerName)
        self.backend_id: int = provider.backendId
        self.api_version: tuple[int, int, int] = (version.major, version.minor, version.patch)
        self._slots: dict[str, Any] = {}
        readable = True
        for slot, field in ffi.typeof(table).fields:
            if field.type.kind == "function":
                self._slots[slot] = getattr(table, slot) if readable else NULL
            readable &= slot not in _LAST_EARLY_SLOTS or version.minor >= declared_minor

    @property
    def slots(self) -> list[str]:
        """The names of the calls that are not null."""
        return [slot for slot, function in self._slots.items() if function]

    def __getattr__(self, slot: str) -> Callable[..., int]:
        if slot.startswith("_") or slot not in self._slots:
            raise AttributeError(f"QNN has no call '{slot}'; {suggest(slot, vars(self).get('_slots', ()), 'calls')}")
        return lambda *arguments: error_code(self._invoke(slot, arguments))

    def call(self, slot: str, *arguments: Any) -> None:
        """Make a call, and raise `QnnError` with the library's own message if it fails."""
        if handle := self._invoke(slot, arguments):
            known = explain(handle)
            raise QnnError(handle, f"{slot} failed with {known}.", self._message(handle) or known.causes, known.remedy)

    def create(self, slot: str, *arguments: Any) -> CData:
        """Make a call whose last argument receives a new handle, and return that handle."""
        handle = ffi.new("Qnn_Handle_t *")
        self.call(slot, *arguments, handle)
        return handle[0]

    def _invoke(self, slot: str, arguments: tuple[Any, ...]) -> int:
        if not (function := self._slots.get(slot)):
            raise QnnError(
                ErrorCode.COMMON_ERROR_NOT_SUPPORTED,
                f"{slot} is not supported by '{self.library}'.",
                "that slot of its table is null.",
                "do without it; `slots` lists the calls that the library has.",
            )
        handle: int = function(
            *(NULL if each is None else c_string(each) if isinstance(each, str) else each for each in arguments)
        )
        return handle if error_code(handle) else 0

    def _message(self, handle: int) -> str:
        if not (self._slots.get("errorGetVerboseMessage") and self._slots["errorFreeVerboseMessage"]):
            return ""
        pointer = ffi.new("const char **")
        if self._invoke("errorGetVerboseMessage", (handle, pointer)) or not pointer[0]:
            return ""
        message = text(pointer[0])
        self._invoke("errorFreeVerboseMessage", (pointer[0],))
        return message

    def __repr__(self) -> str:
        return f"<Provider '{self.name}' {'.'.join(map(str, self.api_version))} of {self.library}>"


def providers(library: PathLike) -> list[Provider]:
    """What a backend library's `QnnInterface_getProviders` lists. The library stays loaded."""
    path, listed = _list(library, "QnnInterface")
    return [
        Provider(path, each, each.apiVersion.coreApiVersion, each.v2_32, C.QNN_API_VERSION_MINOR) for each in listed
    ]


def system_providers(library: PathLike) -> list[Provider]:
    """What a System library's `QnnSystemInterface_getProviders` lists."""
    path, listed = _list(library, "QnnSystemInterface")
    return [Provider(path, each, each.systemApiVersion, each.v1_7, C.QNN_SYSTEM_API_VERSION_MINOR) for each in listed]


def newest_compatible(offered: list[Provider], major: int, library: PathLike) -> Provider:
    """The provider to use: another major version has another table."""
    if compatible := [each for each in offered if each.api_version[0] == major]:
        return max(compatible, key=lambda each: each.api_version)
    versions = ", ".join(".".join(map(str, each.api_version)) for each in offered) or "none"
    raise QnnError(
        ErrorCode.COMMON_ERROR_INCOMPATIBLE_BINARIES,
        f"'{library}' has no provider that qnnkit can use.",
        f"qnnkit speaks version {major} of the interface, and the library offers: {versions}.",
        "use a library from a 2.x release of the QNN SDK.",
    )


def _list(library: PathLike, interface: str) -> tuple[Path, list[CData]]:
    declare()
    path = existing_file(library).absolute()
    symbol = f"{interface}_getProviders"
    try:
        get_providers = getattr(_open(path), symbol)
    except (OSError, AttributeError) as error:
        raise QnnError(
            ErrorCode.COMMON_ERROR_LOADING_BINARIES,
            f"'{path}' cannot be loaded as a QNN library.",
            f"it does not export {symbol}." if isinstance(error, AttributeError) else str(error),
            "name a library such as libQnnHtp.so that is built for this machine, with what it needs installed.",
        ) from None
    listed, count = ffi.new(f"const {interface}_t ***"), ffi.new("uint32_t *")
    if code := error_code(get_providers(listed, count)):
        raise QnnError(code, f"{symbol} of '{path}' failed with {explain(code)}.")
    return path, [listed[0][index] for index in range(count[0] if listed[0] else 0) if listed[0][index]]


@functools.cache
def _open(path: Path) -> Any:
    # Never unloaded: providers point into it, and vendors' libraries leave threads running.
    with _stdout_logged():
        return ffi.dlopen(os.fspath(path), os.RTLD_NOW | os.RTLD_LOCAL | os.RTLD_NODELETE)


@contextlib.contextmanager
def _stdout_logged() -> Iterator[None]:
    """Qualcomm's library greets on stdout as it loads."""
    flush = ctypes.CDLL(None).fflush
    flush(None)
    with tempfile.TemporaryFile() as captured:
        stdout = os.dup(1)
        os.dup2(captured.fileno(), 1)
        try:
            yield
        finally:
            flush(None)
            os.dup2(stdout, 1)
            os.close(stdout)
        captured.seek(0)
        if printed := captured.read().decode(errors="replace").strip():
            logging.getLogger("qnnkit.abi").info("%s", printed)
