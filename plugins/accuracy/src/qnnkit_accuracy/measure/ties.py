"""Tells a choice that rounding tipped, between scores that were all but equal, from one that is wrong."""

import numpy as np

from qnnkit import Array, Node, ops
from qnnkit_accuracy.measure.statistics import MASK_FLOOR

_NEAR = 1 / 32  # 30 dB, which is as much as a sound tensor may lose.
_COMPARISONS = ("ElementWiseGreater", "ElementWiseGreaterEqual", "ElementWiseLess", "ElementWiseLessEqual")


def is_choice(node: Node) -> bool:
    """Whether a node's last output tells which of some floats are the larger."""
    chooses = isinstance(node, ops.ArgReduction | ops.TopK) or node.op_type in _COMPARISONS
    return chooses and node.operands[0].dtype.is_float


def near_ties(node: Node, operands: list[Array], expected: Array, actual: Array) -> Array:
    """Where two runs chose differently between scores that are nearly equal. `operands` are the float32 run's."""
    scores = operands[0]
    if node.op_type in _COMPARISONS:
        wanted, chosen = operands
    else:
        axis = node.params.get("axis", -1)
        indices = (x if x.ndim == scores.ndim else np.expand_dims(x, axis) for x in (expected, actual))
        wanted, chosen = (np.take_along_axis(scores, x.astype(np.intp), axis).reshape(expected.shape) for x in indices)
    # The scores' spread sets the scale, not their size: a large offset that swamps their differences is a fault.
    unmasked = scores[np.isfinite(scores) & (scores > -MASK_FLOOR)]
    spread = unmasked.std(dtype=np.float64) if unmasked.size else 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        near = np.abs(wanted - chosen) <= _NEAR * np.maximum(spread, np.minimum(np.abs(wanted), 1))
    return np.asarray(near & (expected != actual))
