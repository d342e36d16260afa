"""Qualcomm's own HTP library as the backend `qualcomm`."""

from typing import Any

from qnnkit import hookimpl
from qnnkit.extend import Driver
from qnnkit_qualcomm.options import OPTIONS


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
