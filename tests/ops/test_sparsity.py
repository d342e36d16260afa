"""Sparse tensors, against the same ops on dense ones."""

import tracemalloc

import numpy as np
import pytest

from qnnkit import Capability, DType, ErrorCode, QnnError, Quantization
from qnnkit_pytest.examples import compute


def sparse_input(graph, shape, dimensions, most=50, name="", **params):
    indices = graph.input(f"{name}indices", (most, dimensions), np.int32, dynamic=(True, False))
    inner = shape[dimensions:]
    values = graph.input(f"{name}values", (most, *inner), dynamic=(True, *[False] * len(inner)))
    return graph.op("CreateSparse", indices, values, shape=shape, **params)


def random_entries(shape, dimensions, count, seed=0):
    """Entries, some of them repeated, and the dense tensor that they stand for."""
    rng = np.random.default_rng(seed)
    indices = rng.integers(0, shape[:dimensions], (count, dimensions), np.int32)
    indices[count // 2 : count // 2 + 2] = indices[: count // 2][:1]
    values = rng.uniform(-2, 2, (count, *shape[dimensions:])).astype(np.float32)
    dense = np.zeros(shape, np.float32)
    for index, value in zip(indices, values, strict=True):
        dense[tuple(index)] += value
    return {"indices": indices, "values": values}, dense


def expose(graph, x, *, dense=True):
    graph.output("at", graph.op("GetSparseIndices", x))
    graph.output("stored", graph.op("GetSparseValues", x))
    if dense:
        graph.output("dense", graph.op("SparseToDense", x))
    graph.finalize()


@pytest.mark.parametrize("relaxed", [False, True])
def test_entries_keep_their_order_and_a_repeated_index_adds_up(backend, relaxed):
    assert backend.has_capability(Capability.TENSOR_SUPPORT_SPARSITY)
    graph = backend.create_context().create_graph("sparse", relaxed_precision=relaxed)
    expose(graph, graph.op("Relu", sparse_input(graph, (2, 3), 2)))
    indices = [[1, 2], [0, 1], [1, 2], [0, 0]]
    outputs = graph.execute({"indices": indices, "values": [-1, 4, 3, -5]})
    assert {name: y.tolist() for name, y in outputs.items()} == {
        "at": indices,
        "stored": [2, 4, 0, 0],
        "dense": [[0, 4, 0], [0, 0, 2]],
    }
    assert not graph.execute({"indices": np.zeros((0, 2), np.int32), "values": []})["dense"].any()


def test_integer_entries_are_exact(graph):
    values = graph.input("values", (3,), np.int64)
    expose(graph, graph.op("CreateSparse", np.uint32([[2], [0], [2]]), values, shape=[3]))
    assert graph.execute({"values": [2**60, 5, 1]})["dense"].tolist() == [5, 0, 2**60 + 1]


def test_quantized_entries_stand_for_real_numbers(graph):
    values = graph.input("values", (2, 1), DType.UFIXED8, quantization=Quantization(0.5))
    x = graph.op("CreateSparse", np.int32([[0, 0, 0], [0, 0, 2]]), values, shape=(1, 1, 4, 1))
    weights = graph.constant([[[[-3]]]], DType.SFIXED8, quantization=Quantization(2))
    expose(graph, graph.op("Conv2d", x, weights, dtype=DType.SFIXED8, quantization=Quantization(3)))
    outputs = graph.execute({"values": np.uint8([[4], [10]])})
    assert (outputs["stored"].ravel().tolist(), outputs["dense"].ravel().tolist()) == ([-4, -10], [-4, 0, -10, 0])


def test_add_and_batchnorm_keep_a_tensor_sparse(graph):
    total = graph.op(
        "ElementWiseAdd", sparse_input(graph, (4, 3, 2), 2), sparse_input(graph, (4, 3, 2), 2, name="more_")
    )
    expose(graph, graph.op("Batchnorm", graph.op("Relu", total), np.float32([2, 3]), np.float32([10, 20])))
    (feeds, a), (more, b) = random_entries((4, 3, 2), 2, 6), random_entries((4, 3, 2), 2, 7, seed=1)
    dense = graph.execute(feeds | {f"more_{name}": array for name, array in more.items()})["dense"]
    np.testing.assert_allclose(dense, (np.maximum(a + b, 0) * [2, 3] + [10, 20]) * ((a != 0) | (b != 0)), atol=1e-5)


@pytest.mark.parametrize("count", [0, 9])
@pytest.mark.parametrize(
    ("op", "shape", "dimensions", "taps", "params"),
    [
        ("Conv2d", (2, 9, 8, 4), 3, (3, 3, 4), {}),
        ("Conv2d", (2, 9, 8, 4), 4, (3, 2, 2), {"stride": (2, 3), "pad_amount": ((1, 2), (0, 1)), "group": 2}),
        ("Conv2d", (2, 19, 8, 4), 2, (2, 2, 4), {"dilation": (3, 2)}),
        ("Conv2d", (2, 5, 4, 4), 3, (3, 3, 4), {"pad_amount": ((1, 1), (1, 1)), "reuse_sparse_indices": True}),
        ("Conv2d", (1, 3, 3, 4), 4, (3, 3, 4), {"pad_amount": ((1, 1), (1, 1)), "reuse_sparse_indices": True}),
        ("Conv3d", (1, 6, 5, 7, 2), 4, (2, 3, 3, 2), {"stride": (2, 1, 2)}),
        ("Conv3d", (1, 3, 3, 3, 2), 4, (3, 3, 3, 2), {"pad_amount": [(1, 1)] * 3, "reuse_sparse_indicies": True}),
    ],
)
def test_a_sparse_convolution_is_the_dense_one_at_its_stored_sites(graph, op, shape, dimensions, taps, params, count):
    rng = np.random.default_rng(0)
    weights, bias = rng.uniform(-1, 1, (*taps, 6)).astype(np.float32), np.arange(6, dtype=np.float32)
    expose(graph, graph.op(op, sparse_input(graph, shape, dimensions), weights, bias, **params))
    feeds, dense = random_entries(shape, dimensions, count)
    outputs = graph.execute(feeds)

    backend = graph.context.backend
    reached = abs(dense) if "reuse" in str(params) else compute(backend, op, abs(dense), abs(weights), **params)[0]
    sites = reached.any(-1)
    expected = compute(backend, op, dense, weights, bias, **params)[0] * sites[..., None]
    np.testing.assert_allclose(outputs["dense"], expected, atol=1e-5)
    assert (
        outputs["at"].tolist()
        == (feeds["indices"][:, : sites.ndim] if "reuse" in str(params) else np.argwhere(sites)).tolist()
    )


def test_a_vast_tensor_with_few_entries_is_cheap(graph):
    side, count = 100_000, 1000
    x = sparse_input(graph, (1, side, side, 1), 3, most=count)
    tracemalloc.start()
    expose(graph, graph.op("Relu", graph.op("Conv2d", x, np.ones((3, 3, 1, 1), np.float32))), dense=False)
    diagonal = 50 + 99 * np.arange(count)
    outputs = graph.execute(
        {"indices": np.column_stack([0 * diagonal, diagonal, diagonal]), "values": np.ones((count, 1))}
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert outputs["at"][-1].tolist() == [0, diagonal[-1], diagonal[-1]]
    assert outputs["stored"].tolist() == [[1]] * 9 * count
    assert peak < 50e6


@pytest.mark.parametrize(
    ("indices", "code"),
    [
        ([[0, 3]], ErrorCode.GRAPH_ERROR_TENSOR_SPARSITY),
        ([[2, 0]], ErrorCode.GRAPH_ERROR_TENSOR_SPARSITY),
        ([[1, -1]], ErrorCode.GRAPH_ERROR_TENSOR_SPARSITY),
        ([[0, 0]] * 3, ErrorCode.GRAPH_ERROR_TENSOR_SPARSITY),
        ([[0, 0]] * 5, ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE),
    ],
)
def test_bad_entries_get_their_code_and_leave_the_graph_usable(graph, indices, code):
    graph.output("y", graph.op("GetSparseValues", sparse_input(graph, (2, 3), 2, most=4, capacity=2)))
    graph.finalize()
    with pytest.raises(QnnError) as caught:
        graph.execute({"indices": indices, "values": [1] * len(indices)})
    assert caught.value.code == code
    assert graph.execute({"indices": [[1, 2]], "values": [7]})["y"].tolist() == [7]


def test_other_ops_refuse_a_sparse_input(graph):
    with pytest.raises(QnnError, match="insert a SparseToDense"):
        graph.op("Sigmoid", sparse_input(graph, (2, 3), 2))
