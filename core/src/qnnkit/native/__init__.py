"""For plugins that hold C: QNN's headers, the C compiler, and memory that another process can map."""

from qnnkit.native import cc
from qnnkit.native.headers import INCLUDE, declarations
from qnnkit.native.mappings import create_memfd, mapping_of

__all__ = ["INCLUDE", "cc", "create_memfd", "declarations", "mapping_of"]
