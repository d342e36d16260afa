"""The chip table is the core's."""

from qnnkit.chips import CHIPS, DEFAULT, find_chip

__all__ = ["CHIPS", "DEFAULT", "find_chip"]
