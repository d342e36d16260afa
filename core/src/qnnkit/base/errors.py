"""The exception that everything in qnnkit raises."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator

from qnnkit.base.codes import ErrorCode


class QnnError(Exception):
    """A failure with QNN's code, saying what failed, why, and what to do about it."""

    def __init__(self, code: int, summary: str, cause: str = "", remedy: str = "") -> None:
        super().__init__(code, summary, cause, remedy)
        self.code = int(code) & 0xFFFF
        """QNN's 16-bit code, which compares equal to a member of `ErrorCode`."""
        self.summary = summary
        """What failed."""
        self.cause = cause
        """Why; it may be empty."""
        self.remedy = remedy
        """What to do about it; it may be empty."""
        self.refused_nodes: dict[str, str] = {}
        """Where a model was refused for some of its nodes: the cause for each, by the node's name."""

    @property
    def name(self) -> str:
        """The code's constant in QNN's headers, such as `QNN_GRAPH_ERROR_INVALID_TENSOR`."""
        try:
            return f"QNN_{ErrorCode(self.code).name}"
        except ValueError:
            return f"QNN_ERROR_{self.code}"

    def __str__(self) -> str:
        details = [("cause: ", self.cause), ("remedy:", self.remedy)]
        return "\n".join([self.summary, *(f"  {label} {text}" for label, text in details if text)])


def usage_error(summary: str, remedy: str, cause: str = "") -> QnnError:
    """The error for a command or a function that was called wrongly."""
    return QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, summary, cause, remedy)


@contextlib.contextmanager
def needing_memory(activity: str) -> Iterator[None]:
    """Turn a `MemoryError` into a `QnnError`. This also serves as a decorator."""
    try:
        yield
    except MemoryError as error:
        remedy = "use smaller tensors, or free some memory."
        raise QnnError(ErrorCode.COMMON_ERROR_MEM_ALLOC, f"{activity} ran out of memory.", str(error), remedy) from None


def listed(names: Iterable[object], limit: int = 12) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [f"'{name}'" for name in names]
    if len(quoted) > limit:
        quoted[limit:] = [f"and {len(quoted) - limit} more"]
    return ", ".join(quoted) or "none"


def suggest(typed: object, known: Iterable[str], plural: str) -> str:
    """A remedy for a misspelt name: the nearest known name, or else the whole list."""
    names = list(known)
    wanted = str(typed).lower()
    nearest = [name for name in names if name != typed and wanted in (name.lower(), name.lower().rpartition("::")[2])]
    nearest = nearest or difflib.get_close_matches(str(typed), names, n=1)
    nearest = nearest or [name for name in names if wanted in name.lower()]
    return f"did you mean '{nearest[0]}'?" if nearest else f"the {plural} are: {listed(names)}."
