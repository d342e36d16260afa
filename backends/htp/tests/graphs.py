"""Builds small graphs from a function, and compares what backends make of them."""

import numpy as np


def normal(seed, *shape, dtype=np.float16, scale=1.0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(dtype)


def finalized(backend, build, *arrays, dynamic=False, **options):
    """`build(graph, *inputs)` returns a tensor or a list of them."""
    graph = backend.create_context().create_graph("test", **options)
    inputs = [
        graph.input(f"x{i}", x.shape, x.dtype, dynamic=[dynamic and axis == 0 for axis in range(x.ndim)])
        for i, x in enumerate(arrays)
    ]
    results = build(graph, *inputs)
    for i, tensor in enumerate(results if isinstance(results, list) else [results]):
        graph.output(f"y{i}", tensor)
    graph.finalize()
    return graph


def execute(graph, *arrays):
    return list(graph.execute({f"x{i}": x for i, x in enumerate(arrays)}).values())


def run(backend, build, *arrays, **options):
    graph = finalized(backend, build, *arrays, **options)
    with graph.context:
        return execute(graph, *arrays)


def kernels(graph):
    return [step.kernel for step in graph.describe().steps]


def assert_close(actual, expected, steps=1, noise=2e-5):
    """Within `steps` of the type's own, after float32 noise relative to the largest value."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind != "f":
        return np.testing.assert_array_equal(actual, expected)
    info = np.finfo(expected.dtype)
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    floor = noise * largest + steps * float(info.smallest_subnormal)
    return np.testing.assert_allclose(actual.astype(float), expected.astype(float), steps * float(info.eps), floor)


def assert_agree(htp, cpu, build, *arrays, steps=1, noise=2e-5, **options):
    """Tensors keep their declared types, so cpu rounds just where htp must."""
    results = run(htp, build, *arrays, relaxed_precision=False, **options)
    for actual, expected in zip(results, run(cpu, build, *arrays, **options), strict=True):
        assert_close(actual, expected, steps, noise)
