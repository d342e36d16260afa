"""Decides which runs may go on. There is one scheduler in a process, since all its backends share the same cores.

A graph's runs form a lane, first in, first out. A lane moves unless another of higher priority has work; then its run
waits at the next step boundary. After `PATIENCE` seconds of that it gets a turn regardless, so nothing starves.
A synchronous run stays on its caller's thread. A lane has a worker thread only while it has asynchronous runs.
"""

import concurrent.futures
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from threading import get_ident
from typing import Any, TypeVar

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.base.priority import Priority
from qnnkit.base.threads import Condition, Thread, Timer
from qnnkit.plugin.driver import RunControl
from qnnkit.runtime.futures import RunFuture

PATIENCE = 1.0
TURN = 0.25

T = TypeVar("T")

_lock = threading.RLock()
_changed = Condition(_lock)
_holders: "dict[Lane, int]" = {}
"""The lanes with a run under way, and the thread of each. Only `Lane.run_alone` changes it without the lock."""
_queues: "dict[Lane, deque[Run]]" = {}
"""The lanes with unfinished runs, apart from one in `Lane.run_alone`."""
_arrivals = itertools.count()


class _ThisThread(threading.local):
    is_worker = False
    notifying: "Lane | None" = None
    """The lane whose worker this is, while it calls a future's callbacks."""


_this_thread = _ThisThread()


class Run:
    """One call of `execute` or `execute_async`, from its arrival to its end."""

    def __init__(self, lane: "Lane", work: Callable[[], Any], attachments: Sequence[Callable[["Run"], None]]) -> None:
        self.lane = lane
        self.work: Callable[[], Any] | None = work
        self.attachments = attachments
        """Each is called as the run arrives, with the scheduler's lock held. It may refuse the run by raising."""
        self.arrival = 0
        self.thread: int | None = None
        """The thread that has taken it on."""
        self.future: RunFuture | None = None
        self.error: QnnError | None = None
        """Why it is to stop."""
        self._ended = False
        self._process = os.getpid()
        self._deadline: tuple[float, QnnError, Timer] | None = None

    @property
    def ended(self) -> bool:
        """Whether it is over. A forked child inherits no runs."""
        return self._ended or self._process != os.getpid()

    def stop_after(self, seconds: float, error: QnnError) -> None:
        """Call `stop` when this much time has passed."""
        timer = Timer(seconds, lambda: self.stop(error))
        self._deadline = time.monotonic() + seconds, error, timer
        timer.start()

    def stop(self, error: QnnError) -> None:
        """Make the run fail: now if it is waiting, and otherwise before its next step."""
        with _lock:
            if self.ended or self.error:
                return
            self.error = error
            self.lane.attention[0] = 1
            _changed.notify_all()
            if self.thread is not None or not (future := self.future):
                return
            self.end()
        future.settle(None, error)

    def wait(self) -> None:
        """Wait for the end, unless that needs the calling thread, as it may in a kernel or a signal handler."""
        with _lock:
            future = self.future
            if self.thread == get_ident():
                return
            while not self.ended:
                _sleep()
        if future:
            concurrent.futures.wait([future])

    def check(self) -> None:
        """Raise if it is to stop."""
        if self.error:
            raise self.error
        if self._deadline and time.monotonic() >= self._deadline[0]:  # The timer's thread may be late.
            raise self._deadline[1]

    def end(self) -> None:
        """Give up the run's place. It can be repeated, so an interruption half-way does no harm."""
        with _lock:
            lane = self.lane
            if lane.current is self:
                _holders.pop(lane, None)
                lane.current = None
            if self in (queue := _queues.get(lane, deque())):
                queue.remove(self)
            if not queue:
                _queues.pop(lane, None)
                lane.waited = 0.0
            if self._deadline:
                self._deadline[2].cancel()
            self._ended, self.work, self.future, self.attachments = True, None, None, ()
            _changed.notify_all()


