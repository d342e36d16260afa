"""Where a call's time went, as QNN's tree of events and as a Chrome trace."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from qnnkit.base import files
from qnnkit.base.codes import ErrorCode
from qnnkit.runtime.attachments import Attachment
from qnnkit.runtime.handles import Handle
from qnnkit.runtime.scheduler import Run

Span = tuple[int, int]
"""A start and an end, in nanoseconds of `time.monotonic_ns`."""


class EventType(IntEnum):
    """QNN's event types. It leaves those from 1000 to each backend."""

    FINALIZE = 300
    EXECUTE = 400
    NODE = 404
    QUEUE_WAIT = 405
    PREPROCESS = 406
    DEVICE = 407
    POSTPROCESS = 408
    KERNEL = 1001
    COPIED_BYTES = 1002


@dataclass(frozen=True)
class ProfileEvent:
    """One measurement, and those that it is made of."""

    type: EventType
    name: str
    value: float
    """In microseconds; for `COPIED_BYTES`, in bytes."""
    start: float = 0.0
    """In microseconds from the start of the call."""
    children: tuple["ProfileEvent", ...] = ()


class Profile(Attachment):
    """The events of the latest call that it was passed to."""

    _stale_code = ErrorCode.PROFILE_ERROR_INVALID_HANDLE
    _busy_code = ErrorCode.GRAPH_ERROR_PROFILE_IN_USE

    def __init__(self, parent: Handle, detailed: bool) -> None:
        self.detailed = detailed
        """Whether it has an event for each node."""
        self.events: tuple[ProfileEvent, ...] = ()
        """The top events. They can still be read after closing."""
        super().__init__(parent)

    @property
    def nodes(self) -> dict[str, float]:
        """The microseconds spent on each of the user's nodes, in the order in which they started."""
        return {event.name: event.value for event in self._of_type(EventType.NODE)}

    @property
    def copied_bytes(self) -> int:
        """How many bytes of the caller's inputs and outputs were copied, and not used in place."""
        return sum(int(event.value) for event in self._of_type(EventType.COPIED_BYTES))

    def chrome_trace(self) -> dict[str, Any]:
        """The events in the Trace Event Format, which chrome://tracing and Perfetto open."""

        def bar(name: str, category: str, event: ProfileEvent, **details: object) -> dict[str, Any]:
            timing = {"ph": "X", "ts": event.start, "dur": event.value, "pid": 0, "tid": 0}
            return {"name": name, "cat": category, **timing, "args": details}

        bars = []
        for top in self.events:
            bars.append(bar(top.name, top.type.name.lower(), top, copied_bytes=self.copied_bytes))
            for event in top.children:
                if event.type is EventType.NODE:  # Other nodes' kernels may run between its own.
                    bars += [bar(event.name, "node", step, kernel=step.name) for step in event.children]
                elif event.type is not EventType.COPIED_BYTES:
                    bars.append(bar(event.name, "phase", event))
        return {"traceEvents": bars, "displayTimeUnit": "ms"}

    def save_chrome_trace(self, path: files.PathLike) -> None:
        """Write `chrome_trace()` to a file."""
        with files.replacing(path) as file:
            file.write(json.dumps(self.chrome_trace()).encode())

    def _of_type(self, wanted: EventType) -> Iterator[ProfileEvent]:
        return (event for top in self.events for event in top.children if event.type is wanted)

    def _attach(self, run: Run) -> None:
        super()._attach(run)
        self.events = ()

    def _record_finalize(self, graph: str, span: Span) -> None:
        self.events = (_timed(EventType.FINALIZE, graph, span, span[0]),)

    def _record_execute(
        self, graph: str, marks: Sequence[int], steps: Sequence[tuple[str, str, int, int]], copied_bytes: int
    ) -> None:
        """`marks` are the moments before, between and after the four phases."""
        origin = marks[0]
        phases = [EventType.PREPROCESS, EventType.QUEUE_WAIT, EventType.DEVICE, EventType.POSTPROCESS]
        parts = [
            _timed(phase, phase.name.lower().replace("_", " "), (marks[i], marks[i + 1]), origin)
            for i, phase in enumerate(phases)
        ]
        parts.append(ProfileEvent(EventType.COPIED_BYTES, "copied bytes", copied_bytes))
        if steps and not marks[2] <= steps[0][2] <= marks[3]:
            origin += steps[0][2] - marks[2]  # Another device's clock: its first step is set at the phase's start.
        kernels: defaultdict[str, list[ProfileEvent]] = defaultdict(list)
        for node, kernel, start, end in steps:
            kernels[node].append(_timed(EventType.KERNEL, kernel, (start, end), origin))
        parts += [
            ProfileEvent(EventType.NODE, node, sum(each.value for each in own), own[0].start, tuple(own))
            for node, own in kernels.items()
        ]
        self.events = (_timed(EventType.EXECUTE, graph, (marks[0], marks[-1]), marks[0], parts),)


def _timed(kind: EventType, name: str, span: Span, origin: int, parts: Sequence[ProfileEvent] = ()) -> ProfileEvent:
    return ProfileEvent(kind, name, (span[1] - span[0]) / 1000, (span[0] - origin) / 1000, tuple(parts))
