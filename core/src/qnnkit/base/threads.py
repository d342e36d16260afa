"""Threads, timers and conditions that a Ctrl-C cannot leave half-way.

The standard ones take their locks in Python code, where a `KeyboardInterrupt` can leave a lock held for ever.
"""

import _thread
import contextlib
import threading
from collections.abc import Callable


class Thread(threading.Thread):
    """A thread that starts whole or not at all. One that is stuck half-started would keep the process from exiting."""

    def start(self) -> None:
        if threading.get_ident() != threading.main_thread().ident:
            super().start()
            return
        # Only the main thread is ever interrupted, so it has a bare thread do the starting.
        failures: list[Exception] = []
        done = _held_lock()

        def launch() -> None:
            try:
                threading.Thread.start(self)
            except Exception as error:
                failures.append(error)
            finally:
                done.release()

        _thread.start_new_thread(launch, ())
        done.acquire()
        if failures:
            raise failures[0]


class Timer(Thread):
    """Once started, it calls `action` after some seconds, unless it is cancelled."""

    def __init__(self, seconds: float, action: Callable[[], None]) -> None:
        super().__init__(name="qnnkit timer", daemon=True)
        self._seconds = min(seconds, threading.TIMEOUT_MAX)
        self._action = action
        self._cancellation = _held_lock()

    def run(self) -> None:
        if not self._cancellation.acquire(timeout=self._seconds):
            self._action()

    def cancel(self) -> None:
        """It can be repeated, and can come before the start."""
        with contextlib.suppress(RuntimeError):
            self._cancellation.release()


class Condition(threading.Condition):
    """`with` goes straight to the lock, and `wait` always ends with the lock held."""

    __enter__ = property(lambda self: self._lock.__enter__)
    __exit__ = property(lambda self: self._lock.__exit__)

    def wait(self, timeout: float | None = None) -> bool:
        try:
            return super().wait(timeout)
        except BaseException:
            if not self._is_owned():  # type: ignore[attr-defined]
                self.acquire()
            raise


def _held_lock() -> _thread.LockType:
    lock = _thread.allocate_lock()
    lock.acquire()
    return lock
