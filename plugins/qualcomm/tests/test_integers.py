"""Integers that the HTP cannot hold are right or refused, and its edges take every type and rank."""

import numpy as np
import onnx
import pytest

import qnnkit
from qnnkit import QnnError

pytest.importorskip("onnxruntime_qnn")

TABLE = "<float[3, 2] w = {1, 2, 3, 4, 5, 6}, float[1] u = {9}>"


def load(text, backend="qualcomm"):
    return qnnkit.load(onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> g ' + text), backend)


@pytest.mark.parametrize(
    "text",
    [
        f"(int64[1, 2] x) => (float[1, 2] y) {TABLE} {{ y = GatherElements (w, x) }}",
        f"(int64[1, 2] x) => (float[1, 2, 2] y) {TABLE} {{ i = Add (x, x)  j = Sub (i, x)  y = Gather (w, j) }}",
        f"(int64[1, 2] x) => (float[3, 2] y) {TABLE} {{ y = ScatterND (w, x, u) }}",
    ],
    ids=["GatherElements", "computed indices", "ScatterND"],
)
def test_an_index_out_of_range_fails_the_run(text):
    with load(text) as model, load(text, "cpu") as reference:
        good = {"x": np.int64([[-3, 1]])}
        np.testing.assert_allclose(model.run(good)["y"], reference.run(good)["y"], rtol=1e-3)
        for bad in (3, -4):
            with pytest.raises(QnnError, match=f"is {bad}, which is out of range"):
                model.run({"x": np.int64([[bad, 1]])})


def test_an_int64_beyond_32_bits_fails_the_run():
    with load("(int64[1] a, int64[1] b) => (int64[1] y) { p = Mul (a, b)  y = Div (p, b) }") as model:
        assert model.run({"a": [40_000], "b": [50_000]})["y"] == 40_000
        with pytest.raises(QnnError, match=r"result of node 'Mul\w*' .* is 2500000000"):
            model.run({"a": [50_000], "b": [50_000]})
        with pytest.raises(QnnError, match="input 'a' is 4294967296"):
            model.run({"a": [2**32], "b": [1]})


def test_a_hash_is_refused_before_any_run():
    with pytest.raises(QnnError, match="beyond 32 bits"):
        load("(int64[4] x) => (int64[4] y) <int64 k = {50257}> { y = Mul (x, k) }")


def test_an_exact_integer_product_is_refused():
    with pytest.raises(QnnError, match="exact product of integers"):
        load("(uint8[2, 64] a, uint8[64, 2] b) => (int32[2, 2] y) { y = MatMulInteger (a, b) }")


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64", "float"])
@pytest.mark.parametrize("shape", [(2, 16, 7, 1, 3), (2, 3, 1, 2, 2, 3)], ids=str)
def test_an_edge_may_have_any_type_and_a_high_rank(dtype, shape):
    text = f"({dtype}{list(shape)} x) => ({dtype}{list(shape[::-1])} y) {{ y = Transpose (x) }}"
    with load(text) as model:
        x = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, shape)
        x = x.astype(model.graph.inputs["x"].dtype.numpy)
        np.testing.assert_allclose(model.run({"x": x})["y"], x.T, rtol=1e-6, strict=True)
