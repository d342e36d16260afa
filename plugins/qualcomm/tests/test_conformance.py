"""The conformance kit, within what the HTP can hold: it has no infinity and no NaN."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

from qnnkit_pytest import BackendConformance, generation
from qnnkit_pytest.examples import Data
from qnnkit_pytest.table import EXAMPLES

pytest.importorskip("onnxruntime_qnn")

LIMITS = Path(__file__).with_name("vendor_limits.txt").read_text().splitlines()


class TestQualcomm(BackendConformance):
    backend = "qualcomm"
    supported_ops = ()  # `may_refuse` decides instead.
    float32 = False
    tolerance = 1e-2  # It rounds to float16 inside an op too.
    known_failures: ClassVar = {
        "ElementWiseSin": "it reduces the angle in float16",
        "ElementWiseCos": "it reduces the angle in float16",
        "ElementWiseFloorDiv": "it rounds the quotient to float16 first",
        "IsInf": "it takes 65504 and beyond for infinity",
        "Quantize": "a 16-bit result may be one step off",
    }

    def may_refuse(self, example):
        """Only a listed example of the table, or a generated one that is empty or of an op and types so listed."""
        if example in EXAMPLES:
            return f"refused {example}" in LIMITS
        is_empty = any(0 in data.shape for data in example.leaves() if data)
        kind = f"refused {example.op}({np.dtype(example.leaves()[0].dtype)}["
        return is_empty or any(line.startswith(kind) and "[0" not in line for line in LIMITS)

    @pytest.fixture(autouse=True)
    def small_finite_inputs(self, monkeypatch):
        monkeypatch.setattr(generation, "AWKWARD_SHAPES", generation.AWKWARD_SHAPES[:-1])  # The last is for threads.
        make = Data.make
        monkeypatch.setattr(Data, "make", lambda *args: np.asarray(np.nan_to_num(make(*args), posinf=9, neginf=-9)))

    def _close(self, actual, wanted, roundings):
        return super()._close(actual, wanted, roundings) | ~(np.abs(wanted) <= 65504)
