"""Finds, explains and repairs what float16 does to an ONNX model: `qnnkit check`."""

import importlib
from typing import TYPE_CHECKING

from qnnkit import hookimpl
from qnnkit.extend import Command
from qnnkit_accuracy.command import COMMAND

if TYPE_CHECKING:
    from qnnkit_accuracy.checking import check
    from qnnkit_accuracy.diagnose.findings import Finding
    from qnnkit_accuracy.measure.costs import Cost
    from qnnkit_accuracy.report.report import Layer, Repair, Report
else:

    def __getattr__(name: str) -> object:
        """Every command loads this module, and these need onnx."""
        if name not in __all__:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        module = {"check": "checking", "Cost": "measure.costs", "Finding": "diagnose.findings"}.get(
            name, "report.report"
        )
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)


__all__ = ["Cost", "Finding", "Layer", "Repair", "Report", "check"]


@hookimpl
def qnnkit_commands() -> list[Command]:
    """Offer `qnnkit check`."""
    return [COMMAND]
