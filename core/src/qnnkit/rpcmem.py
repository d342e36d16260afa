"""The Hexagon SDK's allocator of shared memory: from libcdsprpc.so where that exists, and on memfd elsewhere.

A buffer is known by its address, as in C. `Context.allocate` is the easy way to use this.
"""

import functools
import os
from typing import Any

import numpy as np

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.native.mappings import SharedMapping, create_memfd, map_descriptor

__all__ = ["RPCMEM_DEFAULT_FLAGS", "RPCMEM_HEAP_ID_SYSTEM", "rpcmem_alloc", "rpcmem_free", "rpcmem_to_fd"]

RPCMEM_HEAP_ID_SYSTEM = 25
RPCMEM_DEFAULT_FLAGS = 1

_DECLARATIONS = """
uintptr_t rpcmem_alloc(int heap_id, uint32_t flags, int size);
int rpcmem_to_fd(uintptr_t buffer);
void rpcmem_free(uintptr_t buffer);
"""

_buffers: dict[int, tuple[int, SharedMapping | None]] = {}
"""Each buffer's descriptor and, unless the library made it, its mapping."""


def rpcmem_alloc(heap_id: int, flags: int, size: int) -> int:
    """Allocate `size` bytes, and return their address."""
    try:
        if size <= 0:
            raise ValueError("the size must be positive")
        if (library := vendor_library()) is None:
            return _allocate_memfd(size)
        if not (address := int(library.rpcmem_alloc(heap_id, flags, size))):
            raise ValueError("libcdsprpc.so refused")
    except (OSError, OverflowError, ValueError) as error:
        summary = f"{size} bytes of shared memory cannot be allocated."
        raise QnnError(ErrorCode.COMMON_ERROR_MEM_ALLOC, summary, f"{error}.", "close memory not in use.") from None
    _buffers[address] = library.rpcmem_to_fd(address), None
    return address


def rpcmem_to_fd(address: int) -> int:
    """A buffer's descriptor, which stays the buffer's own."""
    if not (buffer := _buffers.get(address)):
        raise _unknown(address)
    return buffer[0]


def rpcmem_free(address: int) -> None:
    """Free a buffer. Memory that was registered from its descriptor stays readable."""
    if not (buffer := _buffers.pop(address, None)):
        raise _unknown(address)
    if buffer[1] is None:
        vendor_library().rpcmem_free(address)
    else:
        os.close(buffer[0])


@functools.cache
def vendor_library() -> Any:
    """libcdsprpc.so, or `None`."""
    import cffi

    ffi = cffi.FFI()
    ffi.cdef(_DECLARATIONS)
    try:
        return ffi.dlopen("libcdsprpc.so")
    except OSError:
        return None


def _allocate_memfd(size: int) -> int:
    fd = create_memfd(size)
    try:
        mapping = map_descriptor(fd)
    except BaseException:
        os.close(fd)
        raise
    address = int(np.frombuffer(mapping, np.uint8).ctypes.data)
    _buffers[address] = fd, mapping
    return address


def _unknown(address: int) -> QnnError:
    return QnnError(
        ErrorCode.MEM_ERROR_INVALID_HANDLE,
        f"there is no buffer at {address!r}.",
        "it was freed, or did not come from `rpcmem_alloc`.",
    )
