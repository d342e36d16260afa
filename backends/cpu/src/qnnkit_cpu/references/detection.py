"""Ops that choose among boxes."""

import numpy as np

from qnnkit import Array, TensorType, ops, reference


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
        for box in _survivors(boxes[batch], scores[batch, kind], score_threshold, iou_threshold, max_boxes_selected):
            selected[count], count = (batch, kind, box), count + 1
    return selected, np.array([count])


@reference(ops.DetectionOutput)
def detection_output(
    scores: Array,
    deltas: Array,
    anchors: Array,
    *,
    node: ops.DetectionOutput,
    most_per_class: int,
    out: TensorType,
) -> tuple[Array, ...]:
    deltas, anchors = deltas / node.delta_scaling_factors, anchors.reshape(deltas.shape)
    centres, extents = anchors[..., :2] + deltas[..., :2] * anchors[..., 2:], np.exp(deltas[..., 2:]) * anchors[..., 2:]
    boxes = np.concatenate([centres - extents / 2, centres + extents / 2], -1)
    if not node.use_bg_in_nms:
        scores = np.where(np.arange(scores.shape[2]) == node.background_class_idx, -np.inf, scores)
    limits = node.confidence_threshold, node.iou_threshold, most_per_class
    rows, counts = np.zeros((*out.shape, 6)), np.zeros(len(scores))
    for batch, (table, corners) in enumerate(zip(scores, boxes, strict=True)):
        if node.nms_type is ops.NmsType.FAST:
            found = [(box, table[box].argmax()) for box in _survivors(corners, table.max(1), *limits)]
        else:
            found = [(box, kind) for kind, column in enumerate(table.T) for box in _survivors(corners, column, *limits)]
        found = sorted(found, key=lambda place: -table[place])[: rows.shape[1]]
        for row, (box, kind) in enumerate(found):
            rows[batch, row] = (table[box, kind], *corners[box], kind - node.first_class)
        counts[batch] = len(found)
    return rows[..., 0], rows[..., 1:5], rows[..., 5], counts


def _survivors(boxes: Array, scores: Array, score_threshold: float, iou_threshold: float, most: int) -> list[int]:
    """The best boxes above a threshold, without those that overlap a better one too much."""
    order = np.argsort(-scores, kind="stable")
    candidates, kept = order[scores[order] > score_threshold], list[int]()
    while candidates.size and len(kept) < most:
        best, others = candidates[0], candidates[1:]
        kept.append(best)
        candidates = others[~(_overlap(boxes[best], boxes[others]) > iou_threshold)]
    return kept


def _overlap(box: Array, others: Array) -> Array:
    """Intersection over union; NaN where neither box has an area."""
    (low, high), (lows, highs) = np.sort(box.reshape(2, 2), 0), np.sort(others.reshape(-1, 2, 2), 1).swapaxes(0, 1)
    shared = np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0).prod(1)
    return shared / ((high - low).prod() + (highs - lows).prod(1) - shared)
