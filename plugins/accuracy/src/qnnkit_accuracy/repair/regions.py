"""Groups tensors into regions that have to share one scale, and finds the scales that suit each."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from qnnkit.extend import FLOAT16_MAX
from qnnkit_accuracy.graph.topology import Topology
from qnnkit_accuracy.repair.algebra import Algebra, Law
from qnnkit_onnx.api import OnnxNode

CEILING = 2.0**14
"""What a repaired tensor stays under: inputs may be four times as large as the samples."""
_FLOOR = 2.0**-8
"""A peak below this leaves a tensor's smaller values few digits."""


class Span(NamedTuple):
    """The exponents with which some values fit float16."""

    lowest: int
    highest: int
    preferred: int = 0

    def nearest(self, exponent: int) -> int:
        """The one that is nearest to another."""
        return max(self.lowest, min(exponent, self.highest))

    def holds(self, exponent: int) -> bool:
        """Whether an exponent is one of them."""
        return self.lowest <= exponent <= self.highest


def span_of(peak: float, *, lifts: bool) -> Span:
    """The exponents for a peak. Small values are left as they are, unless it `lifts` them."""
    if not peak:
        return Span(-64, 64)
    lowest, highest = math.ceil(math.log2(peak / CEILING)), math.floor(math.log2(peak / _FLOOR))
    if highest < 0 and lifts:
        return Span(lowest, highest, round(math.log2(peak)))
    return Span(lowest, max(highest, 0), max(lowest, 0))


class Regions:
    """A sum and its terms, or a tensor and its rearrangements, lie in one region."""

    def __init__(self, topology: Topology, laws: Mapping[OnnxNode, Algebra], peaks: Mapping[str, float]) -> None:
        self._parents: dict[str, str] = {}
        needs = dict(peaks)
        for node, algebra in laws.items():
            if (result := node.outputs[0]) not in peaks:
                continue
            if algebra.power == 2:
                needs[result] = peaks[result] * FLOAT16_MAX / CEILING  # Its headroom is squared too.
            if algebra.law is Law.LINEAR:
                operands = [node.inputs[number] for number in algebra.operands]
                needs[result] = max(peaks.get(name, 0) for name in (result, *operands))
                for name in (*operands, *node.outputs):
                    if name in peaks and name not in topology.constants:  # Each reader can have its own copy of those.
                        self._parents[self.root(name)] = self.root(result)
        self._widest: dict[str, float] = {}
        for name, need in needs.items():
            unavoidable = name in topology.outputs and not topology.readers[name] and need <= FLOAT16_MAX
            root = self.root(name)
            self._widest[root] = max(self._widest.get(root, 0), min(need, CEILING) if unavoidable else need)

    def root(self, name: str) -> str:
        """One tensor that stands for a whole region."""
        while (parent := self._parents.get(name, name)) != name:
            self._parents[name] = self._parents.get(parent, parent)
            name = self._parents[name]
        return name

    def widest(self, name: str) -> float:
        """The largest magnitude that a tensor's region needs room for."""
        return self._widest.get(self.root(name), 0.0)
