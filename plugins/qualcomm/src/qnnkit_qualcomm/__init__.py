"""Qualcomm's own HTP library as the backend `qualcomm`."""

import importlib
from typing import TYPE_CHECKING, Any

from qnnkit import hookimpl
from qnnkit.extend import Driver
from qnnkit_qualcomm.options import OPTIONS

if TYPE_CHECKING:
    from qnnkit_qualcomm.compiling import (
        Compilation,
        CompiledGraph,
        GraphSource,
        VerificationError,
        compile_model,
        verify_binary,
    )
else:

    def __getattr__(name: str) -> object:
        """Every program loads this module, and few need these."""
        if name not in __all__:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return getattr(importlib.import_module(f"{__name__}.compiling"), name)


__all__ = ["Compilation", "CompiledGraph", "GraphSource", "VerificationError", "compile_model", "verify_binary"]


class Qualcomm(Driver):
    """Stands for `QualcommDriver` until the backend is opened, since that one needs a C parser."""

    name = "qualcomm"
    summary = "Qualcomm's own HTP library: its emulator, and context binaries for the NPU"
    provider_name = "HTP_QTI_AISW"
    declared_options = OPTIONS

    def __new__(cls, *arguments: Any) -> Any:
        from qnnkit_qualcomm.driver import QualcommDriver

        return QualcommDriver(*arguments)


@hookimpl
def qnnkit_backends() -> list[type[Driver]]:
    """It is offered even where the library is missing, so that opening it can say how to get it."""
    return [Qualcomm]
