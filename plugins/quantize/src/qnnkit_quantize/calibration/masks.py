"""Gives attention masks a modest constant: just enough to leave a score out, so that an encoding can hold it."""

import math

import numpy as np
import onnx_ir as ir

from qnnkit import Array
from qnnkit_accuracy.api import MASK_FLOOR
from qnnkit_onnx.edit import Editor
from qnnkit_quantize.calibration.statistics import Statistics
from qnnkit_quantize.graph.layers import Network
from qnnkit_quantize.graph.outline import Outline
from qnnkit_quantize.graph.preparation import reread

_MARGIN = 24.0  # Its negative's exponential vanishes in 16 bits, even thousands of times over.


def mask_depths(network: Network, statistics: Statistics) -> dict[str, float]:
    """How far from zero the masks will reach in each masked tensor."""
    outline, histograms = network.outline, statistics.histograms
    gains = dict.fromkeys(network.masked, 1.0)  # A model may scale its scores after it has masked them.
    for node in outline.nodes:
        if node.outputs[0] in gains and (carried := [gains[name] for name in node.inputs if name in gains]):
            factors = [
                outline.constants[name] for name in node.inputs if name in outline.constants and name not in gains
            ]
            factor = (
                abs(factors[0].item()) if node.op_type in ("Mul", "Div") and factors and factors[0].size == 1 else 1
            )
            gains.update(
                dict.fromkeys(node.outputs, min(carried) * (factor or 1) ** (-1 if node.op_type == "Div" else 1))
            )
    spans = {name: histograms[name].high - histograms[name].low for name in network.masked if name in histograms}
    depth = math.ceil(max(((span + _MARGIN) / gains[name] for name, span in spans.items()), default=_MARGIN))
    return {name: depth * gain for name, gain in gains.items()}


def with_modest_masks(network: Network, depths: dict[str, float]) -> Outline:
    """The model with those constants."""
    outline = network.outline
    if not depths:
        return outline
    editor = Editor(outline.model)

    def modest(name: str, array: Array) -> ir.TensorProtocol:
        return ir.Tensor(
            np.where(np.abs(array) >= MASK_FLOOR, np.sign(array) * depths[name], array).astype(array.dtype)
        )

    for name in network.masked:
        node = outline.producers.get(name)
        if node is None and name in outline.constants:
            editor.values[name].const_value = modest(name, outline.constants[name])
        elif node and node.op_type in ("Constant", "ConstantOfShape") and (given := editor.nodes[node].attributes):
            (stated,) = given.values()
            array = stated.value.numpy() if stated.name == "value" else np.array(stated.value, np.float32)
            given.clear()
            given.add(ir.AttrTensor("value", modest(name, array)))
    return reread(outline, editor)
