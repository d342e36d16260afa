"""Rules that legalize what the vendor's HTP refuses, or accepts and then computes otherwise than QNN defines.

Each was found on release 2.51, by tools/differential or by running the op beside the cpu backend.
"""

from qnnkit_qualcomm.workarounds import (  # noqa: F401 - Importing a module adds its rows.
    casts,
    convolutions,
    fixed_point,
    functions,
    indexing,
    integers,
    movement,
    normalization,
    pools,
    products,
    reductions,
    special_values,
)
from qnnkit_qualcomm.workarounds.table import WORKAROUNDS, Stage, rules_at

__all__ = ["WORKAROUNDS", "Stage", "rules_at"]
