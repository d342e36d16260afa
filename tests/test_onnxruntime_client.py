"""ONNX Runtime's QNN provider as a client of the published libraries, held to ONNX Runtime's own CPU kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import qnnkit

onnxruntime_qnn = pytest.importorskip("onnxruntime_qnn")

CONVOLUTIONAL = """
net (float[1, 3, 16, 16] x) => (float[1, 10] y) {
    c = Conv <pads = [1, 1, 1, 1]> (x, w_8x3x3x3, b_8)
    r = Relu (c)
    p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
    d = Conv <group = 8, pads = [1, 1, 1, 1]> (p, w_8x1x3x3)
    h = HardSwish (d)
    s = Add (h, p)
    a = GlobalAveragePool (s)
    f = Flatten (a)
    y = Gemm <transB = 1> (f, w_10x8, b_10)
}"""

TRANSFORMER = """
block (int64[1, 6] tokens) => (float[1, 6, 16] y, int64[1, 6] best) {
    e = Gather (w_20x16, tokens)
    n = LayerNormalization (e, g_16, b_16)
    q = MatMul (n, q_16x16)
    k = Transpose <perm = [0, 2, 1]> (n)
    s = MatMul (q, k)
    p = Softmax (s)
    v = MatMul (p, n)
    g = Gelu (v)
    y = Add (g, e)
    best = ArgMax <axis = 2, keepdims = 0> (e)
}"""

QUANTIZED = """
net (float[1, 3, 8, 8] x) => (float[1, 8, 8, 8] y) <
    float sx = {0.03}, uint8 zx = {128}, float sy = {0.05}, uint8 zy = {120},
    float[8] sw = {0.002, 0.003, 0.004, 0.002, 0.003, 0.004, 0.002, 0.003}, int8[8] zw = {0, 0, 0, 0, 0, 0, 0, 0}
> {
    qx = QuantizeLinear (x, sx, zx)
    dx = DequantizeLinear (qx, sx, zx)
    w = DequantizeLinear <axis = 0> (i_8x3x3x3, sw, zw)
    c = Conv <pads = [1, 1, 1, 1]> (dx, w)
    qy = QuantizeLinear (c, sy, zy)
    y = DequantizeLinear (qy, sy, zy)
}"""


def model_and_inputs(text):
    """A name such as w_8x3 stands for seeded weights of that shape; i_8x3 for 8-bit ones."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 22]>{text}')
    rng = np.random.default_rng(0)
    for name in dict.fromkeys(name for node in model.graph.node for name in node.input if "_" in name):
        values = rng.uniform(-0.5, 0.5, [int(size) for size in name[2:].split("x")])
        array = (values * 250).astype(np.int8) if name[0] == "i" else values.astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    (declared,) = model.graph.input
    shape = [axis.dim_value for axis in declared.type.tensor_type.shape.dim]
    values = rng.integers(0, 20, shape) if declared.name == "tokens" else rng.normal(size=shape).astype(np.float32)
    return model.SerializeToString(), {declared.name: values}


@pytest.fixture(scope="module")
def open_session():
    if not any(each.ep_name == onnxruntime_qnn.EP_NAME for each in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(onnxruntime_qnn.EP_NAME, onnxruntime_qnn.get_library_path())

    def open_session(model, backend, settings=(), **provider_options):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        for key, value in {"session.disable_cpu_ep_fallback": "1", **dict(settings)}.items():
            options.add_session_config_entry(key, value)
        devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == onnxruntime_qnn.EP_NAME]
        options.add_provider_for_devices(devices, {"backend_path": qnnkit.library_path(backend), **provider_options})
        return onnxruntime.InferenceSession(model, options, enable_fallback=False)

    return open_session


def check(session, model, inputs, tolerance):
    literal = onnxruntime.SessionOptions()  # Its fused 8-bit kernels saturate on some processors.
    literal.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(model, literal, providers=["CPUExecutionProvider"]).run(None, inputs)
    results = session.run(None, inputs)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=tolerance, strict=True)
    return results


