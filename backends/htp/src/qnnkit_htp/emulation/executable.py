"""Runs a plan on an emulated device, with its tensors in shared memory."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qnnkit import Array, Description, QnnError
from qnnkit.extend import RunControl
from qnnkit.native import mapping_of
from qnnkit_htp.emulation.link import C, Place, wire
from qnnkit_htp.emulation.service import Block, Caller, Service
from qnnkit_htp.execution.executable import PlanExecutable
from qnnkit_htp.execution.failures import failure
from qnnkit_htp.native import lib
from qnnkit_htp.plan.plan import Plan

_TIME_SLICE_NS = 20_000_000  # Between slices, other graphs get the emulator and signals are heeded.


class EmulatedExecutable(PlanExecutable):
    """One graph of a service. Registered memory is used in place; other arrays are copied in and out."""

    def __init__(self, plan: Plan, description: Description | None, service: Service, number: int) -> None:
        super().__init__(plan, description)
        self.caller = Caller(service)
        self._link, self._number = service.link, number
        size_count = sum(each.rank for each in plan.inputs.values())
        self._tables = Block(
            self._link, [8 * size_count, wire.sizeof("qk_result") * len(plan.outputs), 16 * len(plan.steps)]
        )
        self._bound: list[tuple[int, ...]] | None = None

    def run(
        self, inputs: Sequence[Array], outputs: Mapping[str, Array], control: RunControl | None
    ) -> dict[str, Array]:
        if self._bound != [array.shape for array in inputs]:
            self._bind(inputs)
        given = [*inputs, *map(outputs.get, self.outputs)]
        with contextlib.ExitStack() as mapped:
            shared = [None if array is None else self._share(array, mapped) for array in given]
            for array, place, staging in zip(inputs, shared, self._staging.arrays, strict=False):
                if not place:
                    staging[:] = array.reshape(-1).view(np.uint8)
            self._run([place or own for place, own in zip(shared, self._staging.places, strict=True)], control)
        copied = sum(array.nbytes for array, place in zip(inputs, shared, strict=False) if not place)
        results = {}
        for number, ((name, declared), result) in enumerate(
            zip(self.outputs.items(), self._results(), strict=True), len(inputs)
        ):
            if result.produced and shared[number]:
                results[name] = outputs[name]
            elif result.produced:
                staged = self._staging.arrays[number][: result.bytes].view(declared.dtype.numpy)
                shape = tuple(result.shape[0 : declared.rank])
                results[name] = outputs[name] if name in outputs else np.empty(shape, staged.dtype)
                results[name][...] = staged.reshape(shape)
                copied += result.bytes
        if control:
            control.copied_bytes += copied
        return results

    def close(self) -> None:
        for held in ("caller", "_tables", "_staging"):
            vars(self).pop(held, None)

    def _bind(self, inputs: Sequence[Array]) -> None:
        self._bound = None
        self._tables.arrays[0].view(np.uint64)[:] = [size for array in inputs for size in array.shape]
        self._call(C.QK_BIND, self._tables.places[:1], self._tables.places[1:2])
        self._staging = Block(self._link, [*(x.nbytes for x in inputs), *(each.bytes for each in self._results())])
        self._bound = [array.shape for array in inputs]

    def _results(self) -> Any:
        return wire.from_buffer("qk_result[]", self._tables.arrays[1])

    def _share(self, array: Array, mapped: contextlib.ExitStack) -> Place | None:
        if (mapping := mapping_of(array)) is None or not array.flags.writeable:
            return None
        try:
            region = self._link.map(mapping.descriptor, len(mapping))
        except QnnError:  # A large buffer may not fit a 32-bit device, where this part of it does.
            return None
        mapped.callback(self._link.release, C.QK_LINK_UNMAP, region)
        return Place(region, array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data, array.nbytes)

    def _run(self, tensors: list[Place], control: RunControl | None) -> None:
        (sizes, results, timings), clock = self._tables.places, self._tables.arrays[2].view(np.uint64).reshape(-1, 2)
        recorded = control.timings if control else None
        ins = [sizes, *tensors[: len(self.inputs)]]
        outs = [results, timings._replace(size=0) if recorded is None else timings, *tensors[len(self.inputs) :]]
        clock[:] = 0
        try:
            operation = C.QK_RUN
            while True:
                if control and control.attention[0]:
                    control.checkpoint()
                if self._call(operation, ins, outs) != lib.QK_PAUSED:
                    return
                operation = C.QK_RESUME
        finally:
            if recorded is not None:
                recorded += self._timings(clock)

    def _call(self, operation: int, ins: Sequence[Place], outs: Sequence[Place]) -> int:
        reply = self.caller.call(operation, ins, outs, graph=self._number, time_limit_ns=_TIME_SLICE_NS)
        if reply.status not in (lib.QK_OK, lib.QK_NOT_PRODUCED, lib.QK_PAUSED):
            raise failure(self.plan, reply.status, reply.position)
        return int(reply.status)
