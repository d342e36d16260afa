"""A report as one HTML page. The model's names reach it only as JSON, and its script sets them only as text."""

import base64
import hashlib
import html
import json
import math
from importlib import resources
from string import Template

from qnnkit_accuracy.report.report import Report

_BEYOND = 1e300  # JSON has no infinity, and the page tells an exact tensor from a broken one.


def render(report: Report) -> str:
    """The page."""
    template, style, script = (
        resources.files(__name__).joinpath(f"report.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    data = json.dumps(_content(report), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    title = html.escape(report.model.encode(errors="replace").decode())
    return Template(template).substitute(title=title, style=style, script=script, digest=digest, data=data)


def _content(report: Report) -> dict[str, object]:
    repair = report.repair
    return {
        "ok": report.ok,
        "verdict": report.verdict,
        "samples": report.samples,
        "outputs": [[name, _number(sqnr), report.mismatches.get(name)] for name, sqnr in report.outputs.items()],
        "remarks": report.remarks,
        "advice": report.advice,
        "findings": [{**each, "value": None} for each in report.findings],
        "layers": [{key: _number(value) for key, value in each.items()} for each in report.layers],
        "costs": [{**vars(cost), "sqnr": _number(cost.sqnr)} for cost in report.costs],
        "repair": repair and {"reason": repair.reason, "changes": repair.changes},
        "repaired": _content(repair.report) if repair and repair.report and repair.changes else None,
    }


def _number(value: object) -> object:
    if not isinstance(value, float):
        return value
    return float(f"{value:.6g}") if math.isfinite(value) else math.copysign(_BEYOND, value)
