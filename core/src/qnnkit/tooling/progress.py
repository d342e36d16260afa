"""A progress bar that shows only on a terminal, and only once the work has proved long."""

import contextlib
import logging
import os
import sys
import threading
import time
from typing import Self

DELAY = 0.5
_INTERVAL = 0.1
_BAR_WIDTH = 24


class Progress:
    """`with Progress("running", total=100) as bar: ... bar.advance()`. With no total it shows the time alone.

    It draws on stderr, in no colour, and leaves nothing behind.
    """

    def __init__(self, label: str, total: float | None = None) -> None:
        self.label = label
        self.total = total
        self.done = 0.0
        self._stream = sys.stderr
        self._start = time.monotonic()
        self._drawn = 0
        self._lock = threading.Lock()
        self._finished = threading.Event()
        self._undo = contextlib.ExitStack()

    def advance(self, amount: float = 1) -> None:
        """Count more of the work as done."""
        self.done += amount

    def __enter__(self) -> Self:
        if self._stream and self._stream.isatty() and os.environ.get("TERM") != "dumb":
            for handler in logging.getLogger().handlers:
                handler.addFilter(self._erase)
                self._undo.callback(handler.removeFilter, self._erase)
            painter = threading.Thread(target=self._paint, name="qnnkit progress", daemon=True)
            painter.start()
            self._undo.callback(self._erase)
            self._undo.callback(painter.join)
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()
        self._undo.close()

    def _paint(self) -> None:
        pause = DELAY
        with contextlib.suppress(OSError):  # The terminal has gone.
            while not self._finished.wait(pause):
                text = self._text()[: (os.get_terminal_size(self._stream.fileno()).columns or 80) - 1]
                with self._lock:
                    print(f"\r{text:{self._drawn}}", end="", file=self._stream, flush=True)
                    self._drawn = len(text)
                pause = _INTERVAL

    def _text(self) -> str:
        elapsed = time.monotonic() - self._start
        if not self.total:
            return f"{self.label}  {elapsed:.0f} s"
        share = min(self.done / self.total, 1)
        left = f", about {elapsed * (1 - share) / share:.0f} s left" if share else ""
        return f"{self.label}  [{'#' * round(share * _BAR_WIDTH):.<{_BAR_WIDTH}}] {share:.0%}{left}"

    def _erase(self, _record: object = None) -> bool:
        """Also a logging filter, so that a message starts on a clean line."""
        with self._lock, contextlib.suppress(OSError):
            if self._drawn:
                print(f"\r{'':{self._drawn}}\r", end="", file=self._stream, flush=True)
                self._drawn = 0
        return True
