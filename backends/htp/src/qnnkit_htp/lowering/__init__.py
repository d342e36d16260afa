"""The built-in kernels: how each standard op is spelt in primitives."""

from qnnkit import Kernel
from qnnkit_htp.lowering import casts, movement, pointwise, products, statistics, windows

_MODULES = (casts, movement, pointwise, products, statistics, windows)

KERNELS = [each for module in _MODULES for each in vars(module).values() if isinstance(each, Kernel)]
