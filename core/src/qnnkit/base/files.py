"""Reading and writing users' files: clear errors, and never half a file."""

import contextlib
import mmap
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from qnnkit.base import overwrites
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, needing_memory

__all__ = ["PathLike", "contents", "existing_file", "map_file", "replacing", "require_new_file"]
PathLike = overwrites.PathLike
_COPIED_AT_ONCE = 4 << 20


def existing_file(path: PathLike) -> Path:
    """A path, after checking that it names a file that can be read."""
    file = _expanded(path)
    try:
        if not stat.S_ISFIFO(file.stat().st_mode):  # Opening and closing a pipe would cut off its writer.
            file.open("rb").close()
    except (OSError, ValueError) as error:
        raise _unusable(
            "read", path, error, "check the path; a relative one starts at the working directory."
        ) from None
    overwrites.will_read(file)
    return file


def map_file(path: PathLike) -> memoryview:
    """A file's bytes, read as they are touched. They change with the file, so copy what is to be kept."""
    if not (found := existing_file(path)).is_file():
        raise _unusable("read", path, OSError("it is a pipe or a device"), "copy its bytes to a file, and name that.")
    with found.open("rb") as file:
        if os.fstat(file.fileno()).st_size == 0:
            return memoryview(b"")
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def contents(source: PathLike | bytes | memoryview, *, in_place: bool = False) -> memoryview:
    """The bytes of a buffer, or of the file that a path names. Unless they are `in_place`, nothing can change them."""
    try:
        data = memoryview(source)  # type: ignore[arg-type]
        mapping = None
    except TypeError:
        data = map_file(source)  # type: ignore[arg-type]
        mapping = data.obj
    if in_place or isinstance(data.obj, bytes):
        return data
    with needing_memory("reading a file"):
        room = np.empty(data.nbytes + mmap.PAGESIZE, np.uint8)
        copy = room[-room.ctypes.data % mmap.PAGESIZE :][: data.nbytes]  # Aligned as a mapping is.
        original = np.frombuffer(data if data.c_contiguous else data.tobytes(), np.uint8)
        for start in range(0, data.nbytes, _COPIED_AT_ONCE):
            copy[start : start + _COPIED_AT_ONCE] = original[start : start + _COPIED_AT_ONCE]
            if isinstance(mapping, mmap.mmap):  # Or the file would be in the process's memory twice.
                mapping.madvise(mmap.MADV_DONTNEED, start, _COPIED_AT_ONCE)
    return copy.data.toreadonly()


def cache_folder(name: str) -> Path:
    """Where files of one kind, which can be made again, are kept. The folder may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "qnnkit" / name


def require_new_file(path: PathLike) -> None:
    """Refuse, before the work, a file that cannot be written or that is an input or another output."""
    overwrites.will_write(path)
    target = Path(os.path.realpath(_expanded(path)))
    if target.is_dir() or not target.parent.is_dir():
        cause = "it is a folder." if target.is_dir() else "its folder does not exist."
        raise QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, f"cannot write '{path}'.", cause, "name another file.")


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only once it is whole. A pipe or a device is written directly."""
    target = _expanded(path)
    overwrites.require_not_input(path)
    try:
        with target.open("wb") if target.exists() and not target.is_file() else _drafting(target) as file:
            yield file
    except OSError as error:
        raise _unusable("write", path, error, "check that the folder exists, is writable and has room.") from None
    overwrites.note_written(path)


@contextlib.contextmanager
def _drafting(path: Path) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))
    draft = target.parent / f".qnnkit-{secrets.token_hex(6)}.tmp"
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(OSError):  # A private file stays private.
                shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _expanded(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        summary = f"this {type(path).__name__} is not a path."
        raise QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, summary, remedy="pass a string or a `Path`.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 - `Path.expanduser` raises on a name such as "~draft".


def _unusable(verb: str, path: PathLike, error: Exception, remedy: str) -> QnnError:
    reason = getattr(error, "strerror", None) or str(error)
    return QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, f"cannot {verb} '{path}'.", f"{reason.lower()}.", remedy)
