"""Snapdragon chips, and what their NPUs accept."""

from qnnkit.targets import htp_limits
from qnnkit.targets.chips import CHIPS, DEFAULT_CHIP, Chip, find_chip, needs_float16
from qnnkit.targets.quantization import QuantizationRules

__all__ = ["CHIPS", "DEFAULT_CHIP", "Chip", "QuantizationRules", "find_chip", "htp_limits", "needs_float16"]
