"""What `execute_async` returns."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.base.threads import Condition


class RunFuture(Future[Any]):
    """A future whose cancelling frees its place in the queue, and which nobody can wait for in vain."""

    def __init__(self, stop: Callable[[QnnError], None], before_waiting: Callable[[], None]) -> None:
        super().__init__()
        self._condition = Condition()
        self._stop = stop
        self._before_waiting = before_waiting
        self._process = os.getpid()
        self._begun: bool | None = None

    def begin(self) -> bool:
        """Mark it as running, unless it has been cancelled."""
        if self._begun is None:
            self._begun = self.set_running_or_notify_cancel()
        return self._begun

    def settle(self, result: object, error: BaseException | None) -> None:
        """Give it its outcome, unless it has been cancelled."""
        if not self.begin():
            return
        if error:
            self.set_exception(error)
        else:
            self.set_result(result)

    def cancel(self) -> bool:
        if cancelled := super().cancel():
            self._stop(QnnError(ErrorCode.GRAPH_ERROR_ABORTED, "the run was cancelled."))
        return cancelled

    def result(self, timeout: float | None = None) -> Any:
        self._prepare_to_wait()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._prepare_to_wait()
        return super().exception(timeout)

    def _prepare_to_wait(self) -> None:
        if self.done():
            return
        if self._process != os.getpid():
            raise QnnError(
                ErrorCode.GRAPH_ERROR_ABORTED,
                "this run belongs to the parent process.",
                "it had not finished when the process forked.",
                "start it again here.",
            )
        self._before_waiting()
