"""Quantized ops run in integer primitives, within one step of the cpu backend and alike on every instruction set."""

import numpy as np
import pytest

from qnnkit import DType, Quantization

from .graphs import assert_close
from .quantized import INTEGER_CASES, WEIGHT_ONLY_CASES, Case, Stored, assert_within_a_step, cases, winograd_convolution


@pytest.fixture(scope="module")
def known(htp, cpu):
    """For each kind, its cases with their results on this machine's best kernels, which are checked once."""
    found = {}

    def cases_of(kind):
        if kind not in found:
            count = 12 if kind is winograd_convolution else 30
            found[kind] = [(primitive, case, *case.run(htp)) for primitive, case in cases(kind, cpu, count)]
        return found[kind]

    return cases_of


@pytest.mark.parametrize("kind", INTEGER_CASES)
def test_integer_primitives_are_within_a_step(known, cpu, kind):
    for primitive, case, actual, kernels in known(kind):
        assert primitive in kernels, case
        assert_within_a_step(actual, case.run(cpu)[0])


@pytest.mark.parametrize("kind", [kind for kind in INTEGER_CASES if kind.__name__ != "function"])
def test_every_instruction_set_gives_the_same_bits(each_integer_isa, known, kind):
    for number, (_, case, expected, _) in enumerate(known(kind)):
        np.testing.assert_array_equal(case.run(each_integer_isa, dynamic=number % 4 == 0)[0], expected, repr(case))


@pytest.mark.parametrize("kind", WEIGHT_ONLY_CASES)
def test_quantized_weights_with_float_activations(each_integer_isa, cpu, kind):
    for primitive, case in cases(kind, cpu, 30):
        actual, kernels = case.run(each_integer_isa)
        assert primitive in kernels, case
        assert_close(actual, case.run(cpu)[0], noise=1e-4 if case.out is DType.FLOAT16 else 2e-5)


@pytest.mark.parametrize("dtype", [DType.UFIXED8, DType.SFIXED8, DType.UFIXED16, DType.SFIXED16])
@pytest.mark.parametrize("rows", [1, 12])
@pytest.mark.parametrize("k", [768, 32767])
def test_the_largest_sums_neither_saturate_nor_wrap(each_integer_isa, cpu, dtype, rows, k):
    """The first weights are small, so that AVX2 takes its saturating byte multiplication."""
    lowest, highest = dtype.limits
    x = np.resize([highest, lowest, highest], rows)[:, None].repeat(k, 1).astype(dtype.numpy)
    w = np.tile(np.int8([[127, -128, 65, -65, 64]]), (k, 1))
    w[:64] = 1
    for zero in (lowest, highest):
        operands = [
            Stored(x, dtype, Quantization(1e-3, -zero), constant=False),
            Stored(w, DType.SFIXED8, Quantization(1e-2)),
        ]
        case = Case("MatMul", operands, DType.SFIXED16, encoding=Quantization(1e-5 * k * 2**dtype.bits / 250))
        actual, kernels = case.run(each_integer_isa)
        assert kernels == {"qmatmul"}
        assert np.abs(actual.astype(int) - case.run(cpu)[0]).max() <= 1


@pytest.mark.parametrize("dtype", [DType.UFIXED8, DType.SFIXED16])
@pytest.mark.parametrize("channels", [224, 256])
def test_winograds_method_is_left_where_its_sums_would_not_fit(each_integer_isa, cpu, dtype, channels):
    """It has 26 bits, which 9 x 224 products of -128 and -128 just fit."""
    x = Stored(
        np.full((1, 16, 16, channels), dtype.limits[0], dtype.numpy), dtype, Quantization(1, -100), constant=False
    )
    filters = Stored(np.tile(np.int8([-128, 127]), (3, 3, channels, 1)), DType.SFIXED8, Quantization(1))
    case = Case("Conv2d", [x, filters], DType.SFIXED16, encoding=Quantization(2**dtype.bits * 8))
    actual, kernels = case.run(each_integer_isa)
    assert kernels == {"qconv"}
    assert np.abs(actual.astype(int) - case.run(cpu)[0]).max() <= 1


@pytest.mark.parametrize("large_share", [0, 0.003, 0.03, 0.3])
@pytest.mark.parametrize("rare", ["activations", "weights"])
def test_rare_large_values_do_not_saturate(each_integer_isa, rare, large_share):
    """AVX2 adds several products in int16 where most activations, or most weights, are small enough."""
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (43, 1001), np.uint8), rng.integers(-128, 128, (1001, 45), np.int8)
    if rare == "activations":
        x = np.where(rng.random(x.shape) < large_share, 255, x // 4)
    else:
        w = np.where(rng.random(w.shape) < large_share / 8, w | 127, w // 4)
    exact = x.astype(int) @ w.astype(int)
    step = 2 ** int(np.log2(np.abs(exact).max() / 2**14))
    operands = [Stored(x, DType.UFIXED8, Quantization(1), constant=False), Stored(w, DType.SFIXED8, Quantization(1))]
    actual, _ = Case("MatMul", operands, DType.SFIXED16, encoding=Quantization(step)).run(each_integer_isa)
    np.testing.assert_array_equal(actual, np.minimum((exact + step // 2) // step, 32767))
