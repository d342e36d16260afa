"""Mixed precision: widens the layers that gain most for their work, until the outputs are good enough."""

import bisect
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from qnnkit.tooling import Progress
from qnnkit_accuracy.api import quantization_costs
from qnnkit_onnx.api import OnnxModel
from qnnkit_quantize.encodings.assignment import FLOAT16, Assigner, Plan, Precision
from qnnkit_quantize.encodings.qdq import write_qdq
from qnnkit_quantize.graph.layers import Layer, Role
from qnnkit_quantize.precision.plans import around
from qnnkit_quantize.scoring import Judge, Score

_WORK_OF_AN_ELEMENT = 16  # In multiply-adds: an NPU moves and rescales a value far slower than it multiplies one.


@dataclass
class _Widening:
    """Layers that gain only together, and the noise that they would take from the outputs."""

    changes: dict[Layer, Precision]
    gain: float = 0.0


@dataclass
class Search:
    """`probing` has the few samples on which every tensor is weighed, and `judge` those that decide."""

    assigner: Assigner
    probing: Judge
    judge: Judge
    target: float
    pinned: Collection[str]
    has_float16: bool
    _scores: dict[tuple[Precision, ...], Score] = field(default_factory=dict)

    def run(self, start: Plan) -> Plan:
        """The narrowest plan found that meets the target; or else the widest there is."""
        rounds: list[list[_Widening]] = []
        for widenings in (self._to_wider_integers, self._to_wider_integers, self._to_float16):
            if self._meets(plan := _applied(start, rounds)):
                break
            rounds.append(self._ranked(plan, widenings))
        if not self._meets(_applied(start, rounds)):
            return _applied(start, rounds)
        for widenings_of_round in reversed(rounds):  # What is dearest is cut down first.
            ranked = list(widenings_of_round)

            def meets_with(
                count: int, kept: list[_Widening] = widenings_of_round, ranked: list[_Widening] = ranked
            ) -> bool:
                kept[:] = ranked[:count]
                return self._meets(_applied(start, rounds))

            with Progress("searching for the narrowest widths"):
                meets_with(bisect.bisect_left(range(len(ranked)), True, key=meets_with))
        return _applied(start, rounds)

    def _meets(self, plan: Plan) -> bool:
        if (key := tuple(plan.values())) not in self._scores:
            self._scores[key] = self.judge.score(self._model(plan))
        return min(self._scores[key].assured.values()) >= self.target

    def _model(self, plan: Plan) -> OnnxModel:
        return OnnxModel(write_qdq(self.assigner.network.outline, self.assigner.assign(plan)))

    def _ranked(self, plan: Plan, widenings: Callable[[Plan], dict[tuple[str, str], _Widening]]) -> list[_Widening]:
        """In the order in which to apply them. Once a layer is wide, its other tensors are cheaper to widen."""
        network, candidates = self.assigner.network, widenings(plan)
        for widening in candidates.values():
            changes = widening.changes.items()
            widening.changes = {
                layer: wider
                for layer, wider in changes
                if layer.name not in self.pinned and _widest(plan[layer.name], wider) != plan[layer.name]
            }
        if not (remaining := [widening for widening in candidates.values() if widening.changes]):
            return []
        outline, samples = network.outline, self.probing.samples
        for cost in quantization_costs(self._model(plan), outline.model, samples, outline.config, self.probing.counted):
            keys = [("activation", network.root(cost.tensor))]
            if cost.kind == "weights":  # A table or a gamma has its layer's activation width.
                keys = [("weights", cost.node), ("constants", cost.node)]
            if widening_found := next((candidates[key] for key in keys if key in candidates), None):
                widening_found.gain += 10 ** (-max(cost.sqnr, 0) / 10)
        ranked, current = [], dict(plan)

        def worth(widening: _Widening) -> float:
            changed = (
                layer
                for layer, wider in widening.changes.items()
                if _widest(current[layer.name], wider) != current[layer.name]
            )
            return widening.gain / (1 + sum(map(self._work, changed)))

        while remaining:
            ranked.append(best := remaining.pop(max(range(len(remaining)), key=lambda place: worth(remaining[place]))))
            current = _applied(current, [[best]])
        return ranked

    def _work(self, layer: Layer) -> int:
        elements = sum(math.prod(self.assigner.network.outline.shape(name)) for name in layer.results)
        return 0 if layer.moves else layer.multiply_adds + _WORK_OF_AN_ELEMENT * elements

    def _to_wider_integers(self, plan: Plan) -> dict[tuple[str, str], _Widening]:
        network, candidates = self.assigner.network, self._around_tensors(Precision(0, 16))
        for layer in network.layers:
            if Role.WEIGHTS in layer.roles.values() and (now := plan[layer.name]) != FLOAT16:
                wider = (Precision(bits, max(bits, now.activations)) for bits in (8, 16) if bits > now.weights)
                allowed = (
                    p for p in wider if p.weights in network.rules.weight_bits(layer.node.op_type, p.activations)
                )
                candidates["weights", layer.name] = _Widening({layer: next(allowed, now)})
        return candidates

    def _to_float16(self, plan: Plan) -> dict[tuple[str, str], _Widening]:
        return self._around_tensors(FLOAT16) if self.has_float16 else {}

    def _around_tensors(self, wider: Precision) -> dict[tuple[str, str], _Widening]:
        network = self.assigner.network
        roots = dict.fromkeys(network.root(name) for name in (*network.readers, *network.producers))
        candidates = {("activation", root): _Widening(dict.fromkeys(around(root, network), wider)) for root in roots}
        return candidates | {
            ("constants", layer.name): _Widening(dict.fromkeys(self._with_readers(layer), wider))
            for layer in network.layers
        }

    def _with_readers(self, layer: Layer) -> Iterator[Layer]:
        yield layer
        if layer.moves:  # What is taken from a table keeps the table's encoding.
            yield from around(layer.node.inputs[0], self.assigner.network)


def _widest(first: Precision, second: Precision) -> Precision:
    return Precision(*map(max, first, second))


def _applied(plan: Plan, rounds: Sequence[Sequence[_Widening]]) -> dict[str, Precision]:
    widened = dict(plan)
    for widening in (widening for widenings in rounds for widening in widenings):
        widened.update({layer.name: _widest(widened[layer.name], wider) for layer, wider in widening.changes.items()})
    return widened
