"""One backend of a foreign library: its handle, its log, and the lock that QNN's threading rule asks for."""

import contextlib
import ctypes
import logging
import os
import textwrap
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qnnkit.abi.declarations import C, CData, ffi, libc, text
from qnnkit.abi.library import Provider
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError

_LONGEST_QUOTE = 500


class _Gate:
    """Calls on a handle, its parent and its dependants may not overlap, and a library may hand every caller one
    backend. So runs of different graphs share a library, and any other call has it alone.
    """

    def __init__(self) -> None:
        self.threads_owner: int | None = None
        """The process in which the library started threads that it cannot work without."""
        self.open()

    @property
    def lost_threads(self) -> bool:
        return self.threads_owner not in (None, os.getpid())

    def open(self) -> None:
        self._state = threading.Condition()
        self._runs = self._waiting = 0

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with self._state:
            self._waiting += 1
            try:
                self._state.wait_for(lambda: not self._runs)
                yield
            finally:
                self._waiting -= 1
                self._state.notify_all()

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        with self._state:
            self._state.wait_for(lambda: not self._waiting)
            self._runs += 1
        try:
            yield
        finally:
            with self._state:
                self._runs -= 1
                self._state.notify_all()


_gates: dict[Path, _Gate] = {}


def _open_gates() -> None:
    """The threads that held them do not exist in a forked child."""
    for gate in _gates.values():
        gate.open()
    if any(gate.lost_threads for gate in _gates.values()):
        # The library's destructors would crash on those threads. This ends the process after Python's own cleanup,
        # with the same status, and before they run.
        c_library = ctypes.CDLL(None)
        c_library.on_exit(c_library._exit, None)


os.register_at_fork(after_in_child=_open_gates)


class Session:
    """A backend handle, and those made from it."""

    def __init__(self, provider: Provider, log: logging.Logger, *, survives_fork: bool = True) -> None:
        self.provider = provider
        self._survives_fork = survives_fork
        self._gate = _gates.setdefault(provider.library.resolve(), _Gate())
        self.alone = self._gate.alone
        """A context in which no other thread calls the library."""
        self._log = _Log(log)
        self.logger = self.backend = None
        self._frees: list[tuple[Any, ...]] = []
        # Also at exit: a library that outlived Python would call into a log that is gone.
        self._finalizer = weakref.finalize(self, _free_all, provider, self._gate, self._frees, self._log)
        if "logCreate" in provider.slots:
            self.logger = self.create("log", self._log.callback, self._log.level)
        self.backend = self.create("backend", self.logger, None)

    def call(self, slot: str, *arguments: Any) -> None:
        """Make a call alone. A failure quotes what the library logged meanwhile."""
        with self.alone():
            self._call(slot, arguments)

    def run(self, *arguments: Any) -> None:
        """Call graphExecute, perhaps beside other graphs' runs."""
        with self._gate.shared():
            self._call("graphExecute", arguments)

    def create(self, kind: str, *arguments: Any) -> CData:
        """A new handle of a kind such as "device". It lasts until `free` or `close`."""
        handle = ffi.new("Qnn_Handle_t *")
        self.call(f"{kind}Create", *arguments, handle)
        return self.own(kind, handle[0])

    def own(self, kind: str, handle: CData) -> CData:
        """Take charge of a handle that another call made."""
        self._frees.append((f"{kind}Free", handle, None) if kind == "context" else (f"{kind}Free", handle))
        return handle

    def free(self, handle: CData) -> None:
        """Free one handle now."""
        with self.alone():
            for entry in [entry for entry in self._frees if entry[1] is handle]:
                self._frees[:] = [other for other in self._frees if other is not entry]
                _free_all(self.provider, self._gate, [entry], self._log)

    def close(self) -> None:
        """Free every handle, the newest first."""
        self._finalizer()

    def _call(self, slot: str, arguments: tuple[Any, ...]) -> None:
        if self._gate.lost_threads:
            raise QnnError(
                ErrorCode.COMMON_ERROR_OPERATION_NOT_PERMITTED,
                f"{self.provider.library.name} cannot be used in this forked process.",
                "the parent process had already used it, and its threads do not survive a fork.",
                "fork before preparing any graph on it, or use multiprocessing's 'spawn' start method.",
            )
        if slot.startswith("context") and not self._survives_fork:
            self._gate.threads_owner = os.getpid()
        self._log.complaints.clear()
        try:
            self.provider.call(slot, *arguments)
        except QnnError as error:
            said = list(dict.fromkeys(self._log.complaints))
            if not said or " ".join(error.cause.split()) in said:
                raise
            quoted = textwrap.shorten("; ".join(line.rstrip(".") for line in said), _LONGEST_QUOTE, placeholder=" ..")
            cause = f"the library logged: {quoted}."
            raise QnnError(error.code, error.summary, cause, error.remedy) from None


class _Log:
    """Passes a library's messages to `logging`, and keeps its latest errors."""

    def __init__(self, log: logging.Logger) -> None:
        self.complaints: deque[str] = deque(maxlen=256)
        self.level = C.QNN_LOG_LEVEL_VERBOSE if log.isEnabledFor(logging.DEBUG) else C.QNN_LOG_LEVEL_WARN
        try:
            self.callback = ffi.callback("QnnLog_Callback_t", self._write)
        except SystemError:
            raise QnnError(
                ErrorCode.BACKEND_ERROR_CANNOT_INITIALIZE,
                "cffi cannot make callbacks in this process.",
                "it was imported after ONNX Runtime's QNN provider had brought another libffi, and before qnnkit.",
                "import qnnkit first.",
            ) from None
        self._log = log
        self._format = libc().vsnprintf

    def _write(self, form: CData, level: int, _timestamp: int, arguments: CData) -> None:
        line = ffi.new("char[]", 4096)
        self._format(line, len(line), form, arguments)
        message = " ".join(text(line).split()).removeprefix("<E> ")
        if level == C.QNN_LOG_LEVEL_ERROR:
            self.complaints.append(message)
        # Libraries warn about routine things, and an error that matters is raised: so neither is shown by default.
        self._log.log(logging.INFO if level <= C.QNN_LOG_LEVEL_WARN else logging.DEBUG, "%s", message)


def _free_all(provider: Provider, gate: _Gate, frees: list[tuple[Any, ...]], _log: _Log) -> None:
    with gate.alone():
        while frees and not gate.lost_threads:
            with contextlib.suppress(QnnError):  # Nothing can be done about it, and the rest must still go.
                provider.call(*frees.pop())
