"""Between a model's encodings and AIMET's, which name the tensors of a float model."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir

from qnnkit import Array, QnnError
from qnnkit.tooling import usage_error
from qnnkit_onnx.edit import Editor
from qnnkit_quantize.encodings.aimet_files import Entry, to_json
from qnnkit_quantize.encodings.tables import Encodings, QuantizedConstant, quantized_bias
from qnnkit_quantize.graph.layers import Layer, Network, Role, clamp_bounds
from qnnkit_quantize.methods import Encoding


def exported(network: Network, encodings: Encodings) -> tuple[onnx.ModelProto, bytes]:
    """A float model whose weights are already rounded, and the encodings file for it.

    Where a tensor changes its encoding, an Identity gives the second one a name.
    """
    editor = Editor(network.outline.model)
    activations: dict[str, Entry | None] = {name: _entry(encoding) for name, encoding in encodings.tensors.items()}
    parameters: dict[str, Entry | None] = {}
    made: dict[object, ir.Value] = {}
    for layer in network.layers:
        node = editor.nodes[layer.node]
        activations.update({name: None for name in layer.results if name not in activations})
        for position, role in layer.roles.items():
            name = layer.node.inputs[position]
            original = editor.values[name]
            if constant := encodings.constants.get((layer.name, position)):
                if constant not in made:
                    made[constant] = editor.constant(constant.dequantize(), f"{name}_rounded")
                if role is not Role.BIAS:  # A converter derives a bias's encoding.
                    table = activations if role is Role.DATA and not layer.moves else parameters
                    table[str(made[constant].name)] = _entry_of_constant(constant)
                node.replace_input_with(position, made[constant])
            elif encoding := encodings.conversions.get((layer.name, position)):
                if (name, encoding) not in made:
                    made[name, encoding] = editor.add(node, "Identity", [original], f"{name}_{encoding.bits}")
                activations[str(made[name, encoding].name)] = _entry(encoding)
                node.replace_input_with(position, made[name, encoding])
            elif role is Role.WEIGHTS:
                parameters[name] = None
    editor.remove_unused()
    return editor.to_proto(), to_json(activations, parameters)


def _entry(encoding: Encoding) -> Entry:
    return Entry(encoding.bits, encoding.signed, np.array(encoding.scale, np.float32), np.array(encoding.zero_point))


def _entry_of_constant(constant: QuantizedConstant) -> Entry:
    def by_channel(figures: Array) -> Array:
        return figures.T if constant.block_size and constant.axis == 0 else figures

    signed = constant.integers.dtype.kind == "i"
    if constant.block_scales is not None:
        return Entry(
            constant.bits, signed, constant.scales, np.array(0), constant.block_size, by_channel(constant.block_scales)
        )
    return Entry(
        constant.bits, signed, by_channel(constant.scales), by_channel(constant.zero_points), constant.block_size
    )


def applied(network: Network, entries: Mapping[str, Entry | None]) -> Encodings:
    """A file's encodings. A tensor that it leaves out shares that of any which it only rearranges, or stays float."""
    outline, found = network.outline, Encodings()
    for name, entry in entries.items():
        if entry and outline.is_float(name) and name not in outline.constants:
            found.tensors[name] = _activation(name, entry)
    for layer in reversed(network.layers):  # Such as a Gemm's result, which the file knows only once it is reshaped.
        source, encoding = layer.node.inputs[0], found.tensors.get((*layer.results, "")[0])
        alike = layer.node.op_type == "Reshape" or clamp_bounds(layer.node, outline)
        if encoding and alike and source in network.producers and source not in entries and outline.sole_reader(source):
            found.tensors[source] = encoding
    for layer in network.layers:
        read = {position: _read(layer, position, network, entries, found) for position in layer.roles}
        first, second = read.get(0), found.constants.get((layer.name, 1))
        if layer.moves and first:
            found.tensors.update({name: first for name in layer.results if name not in entries})
        for position, name in layer.operands(Role.BIAS):
            if first and second and (not second.block_size or second.block_scales is not None):
                found.constants[layer.name, position] = quantized_bias(
                    outline.constants[name], first.scale, second.scales
                )
    return found


