"""The integer primitives on each emulated processor give the host's bits."""

import numpy as np
import pytest

from backends.htp.tests import test_integers as on_host
from backends.htp.tests.graphs import assert_close
from backends.htp.tests.quantized import ACTIVATIONS, INTEGER_CASES, WEIGHT_ONLY_CASES, cases, winograd_convolution
from tools.benchmarks.integers import HEXAGON_LAYERS, multiply_adds_a_packet

# Of the Hexagons, the golden files suffice for those that are built for later cores.
on_each = pytest.mark.parametrize("emulated", ["android", "android-without-fp16", "hexagon"], indirect=True)


@on_each
@pytest.mark.parametrize("kind", INTEGER_CASES)
def test_integer_primitives_give_the_same_bits(emulated, host, cpu, kind):
    for primitive, case in cases(kind, cpu, 3 if kind is winograd_convolution else 10):
        actual, kernels = case.run(emulated)
        assert primitive in kernels
        np.testing.assert_array_equal(actual, case.run(host)[0], repr(case))


@on_each
@pytest.mark.parametrize("kind", WEIGHT_ONLY_CASES)
def test_quantized_weights_with_float_activations(emulated, cpu, kind):
    for _, case in cases(kind, cpu, 12, large=False):
        assert_close(case.run(emulated)[0], case.run(cpu)[0], noise=1e-4)


@on_each
@pytest.mark.parametrize("dtype", ACTIVATIONS)
def test_the_largest_sums(emulated, cpu, dtype):
    on_host.test_the_largest_sums_neither_saturate_nor_wrap(emulated, cpu, dtype, 3, 768)


@pytest.mark.parametrize("layer", [name for name in HEXAGON_LAYERS if "depthwise" not in name])
def test_hvx_does_48_multiply_adds_a_packet(emulators, layer):
    assert multiply_adds_a_packet(layer) >= 48
