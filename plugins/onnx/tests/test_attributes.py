"""Activations that are named in attributes, and attributes that tools write at their defaults."""

import numpy as np
import pytest

import qnnkit

from .helpers import assert_close, check, inputs_for, oracle, parse, random, refusal

ACTIVATIONS = {
    "Affine": ", activation_alpha=[0.5], activation_beta=[0.1]",
    "Elu": ", activation_alpha=[0.7]",
    "HardSigmoid": ", activation_alpha=[0.3], activation_beta=[0.4]",
    "LeakyRelu": ", activation_alpha=[0.2]",
    "ScaledTanh": ", activation_alpha=[0.8], activation_beta=[0.6]",
    "Softplus": "",
    "Softsign": "",
    "ThresholdedRelu": ", activation_alpha=[0.1]",
}


def layer(op, gates, attributes, directions=1):
    weights = {"w": random(directions, gates * 4, 3) / 2, "r": random(directions, gates * 4, 4) / 2}
    return parse("(float[3,2,3] x) => (float y)", f"y = {op}<hidden_size=4, {attributes}>(x, w, r)", **weights)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(
    ("op", "gates", "names"), [("RNN", 1, '"{}"'), ("GRU", 3, '"Sigmoid", "{}"'), ("LSTM", 4, '"{}", "Tanh", "Tanh"')]
)
def test_recurrent_layers_take_every_activation(op, gates, names, name):
    check(layer(op, gates, f"activations=[{names.format(name)}]{ACTIVATIONS[name]}"), slack=2)


def test_alphas_and_betas_go_in_order_to_the_activations_that_have_them():
    attributes = """direction="bidirectional", activation_alpha=[0.3, 0.1, 0.25, 0.9], activation_beta=[0.4, 0.6],
        activations=["HardSigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Elu", "Softsign"]"""
    check(layer("LSTM", 4, attributes, directions=2))


def test_hard_sigmoid_has_its_defaults():
    check(layer("LSTM", 4, 'activations=["HardSigmoid", "Tanh", "Tanh"]'))


def test_an_unknown_activation_is_named():
    assert "'Swirl'" in refusal(layer("RNN", 1, 'activations=["Swirl"]')).cause


@pytest.mark.parametrize("backend", ["cpu", "htp"])
@pytest.mark.parametrize(("encodings", "dtype", "zero"), [((2,), np.uint8, 120), ((2, 16), np.int8, 0)])
def test_a_dynamically_quantized_lstm(backend, encodings, dtype, zero):
    model = parse(
        "(float[5,2,3] x) => (float y, float h, float c)",
        """y, h, c = com.microsoft.DynamicQuantizeLSTM<hidden_size=4, direction="bidirectional">
            (x, w, r, b, "", "", "", "", scale, zero, scale, zero)""",
        w=((random(2, 3, 16) * 20).clip(-63, 63) + zero).astype(dtype),
        r=((random(2, 4, 16) * 20).clip(-63, 63) + zero).astype(dtype),
        b=random(2, 32) / 2,
        scale=0.01 + np.abs(random(*encodings)) / 100,
        zero=np.full(encodings, zero, dtype),
    )
    inputs = inputs_for(model)
    with qnnkit.load(model, backend) as loaded:
        assert_close(loaded.run(inputs), oracle(model, inputs), 2e-2)  # ONNX Runtime rounds activations to 8 bits.


@pytest.mark.parametrize(
    "activation",
    [
        '"LeakyRelu", activation_alpha=0.2',
        '"HardSigmoid", activation_alpha=0.3, activation_beta=0.4',
        '"Selu", activation_alpha=1.5, activation_gamma=1.1',
        '"Softplus"',
    ],
)
def test_fused_gemm_takes_its_activations_parameters(activation):
    body = f"y = com.microsoft.FusedGemm<activation={activation}>(x, w)"
    check(parse("(float[3,4] x) => (float y)", body, w=random(4, 5)))


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("op", ["QLinearAveragePool<kernel_shape=[3,3], ", "QLinearGlobalAveragePool<"])
def test_quantized_pools_take_either_layout(op, channels_last):
    body = f"y = com.microsoft.{op}channels_last={channels_last}>(x, scale, zero, scale, zero)"
    model = parse("(uint8[1,3,5,3] x) => (uint8 y)", body, scale=0.5, zero=np.uint8(3))
    check(model, {"x": np.random.default_rng(0).integers(0, 99, (1, 3, 5, 3), np.uint8)}, backends=["cpu"])


def test_group_query_attention_takes_its_defaults_spelt_out():
    body = """y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, causal=1,
        k_quant_type="NONE", v_quant_type="NONE", sliding_window_cache=0, qk_norm_epsilon=0.000001>
        (q, k, v, "", "", last, total)"""
    signature = "(float[1,3,16] q, float[1,3,8] k, float[1,3,8] v) => (float y)"
    check(parse(signature, body, last=np.int32([2]), total=np.int32(3)))


def test_matmul_n_bits_takes_weights_that_are_said_not_to_be_prepacked():
    body = "y = com.microsoft.MatMulNBits<K=16, N=2, bits=4, block_size=16, weight_prepacked=0>(x, w, scales)"
    weights = np.arange(16, dtype=np.uint8).reshape(2, 1, 8) * 13
    check(parse("(float[3,16] x) => (float y)", body, w=weights, scales=[0.5, 0.25]))
