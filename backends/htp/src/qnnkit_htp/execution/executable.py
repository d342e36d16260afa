"""Runs a plan on this process's runtime: normally one call into C, without the GIL."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from qnnkit import Array, Description, NodeInfo, QnnError
from qnnkit.extend import Executable, RunControl
from qnnkit_htp.execution.failures import failure
from qnnkit_htp.execution.machine import Machine
from qnnkit_htp.execution.output_pool import OutputPool
from qnnkit_htp.ir.numpy_steps import NumpyStep
from qnnkit_htp.native import ffi, lib
from qnnkit_htp.plan.plan import Plan

_TIME_SLICE_NS = 100_000_000  # Python sees Ctrl-C only when C returns.

_address_of = ffi.from_buffer
_BYTES = ffi.typeof("char[]")


class PlanExecutable(Executable):
    """A plan, wherever it runs. One that came from a file has no description beyond its steps."""

    def __init__(self, plan: Plan, description: Description | None) -> None:
        self.plan = plan
        self.inputs, self.outputs = plan.inputs, plan.outputs
        self._description = description

    def describe(self) -> Description:
        if self._description:
            return self._description
        steps = tuple(NodeInfo(node, kernel, kernel, node) for node, kernel in self.plan.steps)
        return Description(steps, steps)

    def _timings(self, clock: Array) -> list[tuple[str, str, int, int]]:
        """The steps that ran, from the runtime's starts and ends."""
        return [(*step, start, end) for step, (start, end) in zip(self.plan.steps, clock.tolist(), strict=True) if end]


class HostExecutable(PlanExecutable):
    """A plan opened in this process's runtime."""

    def __init__(self, plan: Plan, description: Description | None, machine: Machine) -> None:
        super().__init__(plan, description)
        self._machine = machine  # It owns the threads, and the packages' libraries.
        self._graph = _open(plan, machine)
        functions = (kernel.function for kernel in plan.kernels if not isinstance(kernel, str))
        self._numpy_steps = {each.ticket: each for each in functions if isinstance(each, NumpyStep)}
        self._buffers = ffi.new("void *[]", len(plan.inputs) + len(plan.outputs))
        self._options = ffi.new("qk_run_options *", {"time_slice_ns": _TIME_SLICE_NS})
        self._control: RunControl | None = None
        self._dynamic = any(any(each.dynamic) for each in (*plan.inputs.values(), *plan.outputs.values()))
        self._bound: list[tuple[int, ...]] | None = None
        self._results: list[tuple[str, tuple[int, ...], Callable[[], Array]]] = []

    def run(
        self, inputs: Sequence[Array], outputs: Mapping[str, Array], control: RunControl | None
    ) -> dict[str, Array]:
        if self._bound is None or (self._dynamic and self._bound != [array.shape for array in inputs]):
            self._bind([array.shape for array in inputs])
        if control is not self._control:
            self._control = control
            self._options.attention = _address_of("int32_t[]", control.attention) if control else ffi.NULL
        buffers, number, results = self._buffers, 0, {}
        for array in inputs:
            buffers[number] = _address_of(_BYTES, array)
            number += 1
        for name, shape, allocate in self._results:
            # The core's idea of a shape may come from a damaged file; the runtime's is what will be written.
            in_place = outputs and name in outputs and outputs[name].shape == shape
            array = results[name] = outputs[name] if in_place else allocate()
            buffers[number] = _address_of(_BYTES, array)
            number += 1
        if control and control.timings is not None:
            status = self._run_timed(control.timings)
        elif status := lib.qk_graph_run(self._graph, buffers, self._options):
            status = self._continue(status)
        return self._as_produced(results) if status or self._dynamic else results

    def close(self) -> None:
        ffi.release(self._graph)
        self._results = []

    def _bind(self, shapes: list[tuple[int, ...]]) -> None:
        self._bound = None
        sizes = [size for shape in shapes for size in shape]
        if status := lib.qk_graph_bind(self._graph, sizes, len(sizes)):
            raise self._failure(status)
        self._results = []
        for number, (name, declared) in enumerate(self.outputs.items()):
            shape, dtype = self._output_shape(number), declared.dtype.numpy
            # Only a plan that was made here is known to write the whole of each output.
            allocate = partial(np.empty, shape, dtype) if self._description else OutputPool(shape, dtype).take
            self._results.append((name, shape, allocate))
        self._bound = shapes

    def _output_shape(self, number: int) -> tuple[int, ...]:
        tensor = lib.qk_graph_output(self._graph, number)
        return tuple(tensor.shape[0 : tensor.rank])

    def _continue(self, status: int) -> int:
        """See a run through its pauses, and through the steps that Python computes."""
        while status in (lib.QK_PAUSED, lib.QK_HOST_STEP):
            result = lib.QK_OK
            if status == lib.QK_HOST_STEP:
                result = self._compute_step()
            elif self._control and self._control.attention[0]:
                self._control.checkpoint()
            status = lib.qk_graph_resume(self._graph, result, self._options)
        if status not in (lib.QK_OK, lib.QK_NOT_PRODUCED):
            raise self._failure(status)
        return status

    def _compute_step(self) -> int:
        call, start = lib.qk_graph_host_call(self._graph), time.monotonic_ns()
        result = self._numpy_steps[call.ints[0]].answer(call)
        if self._options.timings:
            slot = 2 * lib.qk_graph_position(self._graph)
            self._options.timings[slot : slot + 2] = start, time.monotonic_ns()
        return result

    def _run_timed(self, timings: list[tuple[str, str, int, int]]) -> int:
        clock = np.zeros((len(self.plan.steps), 2), np.uint64)
        self._options.timings = _address_of("uint64_t[]", clock)
        try:
            return self._continue(lib.qk_graph_run(self._graph, self._buffers, self._options))
        finally:
            self._options.timings = ffi.NULL
            timings += self._timings(clock)

    def _as_produced(self, results: dict[str, Array]) -> dict[str, Array]:
        """Leave out what an early end kept from being computed, and cut the rest to the sizes found in the data."""
        produced = {}
        for number, (name, array) in enumerate(results.items()):
            if lib.qk_graph_produced(self._graph, number):
                shape, count = self._output_shape(number), lib.qk_graph_output(self._graph, number).count
                produced[name] = array if shape == array.shape else array.reshape(-1)[:count].reshape(shape).copy()
        return produced

    def _failure(self, status: int) -> QnnError:
        return failure(self.plan, status, lib.qk_graph_position(self._graph))


def _open(plan: Plan, machine: Machine) -> Any:
    constants = ffi.new("qk_bytes[]", [(_address_of(array), array.nbytes) for array in plan.constants])
    kernels = ffi.new("qk_kernel *[]", [machine.kernel(kernel) for kernel in plan.kernels])
    words = _address_of("int64_t[]", plan.words)
    source = ffi.new("qk_plan_source *", (words, len(words), constants, len(constants), kernels, len(kernels)))
    graph = ffi.new("qk_graph **")
    if status := lib.qk_graph_open(source, machine.pool, machine.isa_index, graph):
        raise failure(plan, status, 0)
    return ffi.gc(graph[0], lib.qk_graph_close)
