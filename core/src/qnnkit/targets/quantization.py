"""Which encodings the NPU computes on, by Hexagon architecture.

The facts are from Qualcomm's op supplement, AIMET's configurations for the HTP, and runs of SDK 2.51's emulator.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from qnnkit.ir.dtypes import DType
from qnnkit.ir.program import Node

_CONVOLUTIONS = frozenset({"Conv2d", "Conv3d", "DepthWiseConv2d", "TransposeConv2d", "TransposeConv3d"})
_PRODUCTS = frozenset({"FullyConnected", "MatMul"})
_NORMS = frozenset({"GroupNorm", "InstanceNorm", "LayerNorm", "RmsNorm"})
_QNN_NAMES = {
    "Conv": "Conv2d",
    "ConvTranspose": "TransposeConv2d",
    "Gemm": "FullyConnected",
    "GroupNormalization": "GroupNorm",
    "InstanceNormalization": "InstanceNorm",
    "LayerNormalization": "LayerNorm",
    "RMSNormalization": "RmsNorm",
    "PRelu": "Prelu",
    "GatherND": "GatherNd",
    "Slice": "StridedSlice",
    "Unsqueeze": "ExpandDims",
    "Flatten": "Reshape",
    "Expand": "Tile",
    "MaxPool": "PoolMax2d",
}
_KEEP_ENCODING = frozenset({
    "DepthToSpace", "ExpandDims", "Gather", "GatherElements", "GatherNd", "Pad", "PoolMax2d", "ReduceMax", "ReduceMin",
    "Reshape", "SpaceToDepth", "Split", "Squeeze", "StridedSlice", "Tile", "TopK", "Transpose",
})  # fmt: skip
_FIXED_OUTPUTS = {
    ("Sigmoid", DType.UFIXED16): (2.0**-16, 0),
    ("Sigmoid", DType.SFIXED16): (2.0**-15, 0),
    ("Tanh", DType.UFIXED16): (2.0**-15, 32768),
    ("Tanh", DType.SFIXED16): (2.0**-15, 0),
    ("Softmax", DType.UFIXED16): (2.0**-16, 0),  # Others are accepted, and are three times less exact.
}

Widths = Mapping[int, tuple[int, ...]]
"""By the bits of an op's first input, the bits that its second may have."""


@dataclass(frozen=True)
class QuantizationRules:
    """What a chip takes, from `Chip.quantization`. An `op_type` is QNN's or ONNX's name for the op.

    On every chip an activation has one scale, and a bias has 32 bits, with the input's scale times the weights'.
    """

    _weights: Widths
    _dynamic_operands: Widths
    _layer_norm_weights: Widths
    lpbq: bool
    """Whether it takes 4-bit weights in blocks whose scales are integer multiples of their channel's."""
    activation_bits: tuple[int, ...] = (8, 16)
    """The widths that an activation may have."""
    coarse_products: bool = False
    """Whether a 16-bit product or convolution is right to only about 11 bits of its result's range."""

    def weight_bits(self, op_type: str, activation_bits: int, *, constant: bool = True) -> tuple[int, ...]:
        """The widths that an op's second input may have, in rising order, beside a first of `activation_bits`.

        That input is the weights or, if it is not `constant`, another activation, as attention's keys are.
        """
        name = _qnn_name(op_type)
        if name in _CONVOLUTIONS | _PRODUCTS:
            return (self._weights if constant else self._dynamic_operands).get(activation_bits, ())
        if activation_bits not in self.activation_bits:
            return ()
        if name == "LayerNorm":
            return self._layer_norm_weights[activation_bits]
        return tuple(sorted({8, activation_bits})) if name in _NORMS else (activation_bits,)

    def needs_symmetric(self, op_type: str, bits: int, *, constant: bool = True, per_channel: bool = False) -> bool:
        """Whether an op's second input must have zero in the middle of its range.

        An asymmetric 8-bit activation there is accepted, and makes the product some 100 times less exact.
        """
        name = _qnn_name(op_type)
        if name in _CONVOLUTIONS | _PRODUCTS:
            return per_channel or bits != 8 or not constant
        return name == "LayerNorm" and bits == 16

    def per_channel(self, op_type: str) -> bool:
        """Whether an op's constant weights may have a scale for each output channel. They must then be signed."""
        return _qnn_name(op_type) in _CONVOLUTIONS | _PRODUCTS

    def keeps_encoding(self, op_type: str) -> bool:
        """Whether an op's output must have the encoding of its input."""
        return _qnn_name(op_type) in _KEEP_ENCODING

    def output_encoding(self, op_type: str, dtype: DType) -> tuple[float, int] | None:
        """The scale and the zero point, in ONNX's sense, that an op's fixed-point output must have, if any."""
        return _FIXED_OUTPUTS.get((_qnn_name(op_type), dtype))

    def violation(self, node: Node) -> str | None:
        """A sentence on the rule that the fixed-point operands of a product or a convolution break, if they do."""
        if node.op_type not in _CONVOLUTIONS | _PRODUCTS:
            return None
        first, second = node.operands[:2]
        if not (first.quantization and second.quantization):
            return None
        bits, constant = second.dtype.bits, second.data is not None
        operand = "weights" if constant else "a second activation"
        if bits not in (allowed := self.weight_bits(node.op_type, first.dtype.bits, constant=constant)):
            widths = f"{' or '.join(map(str, allowed))} bits" if allowed else "any width"
            verb = "takes" if allowed else "does not take"
            return f"a {first.dtype.bits}-bit {node.op_type} {verb} {operand} of {widths}, and this has {bits}."
        lowest, highest = second.dtype.limits
        is_symmetric = np.all(np.equal(second.quantization.offset, -((lowest + highest + 1) // 2)))
        if not is_symmetric and self.needs_symmetric(
            node.op_type, bits, per_channel=second.quantization.axis is not None
        ):
            return f"{node.op_type} takes {operand} of this width, or per channel, only with a symmetric encoding."
        return None


_V68 = QuantizationRules(
    _weights={8: (4, 8), 16: (4, 8)},
    _dynamic_operands={8: (8,), 16: (8,)},
    _layer_norm_weights={8: (8,), 16: (8,)},
    lpbq=False,
    coarse_products=True,
)
_V69 = replace(_V68, lpbq=True)
_V73 = replace(
    _V69,
    _weights={8: (4, 8), 16: (4, 8, 16)},
    _dynamic_operands={8: (8,), 16: (8, 16)},
    _layer_norm_weights={8: (8,), 16: (8, 16)},
    coarse_products=False,
)


def rules_for(hexagon: int) -> QuantizationRules:
    """An architecture's rules. An unknown one, 0, gets the oldest's, which every later one accepts."""
    return _V73 if hexagon >= 73 else _V69 if hexagon >= 69 else _V68


def _qnn_name(op_type: str) -> str:
    return _QNN_NAMES.get(op_type, op_type)
