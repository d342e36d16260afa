"""The built-in kernels: how each standard op is lowered to primitives."""

from qnnkit import Kernel
from qnnkit_htp.lowering import (
    casts,
    conv_transpose,
    detection,
    indexing,
    matrices,
    movement,
    patches,
    pointwise,
    randomness,
    recurrent,
    reductions,
    resizing,
    sampling,
    signals,
    sparse,
    windows,
)

_MODULES = (
    casts,
    detection,
    sparse,
    indexing,
    movement,
    patches,
    pointwise,
    matrices,
    randomness,
    recurrent,
    resizing,
    sampling,
    signals,
    reductions,
    conv_transpose,
    windows,
)

KERNELS = [each for module in _MODULES for each in vars(module).values() if isinstance(each, Kernel)]
