"""Groups tensors into regions that have to share one scale, and finds the scales that suit each."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from qnnkit.dtypes import FLOAT16_MAX, Array
from qnnkit_accuracy.repair.algebra import Algebra, Law
from qnnkit_accuracy.statistics import MASK_FLOOR, peak_of
from qnnkit_accuracy.survey import Run
from qnnkit_accuracy.topology import Topology, attribute, stated_value
from qnnkit_onnx.structure import OnnxNode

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

    def __init__(
        self,
        topology: Topology,
        laws: Mapping[OnnxNode, Algebra],
        constants: Mapping[str, Array],
        run: Run,
        masked: frozenset[str],
    ) -> None:
        self.peaks: dict[str, float] = {}
        """The largest magnitude of each float32 tensor, apart from a mask's. Other tensors are absent."""
        self._parents: dict[str, str] = {}
        for name, array in constants.items():
            if array.dtype == np.float32:
                self.peaks[name] = peak_of(array[np.abs(array) < MASK_FLOOR] if name in masked else array)
        self.peaks.update({name: run.ranges[name].peak for name in topology.graph.inputs if name in run.sources})
        for node in topology.nodes:
            self._add_results(node, laws[node], run, masked)
        self._needs = dict(self.peaks)
        for node, algebra in laws.items():
            result = node.outputs[0]
            if algebra.power == 2 or (node.op_type == "Mul" and node.inputs[0] == node.inputs[1]):
                self._needs[result] = self.peaks.get(result, 0) * FLOAT16_MAX / CEILING  # Its headroom is squared too.
            if algebra.law is Law.LINEAR:
                for name in (node.inputs[number] for number in algebra.operands):
                    if name not in constants:  # Each reader can have its own copy of those.
                        self._parents[self.root(name)] = self.root(result)
                    self._needs[result] = max(self._needs.get(result, 0), self.peaks.get(name, 0))
                self._parents.update(
                    {self.root(each): self.root(result) for each in node.outputs if each in self.peaks}
                )
        self._widest: dict[str, float] = {}
        for name, need in self._needs.items():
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

    def _add_results(self, node: OnnxNode, algebra: Algebra, run: Run, masked: frozenset[str]) -> None:
        for name in node.outputs:
            if (measured := run.aliases.get(name, name)) in run.ranges:
                if measured in run.sources:
                    self.peaks[name] = run.ranges[measured].peak
            elif node.op_type == "ConstantOfShape":
                if (value := stated_value(node)) is None or value.dtype == np.float32:
                    self.peaks[name] = 0.0 if value is None or name in masked else peak_of(value)
            elif algebra.law is not Law.COMPARING and name not in self.peaks:
                # No run computes it: it is a reshaped tensor, or made of constants.
                known = [self.peaks[each] for each in node.inputs if each in self.peaks]
                if attribute(node, "to", TensorProto.FLOAT if known else None) == TensorProto.FLOAT:
                    self.peaks[name] = max(known, default=1.0)
