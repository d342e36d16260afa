"""A finalized graph inside a foreign library."""

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qnnkit import sizes
from qnnkit.abi import structs
from qnnkit.abi.client.session import Session
from qnnkit.abi.declarations import C, CData, ffi, new, text
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.binding import bind_sizes
from qnnkit.ir.dtypes import Array
from qnnkit.ir.tensor_type import TensorType
from qnnkit.passes.description import Description
from qnnkit.plugin.driver import Executable, RunControl
from qnnkit.sizes import Guard

InputCheck = Callable[[Mapping[str, Array]], None]
"""Raises a `QnnError` for inputs that must not reach the library."""


class End(NamedTuple):
    """An input or output, as the library knows it."""

    id: int
    name: str
    type: TensorType


class Ends(NamedTuple):
    """A graph's inputs and outputs, by the user's names."""

    inputs: dict[str, End]
    outputs: dict[str, End]


class RemoteGraph(Executable):
    """Libraries may write past a buffer of the wrong type or size. The core has checked the caller's arrays against
    `inputs` and `outputs`; those allocated here follow what the library itself was told.
    """

    def __init__(
        self,
        session: Session,
        handle: CData,
        inputs: Mapping[str, TensorType],
        outputs: Mapping[str, TensorType],
        ends: Ends,
        description: Description,
        guards: Sequence[Guard] = (),
        check: InputCheck | None = None,
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        self._session = session
        self._handle = handle
        self._ends = ends
        self._description = description
        self._guards = guards
        self._check = check
        self._keep: structs.Keep = []
        self._input_structs = self._structs(ends.inputs, C.QNN_TENSOR_TYPE_APP_WRITE)
        self._output_structs = self._structs(ends.outputs, C.QNN_TENSOR_TYPE_APP_READ)
        self._largest = {name: structs.largest_shape(end.type) for name, end in ends.outputs.items()}
        for name, shape in self._largest.items():
            if fault := ends.outputs[name].type.with_shape(shape).fault():
                raise QnnError(
                    ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE,
                    f"output '{name}' has no useful maximum, and a run through a library needs room for that.",
                    fault,
                    "give the inputs fixed or smaller sizes.",
                )
        self._dynamic = {name for side in ends for name, end in side.items() if any(end.type.dynamic)}

    def run(
        self, inputs: Sequence[Array], outputs: Mapping[str, Array], control: RunControl | None
    ) -> dict[str, Array]:
        self._check_guards(inputs)
        given = dict(zip(self.inputs, inputs, strict=True))
        if self._check:
            self._check(given)
        held = []
        for index, name in enumerate(self._ends.inputs):
            held.append(self._bind(self._input_structs[index], name, given[name]))
        buffers = {}
        for index, (name, end) in enumerate(self._ends.outputs.items()):
            in_place = name in outputs and name not in self._dynamic
            buffers[name] = outputs[name] if in_place else np.zeros(self._largest[name], end.type.dtype.numpy)
            held.append(self._bind(self._output_structs[index], name, buffers[name]))
        if control and control.attention[0]:
            control.checkpoint()
        complete = self._execute(control.timings if control else None)
        results = {}
        for index, (name, buffer) in enumerate(buffers.items()):
            tensor = self._output_structs[index].v2
            if complete or tensor.isProduced:
                shape = tuple(tensor.dimensions[0 : tensor.rank]) if name in self._dynamic else self.outputs[name].shape
                results[name] = (
                    buffer if buffer.shape == shape else buffer.reshape(-1)[: math.prod(shape)].reshape(shape)
                )
        return results

    def describe(self) -> Description:
        return self._description

    def _structs(self, ends: Mapping[str, End], role: int) -> CData:
        tensors = [new("Qnn_Tensor_t") for _ in ends]
        for struct, end in zip(tensors, ends.values(), strict=True):
            structs.write_tensor(struct, end.name, role, end.type, self._keep)
            struct.v1.id = end.id
            if role == C.QNN_TENSOR_TYPE_APP_READ:
                structs.upgrade(struct)  # For isProduced.
        return structs.side_by_side("Qnn_Tensor_t", tensors)

    def _bind(self, struct: CData, name: str, array: Array) -> CData:
        if name in self._dynamic:
            struct.v1.dimensions[0 : array.ndim] = array.shape
        return structs.point_at(struct, array)

    def _check_guards(self, inputs: Sequence[Array]) -> None:
        known = bind_sizes(self.inputs, (array.shape for array in inputs)) if self._guards else {}
        sizes.check_guards(self._guards, known)

    def _execute(self, timings: list[tuple[str, str, int, int]] | None) -> bool:
        """Whether the run went to its end."""
        session, profile = self._session, None
        if timings is not None:
            profile = session.create("profile", session.backend, C.QNN_PROFILE_LEVEL_DETAILED)
        tensors = self._input_structs, len(self._ends.inputs), self._output_structs, len(self._ends.outputs)
        start = time.monotonic_ns()
        try:
            session.run(self._handle, *tensors, profile, None)
        except QnnError as error:
            if error.code != ErrorCode.GRAPH_ERROR_EARLY_TERMINATION:
                raise
            return False
        else:
            return True
        finally:
            if timings is not None:
                timings += self._node_timings(profile, start, time.monotonic_ns())
                session.free(profile)

    def _node_timings(self, profile: CData, start: int, end: int) -> Iterator[tuple[str, str, int, int]]:
        """The nodes one after another. Where the library counts cycles, each has that share of the run's time."""
        events = [each for each in self._events("profileGetEvents", profile) if each[0] == C.QNN_PROFILE_EVENTTYPE_NODE]
        cycles = sum(value for _, unit, value, _ in events if unit == C.QNN_PROFILE_EVENTUNIT_CYCLES)
        nanoseconds = {
            C.QNN_PROFILE_EVENTUNIT_MICROSEC: 1000,
            C.QNN_PROFILE_EVENTUNIT_CYCLES: (end - start) / (cycles or 1),
        }
        nodes = {node.name: node for node in self._description.nodes}
        for _, unit, value, label in events:
            if unit in nanoseconds:
                name = re.sub(r"(#\d+)?[: ]OpId_\d+ \(\w+\)$", "", label)  # The HTP's additions to a node's name.
                node = nodes.get(name)
                duration = int(value * nanoseconds[unit])
                yield node.source if node else name, node.type if node else "", start, start + duration
                start += duration

    def _events(self, slot: str, parent: CData) -> Iterator[tuple[int, int, int, str]]:
        ids, count, data = ffi.new("const uint64_t **"), ffi.new("uint32_t *"), new("QnnProfile_EventData_t")
        self._session.call(slot, parent, ids, count)
        for event in ffi.unpack(ids[0], count[0]) if count[0] else ():
            if not self._session.provider.profileGetEventData(event, data):  # Some events hold no number.
                yield data.type, data.unit, data.value, text(data.identifier)
            yield from self._events("profileGetSubEvents", event)
