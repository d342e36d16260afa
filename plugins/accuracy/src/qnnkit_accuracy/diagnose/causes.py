"""Tells the tensors where a run leaves float16's range from those that only inherit the damage."""

import math
from collections.abc import Iterator
from functools import cached_property

from qnnkit.extend import FLOAT16_MAX
from qnnkit_accuracy.graph.topology import MOVING, SATURATING, Topology, op_set
from qnnkit_accuracy.measure.statistics import FLOAT16_SMALLEST_NORMAL, Agreement
from qnnkit_accuracy.measure.survey import Run
from qnnkit_onnx.api import OnnxNode

SOUND_DB = 30.0
"""An inner tensor below this has lost more than rounding explains."""

_LOW_HEADROOM = FLOAT16_MAX / 2
_FAINT = FLOAT16_SMALLEST_NORMAL * 16
_PASSING_INFINITY_ON = MOVING | op_set("Add Concat Mul Neg Pow Sub Sum")
_DISCARDING = (
    SATURATING | MOVING | op_set("Clip Elu Exp Max MaxPool Min ReduceMax ReduceMin Relu Softmax Softplus Where")
)
_NEVER_GROWING = MOVING | op_set("Abs Cast CastLike Clip Concat Max Min Neg Relu Where")
_UNMEASURED = Agreement()


