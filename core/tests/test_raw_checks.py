import numpy as np
import pytest

from qnnkit.tooling.raw_checks import other_element_type

RANDOM = np.random.default_rng(0)
MEASURED = [
    np.arange(1, 9) / 10,
    RANDOM.standard_normal(64),
    RANDOM.standard_normal(5000),
    RANDOM.random(64),
    RANDOM.integers(0, 256, 600) / 255,
    np.arange(64.0),
]
LOWEST = np.finfo(np.float32).min
PATTERNS = [[0, 1], [1, 0], [0, LOWEST], [LOWEST, 0], [LOWEST, 1], [0, -1e4], [0, -1e9], [-np.inf, 0], [1e-40, 1], [0]]


@pytest.mark.parametrize("dtype", ["float64", "float16"])
@pytest.mark.parametrize("values", MEASURED)
def test_other_floats_are_recognised(values, dtype):
    assert other_element_type(values.astype(dtype).view(np.float32)) == dtype


@pytest.mark.parametrize(
    "values",
    [*MEASURED, *(pattern * 8 for pattern in PATTERNS), np.logspace(-44, 38, 200), np.arange(99) * 1e-42, [np.nan, 1]],
)
def test_float32_passes(values):
    assert other_element_type(np.float32(values)) is None


def test_short_float32_files_pass():
    random = np.random.default_rng(1)
    for count in (1, 2, 4, 8, 16):
        for values in (*random.standard_normal((100, count)), *random.random((100, count))):
            assert other_element_type(np.float32(values)) is None
