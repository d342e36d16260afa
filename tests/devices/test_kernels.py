"""Every primitive on each emulated processor, against the cpu backend."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backends.htp.tests import test_kernels as on_host
from backends.htp.tests.golden.files import GOLDEN, assert_results
from backends.htp.tests.graphs import assert_agree, assert_close, execute, finalized, normal, run
from qnnkit import ErrorCode, QnnError
from qnnkit_pytest.table import EXAMPLES

EVERY_HALF = on_host.EVERY_HALF


@pytest.mark.parametrize("file", GOLDEN, ids=lambda file: file.stem)
def test_a_golden_file_gives_its_results(emulated, file):
    assert_results(emulated, file)


@pytest.mark.parametrize(
    ("emulated", "dtype"),
    [("android", np.float32), ("android-without-fp16", np.float16), ("hexagon", np.float32), ("hexagon", np.float16)],
    indirect=["emulated"],
)
def test_the_examples_of_every_op(emulated, cpu, dtype):
    for example in EXAMPLES:
        results = example.run(emulated, dtype=dtype, dynamic=dtype is np.float16)
        for actual, expected in zip(results, example.run(cpu, dtype=dtype), strict=True):
            try:
                assert_close(actual, expected)
            except AssertionError as error:
                error.add_note(repr(example))
                raise


# The host's own tests follow, at sizes that an emulator gets through.
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("sizes", [(1, 385, 33), (145, 17, 5), (13, 9, 513), (7, 0, 16), (49, 31, 48)])
def test_matrix_products(emulated, cpu, sizes, dtype):
    for choices in ([False, False, True, True], [True, True, False, False]):
        on_host.test_matrix_products.hypothesis.inner_test(emulated, cpu, *sizes, dtype, choices)


@settings(max_examples=8)
@given(st.data(), on_host.floats, on_host.small)
def test_convolutions_and_pools(emulated, cpu, data, dtype, channels):
    on_host.test_convolutions.hypothesis.inner_test(emulated, cpu, data, 2, dtype)
    for op in ("PoolMax2d", "PoolAvg2d"):
        on_host.test_pools.hypothesis.inner_test(emulated, cpu, op, channels, dtype, data)


def test_small_groups_extremes_and_transposes(emulated, cpu):
    on_host.test_convolutions_in_small_groups_keep_each_group_to_itself(emulated, cpu, 3, 8, 32, np.float16)
    on_host.test_the_first_extreme_is_found.hypothesis.inner_test(emulated, cpu, "Argmax", 3, 321, 1, np.float16, True)
    on_host.test_top_k.hypothesis.inner_test(emulated, cpu, 1100, 5, False, np.float16, True)
    on_host.test_transposes_moved_and_widened.hypothesis.inner_test(emulated, cpu, 17, 33, np.float16)


def test_winograd_convolutions(emulated, cpu):
    on_host.test_winograd_convolutions(emulated, cpu, (1, 14, 14, 32), 32, 1)
    on_host.test_winograd_convolutions_in_groups(emulated, cpu, 64, 64, 2)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_norms_reductions_and_attention(emulated, cpu, dtype):
    for op in ("Softmax", "LogSoftmax", "LayerNorm", "RmsNorm", "L2Norm"):
        on_host.test_norms.hypothesis.inner_test(emulated, cpu, op, 5, 145, 1, dtype)
    for op in ("Sum", "Max"):
        on_host.test_reductions.hypothesis.inner_test(emulated, cpu, op, (3, 97, 17), {1}, dtype)
    on_host.test_attention.hypothesis.inner_test(emulated, cpu, 17, 49, 33, 9, True, dtype)


@pytest.mark.parametrize("op", on_host.FUNCTIONS)
def test_functions(emulated, cpu, op):
    edges = np.float16([0, -0.0, np.inf, -np.inf, np.nan])
    assert_agree(emulated, cpu, lambda g, x: g.op(op, x), np.concatenate([edges, EVERY_HALF[::29]]), noise=0)


@pytest.mark.parametrize("op", ["Power", "Fmod", "Maximum", "Minimum", "Divide", "FloorDiv"])
def test_binary_functions_at_their_edges(emulated, cpu, op):
    on_host.test_binary_functions_at_their_edges(emulated, cpu, op)


def test_casts_are_exact_for_every_float16_and_every_tie(emulated):
    on_host.test_casts_are_exact_for_every_float16_and_every_tie(emulated)


def test_casts_of_any_float32_at_any_alignment(emulated):
    bits = np.random.default_rng(0).integers(0, 1 << 32, (50, 211)).astype(np.uint32)
    x = bits.view(np.float32)

    def build(g, x):
        part = g.op("StridedSlice", x, ranges=[(0, 50, 1), (1, 210, 1)])
        return [part, g.op("Cast", part, dtype="float16")]

    copied, narrowed = run(emulated, build, x, relaxed_precision=False)
    np.testing.assert_array_equal(copied.view(np.uint32), bits[:, 1:210])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(narrowed, x[:, 1:210].astype(np.float16))


@pytest.mark.parametrize(
    ("op", "params", "low", "high"),
    [
        ("Relu", {}, 0, np.inf),
        ("Relu1", {}, -1, 1),
        ("ReluX", {"x_val": 6.0}, 0, 6),
        ("ReluX", {"x_val": 1e-6}, 0, 1e-6),
    ],
)
def test_the_relu_family_is_bit_exact_for_every_float16(emulated, host, op, params, low, high):
    x = np.concatenate([EVERY_HALF, EVERY_HALF[-37:]])
    graph = finalized(emulated, lambda g, x: g.op(f"ReluFp16::{op}", x, **params), x)
    assert [step.kernel for step in graph.describe().steps] == [f"ReluFp16::{op.lower()}_f16"]
    (actual,), (expected,) = execute(graph, x), run(host, lambda g, x: g.op(f"ReluFp16::{op}", x, **params), x)
    assert actual.tobytes() == expected.tobytes()
    np.testing.assert_array_equal(actual, x.clip(np.float16(low), np.float16(high)))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_integer_division(emulated, cpu, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    a, b = rng.integers(limits.min, limits.max, (2, 500), dtype)
    b >>= rng.integers(0, limits.bits, 500).astype(dtype)
    assert_agree(emulated, cpu, lambda g, a, b: [g.op(f"ElementWise{op}", a, b) for op in ("Divide", "Mod")], a, b | 1)


def test_nan_passes_through_maxima_and_fused_clamps(emulated, cpu):
    x = normal(0, 1, 4, 4, 16)
    x[0, 1, 2, 3] = np.nan

    def build(g, x):
        clamped = g.op("ReluMinMax", g.op("Conv2d", x, normal(1, 1, 1, 16, 16)), min_value=-0.5, max_value=2.0)
        folded = [g.op(f"Reduce{op}", x, axes=axes) for op in ("Max", "Min") for axes in ([1], [1, 2, 3])]
        return [clamped, g.op("PoolMax2d", x, filter_size=(2, 2), stride=(2, 2)), g.op("Softmax", x), *folded]

    assert_agree(emulated, cpu, build, x)


def test_a_buffer_keeps_its_state_and_ends_runs_early(emulated):
    graph = finalized(emulated, lambda g, x: g.op("Buffer", x, buffer_size=2, buffer_dim=0), np.float32([0]))
    results = [[y.tolist() for y in execute(graph, np.float32([frame]))] for frame in (1, 2, 3)]
    assert results == [[], [[1, 2]], [[2, 3]]]


def test_sparse_tensors_are_checked(emulated):
    def build(g, indices, values):
        return g.op("SparseToDense", g.op("Relu", g.op("CreateSparse", indices, values, shape=(2, 2))))

    indices, values = np.int32([[1, 0], [0, 1]]), np.float32([3, -4])
    graph = finalized(emulated, build, indices, values)
    assert execute(graph, indices, values)[0].tolist() == [[0, 0], [3, 0]]
    with pytest.raises(QnnError) as raised:
        execute(graph, indices + 1, values)
    assert raised.value.code == ErrorCode.GRAPH_ERROR_TENSOR_SPARSITY
