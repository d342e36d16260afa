"""Quantized models, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import qnnkit

from .helpers import check, inputs_for, op_counts, oracle, parse, random, refusal, translate


def assert_within_a_step(model, step):
    inputs = inputs_for(model)
    (expected,) = oracle(model, inputs)
    for backend in ("cpu", "htp"):
        errors = np.abs(qnnkit.load(model, backend).run(inputs)["y"] - expected) / step
        assert errors.max() < 1.01
        assert np.mean(errors > 0.5) < 0.05


@pytest.mark.parametrize("kind", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize("op", ["HardSigmoid", "Softmax<axis=1>", "MaxPool<kernel_shape=[2,2]>"])
def test_an_op_between_quantizers_honours_its_output_encoding(op, kind):
    limits = np.iinfo(kind)
    step = 0.66 / (limits.max - limits.min)  # Less than the op's range.
    body = f"""
        q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) b = {op}(a)
        r = QuantizeLinear(b, step, lowest) y = DequantizeLinear(r, step, lowest)"""
    constants = {"s": step * 9, "z": kind(limits.min // 2 + limits.max // 2), "step": step, "lowest": kind(limits.min)}
    assert_within_a_step(parse("(float[2,3,6,6] x) => (float y)", body, **constants), step)


def test_a_quantized_convolution_keeps_its_fixed_point_tensors():
    scales = np.float32([0.01, 7e-11, 0.02])
    model = parse(
        "(float[1,2,5,5] x) => (float y)",
        """
        q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)
        w = DequantizeLinear<axis=0>(taps, scales) b = DequantizeLinear<axis=0>(sums, products)
        c = Conv(a, w, b)
        r = QuantizeLinear<axis=1>(c, steps, zeros) y = DequantizeLinear<axis=1>(r, steps, zeros)
        """,
        s=0.02,
        z=np.uint8(120),
        taps=(random(3, 2, 3, 3) * 40).astype(np.int8),
        scales=scales,
        sums=np.int32([500, 2**30, -900]),
        products=scales * np.float32(0.02),
        steps=[0.05, 1e-4, 0.1],
        zeros=np.int8([0, -5, 9]),
    )
    assert op_counts(model) == {"Quantize": 2, "Dequantize": 4, "Conv2d": 1, "Transpose": 2}
    (conv,) = (node for node in translate(model).program if node.op_type == "Conv2d")
    assert (conv.filter.producer.x.dtype, conv.filter.producer.x.quantization.axis) == (qnnkit.DType.SFIXED8, 3)
    assert_within_a_step(model, np.float32([0.05, 1e-4, 0.1])[:, None, None])


def test_integers_may_be_read_with_another_encoding_or_as_they_are():
    body = "q = QuantizeLinear(x, s, z) t = Transpose(q) y = DequantizeLinear(t, other)"
    check(parse("(float[4,5] x) => (float y, uint8 q)", body, s=0.25, z=np.uint8(9), other=-2.0), backends=["cpu"])


def test_dynamic_quantization_survives_float16():
    weights = np.random.default_rng(0).integers(-60, 60, (512, 4), np.int8)
    model = parse(
        "(float[3,512] x) => (float y)",
        """
        q, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, zero)
        real = Cast<to=1>(sums)
        joint = Mul(scale, tiny)
        y = Mul(real, joint)
        """,
        w=weights,
        tiny=1e-5,
    )
    check(model, {"x": np.abs(random(3, 512)) * np.sign(weights[:, 0])})  # That column's sum is far beyond 65504.


@pytest.mark.parametrize("zeros", ["", ", zeros"])
def test_block_quantized_weights(zeros):
    bits = np.random.default_rng(0).integers(0, 256, (5, 3, 8), np.uint8)
    call = f"com.microsoft.MatMulNBits<K=40, N=5, bits=4, block_size=16>(x, packed, scales{zeros})"
    constants = {"packed": bits, "scales": random(5, 3), "zeros": bits[:, :2, 0]}
    check(parse("(float[2,3,40] x) => (float y)", f"y = {call}", **constants))


@pytest.mark.parametrize("kind", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "call",
    [
        "QLinearAdd(q, s, z, p, t, z, t, z)",
        "QLinearMul(q, s, z, p, t, z, t)",
        "QLinearSigmoid(q, s, z, t, z)",
        "QLinearLeakyRelu<alpha=0.3>(q, s, z, t, z)",
        "QLinearSoftmax<axis=1, opset=13>(q, s, z, unit, z)",
        "QLinearSoftmax<axis=3, opset=11>(q, s, z, unit, z)",
        "QLinearAveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(q, s, z, t, z)",
        "QLinearGlobalAveragePool<channels_last=0>(q, s, z, t, z)",
        "QLinearConcat<axis=1>(t, z, q, s, z, p, t, z)",
        "QLinearWhere(mask, q, s, z, p, t, z, t, z)",
        "QGemm<transB=1, alpha=0.5>(rows, s, z, w, scales, zeros, bias, t, z)",
        "QGemm<transA=1>(rows, s, z, rows, s, z, , coarse, z)",
    ],
)
def test_an_op_of_the_qoperator_format(call, kind):
    zero = kind(np.iinfo(kind).min + 120)
    body = f"""q = QuantizeLinear(x, s, z) p = QuantizeLinear(other, t, z) rows = Flatten(q) r = com.microsoft.{call}
        y = Cast<to=1>(r)"""
    constants = {"s": 0.031, "t": 0.043, "unit": 1 / 256, "coarse": 0.11, "z": zero, "mask": random(6) > 0}
    weights = {"w": (random(4, 108) * 9).astype(np.int8), "scales": np.float32([1, 2, 3, 4]) / 300}
    weights |= {"zeros": np.zeros(4, np.int8), "bias": np.int32([9000, -5000, 0, 300])}
    model = parse("(float[2,3,6,6] x, float[2,3,6,6] other) => (float y)", body, **constants, **weights)
    assert_within_a_step(model, 1)


def test_an_unknown_op_of_onnx_runtime_is_not_taken_for_a_package():
    error = refusal(parse("(float[2] x) => (float y)", "y = com.microsoft.Inverse(x)"))
    assert "op_packages" not in str(error)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("backend", ["cpu", "htp"])
def test_an_8_bit_image_is_blended_rounded_and_saturated(backend, mode):
    body = f'y = Resize<mode="{mode}">(x, , scales)'
    model = parse("(uint8[1,2,4,5] x) => (uint8 y)", body, scales=[1.0, 1.0, 2.0, 2.0])
    inputs = {"x": np.where(random(1, 2, 4, 5) > 0, 255, 0).astype(np.uint8)}
    (expected,) = ReferenceEvaluator(model).run(None, inputs)  # ONNX Runtime truncates, and has no 8-bit cubic.
    np.testing.assert_array_equal(qnnkit.load(model, backend).run(inputs)["y"], expected, strict=True)


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, scales, zeros, bias)",
        "q, s, z = DynamicQuantizeLinear(x) y = com.microsoft.MatMulIntegerToFloat(q, w, s, scales, z, zeros, bias)",
    ],
)
def test_products_that_quantize_as_they_run(body):
    constants = {"w": np.int8(random(8, 3) * 15), "scales": [0.01, 0.02, 0.03], "zeros": np.int8([0, 1, -2])}
    check(parse("(float[2,8] x) => (float y)", body, bias=random(3), **constants))


@pytest.mark.parametrize("zeros", ["", ", zeros"])
@pytest.mark.parametrize("storage", ["int4", "two in a byte", "bytes"])
def test_an_embedding_table_in_blocks(storage, zeros):
    def stored(*shape):
        numbers = np.random.default_rng(0).integers(0, 16, shape, np.uint8)
        if storage == "int4":
            return onnx.helper.make_tensor("", onnx.TensorProto.INT4, shape, numbers.ravel().astype(int) - 8)
        return numbers if storage == "bytes" else numbers[:, ::2] | numbers[:, 1::2] << 4

    options = f"block_size=16, bits={8 if storage == 'bytes' else 4}"
    body = f"y = com.microsoft.GatherBlockQuantized<{options}>(table, ids, scales{zeros})"
    model = parse("(int64[2,2] ids) => (float y)", body, table=stored(5, 32), zeros=stored(5, 2), scales=random(5, 2))
    check(model, {"ids": np.array([[4, 0], [2, -1]])})
