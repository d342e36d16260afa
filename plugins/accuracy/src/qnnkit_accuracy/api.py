"""For tools that build on what `check` knows: a graph's connections, its masks, and what its ops do to a scale."""

from qnnkit_accuracy.graph.equalized import ChannelFactors, record_channel_factors
from qnnkit_accuracy.graph.topology import Topology, attribute
from qnnkit_accuracy.measure.costs import quantization_costs, relative_noise
from qnnkit_accuracy.measure.masks import Masks, find_masks
from qnnkit_accuracy.measure.statistics import MASK_FLOOR
from qnnkit_accuracy.repair.algebra import linear_operands

__all__ = [
    "MASK_FLOOR",
    "ChannelFactors",
    "Masks",
    "Topology",
    "attribute",
    "find_masks",
    "linear_operands",
    "quantization_costs",
    "record_channel_factors",
    "relative_noise",
]
