"""Makes and maps shared buffers. A mapping lasts as long as any array on it, so none points at unmapped memory."""

import ctypes
import fcntl
import mmap
import os
import stat
import weakref

import numpy as np

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError

# Linux's numbers. A Python that was built against an old C library, as conda's is, has neither them nor memfd_create.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK = 1033, 2
_libc = ctypes.CDLL(None, use_errno=True)


class SharedMapping(mmap.mmap):
    """A whole buffer, mapped for sharing."""

    identity: tuple[int, ...]
    """The same for every descriptor of one buffer, where the system can tell."""
    descriptor: int
    """Its own, for handing the buffer to another process."""


_mappings: "weakref.WeakValueDictionary[tuple[object, ...], SharedMapping]" = weakref.WeakValueDictionary()


def create_memfd(size: int) -> int:
    """The descriptor of a new buffer. It can grow, but no other process can take mapped pages away."""
    if (fd := int(_libc.memfd_create(b"qnnkit", _MFD_CLOEXEC | _MFD_ALLOW_SEALING))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        os.ftruncate(fd, size)
        fcntl.fcntl(fd, _F_ADD_SEALS, _F_SEAL_SHRINK)
    except BaseException:
        os.close(fd)
        raise
    return fd


def map_descriptor(fd: int) -> SharedMapping:
    """Map all of a descriptor. A buffer is mapped once, so that addresses show where two regions overlap."""
    try:
        status = os.fstat(fd)
        is_file = stat.S_ISREG(status.st_mode)
        size = status.st_size if is_file else status.st_size or os.lseek(fd, 0, os.SEEK_END)
        read_only = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        # Older kernels give every ION and DMA buffer the same inode.
        identity = (status.st_dev, status.st_ino) if is_file else (fd,)
        if size == 0:
            remedy = "give it a size first, as `os.ftruncate` does."
            raise QnnError(ErrorCode.MEM_ERROR_INVALID_SHAPE, f"descriptor {fd} is empty.", remedy=remedy)
        if (mapping := _mappings.get((identity, size, read_only))) is None:
            mapping = SharedMapping(fd, size, access=mmap.ACCESS_READ if read_only else mmap.ACCESS_WRITE)
            mapping.identity, mapping.descriptor = identity, os.dup(fd)
            weakref.finalize(mapping, os.close, mapping.descriptor)
            if is_file:
                _mappings[identity, size, read_only] = mapping
    except (OSError, OverflowError, ValueError) as error:
        raise QnnError(
            ErrorCode.MEM_ERROR_MAPPING,
            f"descriptor {fd} cannot be mapped.",
            f"{(getattr(error, 'strerror', None) or str(error)).lower()}.",
            "pass an open descriptor of a memfd, a DMA-BUF, an ION buffer or a file.",
        ) from None
    return mapping


def is_shared(array: object) -> bool:
    """Whether an array lies in such a mapping."""
    return mapping_of(array) is not None


def mapping_of(array: object) -> SharedMapping | None:
    """The mapping that an array lies in, if any."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return array if isinstance(array, SharedMapping) else None
