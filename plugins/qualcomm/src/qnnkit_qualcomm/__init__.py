"""Qualcomm's own HTP library as the backend `qualcomm`."""

from qnnkit import hookimpl
from qnnkit.driver import Driver


@hookimpl
def qnnkit_backends() -> list[type[Driver]]:
    """It is offered even where the library is missing, so that opening it can say how to get it."""
    from qnnkit_qualcomm.driver import QualcommDriver

    return [QualcommDriver]
