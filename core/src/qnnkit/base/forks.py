"""Makes `os.fork` wait for numpy's work in other threads.

OpenBLAS stops its workers before a fork, and waits for ever if one of them is in the middle of a product.
"""

import _thread
import os
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

_USER_CODE_SECONDS = 2.0  # A user's function may itself be waiting for the thread that forks.

_entrance = threading.RLock()
_running: dict[_thread.LockType, tuple[int, float]] = {}
"""For each call, a lock that it holds, its thread, and how long a fork waits for it."""


def between_forks(function: Callable[[], Result], *, is_user_code: bool) -> Result:
    """Call a function, holding back other threads' forks until it returns. Calls may overlap."""
    busy = threading.Lock()
    try:
        with busy:
            with _entrance:
                _running[busy] = (threading.get_ident(), _USER_CODE_SECONDS if is_user_code else -1)
            return function()
    finally:
        _running.pop(busy, None)


def _drain() -> None:
    _entrance.acquire()
    for busy, (thread, timeout) in _running.copy().items():
        if thread != threading.get_ident() and busy.acquire(timeout=timeout):
            busy.release()


def _reopen_in_child() -> None:
    _running.clear()
    _entrance.release()


os.register_at_fork(before=_drain, after_in_parent=_entrance.release, after_in_child=_reopen_in_child)
