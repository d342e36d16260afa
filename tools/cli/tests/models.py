"""Small ONNX models for the commands' tests."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def save(nodes, inputs, outputs, constants=None, path="model.onnx"):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, *each) for name, each in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return path


def convolution(batch=1, path="model.onnx", outputs=("/act/out:0",)):
    """From `image` through `/conv/out:0` to `/act/out:0`."""
    nodes = [
        helper.make_node("Conv", ["image", "w"], ["/conv/out:0"], "conv", pads=[1] * 4),
        helper.make_node("Relu", ["/conv/out:0"], ["/act/out:0"], "act"),
    ]
    weights = {"w": np.random.default_rng(0).standard_normal((2, 3, 3, 3), np.float32)}
    return save(nodes, {"image": (TensorProto.FLOAT, [batch, 3, 4, 5])}, outputs, weights, path)


def images(count=1):
    return np.random.default_rng(1).standard_normal((count, 3, 4, 5), np.float32)


def expected(image, tensor="/act/out:0"):
    """By ONNX Runtime."""
    path = convolution(len(image), "expected.onnx", [tensor])
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, {"image": image})[0]


def difference():
    """`a - b`, on int64 vectors of any length."""
    vector = (TensorProto.INT64, ["n"])
    return save([helper.make_node("Sub", ["a", "b"], ["495"])], {"a": vector, "b": vector}, ["495"])
