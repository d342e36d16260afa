"""Evens out the channels of tensors before they are quantized. The model's function stays the same."""

import numpy as np
import onnx_ir as ir

from qnnkit import Array
from qnnkit_accuracy.api import ChannelFactors, attribute, record_channel_factors
from qnnkit_onnx.api import OnnxNode
from qnnkit_onnx.edit import Editor
from qnnkit_quantize.calibration.statistics import Calibration, Channels, Wanted
from qnnkit_quantize.graph.affine import along, centred_in_3x3, output_axis
from qnnkit_quantize.graph.outline import Outline
from qnnkit_quantize.graph.preparation import reread
from qnnkit_quantize.graph.regions import Region, find_regions
from qnnkit_quantize.methods import smoothing_factors

_LEAST_GAIN = 1.5
_GAIN_FOR_MORE_OPS = 10.0
_DOUBTS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)
_CLIPPING_OVER_ROUNDING = 12 * 255**2
"""The squared error of a value that is off by its whole range, over that of one that is rounded to 8 bits."""
_FEWEST_VALUES = 100


def equalize(outline: Outline, calibration: Calibration, activation_bits: int, weight_bits: int) -> tuple[Outline, int]:
    """The rescaled model, and in how many places it differs."""
    regions = [region for region in find_regions(outline) if activation_bits == 8 or not region.swishes]
    if not regions:
        return outline, 0
    readers = ((region, node) for region in regions for node in (*region.sinks, *region.swishes))
    axes = {node.inputs[0]: region.axes[node.inputs[0]] for region, node in readers}
    channels = calibration.measure(outline, Wanted(channel_axes=axes), "equalizing").channels
    editor = Editor(outline.model)
    changed: dict[tuple[OnnxNode, int], Array] = {}
    records: list[ChannelFactors] = []

    def constant(node: OnnxNode, position: int) -> Array:
        return changed.get((node, position), outline.constants[node.inputs[position]])

    for region in regions:
        read = [channels[name] for name in dict.fromkeys(sink.inputs[0] for sink in region.sinks)]
        nodes = (*region.sinks, *region.swishes)
        peaks = np.max([_safe_peaks(channels[node.inputs[0]], activation_bits) for node in nodes], axis=0)
        energies = np.mean([tensor.squares / max(tensor.count, 1) for tensor in read], axis=0)
        weights = [_grouped(sink, constant(sink, 1)) for sink in region.sinks]
        if not np.isfinite(energies).all():
            continue
        least_gain = _GAIN_FOR_MORE_OPS if region.swishes else _LEAST_GAIN
        factors = smoothing_factors(peaks, energies, weights, activation_bits, weight_bits, least_gain=least_gain)
        if np.all(factors == 1):
            continue
        _add_restoring_ops(editor, region, factors)
        records.append(ChannelFactors(region.axes, factors))
        for sink, grouped in zip(region.sinks, weights, strict=True):
            scaled = grouped * factors.reshape(len(grouped), 1, -1, 1)
            changed[sink, 1] = scaled[0, ..., 0].T if _is_transposed(sink) else scaled.reshape(constant(sink, 1).shape)
        for source in region.sources:
            axis = output_axis(source, outline) or 0
            changed[source, 1] = constant(source, 1) / along(factors, axis, constant(source, 1).ndim)
            if any(source.inputs[2:]):
                changed[source, 2] = constant(source, 2) / factors
    for (node, position), array in changed.items():
        name = node.inputs[position]
        value = editor.constant(np.ascontiguousarray(array), f"{name}_equalized")
        editor.nodes[node].replace_input_with(position, value)
        if not editor.values[name].uses() and name not in outline.outputs:
            editor.pass_name(editor.values[name], value, f"{name}_replaced")
    record_channel_factors(editor.model.metadata_props, records)
    return reread(outline, editor), len(records)


def _safe_peaks(channels: Channels, bits: int) -> Array:
    """Each channel's peak, moved part of the way to the tensor's, since other samples will exceed it.

    The way is the shortest with which clipping would have cost less than rounding, had each peak not been seen.
    """
    widest, headroom = channels.peaks.max(), 2 if bits > 8 else 1
    for doubt in _DOUBTS if widest and channels.count >= _FEWEST_VALUES else ():
        limits = headroom * (channels.runners_up + doubt * (widest - channels.runners_up))
        if _CLIPPING_OVER_ROUNDING * np.square(np.maximum(channels.peaks / limits - 1, 0)).mean() < channels.count:
            return np.asarray(channels.peaks + doubt * (widest - channels.peaks))
    return np.full_like(channels.peaks, widest)


def _add_restoring_ops(editor: Editor, region: Region, factors: Array) -> None:
    """A depthwise convolution gives back true values, since its weights can have a scale for each channel."""

    def restored(name: str, reader: ir.Node) -> ir.Value:
        constants = [editor.constant(array, f"{name}_factors") for array in (centred_in_3x3(factors), 0 * factors)]
        return editor.add(
            reader, "Conv", [editor.values[name], *constants], f"{name}_restored", group=len(factors), pads=[1] * 4
        )

    for node in region.swishes:
        swish = editor.nodes[node]
        gate = editor.add(swish, "HardSigmoid", [restored(node.inputs[0], swish)], f"{node.name}_gate", alpha=1 / 6)
        swish.op_type = "Mul"
        swish.resize_inputs(2)
        swish.replace_input_with(1, gate)
    for node, name in region.exits:
        editor.nodes[node].replace_input_with(node.inputs.index(name), restored(name, editor.nodes[node]))


def _is_transposed(node: OnnxNode) -> bool:
    return node.op_type != "Conv" and not attribute(node, "transB", 0)


def _grouped(node: OnnxNode, weights: Array) -> Array:
    """[groups, outputs, channels, taps]."""
    weights, groups = weights.T if _is_transposed(node) else weights, attribute(node, "group", 1)
    return weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
