"""The references against ONNX Runtime, on the table of examples."""

import numpy as np
import pytest

import qnnkit
from qnnkit import ops
from qnnkit_pytest.table import EXAMPLES

from .oracles import ORACLES

TESTED_ELSEWHERE = {"Buffer", "CreateSparse", "Dequantize", "GetSparseIndices", "GetSparseValues", "SparseToDense"}
TESTED_ELSEWHERE |= {"RandomUniformLike"}


@pytest.fixture(scope="module")
def cpu():
    with qnnkit.open_backend("cpu") as backend:
        yield backend


def test_every_op_has_an_example():
    assert {example.op for example in EXAMPLES} == ops.STANDARD.keys() - TESTED_ELSEWHERE


@pytest.mark.parametrize("example", EXAMPLES, ids=repr)
def test_reference_agrees_with_the_oracle_at_fixed_and_dynamic_sizes(cpu, example):
    expected = ORACLES[example.op](*example.arrays(), **example.params)
    expected = expected if isinstance(expected, list) else [expected]
    for dynamic in (False, True):
        for actual, wanted in zip(example.run(cpu, dynamic=dynamic), expected, strict=True):
            np.testing.assert_allclose(
                actual, wanted, rtol=2e-5 if actual.dtype.kind == "f" else 0, atol=2e-5, strict=True
            )
