"""A model that cannot be imported is refused once, with every obstacle."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import qnnkit

from .helpers import parse, refusal


def test_one_error_lists_every_obstacle():
    model = parse(
        "(float[1,1,4,4] x, string[1] words, int64[n] shape) => (float y, float z)",
        """
        [det] a = Det(x)
        [again] b = Det(a)
        [sampler] c = GridSample<mode="cubic">(b, b)
        [custom] d = Acme.Blur(c)
        [typo] y = Rellu(d)
        [shaper] z = Reshape(x, shape)
        """,
    )
    error = refusal(model)
    assert error.code == qnnkit.ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG
    assert [line.strip() for line in error.cause.splitlines()] == [
        "input 'words': QNN has no element type string.",
        "Det 'det', 'again': this op has no counterpart in QNN.",
        "GridSample 'sampler': mode='cubic' is not supported, only 'linear', 'bilinear', 'nearest'.",
        "Acme::Blur 'custom': no op package of this name is loaded: pass `op_packages=[\"Acme\"]`.",
        "Rellu 'typo': ONNX has no such op.",
        "Reshape 'shaper': its shape must be constant, and depends on the input 'shape'.",
    ]


def test_declared_types_reveal_obstacles_behind_another():
    model = parse("(float[1,3,4,4] x) => (float y)", "[custom] a = Acme.Blur(x) [norm] y = LRN<size=2>(a)")
    model.graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.FLOAT, [1, 3, 4, 4]))
    assert "LRN 'norm': QNN's Lrn has no windows of even size." in str(refusal(model))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("Relu<slope=2>(x)", "no attribute 'slope'"),
        ("Relu(x, x)", "cannot have 2 inputs"),
        ("Softmax<axis=1.5>(x)", "'axis' must be of type INT"),
        ("Softmax<axis=2>(x)", "has no axis 2"),
        ("Concat(x, x)", "'axis' is missing"),
        ('Add(x, "")', "input 'B' is missing"),
        ("Add(x, far)", "must be float32"),
        ("MatMul(x, x)", "rows of length 3"),
        ("Gather(x, far)", "outside"),
        ("Gather(x, lone)", "outside"),
        ("Reshape(x, far)", "cannot take the shape [0, 5]"),
        ("Cast<to=16>(x)", "no element type bfloat16"),
        ("Cast<to=7>(x)", "declared as float32, and computed as int64"),
        ("Dropout(x, half, yes)", "training mode"),
    ],
)
def test_a_faulty_node_is_explained(call, message):
    model = parse("(float[2,3] x) => (float y)", f"y = {call}", far=[0, 5], lone=-3, half=0.5, yes=True)
    assert message in str(refusal(model))


def test_every_node_that_computes_in_float64_is_named():
    body = "[wide] a = Cast<to=11>(x) [root] b = Sqrt(a) [again] c = Sqrt(b) [sum] d = Add(c, a) y = Cast<to=1>(d)"
    with pytest.raises(qnnkit.QnnError, match=r"(?s)node 'root'.*Root 'again'.*Add 'sum'.*no HTP has float64"):
        qnnkit.load(parse("(float[2] x) => (float y)", body), "htp")


def test_an_attribute_of_an_old_opset_is_not_ignored():
    model = parse("(float[2,2] x) => (float y)", "y = Add<broadcast=1, axis=0>(x, b)", opset=6, b=[1.0, 2.0])
    assert "attribute 'broadcast' is not supported" in str(refusal(model))


@qnnkit.op("Acme::Scale")
class Scale(qnnkit.OpDef):
    x = qnnkit.Input()
    factor: float
    shifts: tuple[int, ...] = (0,)


@qnnkit.reference(Scale)
def scale(x, factor, shifts):
    return x * factor + np.array(shifts)


ACME = qnnkit.OpPackage("Acme", ops=[Scale], references=[scale])


def test_a_custom_domain_maps_to_the_package_of_that_name():
    model = parse("(float[2] x) => (float y)", "y = Acme.Scale<factor=1.5, shifts=[10, 20]>(x)")
    assert qnnkit.load(model, "cpu", op_packages=[ACME]).run({"x": [2, 4]})["y"].tolist() == [13, 26]


@pytest.mark.parametrize(
    ("call", "message"), [("Scale<factr=1.5>", "no parameter 'factr'"), ("Skale", "'Acme::Scale'?")]
)
def test_a_package_checks_its_own_nodes(call, message):
    model = parse("(float[2] x) => (float y)", f"y = Acme.{call}(x)")
    assert message in str(refusal(model, op_packages=[ACME]))
