"""Ops that choose among boxes."""

import math
from typing import Any

from qnnkit import Builder, DType, Tensor, TensorType, ops, sizes
from qnnkit.extend import slice_along
from qnnkit_htp.ir.primitives import elementwise, primitive, value
from qnnkit_htp.ir.terms import REAL, constant, position, select
from qnnkit_htp.lowering.declaration import lowers


@lowers(ops.NonMaxSuppression)
def non_max_suppression(g: Builder, node: ops.NonMaxSuppression) -> Any:
    types = [*(tensor.type for tensor in node.outputs), TensorType(node.scores.shape[2:], DType.INT32)]
    thresholds = node.iou_threshold, node.score_threshold
    return primitive(g, "suppress", node.inputs, *types, parameters=(node.most,), floats=thresholds)[:2]


@lowers(ops.DetectionOutput)
def detection_output(g: Builder, node: ops.DetectionOutput) -> list[Tensor]:
    (batch, most), anchors, is_fast = node.out.shape, node.scores.shape[1], node.nms_type is ops.NmsType.FAST
    boxes, scores = _decoded(g, node), g.Transpose(node.scores, perm=(0, 2, 1))
    if not node.use_bg_in_nms:
        is_background = position(scores.shape, 1).equals(node.background_class_idx)
        scores = elementwise(g, select(is_background, -math.inf, value(scores)), scores.type)
    surviving = _surviving(g, node, boxes, g.ReduceMax(scores, axes=[1], keep_dims=True) if is_fast else scores)
    spare = sizes.maximum(most - surviving.shape[1], 0)
    best, places = g.TopK(g.Pad(surviving, pad_amount=[(0, 0), (0, spare)], pad_constant_value=-math.inf), k=most)

    chosen = elementwise(g, value(places) % anchors, places.type)
    corners = g.GatherElements(boxes, g.Tile(g.Reshape(chosen, shape=(batch, most, 1)), multiples=(1, 1, 4)), axis=1)
    classes = value(g.GatherElements(g.Argmax(scores, axis=1), chosen, axis=1)) if is_fast else value(places) / anchors
    counts = elementwise(g, value(best) > -math.inf, DType.INT32, best.shape)
    return [
        elementwise(g, select(value(counts) > 0, value(best), 0.0), best.type),
        elementwise(g, select(value(counts, (batch, most, 1)) > 0, value(corners), 0.0), corners.type),
        elementwise(g, (classes.to(DType.INT32) - node.first_class) * value(counts), counts.type),
        g.Cast(g.ReduceSum(counts, axes=[1]), dtype=DType.UINT32),
    ]


def _decoded(g: Builder, node: ops.DetectionOutput) -> Any:
    """The corners of each anchor, once its deltas have moved and stretched it."""
    deltas = g.ElementWiseDivide(node.deltas, node.delta_scaling_factors)
    anchors = g.Reshape(node.anchors, shape=deltas.shape)
    shift, growth, centre, extent = (value(slice_along(g, x, 2, i, i + 2)) for x in (deltas, anchors) for i in (0, 2))
    pairs = TensorType((*deltas.shape[:2], 2), REAL)
    ends = (centre + (shift + growth.apply("EXP") * constant(side)) * extent for side in (-0.5, 0.5))
    return g.Concat(*(elementwise(g, each, pairs) for each in ends), axis=2)


def _surviving(g: Builder, node: ops.DetectionOutput, boxes: Tensor, scores: Tensor) -> Any:
    """Each image's scores in one row, with minus infinity for the boxes that are suppressed."""
    thresholds = {"iou_threshold": node.iou_threshold, "score_threshold": node.confidence_threshold}
    rows, count = g.NonMaxSuppression(boxes, scores, max_boxes_selected=node.most_per_class, **thresholds)
    counted = elementwise(g, position(rows.shape[:1], 0) < value(count), DType.INT32, rows.shape[:1])
    kept = g.ScatterNd(g.ConstantOfShape(shape=scores.shape, dtype=DType.INT32), rows, counted, reduction="ADD")
    masked = elementwise(g, select(value(kept) > 0, value(scores), -math.inf), scores.type)
    return g.Reshape(masked, shape=(scores.shape[0], scores.shape[1] * scores.shape[2]))
