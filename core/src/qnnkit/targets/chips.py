"""Snapdragon chips by name."""

import re
from typing import NamedTuple

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, suggest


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


CHIPS = (
    Chip("SM8350", 30, 68, "Snapdragon 888", float16=False),
    Chip("SM8450", 36, 69, "Snapdragon 8 Gen 1", float16=True),
    Chip("SM8475", 42, 69, "Snapdragon 8+ Gen 1", float16=True),
    Chip("SM8550", 43, 73, "Snapdragon 8 Gen 2", float16=True),
    Chip("SM8650", 57, 75, "Snapdragon 8 Gen 3", float16=True),
    Chip("SM8750", 69, 79, "Snapdragon 8 Elite", float16=True),
    Chip("SM8850", 87, 81, "Snapdragon 8 Elite Gen 5", float16=True),
    Chip("SM8635", 68, 73, "Snapdragon 8s Gen 3", float16=False),
    Chip("SM8735", 85, 73, "Snapdragon 8s Gen 4", float16=False),
    Chip("SM7325", 35, 68, "Snapdragon 778G", float16=False),
    Chip("SM7450", 41, 69, "Snapdragon 7 Gen 1", float16=True),
    Chip("SM7550", 64, 73, "Snapdragon 7 Gen 3", float16=False),
    Chip("SM7675", 70, 73, "Snapdragon 7+ Gen 3", float16=False),
    Chip("SM7750", 86, 73, "Snapdragon 7 Gen 4", float16=False),
    Chip("SC8280X", 37, 68, float16=False),
    Chip("SC8380XP", 60, 73, "Snapdragon X Elite", float16=True),
    Chip("SC8480XP", 88, 81, "Snapdragon X2 Elite", float16=True),
    Chip("QCS6490", 93, 68, float16=False),
    Chip("QCS8300", 82, 75, float16=True),
    Chip("QCS8550", 66, 73, float16=True),
    Chip("QCS9100", 77, 73, float16=True),
    Chip("SA8255", 52, 73, float16=True),
    Chip("SA8295", 39, 68, float16=True),
    Chip("SXR2230P", 53, 69, float16=True),
)
DEFAULT_CHIP = "SM8650"


def find_chip(typed: object) -> Chip:
    """A chip by its part number, the name it is sold under, or QNN's number, even one that is not listed."""
    wanted = _plain(typed)
    for chip in CHIPS:
        if wanted and wanted in map(_plain, (chip.name, chip.sold_as, chip.model)):
            return chip
    if re.fullmatch(r"[1-9][0-9]{0,2}", wanted):
        return Chip(f"SoC model {wanted}", int(wanted), 0)
    remedy = suggest(str(typed).upper(), (chip.name for chip in CHIPS), "chips")
    summary = f"there is no chip {typed!r} in qnnkit's list."
    raise QnnError(
        ErrorCode.DEVICE_ERROR_INVALID_CONFIG, summary, remedy=f"{remedy} QNN's number for a chip works too."
    )


def _plain(name: object) -> str:
    return re.sub(r"snapdragon|[^a-z0-9+]", "", str(name).lower())
