"""Snapdragon chips by name."""

import re
from typing import NamedTuple

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, suggest
from qnnkit.ir.opdef import OpDef
from qnnkit.ir.program import Node
from qnnkit.ir.simplify import is_constant
from qnnkit.targets.quantization import QuantizationRules, rules_for


class Chip(NamedTuple):
    """A chip with an HTP."""

    name: str
    model: int
    """QNN's `Qnn_SocModel_t`."""
    hexagon: int
    """The architecture, such as 75 for V75."""
    sold_as: str = ""
    float16: bool | None = None
    """Whether its HTP computes in float16, where that is known. The architecture does not decide it."""
    vtcm_mb: int = 0
    """Its on-chip memory; 0 where that is not known."""
    aliases: tuple[str, ...] = ()
    """Other part numbers that QNN counts as this chip."""

    @property
    def quantization(self) -> QuantizationRules:
        """The encodings that it computes on."""
        return rules_for(self.hexagon)

    @property
    def shares_weights(self) -> bool:
        """Whether its graphs can share weights, as from V73 on. If only its number is known, the library decides."""
        return not 0 < self.hexagon < 73


CHIPS = (
    Chip("SM8350", 30, 68, "Snapdragon 888", float16=False, vtcm_mb=4, aliases=("SM8350P",)),
    Chip("SM8450", 36, 69, "Snapdragon 8 Gen 1", float16=True, vtcm_mb=8),
    Chip("SM8475", 42, 69, "Snapdragon 8+ Gen 1", float16=True, vtcm_mb=8),
    Chip("SM8550", 43, 73, "Snapdragon 8 Gen 2", float16=True, vtcm_mb=8),
    Chip("SM8650", 57, 75, "Snapdragon 8 Gen 3", float16=True, vtcm_mb=8),
    Chip("SM8750", 69, 79, "Snapdragon 8 Elite", float16=True, vtcm_mb=8),
    Chip("SM8850", 87, 81, "Snapdragon 8 Elite Gen 5", float16=True, vtcm_mb=8),
    Chip("SM8845", 97, 81, "Snapdragon 8 Gen 5", float16=True, vtcm_mb=8, aliases=("SM8845P",)),
    Chip("SM8635", 68, 73, "Snapdragon 8s Gen 3", float16=False, vtcm_mb=4),
    Chip("SM8735", 85, 73, "Snapdragon 8s Gen 4", float16=False, vtcm_mb=8),
    Chip("SM7315", 38, 68, float16=False, vtcm_mb=2),
    Chip("SM7325", 35, 68, "Snapdragon 778G", float16=False, vtcm_mb=2, aliases=("QCM6490",)),
    Chip("SM7350", 32, 68, "Snapdragon 780G", float16=False, vtcm_mb=2),
    Chip("SM7435", 61, 73, float16=False, vtcm_mb=2),
    Chip("SM7450", 41, 69, "Snapdragon 7 Gen 1", float16=True, vtcm_mb=2),
    Chip("SM7475", 54, 69, "Snapdragon 7+ Gen 2", float16=False, vtcm_mb=4),
    Chip("SM7550", 64, 73, "Snapdragon 7 Gen 3", float16=False, vtcm_mb=2),
    Chip("SM7675", 70, 73, "Snapdragon 7+ Gen 3", float16=False, vtcm_mb=4),
    Chip("SM7750", 86, 73, "Snapdragon 7 Gen 4", float16=False, vtcm_mb=4),
    Chip("SM6450", 50, 73, float16=False, vtcm_mb=2),
    Chip("SC8280X", 37, 68, float16=False, vtcm_mb=4),
    Chip("SC8380XP", 60, 73, "Snapdragon X Elite", float16=True, vtcm_mb=8),
    Chip("SC8480XP", 88, 81, "Snapdragon X2 Elite", float16=True, vtcm_mb=8),
    Chip("QCS6490", 93, 68, float16=False, vtcm_mb=2),
    Chip("QCM6690", 78, 73, float16=False, vtcm_mb=2, aliases=("QCS6690",)),
    Chip("QCS8300", 82, 75, float16=True, vtcm_mb=8, aliases=("QCS8275",)),
    Chip("QCS8550", 66, 73, float16=True, vtcm_mb=8, aliases=("QCM8550",)),
    Chip("QCS8625", 90, 75, float16=True, vtcm_mb=8),
    Chip("QCS9100", 77, 73, float16=True, vtcm_mb=8, aliases=("QCS9075",)),
    Chip("SA8255", 52, 73, float16=True, vtcm_mb=8),
    Chip("SA8295", 39, 68, float16=True, vtcm_mb=8),
    Chip("SAR2230P", 95, 81, float16=False, vtcm_mb=4),
    Chip("SSG2115P", 46, 73, float16=False, vtcm_mb=2, aliases=("SAR2130P",)),
    Chip("SSG2125P", 58, 73, float16=False, vtcm_mb=2),
    Chip("SW6100", 96, 81, float16=False, vtcm_mb=4),
    Chip("SXR1230P", 45, 73, float16=False, vtcm_mb=2),
    Chip("SXR2230P", 53, 69, float16=True, vtcm_mb=8),
    Chip("SXR2330P", 75, 79, float16=True, vtcm_mb=8),
)
"""The chips that are known by name. The tests compare them with what Qualcomm's library records."""
DEFAULT_CHIP = "SM8650"


def find_chip(typed: object) -> Chip:
    """A chip by its part number, the name it is sold under, or QNN's number, even one that is not listed."""
    wanted = _plain(typed)
    for chip in CHIPS:
        if wanted and wanted in map(_plain, (chip.name, chip.sold_as, chip.model, *chip.aliases)):
            return chip
    if re.fullmatch(r"[1-9][0-9]{0,2}", wanted):
        return Chip(f"SoC model {wanted}", int(wanted), 0)
    remedy = suggest(str(typed).upper(), (chip.name for chip in CHIPS), "chips")
    summary = f"there is no chip {typed!r} in qnnkit's list."
    raise QnnError(
        ErrorCode.DEVICE_ERROR_INVALID_CONFIG, summary, remedy=f"{remedy} QNN's number for a chip works too."
    )


def needs_float16(node: Node) -> bool:
    """Whether a node computes in floats, and does not only move or convert them."""
    computes = isinstance(node, OpDef) and not (node.moves_data or node.reads_encodings or is_constant(node))
    return computes and any(tensor.dtype.is_float for tensor in (*node.operands, *node.outputs))


def _plain(name: object) -> str:
    return re.sub(r"snapdragon|[^a-z0-9+]", "", str(name).lower())
