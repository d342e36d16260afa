"""For a backend that is a QNN library: a driver that sends it graphs through the C interface."""

from qnnkit.abi import structs
from qnnkit.abi.client.binaries import read_binary_info
from qnnkit.abi.client.composer import Dialect
from qnnkit.abi.client.driver import LibraryDriver, backend_provider
from qnnkit.abi.client.legalize import lower
from qnnkit.abi.declarations import NULL, C, CData, ffi

__all__ = [
    "NULL",
    "C",
    "CData",
    "Dialect",
    "LibraryDriver",
    "backend_provider",
    "ffi",
    "lower",
    "read_binary_info",
    "structs",
]
