import numpy as np
import pytest

import qnnkit
from qnnkit import DType, Quantization


def draws(backend, *seeds, count=4000, runs=1, **params):
    graph = backend.create_context().create_graph("random")
    for i, seed in enumerate(seeds):
        graph.output(f"y{i}", graph.op("RandomUniformLike", np.uint32([2, count // 2]), seed, **params))
    graph.finalize()
    return [y for _ in range(runs) for y in graph.execute({}).values()]


def test_numbers_are_uniform_and_new_on_each_run_and_in_each_node(backend):
    results = draws(backend, None, None, runs=2, low=-2.0, high=6.0)
    for y in results:
        assert y.shape == (2, 2000)
        assert np.abs(np.sort(y.ravel()) - np.linspace(-2, 6, y.size)).max() < 8 * 0.03
    assert np.abs(np.corrcoef([y.ravel() for y in results]) - np.eye(4)).max() < 0.06


@pytest.mark.parametrize(
    "params", [{}, {"dtype": DType.FLOAT16}, {"dtype": DType.UFIXED8, "quantization": Quantization(1 / 256)}]
)
def test_a_seed_gives_one_sequence_on_both_backends(params):
    with qnnkit.open_backend("cpu") as cpu, qnnkit.open_backend("htp") as htp:
        expected = draws(cpu, np.float32([7]), np.float32([8]), runs=2, **params)
        np.testing.assert_array_equal(draws(htp, np.float32([7]), np.float32([8]), runs=2, **params), expected)
    assert not np.array_equal(expected[0], expected[1])
