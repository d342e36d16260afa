"""Float64 inside float16 and float32 models."""

import numpy as np
import pytest

import qnnkit
from qnnkit import DType

from .helpers import assert_close, check, inputs_for, oracle, parse, translate

CONSTANTS = {"two": np.array(2.0), "eps": np.array(1e-5), "huge": np.array(1e300), "last": [-1]}
NORM = """mean = ReduceMean(x, last) centred = Sub(x, mean) d = Cast<to = 11>(centred) square = Pow(d, two)
    variance = ReduceMean(square, last) safe = Add(variance, eps) spread = Sqrt(safe) wide = Div(d, spread)"""
CUBE = "d = Cast<to = 11>(x) square = Mul(d, d) wide = Mul(square, d)"


@pytest.mark.parametrize("detour", [NORM, CUBE], ids=["norm", "cube"])
def test_a_detour_through_float64_runs_on_htp(detour):
    model = parse("(float16[n,8] x) => (float16 y)", f"{detour} y = Cast<to = 10>(wide)", **CONSTANTS)
    assert DType.FLOAT64 not in {tensor.dtype for node in translate(model).program for tensor in node.outputs}
    inputs = inputs_for(model, n=3)
    for backend in ("cpu", "htp"):
        with qnnkit.load(model, backend) as loaded:
            assert_close(loaded.run(inputs), oracle(model, inputs), 4e-3)


def test_a_float64_output_keeps_its_type():
    check(parse("(float16[2,8] x) => (double wide, double d)", CUBE))


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        ("(float16[8] x) => (double y)", "d = Cast<to = 11>(x) y = Mul(d, huge)"),
        ("(float16[8] x, double[8] z) => (double y)", "d = Cast<to = 11>(x) s = Add(d, z) y = Mul(s, two)"),
        ("(float[8] x) => (double y)", "d = Cast<to = 11>(x) y = Mul(d, d)"),
    ],
)
def test_float64_stays_where_float32_would_not_do(signature, body):
    model = parse(signature, body, **CONSTANTS)
    inputs = inputs_for(model)
    with qnnkit.load(model, "cpu") as loaded:
        assert_close(loaded.run(inputs), oracle(model, inputs), 1e-14)


@pytest.mark.parametrize("op", ["IsInf", "IsInf<detect_negative=0>", "IsNaN"])
def test_float32_is_classified_without_widening_it(op):
    model = parse("(float[4] x) => (bool y)", f"d = Cast<to = 11>(x) y = {op}(d)")
    check(model, {"x": np.float32([1, np.inf, -np.inf, np.nan])})
