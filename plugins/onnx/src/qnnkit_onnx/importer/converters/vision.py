"""Ops that sample images at points and boxes, and choose among boxes."""

import math
from typing import Literal

from qnnkit import DType, Tensor, sizes
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.registry import converts


@converts("GridSample")
def grid_sample(
    g: Emitter,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "bilinear", "nearest"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    options = {"align_corners": bool(align_corners), "mode": mode if mode == "nearest" else "bilinear"}
    return g.channels_first(g.GridSample(g.channels_last(x), grid, padding_mode=padding_mode, **options))


@converts("RoiAlign")
def roi_align(
    g: Emitter,
    x: Tensor,
    boxes: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Tensor:
    images = g.RoiAlign(
        g.channels_last(x),
        boxes,
        g.cast(batch_indices, DType.INT32),
        shape=(boxes.shape[0], output_height, output_width, x.shape[1]),
        img_size_ratio=(1 / spatial_scale, 1 / spatial_scale),
        num_samples_y=sampling_ratio or -1,
        num_samples_x=sampling_ratio or -1,
        aligned=opset >= 16 and coordinate_transformation_mode == "half_pixel",
    )
    return g.channels_first(images)


@converts("NonMaxSuppression")
def non_max_suppression(
    g: Emitter,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    threshold: Tensor | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Tensor:
    if center_point_box:
        centres, halves = g.narrow(boxes, 2, 0, 2), g.mul(g.narrow(boxes, 2, 2, 2), 0.5)
        halves = g.elementwise("Relu", halves)  # A box of negative size overlaps nothing; QNN would swap its corners.
        boxes = g.concat([g.sub(centres, halves), g.add(centres, halves)], 2)
    limit = g.integers(most, "max_output_boxes_per_class")[0] if most else 0
    rows, count = g.NonMaxSuppression(
        boxes,
        scores,
        max_boxes_selected=sizes.minimum(sizes.maximum(limit, 0), boxes.shape[1]),
        iou_threshold=g.array(overlap, "iou_threshold").item() if overlap else 0.0,
        score_threshold=g.array(threshold, "score_threshold").item() if threshold else -math.inf,
    )
    # QNN pads its result to the most rows possible; ONNX's has only those that count.
    valid = g.places(g.elementwise("ElementWiseLess", g.arange(rows.shape[0]), g.cast(count, DType.INT32)))
    return g.cast(g.take(rows, valid, 0), DType.INT64)
