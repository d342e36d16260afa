"""Gives every input and output of every layer an encoding that the chip accepts, for the widths that were chosen."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from qnnkit import DType
from qnnkit_quantize.calibration.statistics import Statistics
from qnnkit_quantize.calibration.unfolding import Unfolding
from qnnkit_quantize.encodings.activations import Ranges
from qnnkit_quantize.encodings.tables import Encodings, QuantizedConstant, quantized_bias
from qnnkit_quantize.encodings.weights import BIAS_STEPS, RoundedLayer, round_layer
from qnnkit_quantize.graph.layers import Layer, Network, Role
from qnnkit_quantize.methods import Encoding, Histogram, search_range

_STORED_TYPES = {8: DType.UFIXED8, 16: DType.UFIXED16}


class Precision(NamedTuple):
    """A layer's widths, in bits."""

    weights: int
    activations: int

    def __str__(self) -> str:
        return "float16" if self == FLOAT16 else f"w{self.weights}a{self.activations}"


FLOAT16 = Precision(32, 32)
"""The layer is written as it was, in float32, which a chip runs in float16."""
Plan: TypeAlias = Mapping[str, Precision]
"""By the name of each layer."""


class Assigner:
    """It keeps what it has computed, since a search asks for many plans."""

    def __init__(
        self, network: Network, statistics: Statistics, mask_depths: dict[str, float], block_size: int
    ) -> None:
        self.network = network
        self._outline = network.outline
        self._rules = network.rules
        self._statistics = statistics
        self._block_size = block_size
        self.ranges = Ranges(network, statistics, mask_depths)
        self._rounded = cache(self._round)
        self._constant_encoding = cache(self._search_constant)
        self._constant = cache(lambda name, encoding: QuantizedConstant.of(self._outline.constants[name], encoding))

    def assign(self, plan: Plan, advance: Callable[[], None] = lambda: None) -> Encodings:
        """`advance` hears of each layer that is done."""
        found = Encodings()
        for layer in self.network.layers:
            first = layer.node.inputs[0]
            if layer.moves and first in found.tensors:
                found.tensors.update(dict.fromkeys(layer.results, found.tensors[first]))
            elif plan[layer.name] != FLOAT16:
                self._encode(layer, plan, found)
            advance()
        return found

    def second_bits(self, layer: Layer, precision: Precision) -> int:
        """The width of a layer's weights, or of what stands in their place."""
        constant = layer.node.inputs[1] in self._outline.constants
        allowed = self._rules.weight_bits(layer.node.op_type, precision.activations, constant=constant)
        wanted = precision.weights if constant and layer.multiply_adds else precision.activations
        return max((bits for bits in allowed if bits <= wanted), default=min(allowed))

    def _encode(self, layer: Layer, plan: Plan, found: Encodings) -> None:
        precision = plan[layer.name]
        data = [
            self._operand(layer, position, precision.activations, plan, found)
            for position, _ in layer.operands(Role.DATA)
        ]
        if Role.WEIGHTS in layer.roles.values():
            weights, bias = self._rounded(layer, self.second_bits(layer, precision))
            found.constants[layer.name, 1] = weights
            if bias is not None:
                found.constants[layer.name, 2] = quantized_bias(bias, data[0].scale, weights.scales)
        elif Role.SECOND in layer.roles.values():
            self._encode_second(layer, data[0], plan, found)
        for name in layer.results:
            found.tensors[name] = data[0] if layer.moves else self._result(layer, name, data, plan)

    def _encode_second(self, layer: Layer, first: Encoding, plan: Plan, found: Encodings) -> None:
        node, constants, bits = layer.node, self._outline.constants, self.second_bits(layer, plan[layer.name])
        bias = next((constants[name] for _, name in layer.operands(Role.BIAS)), None)
        symmetric = self._rules.needs_symmetric(node.op_type, bits, constant=node.inputs[1] in constants)
        if node.inputs[1] in constants:
            second = self._constant_encoding(node.inputs[1], bits, symmetric)
            if bias is not None:
                smallest = float(np.float32(np.abs(bias).max(initial=0) / (first.scale * BIAS_STEPS)))
                second = replace(second, scale=max(second.scale, smallest))
            found.constants[layer.name, 1] = self._constant(node.inputs[1], second)
        else:
            second = self._operand(layer, 1, bits, plan, found, symmetric=symmetric)
        if bias is not None:
            found.constants[layer.name, 2] = quantized_bias(bias, first.scale, np.array(second.scale, np.float32))

    def _operand(
        self, layer: Layer, position: int, bits: int, plan: Plan, found: Encodings, *, symmetric: bool = False
    ) -> Encoding:
        """The encoding in which a layer reads an input, which is noted if the input lacks it."""
        name = layer.node.inputs[position]
        if name in self._outline.constants:
            encoding = self._constant_encoding(name, bits, symmetric)
            found.constants[layer.name, position] = self._constant(name, encoding)
            return encoding
        if name not in found.tensors and name not in self._outline.outputs:  # An input, or a float layer's result.
            readers = [plan.get(reader.name, FLOAT16) for reader in self._outline.readers[name]]
            if FLOAT16 not in readers:
                found.tensors[name] = self._own(name, max(reader.activations for reader in readers), plan)
        own = found.tensors.get(name)
        if own and own.bits == bits and (not symmetric or own.zero_point == 2 ** (bits - 1)):
            return own
        if own and own.bits < bits and not symmetric:  # Nothing can be regained, so let nothing more be lost.
            encoding = Encoding(float(np.float32(own.scale / 256)), own.zero_point * 256, bits)
        elif (root := self.network.root(name)) in self._outline.constants:
            encoding = Encoding.covering(*self._constant_encoding(root, 16, False).range, bits, symmetric=symmetric)
        else:
            encoding = self.ranges.encoding(name, bits, symmetric)
        found.conversions[layer.name, position] = encoding
        return encoding

    def _result(self, layer: Layer, name: str, data: list[Encoding], plan: Plan) -> Encoding:
        node, bits = layer.node, plan[layer.name].activations
        if fixed := self._rules.output_encoding(node.qualified_op, _STORED_TYPES[bits]):
            return Encoding(*fixed, bits)
        own = self._own(name, bits, plan)
        factor = self._outline.constants.get(node.inputs[-1]) if node.qualified_op in ("Mul", "Div") else None
        plain = name == node.outputs[0] and name not in self.network.masked and own.zero_point != 2 ** (bits - 1)
        if plain and factor is not None and factor.size == 1 and factor.item() > 0:
            # The same integers with another scale: no second rounding.
            scale = data[0].scale * factor.item() ** (1 if node.op_type == "Mul" else -1)
            if scale < 1.5 * own.scale:
                return replace(data[0], scale=float(np.float32(scale)))
        return own

    def _own(self, name: str, bits: int, plan: Plan) -> Encoding:
        """A tensor that all its readers need symmetric is so from the start."""
        readers = [(layer, position) for layer, position in self.network.readers[name] if not layer.moves]
        symmetric = bool(readers) and all(
            layer.roles[position] is Role.SECOND
            and plan[layer.name] != FLOAT16
            and self.second_bits(layer, plan[layer.name]) == bits
            for layer, position in readers
        )
        clamped = name in self.network.producers and name not in self.network.producers[name].node.outputs
        return self.ranges.encoding(name, bits, symmetric and not clamped)

    def _search_constant(self, name: str, bits: int, symmetric: bool) -> Encoding:
        values = self._outline.constants[name]
        histogram = Histogram.of(np.clip(values[np.isfinite(values)], *self.ranges.taken_from(name)))
        if histogram.integral and name not in self.network.masked and values.size > 1:
            encoding = search_range(histogram, bits, symmetric=symmetric)
        else:
            encoding = Encoding.covering(histogram.low, histogram.high, bits, symmetric=symmetric)
        return replace(encoding, zero_point=0, signed=True) if symmetric else encoding

    def _round(self, layer: Layer, bits: int) -> RoundedLayer:
        unfolding, name = Unfolding.of(layer, self._outline), layer.node.inputs[0]
        if (root := self.network.root(name)) in self._outline.constants:
            coarse = self._constant_encoding(root, 8, False)
        else:
            coarse = self.ranges.encoding(name, 8)
        moments = self._statistics.moments[unfolding] if unfolding else None
        return round_layer(layer, self._outline, moments, bits, self._block_size, coarse.scale / 257)
