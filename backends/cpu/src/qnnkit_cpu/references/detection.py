"""Ops that choose among boxes."""

import numpy as np

from qnnkit import TensorType, ops, reference
from qnnkit.dtypes import Array


@reference(ops.NonMaxSuppression)
def non_max_suppression(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    score_threshold: float,
    max_boxes_selected: int,
    *,
    out: TensorType,
) -> tuple[Array, Array]:
    selected, count = np.zeros(out.shape), 0
    for batch, kind in np.ndindex(scores.shape[:2]):
        order = np.argsort(-scores[batch, kind], kind="stable")
        candidates = order[scores[batch, kind, order] > score_threshold]
        for _ in range(max_boxes_selected):
            if not candidates.size:
                break
            best, others = candidates[0], candidates[1:]
            selected[count], count = (batch, kind, best), count + 1
            candidates = others[~(_overlap(boxes[batch, best], boxes[batch, others]) > iou_threshold)]
    return selected, np.array([count])


def _overlap(box: Array, others: Array) -> Array:
    """Intersection over union; NaN where neither box has an area."""
    (low, high), (lows, highs) = np.sort(box.reshape(2, 2), 0), np.sort(others.reshape(-1, 2, 2), 1).swapaxes(0, 1)
    shared = np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0).prod(1)
    return shared / ((high - low).prod() + (highs - lows).prod(1) - shared)
