"""Snapdragon chips, and what their NPUs accept."""

from qnnkit.targets import htp_limits
from qnnkit.targets.chips import DEFAULT_CHIP, Chip, find_chip

__all__ = ["DEFAULT_CHIP", "Chip", "find_chip", "htp_limits"]
