"""The built-in kernels: how each standard op is lowered to primitives."""

from qnnkit_htp.lowering import (
    attention,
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
from qnnkit_htp.lowering.declaration import kernels_of

KERNELS = kernels_of(
    attention,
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
