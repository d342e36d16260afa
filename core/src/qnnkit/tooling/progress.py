"""A progress bar that shows only on a terminal, and only once the work has proved long."""

import contextlib
import sys
import threading
import time
from typing import TYPE_CHECKING, Self

from qnnkit.tooling.terminal import printable

if TYPE_CHECKING:
    from rich.table import Table

DELAY = 0.5
_screen = threading.Lock()  # Of bars inside one another, the first to show keeps the line.


class Progress:
    """`with Progress("running", total=100) as bar: ... bar.advance()`. With no total it shows the time alone.

    It draws on stderr, and leaves nothing behind.
    """

    def __init__(self, label: str, total: float | None = None) -> None:
        self.label = label
        self.total = total
        self.done = 0.0
        self._start = time.monotonic()
        self._undo = contextlib.ExitStack()
        self._timer = threading.Timer(DELAY, self._show)

    def advance(self, amount: float = 1) -> None:
        """Count more of the work as done."""
        self.done += amount

    def __enter__(self) -> Self:
        if sys.stderr and sys.stderr.isatty():
            self._timer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()
        self._undo.close()

    def _show(self) -> None:
        from rich.console import Console
        from rich.live import Live

        if _screen.acquire(blocking=False):
            self._undo.callback(_screen.release)
            console = Console(stderr=True, markup=False, emoji=False, highlight=False)
            live = Live(console=console, get_renderable=self._line, transient=True, redirect_stdout=False)
            self._undo.enter_context(live)

    def _line(self) -> "Table":
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        line, elapsed = Table.grid(padding=(0, 2)), time.monotonic() - self._start
        if self.total and (share := min(self.done / self.total, 1)):
            left = f"{share:.0%}, about {elapsed * (1 - share) / share:.0f} s left"
            line.add_row(printable(self.label), ProgressBar(1, share, width=24), left)
        else:
            line.add_row(printable(self.label), f"{elapsed:.0f} s")
        return line
