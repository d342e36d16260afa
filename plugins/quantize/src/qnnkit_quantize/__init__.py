"""Quantizes a float ONNX model for a chip: `qnnkit quantize`."""

import importlib
from typing import TYPE_CHECKING

from qnnkit import hookimpl
from qnnkit.extend import Command
from qnnkit_quantize.command import COMMAND

if TYPE_CHECKING:
    from qnnkit_quantize.quantizing import quantize
    from qnnkit_quantize.report import Report
else:

    def __getattr__(name: str) -> object:
        """Every command loads this module, and these need onnx."""
        if name not in __all__:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return getattr(importlib.import_module(f"{__name__}.quantizing"), name)


__all__ = ["Report", "quantize"]


@hookimpl
def qnnkit_commands() -> list[Command]:
    """Offer `qnnkit quantize`."""
    return [COMMAND]
