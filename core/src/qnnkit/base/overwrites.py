"""The one place that decides whether a file may be written: no output is an input, or another output.

`qnnkit.base.files` reports what it reads and writes, and the command line guards every command. So a command needs only
to call `will_write` for its outputs, which makes a clash show before the work and not after it.
"""

import contextlib
import os
import stat
from collections.abc import Hashable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError

__all__ = ["guarding", "will_read", "will_write"]
PathLike = str | os.PathLike[str]
FileNames = dict[Hashable, str]
"""What some files were called, by each of their `_identities`."""


@dataclass
class _Job:
    inputs: FileNames = field(default_factory=dict)
    outputs: FileNames = field(default_factory=dict)
    written: set[Hashable] = field(default_factory=set)


_jobs: ContextVar[tuple[_Job, ...]] = ContextVar("jobs", default=())


@contextlib.contextmanager
def guarding(inputs: Mapping[Hashable, str] | None = None) -> Iterator[FileNames]:
    """Guard one job in this thread, as a block or a decorator. It gives the job's inputs, for a later job to keep."""
    job = _Job(dict(inputs or {}))
    token = _jobs.set((*_jobs.get(), job))
    try:
        yield job.inputs
    finally:
        _jobs.reset(token)


def will_read(*paths: PathLike) -> None:
    """Declare inputs that are read later, elsewhere or not through `qnnkit.base.files`."""
    for job in _jobs.get():
        for path in paths:
            identities = _identities(path)
            if job.written.isdisjoint(identities):  # A job may read back what it has written.
                if output := _name_among(identities, job.outputs):
                    raise _replaces_input(output, path)
                job.inputs |= dict.fromkeys(identities, os.fspath(path))


def will_write(*paths: PathLike | None) -> None:
    """Declare outputs, leaving out any that is `None`. Each is refused now, or once it turns out to be an input."""
    for path in filter(None, paths):
        require_not_input(path)
        identities = _identities(path)
        for job in _jobs.get():
            if other := _name_among(identities, job.outputs):
                raise _refusal(path, f"it is the same file as another output, '{other}'.")
            job.outputs |= dict.fromkeys(identities, os.fspath(path))


def require_not_input(path: PathLike) -> None:
    """Refuse to replace or remove a file that a guarded job has read."""
    if os.path.exists(os.path.expanduser(path)):  # noqa: PTH110, PTH111 - `Path`'s methods raise on odd names.
        for job in _jobs.get():
            if source := _name_among(_identities(path), job.inputs):
                raise _replaces_input(path, source)


def note_written(path: PathLike) -> None:
    """Record that an output is in place."""
    for job in _jobs.get():
        job.written.update(_identities(path))


def _identities(path: PathLike) -> list[Hashable]:
    """A file's real path and, for its hard links, its inode. A pipe or a device has none, as it keeps nothing."""
    real = Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111
    try:
        status = real.stat()
    except OSError:
        return [real]
    inode = (status.st_dev, status.st_ino, status.st_mtime_ns)  # A deleted file's number is soon given to another.
    return [real, inode] if stat.S_ISREG(status.st_mode) else []


def _name_among(identities: list[Hashable], names: FileNames) -> str | None:
    return next((names[identity] for identity in identities if identity in names), None)


def _replaces_input(output: PathLike, source: PathLike) -> QnnError:
    return _refusal(output, f"it would replace '{source}', which is read as the model or as another input.")


def _refusal(output: PathLike, cause: str) -> QnnError:
    remedy = "choose another place to write."
    return QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, f"cannot write '{output}'.", cause, remedy)
