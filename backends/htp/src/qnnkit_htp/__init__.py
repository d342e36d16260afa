"""The `htp` backend: qnnkit's implementation of the HTP's documented model. It is not Qualcomm's."""

from qnnkit import hookimpl
from qnnkit.extend import Driver
from qnnkit_htp.driver import HtpDriver


@hookimpl
def qnnkit_backends() -> list[type[Driver]]:
    """Offer the backend."""
    return [HtpDriver]
