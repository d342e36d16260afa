"""htp against cpu, on the examples of every op."""

import numpy as np
import pytest

import qnnkit
from qnnkit import DType, ops
from qnnkit_pytest.examples import Example, exactly
from qnnkit_pytest.table import EXAMPLES


@pytest.fixture(scope="module")
def backends():
    with qnnkit.open_backend("htp") as htp, qnnkit.open_backend("cpu") as cpu:
        yield htp, cpu


def assert_agree(results, expected, **tolerance):
    for actual, wanted in zip(results, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(actual, wanted, **tolerance, strict=True)
        else:
            np.testing.assert_array_equal(actual, wanted, strict=True)


def has_floats(example):
    return any(data and data.dtype is np.float32 for data in example.inputs)


@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("example", EXAMPLES, ids=repr)
def test_float32_and_integers(backends, example, dynamic):
    assert_agree(*(example.run(backend, dynamic=dynamic) for backend in backends), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("example", [each for each in EXAMPLES if has_floats(each)], ids=repr)
def test_float16_is_rounded_once(backends, example):
    htp, cpu = backends
    exact = example.run(cpu)
    declared, relaxed = example.run(htp, dtype=np.float16), example.run(htp, dynamic=True, relaxed=True)
    for results in (example.run(cpu, dtype=np.float16), declared, relaxed):
        for actual, wanted in zip(results, exact, strict=True):
            finite = np.isfinite(wanted) & (wanted.dtype.kind == "f")
            np.testing.assert_array_equal(actual[~finite], wanted[~finite])
            actual, wanted = (y[finite].astype(np.float64) for y in (actual, wanted))
            half_a_step = np.spacing(abs(wanted).astype(np.float16)) / 2
            assert (abs(actual - wanted) <= half_a_step + 1e-5).all()
            assert (actual.astype(np.float16) == actual).all()


@pytest.mark.parametrize(
    "example", [each for each in EXAMPLES if has_floats(each) and not ops.STANDARD[each.op].reads_encodings], ids=repr
)
def test_quantized_is_within_one_step(backends, example):
    _, cpu = backends
    dtype = [DType.UFIXED8, DType.SFIXED8, DType.UFIXED16][len(repr(example)) % 3]
    encodings = example.quantized(example.run(cpu), dtype)
    for actual, wanted in zip(
        *(example.run(backend, encodings=encodings, relaxed=True) for backend in backends), strict=True
    ):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        assert abs(actual.astype(np.int64) - wanted).max(initial=0) <= (actual.dtype == dtype.numpy)


def with_extremes(example, dtype):
    """The example with its numbers drawn from the ends of a type's range, and from around zero."""
    if dtype is np.float32:
        pool = np.float32([0, -0.0, 1, -1, 0.5, 2, -3, 2.5, -0.75, np.inf, -np.inf, np.nan])
    else:
        limits = np.iinfo(dtype)
        pool = np.array([0, 1, 2, 3, limits.max, limits.max - 1, limits.min, max(limits.min, -1)], dtype)
    rng = np.random.default_rng(0)
    inputs = [exactly(rng.choice(pool, data.shape), dtype) for data in example.inputs]
    return Example(example.op, *inputs, **example.params)


def extreme_examples():
    for example in {each.op: each for each in reversed(EXAMPLES)}.values():
        definition = ops.STANDARD[example.op]
        if issubclass(definition, ops.Unary | ops.Binary | ops.Reduction | ops.ArgReduction | ops.Pool | ops.TopK):
            allowed = definition.slots[0].dtypes or set(DType)
            types = (np.int8, np.uint32, np.int64, np.uint64, np.float32)
            yield from (with_extremes(example, dtype) for dtype in types if DType.of(dtype) in allowed)


@pytest.mark.parametrize("example", list(extreme_examples()), ids=repr)
def test_extreme_values(backends, example):
    assert_agree(*(example.run(backend) for backend in backends), rtol=1e-5, atol=1e-5)
