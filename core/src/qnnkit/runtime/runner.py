"""Takes a run from the caller's arrays, through the scheduler and the executable, to its outputs."""

import time
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, needing_memory
from qnnkit.ir.binding import InputChecker
from qnnkit.ir.dtypes import Array
from qnnkit.native.mappings import is_shared
from qnnkit.plugin.driver import Executable
from qnnkit.runtime.destinations import Destinations, OutputChecker
from qnnkit.runtime.memory import Memory
from qnnkit.runtime.profiling import Profile
from qnnkit.runtime.scheduler import Lane, Run
from qnnkit.runtime.signals import Signal


class Outputs(dict[str, Array]):
    """The tensors that a run produced, by name."""

    terminated_early = False
    """Whether an op ended the run before every output was produced."""


class Runner:
    """The runs of one finalized graph."""

    def __init__(self, executable: Executable, lane: Lane) -> None:
        self.executable = executable
        self._lane = lane
        self._check_inputs = InputChecker(executable.inputs).check
        self._check_outputs = OutputChecker(executable.inputs, executable.outputs).check
        self._output_count = len(executable.outputs)

    def execute(
        self,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any] | None,
        signal: Signal | None,
        profile: Profile | None,
    ) -> Outputs:
        """Run on this thread."""
        if signal is not None or profile is not None:
            run = self._prepare(inputs, outputs, signal, profile, snapshot=False)
        else:
            arrays = self._check_inputs(inputs)
            destinations = None if outputs is None else self._check_outputs(outputs, arrays)
            if (results := self._lane.run_alone(self._compute, arrays, destinations)) is not None:
                return results
            run = Run(self._lane, partial(self._compute, arrays, destinations), ())
        queued: Outputs = self._lane.execute(run)
        return queued

    def submit(
        self,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any] | None,
        signal: Signal | None,
        profile: Profile | None,
        *,
        snapshot: bool = True,
    ) -> Future[Outputs]:
        """Run on the lane's worker. Without `snapshot`, the caller must leave its inputs alone until the end."""
        return self._lane.submit(self._prepare(inputs, outputs, signal, profile, snapshot=snapshot))

    def _prepare(
        self,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any] | None,
        signal: Signal | None,
        profile: Profile | None,
        *,
        snapshot: bool,
    ) -> Run:
        called = time.monotonic_ns()
        attachments = []
        for kind, attachment in ((Signal, signal), (Profile, profile)):
            if attachment is not None:
                kind._check_passed(attachment)
                attachments.append(attachment._attach)
        arrays, copied = self._check_inputs(inputs), 0
        for i, name in enumerate(self.executable.inputs):
            given = inputs[name]
            converted = not isinstance(given, np.ndarray | Memory) or not np.may_share_memory(arrays[i], given)
            if snapshot and not is_shared(arrays[i]) and not (converted and arrays[i].flags.owndata):
                with needing_memory(f"copying input '{name}'"):  # The caller may reuse its array before the run starts.
                    arrays[i], converted = arrays[i].copy(), True
            copied += arrays[i].nbytes * converted
        destinations = None if outputs is None else self._check_outputs(outputs, arrays)
        if profile is None:
            return Run(self._lane, partial(self._compute, arrays, destinations), attachments)
        marks = [called, time.monotonic_ns()]
        return Run(self._lane, partial(self._measure, arrays, destinations, profile, marks, copied), attachments)

    def _compute(
        self, arrays: list[Array], destinations: Destinations | None, marks: list[int] | None = None
    ) -> Outputs:
        try:
            results = Outputs(self.executable.run(arrays, destinations.in_place if destinations else {}, self._lane))
        except MemoryError as error:
            summary = f"graph '{self._lane.name}' ran out of memory."
            raise QnnError(ErrorCode.COMMON_ERROR_MEM_ALLOC, summary, str(error), "use smaller inputs.") from None
        if marks:
            marks.append(time.monotonic_ns())
        if destinations:
            self._lane.copied_bytes += destinations.deliver(results)
        if len(results) < self._output_count:
            results.terminated_early = True
        return results

    def _measure(
        self, arrays: list[Array], destinations: Destinations | None, profile: Profile, marks: list[int], copied: int
    ) -> Outputs:
        lane = self._lane
        lane.copied_bytes, lane.timings = copied, [] if profile.detailed else None
        try:
            marks.append(time.monotonic_ns())
            results = self._compute(arrays, destinations, marks)
            marks.append(time.monotonic_ns())
            profile._record_execute(lane.name, marks, lane.timings or (), lane.copied_bytes)
        finally:
            lane.timings = None
        return results
