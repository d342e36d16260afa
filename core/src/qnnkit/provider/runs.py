"""A C client's runs: its buffers as arrays, its signals, its profiles and its notifications."""

import contextlib
import logging
import math
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from qnnkit import sizes
from qnnkit.abi import structs
from qnnkit.abi.declarations import C, CData, c_string, ffi, new
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.binding import bind_sizes
from qnnkit.ir.dtypes import Array
from qnnkit.ir.tensor_type import format_shape
from qnnkit.runtime.graph import Graph
from qnnkit.runtime.profiling import EventType, Profile
from qnnkit.runtime.runner import Outputs
from qnnkit.runtime.scheduler import Run
from qnnkit.runtime.signals import Signal

log = logging.getLogger(__name__)


def report(call: CData, error: BaseException) -> int:
    """Leave a failure's message in a `qp_call`, and return its code."""
    if isinstance(error, QnnError):
        code, message = error.code, str(error)
    elif isinstance(error, MemoryError):
        code, message = ErrorCode.COMMON_ERROR_MEM_ALLOC, "memory ran out."
    elif isinstance(error, KeyboardInterrupt):
        code, message = ErrorCode.GRAPH_ERROR_ABORTED, "the call was interrupted."
    else:
        log.debug("the traceback:", exc_info=error)
        code, message = ErrorCode.COMMON_ERROR_GENERAL, f"qnnkit or one of its plugins has a bug: it raised {error!r}."
    encoded = message.encode(errors="backslashreplace")[: C.QP_MESSAGE_SIZE - 1]
    call.message = encoded.decode(errors="ignore").encode()  # The cut may have split a character.
    return int(code) or int(ErrorCode.COMMON_ERROR_GENERAL)


class ClientRuns:
    """The runs of one published library."""

    def __init__(self) -> None:
        self._abortable: weakref.WeakValueDictionary[int, Signal] = weakref.WeakValueDictionary()
        self._notifier = ThreadPoolExecutor(1, "qnnkit notifier")

    def execute(self, run: CData, graph: Graph) -> None:
        """Run on the client's thread."""
        with contextlib.closing(self._job(run, graph)) as job:
            job.conclude(graph.execute(job.inputs, job.outputs, signal=job.signal, profile=job.profile))

    def submit(self, run: CData, graph: Graph) -> None:
        """Queue a run. The client keeps its buffers until it is notified, so nothing is copied."""
        job = self._job(run, graph)
        try:
            future = graph._finalized().submit(job.inputs, job.outputs, job.signal, job.profile, snapshot=False)
        except BaseException:
            job.close()
            raise
        future.add_done_callback(partial(self._finish, job))

    def interrupt(self, number: int) -> None:
        """Abort a run, unless it has ended or has yet to arrive: then it finds its own flag."""
        if signal := self._abortable.get(number):
            with contextlib.suppress(QnnError):
                signal.trigger()

    def _job(self, run: CData, graph: Graph) -> "_Job":
        job = _Job(run, graph)
        if job.signal and run.abortable:
            self._abortable[run.number] = job.signal
        return job

    def _finish(self, job: "_Job", future: Future[Outputs]) -> None:
        run, code = job.run, 0
        try:
            with contextlib.closing(job):
                job.conclude(future.result())
        except BaseException as error:
            code = report(ffi.addressof(run, "call"), error)
        notify, parameter = run.notify, run.notify_parameter
        status = [run.finish(run, code)]
        if notify:
            try:
                self._notifier.submit(notify, parameter, status)
            except RuntimeError:  # Python is exiting, and starts no more threads.
                notify(parameter, status)


class _ClientSignal(Signal):
    def __init__(self, graph: Graph, run: CData) -> None:
        self._client_run = run
        super().__init__(graph.context.backend, run.timeout_us / 1e6 or None)

    def _attach(self, run: Run) -> None:
        super()._attach(run)
        if self._client_run.aborted:
            raise QnnError(ErrorCode.GRAPH_ERROR_ABORTED, "the run was aborted before it began.")


