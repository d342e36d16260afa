"""The widths that the user asks for: a scheme, and layers that are pinned to others."""

import re
from collections.abc import Mapping

from qnnkit.extend import suggest
from qnnkit.targets import Chip
from qnnkit.tooling import find_name, usage_error
from qnnkit_accuracy.api import Topology
from qnnkit_quantize.encodings.assignment import FLOAT16, Precision
from qnnkit_quantize.graph.layers import Layer, Network

SCHEMES = ("w8a8", "w8a16", "w4a16")
_PINS = (*SCHEMES, "w4a8", "w16a16", "float16")


def precision_of(typed: str, chip: Chip, *, pinned: bool = False) -> Precision:
    """A scheme or a pin, if the chip has it."""
    known = _PINS if pinned else SCHEMES
    if (text := str(typed).strip().lower().replace("fp16", "float16")) not in known:
        raise usage_error(f"'{typed}' is not a {'precision' if pinned else 'scheme'}.", suggest(text, known, "choices"))
    precision = FLOAT16 if text == "float16" else Precision(*map(int, re.findall("[0-9]+", text)))
    allowed = precision.weights in chip.quantization.weight_bits("Conv", precision.activations)
    if not (chip.float16 if precision == FLOAT16 else allowed):
        raise usage_error(f"{chip.name} is not known to compute in {text}.", "choose w8a16, or another chip.")
    return precision


def pinned_layers(pins: Mapping[str, Precision], original: Topology, network: Network) -> dict[str, Precision]:
    """By layer. A pin names a node of the original model, or a tensor, which stands for all that write and read it."""
    nodes = {node.name: node for node in original.nodes}
    known = dict.fromkeys([*nodes, *original.producers, *original.graph.inputs, *original.constants])
    pinned = {}
    for typed, precision in pins.items():
        name = find_name(typed, known, "node or tensor")
        if name in nodes or name in original.constants:
            layers = [
                layer
                for node in ([nodes[name]] if name in nodes else original.readers[name])
                for layer in _layer_of(node.name, node.outputs[0], original, network)
            ]
        else:
            layers = around(_surviving(name, original, network), network)
        if not layers:
            raise usage_error(f"'{name}' cannot be pinned.", "leave it out.", "no layer computes on floats there.")
        pinned.update({layer.name: precision for layer in layers})
    return pinned


def around(tensor: str, network: Network) -> list[Layer]:
    """The layers that compute, rearrange and read a tensor."""
    root = network.root(tensor)
    producer = network.producers.get(root)
    return [*([producer] if producer else []), *(layer for layer, _ in network.readers[root])]


def _layer_of(node: str, result: str, original: Topology, network: Network) -> list[Layer]:
    """The layer that a node is, or has been fused into."""
    if named := [layer for layer in network.layers if layer.name == node and not layer.moves]:
        return named
    tensor = _surviving(result, original, network)
    layer = network.producers.get(network.root(tensor)) or network.producers.get(tensor)
    return [layer] if layer else []


def _surviving(tensor: str, original: Topology, network: Network) -> str:
    """A tensor, or the result of the op that it now lies inside."""

    def is_gone(name: str) -> bool:
        inside_clamp = name in network.outline.producers and name not in network.producers and not network.readers[name]
        return name not in network.outline.types or (inside_clamp and network.outline.is_float(name))

    return next((name for name in original.downstream([tensor], is_gone) if not is_gone(name)), tensor)
