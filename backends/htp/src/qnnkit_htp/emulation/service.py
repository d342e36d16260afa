"""A context binary that is loaded on an emulated device, and the shared memory through which it is called."""

import itertools
import mmap
import os
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qnnkit import Array, CFunction, ErrorCode, QnnError
from qnnkit.native import create_memfd
from qnnkit_htp.emulation.link import C, Link, Place, wire
from qnnkit_htp.execution.machine import ISA_VARIABLE, usable_cores
from qnnkit_htp.native import lib
from qnnkit_htp.plan.plan import Plan

_ALIGNMENT = 128
_LOAD_FAILURES = {
    lib.QK_NO_MEMORY: ErrorCode.COMMON_ERROR_MEM_ALLOC,
    lib.QK_NO_KERNEL: ErrorCode.BACKEND_ERROR_OP_PACKAGE_NOT_FOUND,
    lib.QK_NEWER: ErrorCode.CONTEXT_ERROR_BINARY_VERSION,
}


class Block:
    """Buffers of given sizes in memory that both processes map: `arrays` here, and `places` there."""

    def __init__(self, link: Link, sizes: Sequence[int]) -> None:
        *offsets, total = itertools.accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
        total += _ALIGNMENT
        descriptor = create_memfd(total)
        try:
            region = link.map(descriptor, total)
            weakref.finalize(self, link.release, C.QK_LINK_UNMAP, region)
            memory = np.frombuffer(mmap.mmap(descriptor, total), np.uint8)
        finally:
            os.close(descriptor)
        self.places = [Place(region, *each) for each in zip(offsets, sizes, strict=True)]
        self.arrays: list[Array] = [memory[place.offset :][: place.size] for place in self.places]


class Caller:
    """A request and its reply. Each thread that calls a service needs its own."""

    def __init__(self, service: "Service") -> None:
        self.service = service
        self.instruction_packets = 0
        """What the emulated Hexagon has counted in these calls."""
        self._block = Block(service.link, [wire.sizeof("qk_request"), wire.sizeof("qk_reply")])

    def call(self, operation: int, ins: Sequence[Place] = (), outs: Sequence[Place] = (), **fields: int) -> Any:
        """Give the `qk_reply`."""
        (request, reply), (request_place, reply_place) = self._block.arrays, self._block.places
        request.data[:] = wire.buffer(wire.new("qk_request *", {"operation": operation, **fields}))[:]
        answer = self.service.link.call(self.service.handle, [request_place, *ins], [reply_place, *outs])
        self.instruction_packets += answer.instruction_packets
        copy = wire.new("qk_reply *")
        wire.buffer(copy)[:] = reply.data
        copy.status = answer.status
        return copy


class Service:
    """The graphs of one binary. It is closed when the last of them lets go of it."""

    def __init__(
        self, link: Link, binary: Sequence[bytes | memoryview], plans: Iterable[Plan], threads: int | None
    ) -> None:
        self.link = link
        libraries = self._libraries(plans)
        self.handle = link.open_service()
        weakref.finalize(self, link.release, C.QK_LINK_CLOSE, self.handle)
        for package, library in libraries:
            self._send(C.QK_ADD_PACKAGE, [[package.encode(), b"\0"], [os.fsencode(library), b"\0"]])
        portable = os.environ.get(ISA_VARIABLE) == "portable"
        self._send(C.QK_LOAD, [binary], threads=min(threads or usable_cores(), 1 << 16), portable=portable)

    def _libraries(self, plans: Iterable[Plan]) -> dict[tuple[str, Path], None]:
        kernels = (kernel for plan in plans for kernel in plan.kernels if not isinstance(kernel, str))
        return dict.fromkeys(
            (kernel.package, self.link.emulator.library_of(kernel.function))
            for kernel in kernels
            if isinstance(kernel.function, CFunction)
        )

    def _send(self, operation: int, buffers: Sequence[Sequence[bytes | memoryview]], **fields: int) -> None:
        block = Block(self.link, [sum(memoryview(piece).nbytes for piece in pieces) for pieces in buffers])
        for array, pieces in zip(block.arrays, buffers, strict=True):
            np.concatenate([np.frombuffer(piece, np.uint8) for piece in pieces], out=array)
        reply = Caller(self).call(operation, block.places, (), **fields)
        if reply.status:
            raise QnnError(
                _LOAD_FAILURES.get(reply.status, ErrorCode.CONTEXT_ERROR_CREATE_FROM_BINARY),
                f"this graph cannot be loaded on '{self.link.emulator.device}'.",
                f"{wire.string(reply.message).decode(errors='replace')}.",
                "check that its op packages' libraries were built for this device, and that it fits in its memory.",
            )
