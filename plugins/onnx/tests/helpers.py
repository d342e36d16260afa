"""Small ONNX models written as text, and ONNX Runtime as their oracle."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import qnnkit
import qnnkit_onnx

TOLERANCES = {"cpu": 1e-5, "htp": 4e-3}  # Of the largest expected value.


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def parse(signature, body, opset=21, extra="", **constants):
    """A model from ONNX's text form. Lists of ints become int64 constants, and other numbers float32."""
    imports = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> test {signature} {{{body}}} {extra}")
    for name, value in constants.items():
        if not isinstance(value, onnx.TensorProto):
            array = np.asarray(value)
            plain_float = array.dtype == np.float64 and not isinstance(value, np.ndarray)
            value = numpy_helper.from_array(array.astype(np.float32) if plain_float else array)
        model.graph.initializer.append(value)
        model.graph.initializer[-1].name = name
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model


def inputs_for(model, **sizes):
    """Random values for each float input, with these values for its symbolic sizes."""
    declared = {each.name: each.type.tensor_type for each in model.graph.input}
    return {
        name: random(*(sizes.get(size.dim_param, size.dim_value) for size in kind.shape.dim), seed=seed).astype(
            onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        )
        for seed, (name, kind) in enumerate(declared.items())
    }


def oracle(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_close(results, expected, tolerance):
    for result, wanted in zip(results.values(), expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * float(largest))
        else:
            np.testing.assert_array_equal(result, wanted)


def check(model, *feeds, backends=("cpu", "htp"), slack=1):
    """Hold one `load` on each backend against ONNX Runtime, on each set of inputs."""
    feeds = feeds or [inputs_for(model)]
    expected = [oracle(model, inputs) for inputs in feeds]
    for backend in backends:
        with qnnkit.load(model, backend, threads=1) as loaded:
            for inputs, wanted in zip(feeds, expected, strict=True):
                assert_close(loaded.run(inputs), wanted, TOLERANCES[backend] * slack)


def translate(model, **options):
    source = qnnkit_onnx.read(model)
    with qnnkit.open_backend("cpu") as backend:
        return source.translate(backend.catalog, source.inputs, **options)


def op_counts(model, **options):
    return Counter(node.op_type.removeprefix("ElementWise") for node in translate(model, **options).program)


def refusal(source, **options):
    with pytest.raises(qnnkit.QnnError) as caught:
        qnnkit.load(source, "cpu", **options)
    return caught.value
