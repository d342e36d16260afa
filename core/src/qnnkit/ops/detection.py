"""Ops that choose among boxes."""

from enum import IntEnum

from qnnkit import sizes
from qnnkit.ir.dtypes import REALS, DType
from qnnkit.ir.opdef import Input, OpDef, op
from qnnkit.ir.params import UInt, USize
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops import checks


@op("NonMaxSuppression")
class NonMaxSuppression(OpDef):
    """For each class, the best boxes that score above a threshold and do not overlap a better one too much.

    Boxes are two opposite corners, (y1, x1, y2, x2). The outputs are rows of (batch, class, box), followed by rows
    of zeros, and how many of the rows count.
    """

    boxes = Input(REALS, shape=("batch", "boxes", 4))
    scores = Input(REALS, shape=("batch", "classes", "boxes"))
    iou_threshold: float
    score_threshold: float = 0.0
    max_boxes_selected: USize = 0

    @property
    def most(self) -> sizes.Size:
        """How many boxes one class can select."""
        return sizes.minimum(self.max_boxes_selected, self.boxes.shape[1])

    def infer(self) -> list[TensorType]:
        self.require(0 <= self.iou_threshold <= 1, "iou_threshold must be from 0 to 1.")
        checks.not_negative(self, [self.max_boxes_selected], "max_boxes_selected")
        batch, classes, _ = self.scores.shape
        return [TensorType((batch * classes * self.most, 3), DType.INT32), TensorType((1,), DType.UINT32)]


class NmsType(IntEnum):
    """Whether each anchor competes once, with its best class, or once in each class."""

    FAST = 0
    REGULAR = 1


@op("DetectionOutput")
class DetectionOutput(OpDef):
    """An SSD detector's last step: move the anchors by their deltas, suppress overlaps, and keep the best.

    Deltas and anchors are (y, x, height, width), and deltas are divided by their factors. `shape` is [batch, most].
    The outputs are scores, corners (y1, x1, y2, x2) and classes, best first and then zeros, and how many count.
    """

    scores = Input(REALS, shape=("batch", "anchors", "classes"))
    deltas = Input(REALS, like="scores", shape=("batch", "anchors", 4))
    anchors = Input(REALS, like="scores", shape=("all anchors", 4))
    shape: tuple[USize, USize]
    delta_scaling_factors: tuple[float, float, float, float]
    confidence_threshold: float
    iou_threshold: float
    nms_type: NmsType = NmsType.FAST
    background_class_idx: UInt = 0
    use_bg_in_nms: bool = False
    output_background: bool = True
    share_location: bool = True
    nms_eta: float = 1.0
    detection_limit: int = -1

    @property
    def most_per_class(self) -> sizes.Size:
        """How many boxes one round of suppression can select."""
        limited = self.nms_type is NmsType.REGULAR and self.detection_limit > 0
        return sizes.minimum(self.shape[1], self.detection_limit) if limited else self.shape[1]

    @property
    def first_class(self) -> int:
        """The class that the output calls 0."""
        return 0 if self.output_background else self.background_class_idx + 1

    def infer(self) -> list[TensorType]:
        batch, anchors, classes = self.scores.shape
        self.require(
            self.share_location and self.nms_eta == 1, "only share_location and an nms_eta of 1 are supported."
        )
        self.require(0 <= self.iou_threshold <= 1, "iou_threshold must be from 0 to 1.")
        self.require(all(self.delta_scaling_factors), "delta_scaling_factors cannot hold 0.")
        self.require(self.detection_limit != 0, "detection_limit cannot be 0; -1 stands for no limit.")
        self.require(
            self.nms_type is NmsType.REGULAR or self.detection_limit <= 1, "FAST gives one class for each box."
        )
        self.require_at_least(anchors * classes, 1, "it needs an anchor and a class.")
        self.require_equal(self.anchors.shape[0], batch * anchors, "each image needs its own row for each anchor.")
        self.require_equal(self.shape[0], batch, "shape must start with the batch size.")
        shape = (batch, self.shape[1])
        corners = TensorType((*shape, 4), self.scores.dtype if self.scores.dtype.is_float else DType.FLOAT32)
        labels = [TensorType(shape, DType.INT32), TensorType((batch,), DType.UINT32)]
        return [self.scores.type.with_shape(shape), corners, *labels]
