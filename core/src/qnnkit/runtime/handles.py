"""The lifetime that QNN's handles share: closing a parent closes its children, and a closed one refuses work."""

import os
import threading
import weakref
from collections.abc import Iterator
from typing import ClassVar, Self

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError

_family_lock = threading.RLock()
"""Guards who is whose child, and who is closed. Nothing waits while holding it."""

_handles: "weakref.WeakSet[Handle]" = weakref.WeakSet()


class Handle:
    """An object that is closed by `close`, by leaving a `with` block, or with its parent.

    Another thread may close it as soon as it has a parent, so a subclass calls `__init__` last.
    Its methods hold `_lock` while they use anything that `_release` frees.
    """

    _stale_code: ClassVar[ErrorCode]

    def __init__(self, parent: "Handle | None" = None) -> None:
        self._closed = self._released = False
        self._lock = threading.RLock()
        self._children: weakref.WeakKeyDictionary[Handle, None] = weakref.WeakKeyDictionary()
        with _family_lock:
            _handles.add(self)
            if parent:
                parent._adopt(self)

    @property
    def closed(self) -> bool:
        """Whether this has been closed."""
        return self._closed

    def close(self) -> None:
        """Close this and everything made from it. Closing twice does no harm.

        Runs that have not started are cancelled. One that has is stopped after its current step, and waited for.
        """
        with _family_lock:
            family = list(self._family())
            for handle in family:
                handle._check_closable()
            for handle in family:
                handle._closed = True
        for handle in family:
            handle._stop_runs()
        for handle in family:
            handle._await_runs()  # With no lock held: a run's callback may be using any of these handles.
        for handle in family:
            with handle._lock:
                if not handle._released:
                    handle._released = True
                    handle._release()

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _adopt(self, child: "Handle") -> None:
        with _family_lock:
            self._check_open()
            self._children[child] = None

    def _family(self) -> Iterator["Handle"]:
        """This and its descendants, the youngest first."""
        for child in reversed(list(self._children)):
            yield from child._family()
        yield self

    def _check_closable(self) -> None:
        """Raise if the calling thread could never see this closed."""

    def _stop_runs(self) -> None:
        """Ask the runs that use this to end."""

    def _await_runs(self) -> None:
        """Wait until they have."""

    def _release(self) -> None:
        """Free what this object holds, after its children are closed."""

    def _check_open(self) -> None:
        if self._closed:
            kind = type(self).__name__.lower()
            raise QnnError(
                self._stale_code,
                f"this {kind} is closed.",
                "it was closed, or the object that it was made from was.",
                f"use it inside the `with` block, or create a new {kind}.",
            )


def _renew_locks() -> None:
    """The threads that held them do not exist in a forked child."""
    global _family_lock
    _family_lock = threading.RLock()
    for handle in _handles:
        handle._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)
