"""An example of every op on the vendor's library, beside `cpu`. Run this file to write vendor_limits.txt again."""

from pathlib import Path

import numpy as np
import pytest

import qnnkit
from qnnkit import QnnError
from qnnkit_pytest.table import EXAMPLES

pytest.importorskip("onnxruntime_qnn")

VENDOR_LIMITS = Path(__file__).parent / "vendor_limits.txt"
_ROWS = [line.split(maxsplit=1) for line in VENDOR_LIMITS.read_text().splitlines() if not line.startswith("#")]
LISTED = {example: verdict for verdict, example in _ROWS}


@pytest.fixture(scope="module")
def backends():
    with qnnkit.open_backend("qualcomm") as vendor, qnnkit.open_backend("cpu") as cpu:
        yield vendor, cpu


def agrees(results, expected):
    """To a few float16 roundings. The vendor's library has no infinity and no NaN, so those places are left out."""
    for result, wanted in zip(results, expected, strict=True):
        finite = np.isfinite(wanted)
        tolerance = 1e-2 * np.abs(wanted[finite]).max(initial=0) if wanted.dtype.kind == "f" else 0
        same_type = (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if not same_type or not np.allclose(result[finite], wanted[finite], rtol=0, atol=tolerance):
            return False
    return True


def verdict(example, backend, expected):
    try:
        return "agrees" if agrees(example.run(backend, relaxed=True), expected) else "differs"
    except QnnError:
        return "refused"


@pytest.mark.parametrize("example", EXAMPLES, ids=repr)
def test_the_vendors_library_agrees_except_as_listed(backends, example):
    qualcomm, cpu = backends
    assert verdict(example, qualcomm, example.run(cpu)) == LISTED.get(repr(example), "agrees")


if __name__ == "__main__":
    cpu, vendor = qnnkit.open_backend("cpu"), qnnkit.open_backend("qualcomm")
    verdicts = {repr(example): verdict(example, vendor, example.run(cpu)) for example in EXAMPLES}
    heading = "# The examples that the vendor's library refuses or computes otherwise: test_examples.py writes this."
    rows = [f"{outcome} {example}" for example, outcome in verdicts.items() if outcome != "agrees"]
    VENDOR_LIMITS.write_text("\n".join([heading, *rows]) + "\n")
