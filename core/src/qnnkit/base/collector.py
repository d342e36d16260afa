"""Keeps Python's cycle collector from walking a graph again and again while it is being built."""

import contextlib
import gc
import os
import threading
from collections.abc import Iterator

_pausing: set[int] = set()
"""The threads that have turned the collector off."""


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Put collection off until the end of a block. This also serves as a decorator."""
    if not gc.isenabled():
        yield
        return
    try:
        _pausing.add(threading.get_ident())
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausing.discard(threading.get_ident())


def _resume_in_child() -> None:
    """The thread that would have done it is not in the child."""
    if _pausing:
        _pausing.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)
