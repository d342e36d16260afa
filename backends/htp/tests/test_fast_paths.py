"""Loops that only certain shapes and programs take, against cpu or against the general loops."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qnnkit

from .graphs import assert_agree, assert_close, finalized, kernels, normal, run

few = settings(max_examples=30)
EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
ACTIVATIONS = {
    "HardSwish": lambda g, x: g.op("HardSwish", x),
    "Gelu": lambda g, x: g.op("Gelu", x),
    "Swish": lambda g, x: g.op("ElementWiseMultiply", x, g.op("Sigmoid", x)),
}


@pytest.mark.parametrize("rows", [1, 40])
def test_every_product_of_two_float16s_is_exact(each_isa, rows):
    """The second term cancels all of the first but its last bits, which a product of fewer digits would lose."""
    a, b = np.zeros((rows, 64), np.float16), np.zeros((64, 48), np.float16)
    a[:, 3], b[3] = normal(0, rows, scale=8), normal(1, 48, scale=8)
    a[:, 40], b[40] = (a[:, 3].view(np.uint16) & 0xFFF8).view(np.float16), -b[3]
    (actual,) = run(each_isa, lambda g, x: g.op("MatMul", x, b), a)
    np.testing.assert_array_equal(actual, (a.astype(float) @ b.astype(float)).astype(np.float16))


@pytest.mark.parametrize("poison", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize(("rows", "depth"), [(3, 40), (70, 500)])
def test_what_is_not_finite_stays_in_its_row_or_column_and_changes_no_other(each_isa, cpu, poison, rows, depth):
    def build(g, x, y):
        return g.op("MatMul", x, y)

    a, b = normal(0, rows, depth), normal(1, depth, 80)
    (clean,) = run(each_isa, build, a, b)
    a[-2, 7] = b[-1, 35] = poison
    ((actual,), (expected,)) = run(each_isa, build, a, b), run(cpu, build, a, b)
    assert_close(actual, expected)
    finite = np.isfinite(actual)
    assert np.count_nonzero(~finite) == rows + 80 - 1
    np.testing.assert_array_equal(actual[finite], clean[finite])


@pytest.mark.parametrize("columns", [1, 16, 100])
def test_a_row_of_a_product_does_not_depend_on_the_others(each_isa, columns):
    def build(g, x):
        return g.op("MatMul", x, normal(1, 900, columns))

    x = normal(0, 300, 900)
    (whole,) = run(each_isa, build, x)
    for rows in (1, 2, 17, 50):
        np.testing.assert_array_equal(run(each_isa, build, x[-rows:])[0], whole[-rows:])


@pytest.mark.parametrize("depth", [32, 385, 13000])
def test_products_of_one_column(each_isa, cpu, depth):
    assert_agree(each_isa, cpu, lambda g, x: g.op("MatMul", x, normal(1, depth, 1), normal(2, 1)), normal(0, 19, depth))


@few
@given(st.data(), st.sampled_from([3, 5, 7]), st.integers(1, 2), st.sampled_from([16, 24, 72, 400]))
def test_depthwise_convolutions_of_the_usual_widths(each_isa, cpu, data, taps, stride, channels):
    height, dilation = data.draw(st.integers(1, 5)), data.draw(st.integers(1, 2))
    pads = data.draw(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), min_size=2, max_size=2))
    weights, bias = normal(1, height, taps, 1, channels), normal(2, channels)

    def build(g, x):
        return g.op("DepthWiseConv2d", x, weights, bias, stride=(2, stride), dilation=(dilation, 1), pad_amount=pads)

    assert_agree(each_isa, cpu, build, normal(0, 2, 10, taps + data.draw(st.integers(0, 50)), channels))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("columns", [40, 48])
def test_activations_in_registers_give_the_bits_of_a_step_of_their_own(each_isa, activation, columns):
    def product(g, x):
        return g.op("MatMul", x, normal(1, 70, columns, scale=0.3))

    x = normal(0, 37, 70)
    x[5, 5] = np.inf
    (apart,) = run(each_isa, ACTIVATIONS[activation], *run(each_isa, product, x))
    (fused,) = run(each_isa, lambda g, x: ACTIVATIONS[activation](g, product(g, x)), x)
    np.testing.assert_array_equal(fused, apart)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_costly_function_of_many_elements_gives_the_bits_that_it_gives_for_few(each_isa, dtype):
    def build(g, x):
        return g.op("ElementWiseSin", g.op("ElementWisePower", g.op("Sigmoid", x), 2.2))

    x = EVERY_HALF[~np.isnan(EVERY_HALF)].astype(dtype) * dtype(1.0001)
    np.testing.assert_array_equal(run(each_isa, build, np.tile(x, 3))[0], np.tile(run(each_isa, build, x)[0], 3))


@pytest.mark.parametrize("divisor", [3, 5.656, 6, 7e-3, 1000, -11.31])
def test_division_by_a_constant_rounds_as_division_does(htp, divisor):
    (actual,) = run(htp, lambda g, x: g.op("Relu", g.op("ElementWiseDivide", x, np.float16(divisor))), EVERY_HALF)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(actual, np.maximum(EVERY_HALF / np.float16(divisor), 0))


def test_powers_across_float32(each_isa):
    random = np.random.default_rng(0)
    bases = np.exp(random.normal(0, [[0.01], [1], [20]], (3, 4000))).astype(np.float32) * random.choice([-1, 1], 4000)
    exponents = random.normal(0, [[2000], [20], [2]], (3, 4000))
    exponents[:, ::2] = exponents[:, ::2].round()
    arrays = bases.astype(np.float32), exponents.astype(np.float32)
    (actual,) = run(each_isa, lambda g, a, b: g.op("ElementWisePower", a, b), *arrays, relaxed_precision=False)
    with np.errstate(all="ignore"):
        expected = np.power(*(array.astype(float) for array in arrays)).astype(np.float32)
    np.testing.assert_allclose(actual, expected, 4e-7, 1e-44)


@pytest.mark.parametrize("perm", [(0, 3, 1, 2), (3, 1, 0, 2), (2, 3, 1, 0)])
def test_transpositions_whose_adjacent_axis_is_not_the_rows(each_isa, cpu, perm):
    def build(g, x, by):
        return [g.op("Transpose", y, perm=perm) for y in (x, g.op("ElementWiseMultiply", x, by))]

    assert_agree(each_isa, cpu, build, normal(0, 2, 5, 37, 20), normal(1, 5, 1, 1), noise=0)


@few
@given(st.data(), st.integers(0, 2), st.sampled_from([np.float16, np.float32, np.int32, np.int64]))
def test_elements_are_gathered_and_scattered_along_any_axis(htp, cpu, data, axis, dtype):
    shape = data.draw(st.lists(st.sampled_from([1, 3, 40]), min_size=3, max_size=3))
    picks = [*shape[:axis], data.draw(st.sampled_from([0, 1, 50])), *shape[axis + 1 :]]
    indices = np.random.default_rng(0).integers(-shape[axis], shape[axis], picks)
    reduction = data.draw(st.sampled_from(["NONE", "ADD", "MAX"]))

    def build(g, x, indices, updates):
        scattered = g.op("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)
        return [g.op("GatherElements", x, indices, axis=axis), scattered]

    arrays = [normal(0, *shape, dtype=dtype, scale=9), indices, normal(1, *picks, dtype=dtype, scale=9)]
    arrays[1] = indices.astype(data.draw(st.sampled_from([np.int32, np.int64])))
    assert not indices.size or {"gather_elements", "scatter_elements"} <= set(kernels(finalized(htp, build, *arrays)))
    assert_agree(htp, cpu, build, *arrays)
    if indices.size:
        arrays[1].flat[-1] = shape[axis]
        with pytest.raises(qnnkit.QnnError, match="index"):
            run(htp, build, *arrays)


@pytest.mark.parametrize(("bits", "block", "offset"), [(4, 32, 0), (4, 64, 3), (8, 32, 0), (8, 128, 0), (8, 64, 3)])
def test_many_rows_on_blocked_weights_give_the_bits_of_one_at_a_time(each_integer_isa, cpu, bits, block, offset):
    random, depth = np.random.default_rng(0), 448
    stored = random.integers(-(1 << bits - 1), 1 << bits - 1, (70, depth), np.int8)
    scales = random.uniform(0.01, 0.02, (70, -(-depth // block))).astype(np.float16)
    encoding = qnnkit.BlockQuantization(scales, offset=np.full(scales.shape, offset), axis=1, block_size=block)

    def build(g, x):
        return g.op("FullyConnected", x, g.constant(stored, f"sfixed{bits}", quantization=encoding))

    x = normal(0, 101, depth)
    (whole,) = run(each_integer_isa, build, x)
    assert_close(whole, run(cpu, build, x)[0], noise=1e-4)
    for rows in (1, 9):
        np.testing.assert_array_equal(run(each_integer_isa, build, x[-rows:])[0], whole[-rows:])
