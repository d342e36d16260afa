"""The formula for each standard op. An op that has none is an alias of one that has, and decomposes."""

from qnnkit.extend import Reference
from qnnkit_cpu.references import (
    activations,
    attention,
    casts,
    detection,
    elementwise,
    indexing,
    matrices,
    movement,
    normalization,
    randomness,
    recurrent,
    reductions,
    sampling,
    signals,
    sparse,
    windows,
)

_MODULES = (
    activations,
    attention,
    casts,
    detection,
    elementwise,
    indexing,
    matrices,
    movement,
    normalization,
    randomness,
    recurrent,
    reductions,
    sampling,
    signals,
    sparse,
    windows,
)
_DECORATED = (value for module in _MODULES for value in vars(module).values() if isinstance(value, Reference))

REFERENCES = [*dict.fromkeys(_DECORATED), *elementwise.TABLE, *windows.TABLE]
