"""Writes the table in docs/ops.md from the ops' declarations: `python -m tools.op_table`."""

import inspect
import itertools
from enum import Enum
from pathlib import Path

from qnnkit import Inputs, OpDef, OptionalInput, ops
from qnnkit.ir.params import REQUIRED, Param
from qnnkit.targets import htp_limits

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"
MARK = "<!-- The rest of this page is written by `python -m tools.op_table`. -->\n"
MISSING = {
    "Detection and proposals": "AxisAlignedBboxTransform BboxTransform BoxWithNmsLimit CollectRpnProposals CombinedNms "
    "DistributeFpnProposals GenerateProposals HeatMapMaxKeyPoint MultiClassNms",
    "Camera formats": "ArgbToRgb Nv12ToRgb Nv21ToRgb",
    "Subgraphs": "If",
}


def updated(page: str) -> str:
    """The page with its generated part brought up to date."""
    lines = ["", "## Missing ops", "", "Adding one of these is a `QnnError` that names it.", ""]
    lines += [f"- **{kind}:** {', '.join(names.split())}" for kind, names in MISSING.items()]
    lines += ["", f"## The {len(ops.STANDARD)} ops", ""]
    lines += [
        "Each runs on `cpu` and on `htp`. `x?` is an optional input, and `xs...` any number of them.",
        f"The last column is what Qualcomm documents for its own HTP backend in SDK {htp_limits.SDK_VERSION}:",
        "qnnkit's backends have none of those limits, and later SDKs lift some.",
    ]
    for module, family in itertools.groupby(ops.STANDARD.values(), key=lambda each: each.__module__):
        lines += ["", f"### {module.rpartition('.')[2].capitalize()}", ""]
        lines += ["| op | inputs | parameters | result | Qualcomm's HTP |", "| --- | --- | --- | --- | --- |"]
        lines += map(_row, family)
    enums = {name: kind for name, kind in vars(ops).items() if isinstance(kind, type) and issubclass(kind, Enum)}
    lines += [
        "",
        "## Enumerations",
        "",
        "Pass a member of `qnnkit.ops.NAME`, its name or its number; they count from 0.",
        "",
    ]
    lines += ["| name | members |", "| --- | --- |"]
    lines += [f"| {name} | {', '.join(kind.__members__)} |" for name, kind in sorted(enums.items())]
    return page.partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


def _row(definition: type[OpDef]) -> str:
    marks = {OptionalInput: "?", Inputs: "..."}
    cells = [
        definition.op_type,
        ", ".join(f"`{slot.name}{marks.get(type(slot), '')}`" for slot in definition.slots),
        ", ".join(f"`{_spelt(param)}`" for param in definition.declared_params.values()),
        " ".join(inspect.cleandoc(definition.__doc__ or "").split()).replace("|", r"\|").replace(" * ", " × "),
        htp_limits.summary(definition.op_type),
    ]
    return f"| {' | '.join(cells)} |"


def _spelt(param: Param) -> str:
    if param.default is REQUIRED:
        return param.name
    if isinstance(param.default, int) and isinstance(param.default, Enum):
        return f"{param.name}={type(param.default).__name__}.{param.default.name}"
    return f"{param.name}={param.default}"


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
