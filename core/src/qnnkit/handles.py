"""The lifetime that QNN's handles share: closing a parent closes its children, and a closed one refuses work."""

import weakref
from typing import ClassVar, Self

from qnnkit.codes import ErrorCode
from qnnkit.errors import QnnError


class Handle:
    """An object that is closed by `close`, by leaving a `with` block, or with its parent."""

    _stale_code: ClassVar[ErrorCode]

    def __init__(self, parent: "Handle | None" = None) -> None:
        self._closed = False
        self._children: weakref.WeakKeyDictionary[Handle, None] = weakref.WeakKeyDictionary()
        if parent:
            parent._check_open()
            parent._children[self] = None

    @property
    def closed(self) -> bool:
        """Whether this has been closed."""
        return self._closed

    def close(self) -> None:
        """Close this and everything made from it. Closing twice does no harm."""
        if not self._closed:
            self._closed = True
            for child in reversed(list(self._children)):
                child.close()
            self._release()

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _release(self) -> None:
        """Free what this object holds, after its children are closed."""

    def _check_open(self) -> None:
        if self._closed:
            kind = type(self).__name__.lower()
            raise QnnError(
                self._stale_code,
                f"this {kind} is closed.",
                "it was closed, or the object that it was made from was.",
                f"use it inside the `with` block, or create a new {kind}.",
            )
