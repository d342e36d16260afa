"""The usual forms of the ops that exporters write most. A node in one of them is valid without asking onnx.

onnx takes longer to import than many a model does to load. It judges every other node, and words every refusal.
"""

from collections.abc import Mapping
from typing import NamedTuple

from qnnkit_onnx.base.limits import NEWEST_OPSET
from qnnkit_onnx.reader.structure import Attribute, AttributeType, OnnxNode

_MANY = (1 << 31) - 1
_OLDEST_OPSET = 11


class Form(NamedTuple):
    """What ONNX allows of a node in some opsets. Only inputs past the least number may be left out."""

    ops: str
    inputs: tuple[int, int]
    attributes: Mapping[str, AttributeType] = {}
    required: str | None = None
    outputs: int = 1
    since: int = _OLDEST_OPSET
    until: int = NEWEST_OPSET

    def fits(self, node: OnnxNode, attributes: Mapping[str, Attribute]) -> bool:
        """Whether a node of one of its ops has this form."""
        (least, most), inputs = self.inputs, node.inputs
        if not least <= len(inputs) <= most or len(node.outputs) > self.outputs:
            return False
        if "" in (inputs if most == _MANY else inputs[:least]) or (self.required and self.required not in attributes):
            return False
        return all(self.attributes.get(name) == int(each.message.type) for name, each in attributes.items())


def _typed(**names: str) -> dict[str, AttributeType]:
    """`_typed(INT="axis keepdims")`."""
    return {name: AttributeType[kind] for kind, listing in names.items() for name in listing.split()}


_WINDOW = _typed(INTS="kernel_shape pads strides", STRING="auto_pad")
_REDUCTIONS = "ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd"
_RESIZING = _typed(
    STRING="coordinate_transformation_mode mode nearest_mode",
    FLOAT="cubic_coeff_a extrapolation_value",
    INT="exclude_outside",
)

FORMS = [
    Form("Abs Ceil Cos Erf Exp Floor Log Neg Not Reciprocal Relu Round Sigmoid Sign Sin Softplus Sqrt Tanh", (1, 1)),
    Form("GlobalAveragePool Identity IsNaN NonZero Shape Size", (1, 1)),
    Form("Add And Div Equal Expand Greater Less MatMul Mul Or Pow PRelu Reshape Sub Tile", (2, 2)),
    Form("GreaterOrEqual LessOrEqual", (2, 2), since=12),
    Form("Range ScatterND Where", (3, 3)),
    Form("Max Min Sum", (1, _MANY)),
    Form("ArgMax ArgMin", (1, 1), _typed(INT="axis keepdims")),
    Form("AveragePool", (1, 1), _WINDOW | _typed(INT="ceil_mode count_include_pad"), "kernel_shape"),
    Form("BatchNormalization", (5, 5), _typed(FLOAT="epsilon momentum")),
    Form("BatchNormalization", (5, 5), _typed(FLOAT="epsilon momentum", INT="training_mode"), since=14),
    Form("Cast", (1, 1), _typed(INT="to"), "to"),
    Form("Cast", (1, 1), _typed(INT="saturate to"), "to", since=19),
    Form("Clip", (1, 3)),
    Form("Concat", (1, _MANY), _typed(INT="axis"), "axis"),
    Form("Constant", (0, 0), _typed(TENSOR="value")),
    Form("Constant", (0, 0), _typed(FLOAT="value_float", INT="value_int", INTS="value_ints"), since=12),
    Form("ConstantOfShape", (1, 1), _typed(TENSOR="value")),
    Form("Conv", (2, 3), _WINDOW | _typed(INTS="dilations", INT="group")),
    Form("ConvTranspose", (2, 3), _WINDOW | _typed(INTS="dilations output_padding", INT="group")),
    Form("CumSum", (2, 2), _typed(INT="exclusive reverse")),
    Form("DequantizeLinear QuantizeLinear", (2, 3), _typed(INT="axis"), since=13),
    Form("Elu LeakyRelu", (1, 1), _typed(FLOAT="alpha")),
    Form("Flatten LogSoftmax Softmax", (1, 1), _typed(INT="axis")),
    Form("Gather GatherElements", (2, 2), _typed(INT="axis")),
    Form("GatherND", (2, 2), _typed(INT="batch_dims"), since=12),
    Form("Gelu", (1, 1), _typed(STRING="approximate"), since=20),
    Form("Gemm", (2, 3), _typed(FLOAT="alpha beta", INT="transA transB")),
    Form("HardSigmoid", (1, 1), _typed(FLOAT="alpha beta")),
    Form("HardSwish", (1, 1), since=14),
    Form("InstanceNormalization", (3, 3), _typed(FLOAT="epsilon")),
    Form("LayerNormalization", (2, 3), _typed(FLOAT="epsilon", INT="axis stash_type"), outputs=3, since=17),
    Form("MaxPool", (1, 1), _WINDOW | _typed(INTS="dilations", INT="ceil_mode storage_order"), "kernel_shape"),
    Form("Mod", (2, 2), _typed(INT="fmod")),
    Form("Pad", (2, 3), _typed(STRING="mode")),
    Form(_REDUCTIONS, (1, 1), _typed(INTS="axes", INT="keepdims"), until=17),
    Form(_REDUCTIONS, (1, 2), _typed(INT="keepdims noop_with_empty_axes"), since=18),
    Form("ReduceSum", (1, 1), _typed(INTS="axes", INT="keepdims"), until=12),
    Form("ReduceSum", (1, 2), _typed(INT="keepdims noop_with_empty_axes"), since=13),
    Form("Reshape", (2, 2), _typed(INT="allowzero"), since=14),
    Form("Resize", (1, 4), _RESIZING, since=13),
    Form("Resize", (1, 4), _RESIZING | _typed(INT="antialias", STRING="keep_aspect_ratio_policy"), since=18),
    Form("ScatterND", (3, 3), _typed(STRING="reduction"), since=16),
    Form("Shape", (1, 1), _typed(INT="end start"), since=15),
    Form("Slice", (3, 5)),
    Form("Split", (1, 1), _typed(INTS="split", INT="axis"), outputs=_MANY, until=12),
    Form("Split", (1, 2), _typed(INT="axis"), outputs=_MANY, since=13),
    Form("Split", (1, 2), _typed(INT="axis num_outputs"), outputs=_MANY, since=18),
    Form("Squeeze Unsqueeze", (1, 1), _typed(INTS="axes"), "axes", until=12),
    Form("Squeeze", (1, 2), since=13),
    Form("Transpose", (1, 1), _typed(INTS="perm")),
    Form("Trilu", (1, 2), _typed(INT="upper"), since=14),
    Form("Unsqueeze", (2, 2), since=13),
]

_BY_OP: dict[str, list[Form]] = {}
for _form in FORMS:
    for _op in _form.ops.split():
        _BY_OP.setdefault(_op, []).append(_form)


def has_usual_form(node: OnnxNode, attributes: Mapping[str, Attribute], opset: int) -> bool:
    """Whether a node is certain to be valid in an opset."""
    forms = _BY_OP.get(node.qualified_op, ())
    return any(form.since <= opset <= form.until and form.fits(node, attributes) for form in forms)
