"""Signals, which stop a run between two steps."""

from numbers import Real

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.runtime.attachments import Attachment
from qnnkit.runtime.handles import Handle
from qnnkit.runtime.scheduler import Run


class Signal(Attachment):
    """Stops the run that it is passed to: when triggered or, if it has a timeout, when that has passed."""

    _stale_code = ErrorCode.SIGNAL_ERROR_INVALID_HANDLE
    _busy_code = ErrorCode.GRAPH_ERROR_SIGNAL_IN_USE

    def __init__(self, parent: Handle, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
            raise QnnError(
                ErrorCode.SIGNAL_ERROR_INVALID_ARGUMENT,
                f"a signal cannot have the timeout {timeout!r}.",
                remedy="pass a positive number of seconds, or nothing for a signal that you trigger.",
            )
        self.timeout = None if timeout is None else float(timeout)
        """In seconds from the call that starts the run, so it includes the wait in the queue."""
        super().__init__(parent)

    def trigger(self) -> None:
        """Abort the run, and wait until it has ended. One that is in its last step finishes as usual."""
        self._check_open()
        if self.timeout is not None:
            raise QnnError(
                ErrorCode.SIGNAL_ERROR_INCOMPATIBLE_SIGNAL_TYPE,
                "a timeout signal cannot be triggered.",
                remedy="create the signal with no timeout.",
            )
        if not (run := self._run) or run.ended:
            raise QnnError(
                ErrorCode.SIGNAL_ERROR_SIGNAL_IDLE,
                "this signal has no run to abort.",
                "it was not passed to one, or that run has finished.",
            )
        run.stop(_aborted(run, "its signal was triggered."))
        run.wait()

    def _attach(self, run: Run) -> None:
        super()._attach(run)
        if self.timeout is not None:
            summary = f"a run of graph '{run.lane.name}' timed out."
            cause = f"it had not finished after {self.timeout:g} s."
            remedy = "allow it longer, or raise the graph's priority; the graph is still usable."
            run.stop_after(self.timeout, QnnError(ErrorCode.GRAPH_ERROR_TIMED_OUT, summary, cause, remedy))

    def _stop_runs(self) -> None:
        if run := self._run:
            run.stop(_aborted(run, "its signal was closed."))


def _aborted(run: Run, cause: str) -> QnnError:
    return QnnError(ErrorCode.GRAPH_ERROR_ABORTED, f"a run of graph '{run.lane.name}' was aborted.", cause)
