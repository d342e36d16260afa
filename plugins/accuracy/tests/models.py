"""Small ONNX models for the tests, and ONNX Runtime as their judge."""

import numpy as np
import onnx
import onnxruntime
from hypothesis import strategies as st
from onnx import helper, numpy_helper

WIDTH = 16
FLOAT32_MIN = float(np.finfo(np.float32).min)


class Net:
    """`net.MatMul(x, array, name="n")` adds a node, and returns its result's name: `n:0`."""

    prefix = ""

    def __init__(self, opset=18, seed=0):
        self.random = np.random.default_rng(seed)
        self.opset, self.nodes, self.weights, self.inputs, self.sample = opset, [], [], [], {}

    def normal(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(np.float32)

    def matrix(self, gain=1.0):
        return self.normal(WIDTH, WIDTH, scale=gain / WIDTH**0.5)

    def input(self, name="x", array=None, shape=None):
        array = self.sample[name] = self.normal(4, WIDTH) if array is None else array
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, shape or array.shape))
        return name

    def constant(self, value):
        array = np.float32(value) if isinstance(value, float | int) else value
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"{self.prefix}w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, op_type):
        def add(*inputs, name=None, **attributes):
            name = name or f"{self.prefix}{op_type}_{len(self.nodes)}"
            names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            self.nodes.append(helper.make_node(op_type, names, [f"{name}:0"], name, **attributes))
            return f"{name}:0"

        return add

    def several(self, op_type, count, *inputs, **attributes):
        """A node with several results, named "control"."""
        getattr(self, op_type)(*inputs, name="control", **attributes)
        self.nodes[-1].output.extend(f"control:{number}" for number in range(1, count))
        return self.nodes[-1].output

    def mean(self, x):
        return self.ReduceMean(x, np.array([-1])) if self.opset >= 18 else self.ReduceMean(x, axes=[-1])

    def rms_norm(self, x, name=None):
        return self.Mul(x, self.Reciprocal(self.Sqrt(self.Add(self.mean(self.Pow(x, 2.0, name=name)), 1e-6))))

    def decomposed_layer_norm(self, x, name=None):
        centred = self.Sub(x, self.mean(x))
        return self.Div(centred, self.Sqrt(self.Add(self.mean(self.Mul(centred, centred, name=name)), 1e-5)))

    def layer_norm(self, x):
        return self.LayerNormalization(x, 1 + self.normal(WIDTH, scale=0.1), self.normal(WIDTH, scale=0.1))

    def model(self, *outputs, **options):
        graph = helper.make_graph(self.nodes, "net", self.inputs, [], self.weights)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        opsets = [helper.make_opsetid("", self.opset), *options.pop("opsets", ())]
        return onnx.shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=opsets, ir_version=9, **options)
        )


class Body(Net):
    """A subgraph, with inputs of these element types. All but the floats are scalars."""

    def __init__(self, outer, prefix="inner_", **inputs):
        super().__init__(outer.opset)
        self.prefix, self.random = prefix, outer.random
        for name, element in inputs.items():
            self.inputs.append(
                helper.make_tensor_value_info(name, element, None if element == onnx.TensorProto.FLOAT else ())
            )

    def graph(self, *outputs):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(self.nodes, "body", self.inputs, results, self.weights)


def retyped(model, dtype):
    """A model with every float in another type, as a converter to float16 writes it."""
    duplicate, code = onnx.ModelProto(), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    duplicate.CopyFrom(model)
    floats, largest = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16), np.finfo(dtype).max

    def convert(graph):
        attributes = [each for node in graph.node for each in node.attribute]
        for stored in (*graph.initializer, *(each.t for each in attributes if each.HasField("t"))):
            if stored.data_type in floats:
                array = np.clip(numpy_helper.to_array(stored).astype(float), -largest, largest)
                stored.CopyFrom(numpy_helper.from_array(np.asarray(array, dtype), stored.name))
        for declared in (*graph.input, *graph.output, *graph.value_info):
            if declared.type.tensor_type.elem_type in floats:
                declared.type.tensor_type.elem_type = code
        for each in attributes:
            if each.name == "to" and each.i in floats:
                each.i = code
            elif each.HasField("g"):
                convert(each.g)

    convert(duplicate.graph)
    return duplicate


def run(model, sample):
    """The outputs of ONNX Runtime, with no optimisation."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, sample), strict=True))


def every_tensor(model, sample):
    tapped = onnx.ModelProto()
    tapped.CopyFrom(model)
    del tapped.graph.output[:]
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for node in model.graph.node for name in node.output)
    return run(tapped, sample)


def sqnr(expected, actual):
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.square(expected, dtype=float).sum() / np.square(actual - expected, dtype=float).sum())


def found(report, severity):
    return [(each.kind, each.node) for each in report.findings if each.severity == severity]


def overflowing_block(net, name="big"):
    """A product that float16 cannot hold, which a norm brings back."""
    x = net.input()
    return net.layer_norm(net.Add(x, net.MatMul(net.MatMul(x, net.matrix(300)), net.matrix(300), name=name)))


HOMOGENEOUS = {
    "linear": lambda net, x, _: net.MatMul(x, net.matrix()),
    "affine": lambda net, x, _: net.Add(net.MatMul(x, net.matrix()), net.normal(WIDTH)),
    "gemm": lambda net, x, _: net.Gemm(x, net.matrix(), net.normal(WIDTH), transB=1),
    "leaky": lambda net, x, _: net.LeakyRelu(x, alpha=0.3),
    "residual": lambda net, x, earlier: net.Add(x, net.MatMul(earlier, net.matrix())),
    "largest": lambda net, x, earlier: net.Max(x, net.MatMul(earlier, net.matrix())),
    "turned": lambda net, x, _: net.Transpose(net.Neg(net.Transpose(x))),
    "gated": lambda net, x, _: net.Mul(x, net.Sigmoid(net.MatMul("x", net.matrix()))),
    "joined": lambda net, x, earlier: net.MatMul(net.Concat(x, earlier, axis=1), net.normal(2 * WIDTH, WIDTH) / 6),
}
NORMS = {
    "layer_norm": lambda net, x, _: net.layer_norm(x),
    "rms_norm": lambda net, x, _: net.rms_norm(x),
    "decomposed_layer_norm": lambda net, x, _: net.decomposed_layer_norm(x),
}
BLOCKS = {**HOMOGENEOUS, **NORMS, "tanh": lambda net, x, _: net.Tanh(x)}


def blocks(kinds, most=5):
    return st.lists(st.sampled_from(sorted(kinds)), max_size=most)


def grow(net, tensors, kinds):
    """Append blocks to a list of tensors. Some also read one of the earlier ones."""
    for kind in kinds:
        tensors.append(BLOCKS[kind](net, tensors[-1], tensors[net.random.integers(len(tensors))]))
    return tensors[-1]


def plant_overflow(net, x, peak):
    """Two products, of which only the second, named "planted", leaves float16's range."""
    turned = net.MatMul(x, net.matrix())
    raised = net.Mul(turned, 1000 / float(np.abs(run(net.model(turned), net.sample)[turned]).max()))
    last = net.matrix()
    reached = np.abs(run(net.model(raised), net.sample)[raised] @ last).max()
    return net.MatMul(raised, last * np.float32(peak / reached), name="planted")
