"""The link to `qnnkit-run --serve` under an emulator. device/include/qk_messages.h declares what is said."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cffi

from qnnkit import ErrorCode, QnnError
from qnnkit.native import declarations
from qnnkit_htp.emulation.emulators import Emulator

wire: Any = cffi.FFI()
wire.cdef(declarations(Path(__file__).parent / "include" / "qk_messages.h"))
C: Any = wire.dlopen(None)

_LOG_EPILOGUE = 500


class Place(NamedTuple):
    """Some bytes of a region that the runner has mapped."""

    region: int
    offset: int
    size: int


class Link:
    """One emulated process. Threads take turns at it."""

    def __init__(self, emulator: Emulator) -> None:
        self.emulator = emulator
        emulator.locate()
        self._folder = Path(tempfile.mkdtemp(prefix="qnnkit-"))
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            with theirs, (self._folder / "log").open("wb") as log:
                # In a session of its own, it does not see the terminal's Ctrl-C.
                self._process = subprocess.Popen(
                    [*emulator.command(emulator.runner, self._folder), "--serve"],
                    stdin=theirs.fileno(),
                    stdout=log,
                    stderr=log,
                    cwd=self._folder,
                    start_new_session=True,
                )
        except OSError as error:
            self._socket.close()
            shutil.rmtree(self._folder)
            summary = f"the emulator of '{emulator.device}' cannot be started."
            raise QnnError(ErrorCode.DEVICE_ERROR_HARDWARE_UNAVAILABLE, summary, f"{error}.", "reinstall it.") from None
        self._owner = os.getpid()
        self._lock = threading.Lock()
        self._serials = itertools.count()
        self._released: deque[tuple[int, int]] = deque()
        self._death: str | None = None
        self.close = weakref.finalize(self, _stop, self._owner, self._process, self._socket, self._folder)

    @property
    def usable(self) -> bool:
        """Whether the emulator still runs, and for this process."""
        return self._owner == os.getpid() and self._death is None and self._process.poll() is None

    def map(self, descriptor: int, size: int) -> int:
        """Have the runner map a descriptor, and give the region."""
        return self._acquire(self._ask({"verb": C.QK_LINK_MAP, "size": size}, descriptors=[descriptor]))

    def open_service(self) -> int:
        """Start an empty service."""
        return self._acquire(self._ask({"verb": C.QK_LINK_OPEN}))

    def call(self, service: int, ins: Sequence[Place], outs: Sequence[Place]) -> Any:
        """Call a service, and give the `qk_answer`."""
        if len(ins) + len(outs) > C.QK_LINK_BUFFERS:
            summary = f"an emulated device takes at most {C.QK_LINK_BUFFERS - 5} inputs and outputs in a graph."
            raise QnnError(ErrorCode.COMMON_ERROR_NOT_SUPPORTED, summary, remedy="ask for fewer outputs.")
        head = {"verb": C.QK_LINK_CALL, "handle": service, "in_count": len(ins), "out_count": len(outs)}
        return self._ask(head, [*ins, *outs])

    def release(self, verb: int, handle: int) -> None:
        """Unmap or close something before the next call. This never waits, so a finalizer may call it."""
        self._released.append((verb, handle))

    def _acquire(self, answer: Any) -> int:
        if answer.status:
            summary = f"device '{self.emulator.device}' has run out of memory."
            raise QnnError(ErrorCode.COMMON_ERROR_MEM_ALLOC, summary, remedy="close some graphs, or use smaller ones.")
        return int(answer.handle)

    def _ask(self, head: dict[str, int], places: Sequence[Place] = (), descriptors: Sequence[int] = ()) -> Any:
        if self._owner != os.getpid():
            summary = f"this graph is on the '{self.emulator.device}' of another process."
            raise QnnError(ErrorCode.COMMON_ERROR_OPERATION_NOT_PERMITTED, summary, remedy="load it after forking.")
        with self._lock:
            while self._released:
                verb, handle = self._released.popleft()
                self._exchange({"verb": verb, "handle": handle})
            return self._exchange(head, places, descriptors)

    def _exchange(self, head: dict[str, int], places: Sequence[Place] = (), descriptors: Sequence[int] = ()) -> Any:
        head = {**head, "serial": next(self._serials)}
        packet = [wire.buffer(wire.new("qk_packet *", head)), wire.buffer(wire.new("qk_place[]", list(places)))]
        with contextlib.suppress(OSError):  # If it has died, receiving says how.
            socket.send_fds(self._socket, packet, descriptors) if descriptors else self._socket.sendmsg(packet)
        while (answer := self._receive()).serial != head["serial"]:
            pass  # It answers a call that Ctrl-C cut short.
        return answer

    def _receive(self) -> Any:
        answer, received = wire.new("qk_answer *"), 0
        with contextlib.suppress(OSError):
            received = self._socket.recv_into(wire.buffer(answer))
        if received != wire.sizeof("qk_answer"):
            self._death = self._death or self._cause_of_death()
            raise QnnError(
                ErrorCode.COMMON_ERROR_SYSTEM_COMMUNICATION,
                f"the emulator of '{self.emulator.device}' has stopped.",
                self._death,
                "load the graph again. If it uses an op package, suspect its kernel.",
            )
        return answer

    def _cause_of_death(self) -> str:
        try:
            status = self._process.wait(timeout=5)
            how = f"it ended with status {status}" if status >= 0 else f"it was killed ({signal.strsignal(-status)})"
        except subprocess.TimeoutExpired:
            how = "it closed the link"
        said = ""
        with contextlib.suppress(OSError):
            said = (self._folder / "log").read_text(errors="replace").strip()[-_LOG_EPILOGUE:]
        self.close()
        return f"{how}, saying: {said}" if said else f"{how}."


def _stop(owner: int, process: subprocess.Popen[bytes], link: socket.socket, folder: Path) -> None:
    if owner == os.getpid():
        process.kill()
        process.wait()
        shutil.rmtree(folder, ignore_errors=True)
    link.close()
