"""Quantized weights stay packed from an ONNX file to a context binary, on htp and on the vendor's library."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import qnnkit

RNG = np.random.default_rng(0)


@pytest.fixture(params=["htp", "qualcomm"])
def backend(request):
    if request.param == "qualcomm":
        pytest.importorskip("onnxruntime_qnn")
    return request.param


def model_of(shape, body, **constants):
    imports = '"" : 21, "com.microsoft" : 1'
    signature = f"(float[{','.join(map(str, shape))}] x) => (float y)"
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> net {signature} {{{body}}}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(data), name) for name, data in constants.items())
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def integers(element_type, *shape):
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    lowest = {TensorProto.INT4: -8, TensorProto.INT8: -128}.get(element_type, 0)
    return RNG.integers(lowest, lowest + (16 if "4" in dtype.name else 256), shape).astype(dtype)


def scales(*shape, size=0.01):
    return RNG.uniform(size / 2, size, shape).astype(np.float32)


def n_bits(k, n, bits=4, *, zeros=False):
    blocks = -(-k // 32)
    constants = {
        "w": integers(TensorProto.UINT8, n, blocks, 4 * bits),
        "s": scales(n, blocks) * (-1) ** np.arange(blocks, dtype=np.float32),
    }
    if zeros:
        constants["z"] = integers(TensorProto.UINT8, n, -(-blocks * bits // 8))
    body = f"y = com.microsoft.MatMulNBits<K={k}, N={n}, bits={bits}, block_size=32>(x, {', '.join(constants)})"
    return model_of((1, 3, k), body, **constants)


def blocked(k, n, element_type=TensorProto.INT4):
    body = "d = DequantizeLinear<axis=0, block_size=32>(w, s, z)  p = MatMul(x, d)  y = Add(p, b)"
    blocks = -(-k // 32)
    w, z = integers(element_type, k, n), integers(element_type, blocks, n)
    return model_of((3, k), body, w=w, s=scales(blocks, n), z=z, b=scales(n, size=1))


def per_channel(k, n, element_type=TensorProto.INT8):
    body = "d = DequantizeLinear<axis=0>(w, s, z)  y = Gemm<transB=1>(x, d, b)"
    z = integers(element_type, n) * (element_type == TensorProto.UINT8)
    return model_of((3, k), body, w=integers(element_type, n, k), s=scales(n), z=z, b=scales(n, size=1))


def between_encodings(k, n, *, lpbq, block=32):
    blocks = -(-k // block)
    body = f"""
        q = QuantizeLinear(x, xs, zero)  a = DequantizeLinear(q, xs, zero)
        s = {"DequantizeLinear<axis=1>(factors, channels)" if lpbq else "Identity(floats)"}
        d = DequantizeLinear<axis=0, block_size={block}>(w, s)  p = MatMul(a, d)
        r = QuantizeLinear(p, ys, zero)  y = DequantizeLinear(r, ys, zero)"""
    given = {"factors": RNG.integers(1, 17, (blocks, n), np.uint8), "channels": scales(n, size=0.001)}
    encodings = {"xs": np.float32(2e-4), "ys": np.float32(1e-5 * k**0.5), "zero": np.uint16(32768)}
    weights = integers(TensorProto.INT4, k, n)
    return model_of((3, k), body, w=weights, **encodings, **(given if lpbq else {"floats": scales(blocks, n)}))


def run(model, backend):
    """Its SQNR against ONNX Runtime, the bytes of its binary, and its steps' kernels."""
    shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
    feeds = {"x": RNG.standard_normal(shape).astype(np.float32)}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    with qnnkit.load(model, backend) as loaded:
        noise = np.square(loaded.run(feeds)["y"] - expected).sum()
        kernels = {step.kernel for step in loaded.graph.describe().steps}
        return 10 * np.log10(np.square(expected).sum() / (noise + 1e-30)), len(loaded.to_bytes()), kernels


