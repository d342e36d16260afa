"""The conformance kit, within what the HTP can hold: it has no infinity and no NaN."""

from typing import ClassVar

import numpy as np
import pytest

from qnnkit_pytest import BackendConformance, generation
from qnnkit_pytest.examples import Data

pytest.importorskip("onnxruntime_qnn")


class TestQualcomm(BackendConformance):
    backend = "qualcomm"
    supported_ops = ()  # tests/vendor_limits.txt says which examples it may refuse.
    float32 = False
    tolerance = 1e-2  # It rounds to float16 inside an op too.
    known_failures: ClassVar = {
        "ElementWiseSin": "it reduces the angle in float16",
        "ElementWiseCos": "it reduces the angle in float16",
        "ElementWiseFloorDiv": "it rounds the quotient to float16 first",
        "Quantize": "a 16-bit result may be one step off",
        "TopK": "it orders equal elements its own way",
    }

    @pytest.fixture(autouse=True)
    def small_finite_inputs(self, monkeypatch):
        monkeypatch.setattr(generation, "AWKWARD_SHAPES", generation.AWKWARD_SHAPES[:-1])  # The last is for threads.
        make = Data.make
        monkeypatch.setattr(Data, "make", lambda *args: np.asarray(np.nan_to_num(make(*args), posinf=9, neginf=-9)))

    def _close(self, actual, wanted, roundings):
        return super()._close(actual, wanted, roundings) | ~(np.abs(wanted) <= 65504)
