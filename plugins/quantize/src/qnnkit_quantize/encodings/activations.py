"""Chooses an activation's range from its values and from what reads it."""

import math
from functools import cache

from qnnkit_accuracy.api import attribute
from qnnkit_onnx.api import OnnxNode
from qnnkit_quantize.calibration.statistics import Statistics, Wanted
from qnnkit_quantize.calibration.unfolding import Unfolding
from qnnkit_quantize.graph.layers import Network, Role, clamp_bounds
from qnnkit_quantize.methods import Encoding, search_range

_EVERYTHING = (-math.inf, math.inf)
_ROOM_FOR_UNSEEN_ROWS = 2
_COARSE_HEADROOM, _ROOM_BEYOND_TUNED = 1.25, 3


def wanted_statistics(network: Network) -> Wanted:
    """All that encodings are chosen from."""
    outline, names = network.outline, list[str]()
    for layer in network.layers:
        names += [network.root(name) for _, name in layer.operands(Role.DATA)]
        names += [name for _, name in layer.operands(Role.SECOND)]
        names += layer.results if not layer.moves or layer.node.inputs[0] in outline.constants else ()
    softmaxes = [layer.node for layer in network.layers if layer.node.qualified_op == "Softmax"]
    softmax_axes = {node.inputs[0]: attribute(node, "axis", -1) for node in softmaxes}
    unfoldings = dict.fromkeys(filter(None, (Unfolding.of(layer, outline) for layer in network.layers)))
    measured = [name for name in dict.fromkeys([*names, *softmax_axes]) if name not in outline.constants]
    return Wanted(measured, network.masked, softmax_axes, unfoldings=[*unfoldings])


class Ranges:
    """The encodings of a network's activations, for any width."""

    def __init__(self, network: Network, statistics: Statistics, mask_depths: dict[str, float]) -> None:
        self._network = network
        self._outline = network.outline
        self._statistics = statistics
        self._mask_depths = mask_depths
        self._histograms = statistics.histograms
        self._searched = cache(self._search)
        self.tuned: dict[str, Encoding] = {}
        """Those that have proved better than the search's."""

    def encoding(self, name: str, bits: int, symmetric: bool = False) -> Encoding:
        root = self._network.root(name)
        tuned, searched = self.tuned.get(root), self._searched(name, bits, symmetric)
        if tuned and tuned.bits == bits and not symmetric:
            return tuned
        layer = self._network.producers.get(root)
        if bits == 8 or not self._network.rules.coarse_products or not layer or not layer.multiply_adds:
            return searched
        # Headroom costs digits here. Outliers that proved harmless at 8 bits are still clipped, though further out.
        histogram = self._histograms[root]
        low, high = searched.range
        low, high = max(low, _COARSE_HEADROOM * histogram.low), min(high, _COARSE_HEADROOM * histogram.high)
        if tuned:
            low, high = max(low, _ROOM_BEYOND_TUNED * tuned.range[0]), min(high, _ROOM_BEYOND_TUNED * tuned.range[1])
        return Encoding.covering(low, high, bits, symmetric=symmetric)

    def taken_from(self, constant: str) -> tuple[float, float]:
        """The part of a constant's range that matters. Rows of a table, such as that of padding, may never count."""
        readers = [layer for layer, _ in self._network.readers[constant] if constant in layer.node.inputs]
        if constant in self._network.masked or not all(layer.moves for layer in readers):
            return _EVERYTHING
        seen = [self._histograms[name] for layer in readers for name in layer.results]
        peak = _ROOM_FOR_UNSEEN_ROWS * max((max(-rows.low, rows.high) for rows in seen), default=0)
        return (-peak, peak) if peak else _EVERYTHING

    def free_tensors(self) -> list[str]:
        """The tensors with a range of their own that may be clipped."""
        roots = (name for name in self._histograms if self._network.root(name) == name)
        return [name for name in roots if not self._holds_scores(name) and not self._histograms[name].integral]

    def _holds_scores(self, name: str) -> bool:
        return name in self._network.masked or math.isfinite(self._softmax_floor(name))

    def _search(self, name: str, bits: int, symmetric: bool) -> Encoding:
        root = self._network.root(name)
        name = name if symmetric and name in self._histograms else root
        histogram, (low, high) = self._histograms[name], self._useful(name, bits)
        node = self._outline.producers.get(root)
        if node and (bounds := clamp_bounds(node, self._outline)):
            low, high = max(low, bounds[0]), min(high, bounds[1])
        elif node and node.qualified_op in ("HardSigmoid", "Sigmoid", "Softmax"):
            high = min(high, 1.0)
        signs = [sign for sign in (-1, 1) if (root, sign) in self._statistics.mask_signs]
        if self._holds_scores(root):
            # A score must not be clipped, and any mask must still reach far below it.
            room, depth = (1.5 if bits > 8 else 1), self._mask_depths.get(root, 0)
            masks_up = 1 in signs
            masks_down = root in self._network.masked and (-1 in signs or not masks_up)
            lowest, highest = histogram.low * room - depth * masks_down, histogram.high * room + depth * masks_up
            return Encoding.covering(max(lowest, low), highest, bits, symmetric=symmetric)
        return search_range(histogram, bits, symmetric=symmetric, useful=(min(low, 0), max(high, 0)))

    def _useful(self, name: str, bits: int) -> tuple[float, float]:
        """The range beyond which no reader of a tensor can tell values apart."""
        if name in self._outline.outputs:
            return _EVERYTHING
        ranges = [self._useful_to(reader, name, bits) for reader in self._outline.readers[name]] or [_EVERYTHING]
        return min(low for low, _ in ranges), max(high for _, high in ranges)

    def _useful_to(self, reader: OnnxNode, name: str, bits: int) -> tuple[float, float]:
        vanishing = (bits + 1) * math.log(2)  # The exponential of its negative is half a step.
        if all(self._network.root(result) == self._network.root(name) for result in reader.outputs):
            ranges = [self._useful(result, bits) for result in reader.outputs]
            return min(low for low, _ in ranges), max(high for _, high in ranges)
        match reader.qualified_op:
            case "Relu" | "Clip":
                return clamp_bounds(reader, self._outline) or _EVERYTHING
            case "HardSwish":
                return -3.0, math.inf
            case "HardSigmoid" if (alpha := attribute(reader, "alpha", 0.2)) > 0:
                beta = attribute(reader, "beta", 0.5)
                return -beta / alpha, (1 - beta) / alpha
            case "Sigmoid":
                return -vanishing, vanishing
            case "Tanh":
                return -vanishing / 2, vanishing / 2
            case "Gelu":
                return -math.sqrt(2 * vanishing), math.inf
            case "Softmax":
                return self._softmax_floor(name) - vanishing, math.inf
            case "Mul" if gate := self._outline.producers.get(reader.inputs[reader.inputs[0] == name]):
                if gate.qualified_op in ("HardSigmoid", "Sigmoid") and gate.inputs[0] == name:  # Such as SiLU.
                    return self._useful_to(gate, name, bits + 2)[0], math.inf
        return _EVERYTHING

    def _softmax_floor(self, name: str) -> float:
        return self._statistics.softmax_floors.get(name, -math.inf)