class _Job:
    def __init__(self, run: CData, graph: Graph) -> None:
        self.run = run
        executable = graph._finalized().executable
        self.inputs: dict[str, Array] = {}
        for index, (name, kind) in enumerate(executable.inputs.items()):
            buffer = run.inputs[index]
            self.inputs[name] = structs.view(buffer.data, tuple(buffer.dimensions[0 : kind.rank]), kind.dtype.numpy)

        self._names = list(executable.outputs)
        self.outputs: dict[str, Array] = {}
        """The buffers that are sure to hold their results."""
        self._tight: dict[str, Array] = {}
        """The others, flat. They get a copy of as much as fits."""
        known = None
        for index, (name, kind) in enumerate(executable.outputs.items()):
            buffer, dtype = run.outputs[index], kind.dtype.numpy
            room = min(buffer.capacity // dtype.itemsize, math.prod(buffer.dimensions[0 : kind.rank]))
            flat = structs.view(buffer.data, (room,), dtype)
            if any(kind.dynamic):
                known = known or bind_sizes(executable.inputs, (array.shape for array in self.inputs.values()))
                largest = math.prod(sizes.bounds(size)[1] for size in kind.substitute(known).shape)
                (self.outputs if largest <= room else self._tight)[name] = flat
            elif (size := int(kind.size)) <= room:
                self.outputs[name] = flat[:size].reshape(structs.largest_shape(kind))
            else:
                self._tight[name] = flat

        self.signal = _ClientSignal(graph, run) if run.abortable or run.timeout_us else None
        self.profile: Profile | None = None
        if level := run.call.profile_level:
            self.profile = graph.context.backend.create_profile(detailed=level == C.QNN_PROFILE_LEVEL_DETAILED)

    def conclude(self, results: Outputs) -> None:
        copied = 0
        for name in self._tight.keys() & results.keys():
            fitting = results[name].reshape(-1)[: self._tight[name].size]
            self._tight[name][: fitting.size] = fitting
            copied += fitting.nbytes
        if self.profile:
            self._pass_on(self.profile, copied)
        for index, name in enumerate(self._names):
            if (result := results.get(name)) is not None:
                self._report(name, result, self.run.outputs[index])
        if results.terminated_early:
            summary = "an op ended the run early: read only the outputs whose isProduced is set."
            raise QnnError(ErrorCode.GRAPH_ERROR_EARLY_TERMINATION, summary)

    def close(self) -> None:
        for handle in (self.signal, self.profile):
            if handle:
                handle.close()

    def _report(self, name: str, result: Array, buffer: CData) -> None:
        limits = tuple(buffer.dimensions[0 : result.ndim])
        if any(size > limit for size, limit in zip(result.shape, limits, strict=True)):
            cause = f"it was created with the maximum {format_shape(limits)}."
            raise _outgrown(name, result, cause, "create it with a larger one.")
        if result.nbytes > buffer.capacity:
            raise _outgrown(name, result, f"its buffer holds only {buffer.capacity} bytes.", "pass a larger one.")
        buffer.produced = True
        buffer.dimensions[0 : result.ndim] = result.shape

    def _pass_on(self, profile: Profile, copied: int) -> None:
        call, data = ffi.addressof(self.run, "call"), new("QnnProfile_EventData_t")
        for event in (child for top in profile.events for child in top.children):
            in_bytes = event.type is EventType.COPIED_BYTES
            data.type, data.value = event.type, round(event.value) + (copied if in_bytes else 0)
            data.unit = C.QNN_PROFILE_EVENTUNIT_BYTES if in_bytes else C.QNN_PROFILE_EVENTUNIT_MICROSEC
            data.identifier = name = c_string(event.name)  # noqa: F841 (it keeps the string alive)
            call.add_event(call, data, round(event.start))


def _outgrown(name: str, result: Array, cause: str, remedy: str) -> QnnError:
    summary = f"output '{name}' is {format_shape(result.shape)} in this run, and is filled only as far as it fits."
    return QnnError(ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE, summary, cause, remedy)
