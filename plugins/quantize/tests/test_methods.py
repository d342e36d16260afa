"""The numpy methods, against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qnnkit.tooling import sqnr
from qnnkit_quantize.methods import Encoding, Histogram, Moments, round_weights, search_range, smoothing_factors


def rounded(values, encoding):
    return (encoding.quantize(values).astype(float) - encoding.zero_point) * encoding.scale


def correlated(random, rows, width):
    return random.standard_normal((rows, width)) @ (
        np.eye(width) * 0.1 + random.standard_normal((width, 8)) @ random.standard_normal((8, width))
    )


@given(st.floats(-1e6, 1e6), st.floats(0, 1e6), st.sampled_from([8, 16]), st.booleans())
def test_an_encoding_holds_its_range_and_zero(low, span, bits, symmetric):
    encoding = Encoding.covering(low, low + span, bits, symmetric=symmetric)
    ends = np.array([low, low + span])
    assert np.abs(rounded(ends, encoding) - ends).max() <= encoding.scale * 0.51
    assert rounded(np.zeros(1), encoding) == 0 and (not symmetric or encoding.zero_point == 2 ** (bits - 1))


@given(st.integers(0, 500))
@settings(max_examples=20)
def test_histograms_and_moments_merge_as_if_they_were_made_at_once(cut):
    rows = np.random.default_rng(cut).standard_normal((500, 6), np.float32) * 3 + 50
    whole, merged = Histogram.of(rows), Histogram.of(rows[:cut]).merged(Histogram.of(rows[cut:]))
    assert all(np.array_equal(value, vars(merged)[name]) for name, value in vars(whole).items())
    moments = Moments(rows[:cut])
    moments.absorb(Moments(rows[cut:]))
    np.testing.assert_allclose(moments.covariance(), np.cov(rows.T, bias=True), atol=1e-4)
    np.testing.assert_allclose(moments.covariance(centred=False), rows.T.astype(float) @ rows / 500, rtol=1e-5)


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_searched_range_is_as_good_as_any_and_beats_the_extremes(symmetric):
    values = np.random.default_rng(0).laplace(size=200_000).astype(np.float32)
    ends = np.linspace(1, values.max(), 30)
    best = max(sqnr(values, rounded(values, Encoding.covering(-end, end, 4, symmetric=True))) for end in ends)
    found = sqnr(values, rounded(values, search_range(Histogram.of(values), 4, symmetric=symmetric)))
    assert (
        found > best - 0.3
        and found > sqnr(values, rounded(values, Encoding.covering(values.min(), values.max(), 4))) + 3
    )


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("ends", [(0, 1), (-7, 100), (-100, 0), (0, 255)])
def test_whole_numbers_stay_exact(bits, ends):
    values = np.arange(ends[0], ends[1] + 1, dtype=np.float32)
    assert np.array_equal(rounded(values, search_range(Histogram.of(values), bits)), values)


def test_what_no_reader_needs_does_not_set_the_range():
    histogram = Histogram.of(np.linspace(-100, 5, 1000))
    assert search_range(histogram, 8, useful=(-3, np.inf)).range[0] == pytest.approx(-3, abs=0.1)


def test_gptq_is_the_published_recursion():
    """There, each error is spread by the inverse covariance, from which the rounded input is then eliminated."""
    random = np.random.default_rng(0)
    weights, covariance = random.standard_normal((5, 150)), np.cov(correlated(random, 400, 150).T)
    result = round_weights(weights, 4, covariance)
    inverse = np.linalg.inv(covariance + 0.01 * covariance.diagonal().mean() * np.eye(150))
    remaining, expected = weights.copy(), np.zeros_like(weights)
    for column in np.argsort(-covariance.diagonal()):
        expected[:, column] = np.clip(np.rint(remaining[:, column] / result.scales), -8, 7)
        error = remaining[:, column] - expected[:, column] * result.scales
        remaining -= np.outer(error, inverse[column]) / inverse[column, column]
        inverse -= np.outer(inverse[:, column], inverse[column]) / inverse[column, column]
    assert np.array_equal(result.integers, expected)


@pytest.mark.parametrize(
    ("bits", "options"), [(8, {}), (4, {}), (4, {"block_size": 16}), (4, {"block_size": 16, "lpbq": False})]
)
@pytest.mark.parametrize("squares", [1, 2])
def test_compensation_helps_on_unseen_inputs(bits, options, squares):
    random = np.random.default_rng(0)
    weights, inputs = random.standard_normal((3, 20, 64)), np.stack([correlated(random, 600, 64) for _ in range(3)])
    covariance = Moments(inputs[:, :500].reshape(3, 500, squares, -1).swapaxes(1, 2)).covariance(centred=False)
    nearest, compensated = (round_weights(weights, bits, given, **options) for given in (None, covariance))
    before, after = (
        sqnr(inputs[:, 500:] @ weights.mT, inputs[:, 500:] @ x.dequantize().mT) for x in (nearest, compensated)
    )
    assert after > before + 3 and np.abs(compensated.integers.astype(int)).max() <= 2 ** (bits - 1)


def test_lpbq_expands_to_8_bits_and_beats_one_scale_for_a_channel():
    weights = np.random.default_rng(0).standard_normal((8, 128)) * np.repeat([1, 0.2, 3, 0.5], 32)
    blocked, plain = round_weights(weights, 4, block_size=32), round_weights(weights, 4)
    expanded = blocked.integers.astype(int) * np.repeat(blocked.block_scales, 32, axis=1)
    assert expanded.min() >= -128 and expanded.max() <= 127 and blocked.block_scales.min() >= 1
    assert sqnr(weights, blocked.dequantize()) > sqnr(weights, plain.dequantize()) + 2


def test_dead_inputs_and_channels_are_harmless():
    weights = np.array([[0.0, 0.0], [1.0, -0.5]])
    assert np.allclose(round_weights(weights, 8, np.zeros((2, 2))).dequantize(), weights, atol=0.005)


def test_smoothing_moves_an_outlier_into_the_weights():
    random, sizes = np.random.default_rng(0), np.where(np.arange(32) == 3, 30, 1)
    x, weights = random.standard_normal((500, 32)) * sizes, random.standard_normal((16, 32)) / sizes

    def quality(factors):
        inputs = rounded(x / factors, Encoding.covering((x / factors).min(), (x / factors).max(), 8))
        return sqnr(x @ weights.T, inputs @ round_weights(weights * factors, 8).dequantize().T)

    assert quality(smoothing_factors(np.abs(x).max(0), np.square(x).mean(0), [weights], 8, 8)) > quality(1) + 15
    assert np.all(smoothing_factors(np.ones(32), np.ones(32), [np.ones((4, 32))], 8, 8) == 1)