class Causes:
    """One run's statistics, read along the graph."""

    def __init__(self, topology: Topology, run: Run) -> None:
        self.run = run
        self.tensors = [name for name in (*topology.graph.inputs, *topology.producers) if name in run.ranges]
        """Those that were measured, in the order of execution."""
        self._topology = topology
        self._sources = topology.nearest_sources(run.ranges)
        self._saturating = topology.ending_in(SATURATING, _passes_infinity_on)

    def sources(self, name: str) -> tuple[str, ...]:
        """The measured tensors that one is computed from."""
        return self._sources.get(name, ())

    def peak(self, name: str) -> float:
        """The largest magnitude that float16 has to hold for a tensor."""
        return self.run.ranges[name].peak if name in self.run.sources else 0.0

    @cached_property
    def widest_inside(self) -> dict[OnnxNode | None, str]:
        """For each node, the source of the largest of its tensors that have no ONNX name."""
        rising = sorted(self.run.inner, key=lambda source: self.run.inner[source].peak)
        return {node: source for source in rising if (node := self._topology.owner(source))}

    def drift(self, name: str) -> Agreement:
        """How a tensor fares when the whole model runs in float16."""
        return self.run.drift.get(self.run.aliases.get(name, name), _UNMEASURED)

    def own_sqnr(self, name: str) -> float | None:
        """What a tensor's node achieves on exact inputs, if float16 can hold those."""
        judged = name in self.run.alone and all(self.peak(each) <= FLOAT16_MAX for each in self.sources(name))
        return self.run.alone[name].sqnr if judged else None

    @cached_property
    def breaks(self) -> dict[str, None]:
        """The tensors that become infinite or NaN by their own node's doing."""
        return {name: None for name in self.tensors if self._breaks_alone(name) or self._breaks_first(name)}

    @cached_property
    def harmful(self) -> dict[str, None]:
        """The breaks that no later node makes good."""
        return {name: None for name in self.breaks if not self._is_absorbed(name)}

    @cached_property
    def inheritors(self) -> set[str]:
        """The tensors behind a harmful break that it has spoilt."""
        behind = set(self._topology.downstream(self.harmful)).difference(self.breaks)
        return {name for name in behind if self.drift(name).sqnr < SOUND_DB}

    def tight(self) -> Iterator[str]:
        """The tensors where the values first come close to the limit, and could come closer."""
        for name in self.tensors:
            node = self._topology.producers.get(name)
            first = all(self.peak(each) <= _LOW_HEADROOM for each in self.sources(name))
            bounded = name in self._saturating or (node is not None and node.op_type in _NEVER_GROWING)
            if first and not bounded and _LOW_HEADROOM < self.peak(name) <= FLOAT16_MAX:
                yield name

    def starved(self) -> Iterator[str]:
        """The tensors that are too small for float16, where that loss lasts until an output."""
        spoilt: set[str] = set()
        for name in reversed([*self._topology.graph.inputs, *self._topology.producers]):
            results = (each for reader in self._topology.readers[name] for each in reader.outputs)
            lasts = name in self._topology.outputs or not spoilt.isdisjoint(results)
            if lasts and (self.run.aliases.get(name, name) not in self.run.drift or self.drift(name).sqnr < SOUND_DB):
                spoilt.add(name)
        faint = {name for name in self.tensors if 0 < self.peak(name) < _FAINT and self._loses_alone(name)}
        lasting = faint & spoilt
        return (name for name in self.tensors if name in lasting and faint.isdisjoint(self.sources(name)))

    def steepest_fall(self) -> tuple[str, float] | None:
        """The tensor whose SQNR is furthest below that of its sources, and theirs."""
        sqnrs = {name: self.drift(name).sqnr for name in self.tensors}
        before = {name: min(map(sqnrs.__getitem__, self.sources(name)), default=math.inf) for name in sqnrs}
        falls = {name: before[name] - sqnrs[name] for name in sqnrs if math.isfinite(before[name] - sqnrs[name])}
        return (name := max(falls, key=falls.__getitem__), before[name]) if falls else None

    def vanished_before(self, name: str) -> str | None:
        """The tensor whose underflow gave a broken node a zero, such as a divisor, if there is one."""
        origin = None
        while zeroed := [each for each in self.sources(origin or name) if self.drift(each).zeroed]:
            origin = zeroed[-1]
            if self.run.alone.get(origin, _UNMEASURED).flushed and not self._any_flushed(self.sources(origin)):
                return origin
        return None

    def _any_flushed(self, names: tuple[str, ...]) -> bool:
        return any(self.drift(each).flushed for each in names)

    def _loses_alone(self, name: str) -> bool:
        return (sqnr := self.own_sqnr(name)) is not None and sqnr < SOUND_DB

    def _breaks_alone(self, name: str) -> bool:
        if self.own_sqnr(name) is None:
            return False
        # Inside a function or a body, an overflow may come out finite: 1 / infinity is 0.
        inside = self.widest_inside.get(self._topology.producers.get(name))
        spoilt_inside = inside is not None and self.run.inner[inside].peak > FLOAT16_MAX and self._loses_alone(name)
        return self.run.alone[name].broken > 0 or spoilt_inside

    def _breaks_first(self, name: str) -> bool:
        sources = self.sources(name)
        inherits = any(self.drift(each).broken or self.drift(each).sqnr < 0 for each in sources)
        return self.drift(name).broken > 0 and not inherits and name not in self._behind_overflow

    @cached_property
    def _behind_overflow(self) -> set[str]:
        """After an overflow, finite values may be wrong too: 1 / infinity is 0."""
        starts = [name for name in self.tensors if self._breaks_alone(name) and name not in self._saturating]
        return {name for name in self._topology.downstream(starts) if self._has_unsound_source(name)}

    def _has_unsound_source(self, name: str) -> bool:
        return any(self.drift(each).sqnr < SOUND_DB for each in self.sources(name))

    def _is_absorbed(self, name: str) -> bool:
        if self._has_unsound_source(name) or not self.drift(name).broken:  # The run cannot tell, so the ops must.
            return name in self._saturating and self.peak(name) > FLOAT16_MAX

        def still_broken(tensor: str) -> bool:
            return tensor not in self.run.drift or self.drift(tensor).broken > 0

        for tensor in self._topology.downstream([name], still_broken):
            if still_broken(tensor):
                if tensor in self._topology.outputs:
                    return False
            elif self._topology.producers[tensor].op_type not in _DISCARDING or self.drift(tensor).sqnr < SOUND_DB:
                return False
        return True


def _passes_infinity_on(node: OnnxNode, _: str) -> bool:
    return node.op_type in _PASSING_INFINITY_ON
