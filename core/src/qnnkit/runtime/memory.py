"""Memory that other processes and devices can share, and that runs use in place."""

import math
import operator
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from qnnkit import rpcmem
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.dtypes import Array, DType
from qnnkit.ir.tensor_type import TensorType, format_shape
from qnnkit.native.mappings import map_descriptor
from qnnkit.runtime.handles import Handle

if TYPE_CHECKING:
    from qnnkit.runtime.context import Context


class Memory(Handle):
    """A tensor's worth of a shared buffer. It goes wherever an array goes."""

    _stale_code = ErrorCode.MEM_ERROR_INVALID_HANDLE

    def __init__(
        self, context: "Context", fd: int, shape: Sequence[int], dtype: DType | DTypeLike, offset: int
    ) -> None:
        shape, element, size = _layout(shape, dtype)
        fd, offset = _natural(fd, "descriptor"), _natural(offset, "offset")
        if offset % element.itemsize:
            raise QnnError(
                ErrorCode.MEM_ERROR_INVALID_ARGUMENT,
                f"the offset {offset} is misaligned for {element}.",
                remedy=f"use a multiple of {element.itemsize}.",
            )
        mapping = map_descriptor(fd)
        if offset + size > len(mapping):
            raise QnnError(
                ErrorCode.MEM_ERROR_INVALID_SHAPE,
                f"descriptor {fd} is too small for {element}{format_shape(shape)} at offset {offset}.",
                f"that needs {offset + size} bytes, and it has {len(mapping)}.",
                "make the buffer larger, or the shape or offset smaller.",
            )
        self._place = (*mapping.identity, offset)
        if (earlier := context._memories.get(self._place)) and not earlier.closed:
            raise QnnError(
                ErrorCode.MEM_ERROR_ALREADY_REGISTERED,
                f"the memory of descriptor {fd} at offset {offset} is already registered with this context.",
                remedy="use the `Memory` that you have, or close it first.",
            )
        self.offset = offset
        self._context = context
        self._fd = fd
        self._array: Array | None = np.ndarray(shape, element, mapping, offset)
        self._free: weakref.finalize[[int], Memory] | None = None
        super().__init__(context)
        context._memories[self._place] = self

    @classmethod
    def _allocate(cls, context: "Context", shape: Sequence[int], dtype: DType | DTypeLike) -> "Memory":
        size = max(_layout(shape, dtype)[2], 1)
        address = rpcmem.rpcmem_alloc(rpcmem.RPCMEM_HEAP_ID_SYSTEM, rpcmem.RPCMEM_DEFAULT_FLAGS, size)
        try:
            memory = cls(context, rpcmem.rpcmem_to_fd(address), shape, dtype, 0)
        except BaseException:
            rpcmem.rpcmem_free(address)
            raise
        memory._free = weakref.finalize(memory, rpcmem.rpcmem_free, address)
        return memory

    @property
    def array(self) -> Array:
        """The memory itself, as an array. An array taken before `close` stays valid for as long as it is kept."""
        array = self._array
        self._check_open()
        assert array is not None
        return array

    @property
    def fd(self) -> int:
        """The descriptor to hand to another process. `close` closes it only if `allocate` made it."""
        self._check_open()
        return self._fd

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def _release(self) -> None:
        with self._context._lock:
            if self._context._memories.get(self._place) is self:
                del self._context._memories[self._place]
            self._array = None
            if self._free:
                self._free()


def _layout(shape: Sequence[int], dtype: DType | DTypeLike) -> tuple[tuple[int, ...], np.dtype[np.generic], int]:
    """The shape, numpy's type, and the size in bytes."""
    element = DType.of(dtype).numpy
    try:
        sizes = tuple(map(operator.index, np.atleast_1d(shape).tolist()))
        fault = TensorType(sizes, DType.of(element)).fault()
    except (TypeError, ValueError):
        fault = "a shape is a tuple of integers."
    if fault:
        raise QnnError(ErrorCode.MEM_ERROR_INVALID_SHAPE, f"memory cannot have the shape {shape!r}.", fault)
    return sizes, element, math.prod(sizes) * element.itemsize


def _natural(value: int, kind: str) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        remedy = "pass a non-negative integer."
        raise QnnError(ErrorCode.MEM_ERROR_INVALID_ARGUMENT, f"the {kind} {value!r} is not valid.", remedy=remedy)
    return int(value)
