"""What signals and profiles share: each serves one run at a time."""

from typing import ClassVar

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.runtime.handles import Handle
from qnnkit.runtime.scheduler import Run


class Attachment(Handle):
    """A handle that is passed to a run. It is free again when that run ends."""

    _busy_code: ClassVar[ErrorCode]
    _run: Run | None = None

    @property
    def in_use(self) -> bool:
        """Whether a run that was given this is still waiting or under way."""
        return self._run is not None and not self._run.ended

    @classmethod
    def _check_passed(cls, given: object) -> None:
        kind = cls.__name__.lower()
        if not isinstance(given, cls):
            remedy = f"pass what `backend.create_{kind}` returned."
            raise QnnError(ErrorCode.GRAPH_ERROR_INVALID_ARGUMENT, f"{given!r} is not a {kind}.", remedy=remedy)

    def _check_free(self) -> None:
        self._check_open()
        if self.in_use:
            kind = type(self).__name__.lower()
            raise QnnError(
                self._busy_code,
                f"this {kind} is in use.",
                "a run that was given it has not finished.",
                f"give each run in flight its own {kind}.",
            )

    def _attach(self, run: Run) -> None:
        self._check_free()
        self._run = run
