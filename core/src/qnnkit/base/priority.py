"""How urgent a graph's runs are."""

from enum import IntEnum

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed


class Priority(IntEnum):
    """QNN's `Qnn_Priority_t`."""

    LOW = 0
    NORMAL = 100
    NORMAL_HIGH = 150
    HIGH = 200


def as_priority(value: Priority | int | str, code: ErrorCode) -> Priority:
    """A priority given as itself, as its number or by its name."""
    try:
        return Priority[value.strip().upper()] if isinstance(value, str) else Priority(value)
    except (KeyError, ValueError):
        remedy = f"use one of {listed(f'Priority.{each.name}' for each in Priority)}."
        raise QnnError(code, f"{value!r} is not a priority.", remedy=remedy) from None