@pytest.mark.parametrize("backend", ["cpu", "htp"])
@pytest.mark.parametrize("text", [CONVOLUTIONAL, TRANSFORMER, QUANTIZED], ids=["convolutional", "transformer", "qdq"])
def test_models_run_wholly_on_the_library(open_session, backend, text):
    model, inputs = model_and_inputs(text)
    tolerance = 0.051 if text is QUANTIZED else 1e-5 if backend == "cpu" else 5e-3
    y, *_ = check(open_session(model, backend), model, inputs, tolerance)
    if text is not QUANTIZED:  # Which proves where it ran.
        assert np.array_equal(y, y.astype(np.float16)) == (backend == "htp")


@pytest.mark.parametrize("backend", ["cpu", "htp"])
@pytest.mark.parametrize(
    ("node", "size"),
    [
        ("MaxPool <kernel_shape = [1, 1], strides = [2, 2], ceil_mode = 1> (x)", 2),
        ("AveragePool <kernel_shape = [2, 2], strides = [5, 5], pads = [1, 1, 1, 1], ceil_mode = 1> (x)", 1),
        ("ConvTranspose <strides = [2, 2], output_shape = [10, 10]> (x, w_2x2x3x3)", 10),
    ],
)
def test_outputs_whose_size_only_the_tensor_gives(open_session, backend, node, size):
    model, inputs = model_and_inputs(f"g (float[1, 2, 4, 4] x) => (float[1, 2, {size}, {size}] y) {{y = {node}}}")
    check(open_session(model, backend), model, inputs, 5e-3)


def test_a_model_in_several_parts(open_session):
    """ONNX Runtime keeps Det for itself, and may prepare the parts around it on other threads."""
    model, inputs = model_and_inputs("""
    net (float[2, 3, 3] x) => (float[2, 3, 3] y) <int64[2] axes = {1, 2}> {
        a = Tanh (x)
        d = Det (a)
        u = Unsqueeze (d, axes)
        m = Mul (u, a)
        e = Det (m)
        v = Unsqueeze (e, axes)
        y = Add (v, m)
    }""")
    session = open_session(model, "htp", {"session.disable_cpu_ep_fallback": "0"}, num_graph_prepare_threads="2")
    (y,) = check(session, model, inputs, 5e-3)
    assert np.array_equal(y, y.astype(np.float16))


def test_performance_modes_and_a_chip_are_accepted(open_session):
    model, inputs = model_and_inputs(CONVOLUTIONAL)
    options = {"htp_performance_mode": "burst", "soc_model": "57", "vtcm_mb": "8", "qnn_context_priority": "high"}
    check(open_session(model, "htp", **options), model, inputs, 5e-3)


@pytest.mark.parametrize("embedded", ["0", "1"])
def test_context_caching(open_session, tmp_path, embedded):
    model, inputs = model_and_inputs(TRANSFORMER)
    cached = str(tmp_path / "cached.onnx")
    settings = {"ep.context_enable": "1", "ep.context_file_path": cached, "ep.context_embed_mode": embedded}
    first = open_session(model, "htp", settings).run(None, inputs)
    assert [node.op_type for node in onnx.load(cached).graph.node] == ["EPContext"]
    for again, result in zip(check(open_session(cached, "htp"), model, inputs, 5e-3), first, strict=True):
        np.testing.assert_array_equal(again, result)


def test_profiling(open_session, tmp_path):
    model, inputs = model_and_inputs(CONVOLUTIONAL)
    session = open_session(model, "htp", profiling_level="detailed", profiling_file_path=str(tmp_path / "events.csv"))
    session.run(None, inputs)
    del session
    events = (tmp_path / "events.csv").read_text()
    assert "EXECUTE" in events and "NODE" in events


def test_random_numbers(open_session):
    text = "g (float[4, 500] x) => (float[4, 500] y) {y = RandomUniformLike<low=2.0, high=3.0>(x)}"
    model, inputs = model_and_inputs(text)
    (y,) = open_session(model, "htp").run(None, inputs)
    assert 1.99 <= y.min() < 2.05 and 2.95 < y.max() <= 3.01 and abs(y.mean() - 2.5) < 0.03
