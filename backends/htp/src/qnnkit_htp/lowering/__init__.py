"""The built-in kernels: how each standard op is spelt in primitives."""

from qnnkit import Kernel
from qnnkit_htp.lowering import (
    casts,
    detection,
    entries,
    indexing,
    movement,
    patches,
    pointwise,
    products,
    randomness,
    recurrent,
    resizing,
    sampling,
    signals,
    statistics,
    transposed,
    windows,
)

_MODULES = (
    casts,
    detection,
    entries,
    indexing,
    movement,
    patches,
    pointwise,
    products,
    randomness,
    recurrent,
    resizing,
    sampling,
    signals,
    statistics,
    transposed,
    windows,
)

KERNELS = [each for module in _MODULES for each in vars(module).values() if isinstance(each, Kernel)]
