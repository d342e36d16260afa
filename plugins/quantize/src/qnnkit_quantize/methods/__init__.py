"""The quantizer's methods as plain numpy functions, for any tool that quantizes: ranges, rounding and smoothing."""

from qnnkit_quantize.methods.moments import Moments
from qnnkit_quantize.methods.ranges import Encoding, Histogram, search_range
from qnnkit_quantize.methods.rounding import RoundedWeights, round_weights
from qnnkit_quantize.methods.smoothing import smoothing_factors

__all__ = ["Encoding", "Histogram", "Moments", "RoundedWeights", "round_weights", "search_range", "smoothing_factors"]
