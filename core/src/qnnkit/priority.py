"""How urgent a graph's runs are."""

from enum import IntEnum


class Priority(IntEnum):
    """QNN's `Qnn_Priority_t`."""

    LOW = 0
    NORMAL = 100
    NORMAL_HIGH = 150
    HIGH = 200