@pytest.mark.parametrize(
    ("build", "options", "most_bits", "primitive"),
    [
        (n_bits, {}, 5.5, "wmatmul"),
        (n_bits, {"zeros": True}, 5.5, "wmatmul"),
        (n_bits, {"bits": 8}, 9.5, "wmatmul"),
        (blocked, {}, 5.5, "wmatmul"),
        (per_channel, {}, 8.6, "wmatmul"),
        (between_encodings, {"lpbq": False}, 5.5, "wmatmul"),
        (between_encodings, {"lpbq": True}, 5, "qmatmul"),
    ],
)
def test_weights_keep_their_width(backend, build, options, most_bits, primitive):
    sqnr, size, kernels = run(build(1024, 1024, **options), backend)
    assert sqnr > 55
    assert size * 8 / 1024**2 <= most_bits
    assert backend != "htp" or primitive in kernels


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (n_bits, {"zeros": True}),
        (n_bits, {"bits": 2}),
        (blocked, {"element_type": TensorProto.UINT4}),
        (blocked, {"element_type": TensorProto.UINT8}),
        (per_channel, {"element_type": TensorProto.UINT8}),
        (between_encodings, {"lpbq": True}),
        (between_encodings, {"lpbq": True, "block": 16}),
        (between_encodings, {"lpbq": False, "block": 5}),
    ],
)
@pytest.mark.parametrize("k", [83, 160])
def test_a_short_last_block_and_odd_sizes(backend, build, options, k):
    assert run(build(k, 37, **options), backend)[0] > 55


def test_a_filter_in_blocks(backend):
    body = "d = DequantizeLinear<axis=1, block_size=8>(w, s)  y = Conv<pads=[1, 1, 1, 1]>(x, d)"
    model = model_of((1, 16, 6, 6), body, w=integers(TensorProto.INT4, 24, 16, 3, 3), s=scales(24, 2, 3, 3))
    sqnr, _, kernels = run(model, backend)
    assert sqnr > 55
    assert backend != "htp" or "wconv" in kernels


def test_a_tied_embedding_is_stored_once():
    encoding = qnnkit.BlockQuantization(scales(512, 8).astype(np.float16), axis=1, block_size=32)
    stored, ids = RNG.integers(-8, 8, (512, 256), np.int8), np.int32([5, 511])
    with qnnkit.open_backend("htp") as backend:
        graph = backend.create_context().create_graph("tied")
        table = graph.constant(stored, "sfixed4", quantization=encoding)
        rows = graph.op("Gather", table, graph.input("ids", (2,), np.int32), dtype="float16")
        graph.output("logits", graph.op("FullyConnected", rows, table))
        graph.finalize()
        real = encoding.dequantize(stored)
        np.testing.assert_allclose(graph.execute({"ids": ids})["logits"], real[ids] @ real.T, 2e-3, 1e-4)
        assert len(graph.context.to_bytes()) * 8 / stored.size < 4.8


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"scale": np.ones((4, 3))}, "do not fit"),
        ({"scale": np.ones(2)}, "axis"),
        ({"scale": np.full((4, 2), np.nan)}, "finite"),
        ({"scale": np.ones((4, 2)), "offset": 0.5}, "whole numbers"),
        ({"scale": np.ones((4, 2)), "offset": np.zeros(3)}, "broadcast"),
        ({"scale": np.ones((4, 1)), "factors": np.full((4, 2), 17)}, "from 1 to 16"),
    ],
)
def test_a_wrong_block_encoding_is_refused(arguments, words):
    with qnnkit.open_backend("cpu") as backend, pytest.raises(qnnkit.QnnError, match=words):
        encoding = qnnkit.BlockQuantization(**arguments, axis=1, block_size=8)
        backend.create_context().create_graph("g").constant(
            np.zeros((4, 16), np.int8), "sfixed4", quantization=encoding
        )


def test_only_constants_have_blocks():
    encoding = qnnkit.BlockQuantization(np.ones((4, 2)), axis=1, block_size=8)
    with qnnkit.open_backend("cpu") as backend, pytest.raises(qnnkit.QnnError, match="only a constant"):
        backend.create_context().create_graph("g").input("x", (4, 16), "sfixed4", quantization=encoding)