def _read(
    layer: Layer, position: int, network: Network, entries: Mapping[str, Entry | None], found: Encodings
) -> Encoding | None:
    """Quantize an input if it is a constant, and return its encoding if it has one scale."""
    name, role = layer.node.inputs[position], layer.roles[position]
    if (values := network.outline.constants.get(name)) is None or role is Role.BIAS:
        return found.tensors.get(name)
    if entry := entries.get(name):
        constant = found.constants[layer.name, position] = _constant(name, values, entry, layer.weight_axis or 0)
        signed = constant.integers.dtype.kind == "i"
        return (
            None
            if constant.scales.ndim
            else Encoding(float(constant.scales), int(constant.zero_points), constant.bits, signed)
        )
    results = [found.tensors[result] for result in layer.results if result in found.tensors]
    if name in entries or not results or role is Role.WEIGHTS:
        return None
    finite = values[np.isfinite(values)]  # One that the file cannot know, as it was folded here.
    encoding = Encoding.covering(float(finite.min(initial=0)), float(finite.max(initial=0)), results[0].bits)
    found.constants[layer.name, position] = QuantizedConstant.of(values, encoding)
    return encoding


def _activation(name: str, entry: Entry) -> Encoding:
    if entry.scales.size != 1 or entry.zero_points.size != 1 or entry.bits not in (8, 16):
        raise _misfit(name, "an activation has one scale, and 8 or 16 bits.")
    zero_point = int(entry.zero_points.item()) + entry.signed * 2 ** (entry.bits - 1)
    if not 0 <= zero_point < 2**entry.bits:
        raise _misfit(name, "its range does not hold zero.")
    return Encoding(float(entry.scales.item()), zero_point, entry.bits)


def _constant(name: str, values: Array, entry: Entry, channel_axis: int) -> QuantizedConstant:
    if entry.bits > 16:
        raise _misfit(name, "only a bias has more than 16 bits.")
    try:
        empty = _laid_out(values, entry, channel_axis)
        steps = np.rint(values / empty.steps) + empty.spread(empty.zero_points)
    except (IndexError, ValueError):
        raise _misfit(name, f"{entry.scales.size:,} scales do not fit its shape, {list(values.shape)}.") from None
    limits = Encoding(1, 0, entry.bits, entry.signed).limits
    return replace(empty, integers=np.asarray(np.clip(steps, *limits), empty.integers.dtype))


def _laid_out(values: Array, entry: Entry, channel_axis: int) -> QuantizedConstant:
    """An entry's figures in the shapes that ONNX wants, with integers still to be filled in."""
    bits = next(bits for bits in (4, 8, 16) if bits >= entry.bits)
    integers = np.empty(values.shape, f"{'i' if entry.signed else 'u'}{max(bits // 8, 1)}")
    shape: tuple[int, ...] = ()
    axis = None
    if entry.block_size:
        axis = 1 - channel_axis if entry.axis is None else entry.axis % values.ndim
        shape = (*values.shape[:axis], -(-values.shape[axis] // entry.block_size), *values.shape[axis + 1 :])
    elif entry.scales.size > 1:
        axis = channel_axis if entry.axis is None else entry.axis % values.ndim
        shape = (values.shape[axis],)

    def shaped(figures: Array) -> Array:
        if figures.size == 1 or (entry.block_size and figures.size == shape[channel_axis]):
            per_channel = figures.reshape([-1 if place == channel_axis else 1 for place in range(len(shape))])
            return np.array(np.broadcast_to(per_channel if figures.size > 1 else figures.item(), shape))
        if (
            entry.block_size and entry.axis is None
        ):  # Output channel outermost, and one scale for all of a kernel's taps.
            blocks = figures.reshape(shape[channel_axis], -1, *[1] * (len(shape) - 2))
            return np.array(np.broadcast_to(blocks.swapaxes(0, channel_axis), shape))
        return np.array(np.broadcast_to(figures, shape)) if figures.ndim == len(shape) else figures.reshape(shape)

    zero_points = shaped(entry.zero_points).astype(integers.dtype)
    if entry.block_scales is None:
        return QuantizedConstant(
            integers, bits, shaped(entry.scales).astype(np.float32), zero_points, axis, entry.block_size
        )
    scales = entry.scales.reshape(values.shape[channel_axis])
    return QuantizedConstant(integers, bits, scales, zero_points, axis, entry.block_size, shaped(entry.block_scales))


def _misfit(name: str, cause: str) -> QnnError:
    return usage_error(
        f"the encoding of '{name}' cannot be applied.", "pass the model that was exported with it.", cause
    )
