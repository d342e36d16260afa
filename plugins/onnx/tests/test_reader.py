"""What the reader knows of ONNX without importing it, against the onnx package."""

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper
from onnx.defs import OpSchema

from qnnkit import DType
from qnnkit_onnx.importer import converters  # noqa: F401 - importing the converters registers them.
from qnnkit_onnx.importer.registry import CONVERTERS
from qnnkit_onnx.reader import messages
from qnnkit_onnx.reader.common_ops import FORMS
from qnnkit_onnx.reader.structure import AttributeType
from qnnkit_onnx.reader.tensors import ELEMENT_TYPES, TensorReader

from .helpers import parse


@pytest.mark.parametrize("form", FORMS, ids=lambda form: f"{form.ops.split()[0]}-{form.since}")
def test_onnx_allows_every_usual_form(form):
    least, most = form.inputs
    for op in form.ops.split():
        assert op in CONVERTERS
        for opset in range(form.since, min(form.until, onnx.defs.onnx_opset_version()) + 1):
            schema = onnx.defs.get_schema(op, opset)
            assert schema.min_input <= least and most <= schema.max_input and form.outputs <= schema.max_output
            assert all(x.option == OpSchema.FormalParameterOption.Optional for x in schema.inputs[least:most])
            assert most > 1000 or most <= len(schema.inputs)
            assert form.attributes == {name: int(schema.attributes[name].type) for name in form.attributes}
            assert {name for name, each in schema.attributes.items() if each.required} <= {form.required}


def test_the_numbers_of_types_are_onnxs():
    assert all(onnx.AttributeProto.AttributeType.Value(kind.name) == kind for kind in AttributeType)
    for code, dtype in ELEMENT_TYPES.items():
        assert str(helper.tensor_dtype_to_np_dtype(code)) == str(dtype).replace("sfixed", "int").replace("fixed", "int")


def rich_model():
    branch = "g () => (float[2] r) { r = LeakyRelu<alpha=0.25>(x) }"
    model = parse(
        "(float[n,2] x, bool c) => (float[n,2] y)",
        f"""a = Resize<mode="linear", axes=[-1, 300], exclude_outside=-5>(x, "", w)
        b = Constant<value_floats=[1.5, -2.0]>() s = Constant<value_strings=["é", ""]>()
        t = Constant<value=int64[2] {{-9223372036854775808, 129}}>()
        y = If<then_branch={branch}, else_branch={branch}>(c)""",
        w=np.float32([1, 2]),
        i=helper.make_tensor("", onnx.TensorProto.INT8, [3], [-128, 0, 127]),
        f=helper.make_tensor("", onnx.TensorProto.FLOAT, [2], [0.1, -np.inf]),
    )
    model.graph.node[0].doc_string = "x" * 200
    model.graph.initializer[0].external_data.add(key="location", value="file")
    return model


def assert_same_fields(ours, theirs):
    for name, field in vars(type(ours)).items():
        if not isinstance(field, messages.Field):
            continue
        own, expected = getattr(ours, name), getattr(theirs, name)
        assert field.repeated or ours.HasField(name) == theirs.HasField(name)
        if not isinstance(field.kind, str):
            np.testing.assert_equal(*((list(own), list(expected)) if field.repeated else (own, expected)))
        elif field.repeated or ours.HasField(name):
            for pair in zip(own, expected, strict=True) if field.repeated else [(own, expected)]:
                assert_same_fields(*pair)


def test_an_ordinary_model_is_decoded_as_protobuf_decodes_it():
    decoded = messages.decode_model((model := rich_model()).SerializeToString())
    assert isinstance(decoded, messages.Message) and messages.as_onnx(decoded) == model
    assert_same_fields(decoded, model)


def test_a_model_in_two_parts_is_merged_as_protobuf_merges_it():
    data = 2 * rich_model().SerializeToString()
    assert messages.decode_model(data) == onnx.ModelProto.FromString(data)


RICH = rich_model().SerializeToString()


@settings(max_examples=300)
@given(st.integers(0, len(RICH) - 1), st.integers(0, 255))
def test_changed_bytes_give_the_nodes_that_protobuf_gives(position, value):
    data = RICH[:position] + bytes([value]) + RICH[position + 1 :]
    try:
        expected = onnx.ModelProto.FromString(data)
    except DecodeError:
        return  # test_files.py has the refusals.
    graph = messages.decode_model(data).graph
    for ours, theirs in zip(graph.node, expected.graph.node, strict=True):
        assert (ours.op_type, [*ours.input], [*ours.output]) == (theirs.op_type, theirs.input, theirs.output)
        assert [(x.name, x.i, [*x.ints]) for x in ours.attribute] == [(x.name, x.i, x.ints) for x in theirs.attribute]


@pytest.mark.parametrize("code", [code for code, dtype in ELEMENT_TYPES.items() if dtype.bits != 4])
def test_listed_values_are_read_as_onnx_reads_them(code):
    dtype = ELEMENT_TYPES[code]
    values = np.array(dtype.limits if dtype.is_integer else [0, 1] if dtype is DType.BOOL else [0.1, -3], dtype.numpy)
    model = parse("(float[1] x) => (float y)", "y = Relu(x)", w=helper.make_tensor("", code, [1, 2], values))
    (tensor,) = messages.decode_model(model.SerializeToString()).graph.initializer
    np.testing.assert_array_equal(TensorReader(None).dense(tensor).array, values[None], strict=True)
