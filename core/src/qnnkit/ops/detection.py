"""Ops that choose among boxes."""

from qnnkit import sizes
from qnnkit.dtypes import REALS, DType
from qnnkit.opdef import Input, OpDef, op
from qnnkit.ops import checks
from qnnkit.params import USize
from qnnkit.tensor_type import TensorType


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