class Lane(RunControl):
    """One graph's runs. It is also the control that its executable polls."""

    def __init__(self, name: str, priority: Priority, depth: int) -> None:
        super().__init__()
        self.name = name
        self.priority = priority
        self.current: Run | None = None
        self.waited = 0.0
        """For how long more urgent work has held it up."""
        self._depth = depth
        self._closed = False
        self._turn: Timer | None = None
        self._worker: Thread | None = None
        self._threads: list[Thread] = []
        self._notifying = False

    def run_alone(self, work: Callable[[Any, Any], T], first: object, second: object) -> T | None:
        """Call `work`, if nothing else in the process is running or waiting. This is the usual case, and takes no lock.

        It claims the lane and then looks for others, who join a queue and then look for claims: one sees the other.
        """
        claim = get_ident()  # A new object each time, so `is` tells this call from an outer one on the same thread.
        try:
            if _holders.setdefault(self, claim) is claim and len(_holders) == 1 and not _queues and not self._closed:
                return work(first, second)
            return None
        finally:
            if self in _holders and _holders[self] is claim:  # No calls here, so Ctrl-C cannot come in between.
                del _holders[self]
            if _queues or self._closed:
                with _lock:
                    _changed.notify_all()

    def execute(self, run: Run) -> Any:
        """Wait for the run's turn, and do it on this thread."""
        self.check_not_inside("run")
        run.thread = get_ident()
        try:
            with _lock:
                self._attach(run)
                self._enqueue(run)
            result = self._perform(run)
            run.end()
        except BaseException:
            run.end()
            raise
        return result

    def submit(self, run: Run) -> "concurrent.futures.Future[Any]":
        """Queue a run for the worker. This blocks while the queue is full."""
        future = RunFuture(run.stop, _step_aside)
        with _lock:
            try:
                self._attach(run)
                while sum(each.future is not None for each in _queues.get(self, ())) >= self._depth:
                    self.check_not_inside("given more runs than its queue holds")
                    self._check(run)
                    _sleep()
                self._check(None)
                run.future = future
                self._enqueue(run)
                self._find_worker()
            except BaseException:
                run.end()
                raise
        return future

    def set_priority(self, priority: Priority) -> None:
        """Change the priority, also of the runs that are waiting or under way."""
        with _lock:
            self.priority = priority
            _alert_outranked()
            _changed.notify_all()

    def checkpoint(self) -> None:
        """Stop the run under way if it is to stop, and hold it while more urgent work goes on."""
        with _lock:
            self.attention[0] = 0
            self._give_way(self.current, self._outranked)

    def close(self) -> None:
        """Stop every run, and refuse new ones."""
        with _lock:
            self._closed = True
            self.attention[0] = 1
            if self._turn:
                self._turn.cancel()
            _changed.notify_all()

    def drain(self) -> None:
        """After `close`, wait until the runs have ended and their callbacks have returned."""
        with _lock:
            while self in _holders or self in _queues:
                _sleep()
        if not _this_thread.is_worker:  # Two callbacks might otherwise wait for each other.
            for thread in filter(Thread.is_alive, self._threads):
                thread.join()

    def check_not_inside(self, action: str) -> None:
        """Refuse what would wait for ever, because the calling thread is in the middle of this lane's run."""
        if _holders.get(self) == get_ident():
            raise QnnError(
                ErrorCode.COMMON_ERROR_OPERATION_NOT_PERMITTED,
                f"graph '{self.name}' cannot be {action} from inside its own run.",
                "this thread is in one of its kernels, or in a signal handler that interrupted it.",
                "do it after the run has returned, or from another thread.",
            )

    def _attach(self, run: Run) -> None:
        for attach in run.attachments:
            attach(run)

    def _enqueue(self, run: Run) -> None:
        run.arrival = next(_arrivals)
        _queues.setdefault(self, deque()).append(run)
        _alert_outranked()

    def _perform(self, run: Run) -> Any:
        with _lock:
            while _queues[self][0] is not run or self in _holders:
                self._check(run)
                _sleep()
            self._give_way(run, lambda: self._outranked() or self._preceded(run))
            self.current = run
            _holders[self] = get_ident()  # `run_alone` may have a claim here, but will see the queue and withdraw.
            _changed.notify_all()
        assert run.work
        return run.work() if not run.future or run.future.begin() else None

    def _check(self, run: Run | None) -> None:
        if self._closed:
            raise QnnError(
                ErrorCode.GRAPH_ERROR_ABORTED,
                f"a run of graph '{self.name}' was cancelled.",
                "the graph was closed before the run had finished.",
                "wait for its results before closing the graph, its context or its backend.",
            )
        if run:
            run.check()

    def _give_way(self, run: Run | None, must_wait: Callable[[], bool]) -> None:
        self._check(run)
        while not (self._turn and self._turn.is_alive()) and must_wait() and not self._is_nested():
            if self.waited >= PATIENCE:
                self.waited, self._turn = 0.0, Timer(TURN, self._end_turn)
                self._turn.start()
                return
            start = time.monotonic()
            _sleep()
            self.waited += time.monotonic() - start
            self._check(run)

    def _end_turn(self) -> None:
        with _lock:
            self._turn = None
            self.attention[0] = 1

    def _outranked(self) -> bool:
        return any(lane.priority > self.priority for lane in (*_holders.copy(), *_queues))

    def _preceded(self, run: Run) -> bool:
        """Whether an earlier run of the same priority is about to start."""
        return any(
            lane.priority == self.priority and queue[0].arrival < run.arrival
            for lane, queue in _queues.items()
            if queue and lane not in _holders and not lane._notifying
        )

    def _is_nested(self) -> bool:
        """A run that a kernel started is part of the outer run, and must not wait for it."""
        return any(thread == get_ident() and lane is not self for lane, thread in _holders.copy().items())

    def _unclaimed(self) -> Run | None:
        return next((run for run in _queues.get(self, ()) if run.thread is None), None)

    def _find_worker(self) -> None:
        if not (self._worker and self._worker.is_alive()) and self._unclaimed():
            self._worker = Thread(target=self._serve, name=f"qnnkit {self.name}", daemon=False)
            self._notifying = False
            self._threads = [*filter(Thread.is_alive, self._threads), self._worker]
            self._worker.start()

    def _serve(self) -> None:
        _this_thread.is_worker = True
        try:
            while self._serve_one():
                pass
        finally:  # A callback may have ended this thread, as `sys.exit` does.
            _step_aside()

    def _serve_one(self) -> bool:
        with _lock:
            if self._worker is not threading.current_thread():
                return False
            self._notifying, _this_thread.notifying = False, None
            if not (run := self._unclaimed()):
                self._worker = None
                return False
            run.thread, future = get_ident(), run.future
        assert future
        result = error = None
        try:
            result = self._perform(run)
        except BaseException as failure:
            error = failure
        with _lock:
            run.end()
            self._notifying, _this_thread.notifying = True, self
        future.settle(result, error)
        return True


def _alert_outranked() -> None:
    for lane in _holders.copy():
        if lane._outranked():
            lane.attention[0] = 1


def _sleep() -> None:
    """Wait for a change. It also wakes now and then, since a Ctrl-C just as a wait begins does not end it."""
    _step_aside()
    _changed.wait(0.1)


def _step_aside() -> None:
    """A callback is about to wait, perhaps for a run that its own thread was to do. Leave those to a new worker."""
    if lane := _this_thread.notifying:
        with _lock:
            _this_thread.notifying, lane._notifying, lane._worker = None, False, None
            lane._find_worker()


def _forget_parents_runs() -> None:
    global _lock, _changed
    _lock = threading.RLock()
    _changed = Condition(_lock)
    for lane in (*_holders, *_queues):
        lane.current = lane.timings = None
    _holders.clear()
    _queues.clear()


os.register_at_fork(after_in_child=_forget_parents_runs)
