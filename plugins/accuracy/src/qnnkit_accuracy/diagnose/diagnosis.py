"""Turns statistics into findings."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from qnnkit.extend import FLOAT16_MAX
from qnnkit.tooling import counted, decibels
from qnnkit_accuracy.diagnose.causes import SOUND_DB, Causes
from qnnkit_accuracy.diagnose.findings import Finding, Severity, magnitude
from qnnkit_accuracy.graph.topology import MOVING, Topology, op_set
from qnnkit_accuracy.measure.costs import NOTABLE_CLIPPING
from qnnkit_accuracy.measure.statistics import Agreement
from qnnkit_accuracy.measure.survey import Statistics, Tally
from qnnkit_onnx.api import OnnxNode

_WORST_NODES = 3
_NOTABLE_DB = 50.0  # Rounding to float16 alone leaves about 70.
# A sound device rounds in other places than the host, so it may be somewhat worse. A faulty layer is much worse.
_DEVICE_GOOD_DB, _DEVICE_SLACK_DB, _DEVICE_STEP_DB = 50.0, 15.0, 10.0
_CHOOSING = op_set("ArgMax ArgMin Greater GreaterOrEqual Less LessOrEqual TopK")


@dataclass(frozen=True)
class Demands:
    """What the user asked the model to meet."""

    min_sqnr: float
    device: str = "the device"
    """What the `device` figures come from."""
    shipping: tuple[Finding, ...] = ()
    """What was found of the graph that ships."""
    has_dump: bool = False


def _name(node: OnnxNode | None) -> str | None:
    return node.name if node else None


class Diagnosis:
    """The fused run decides what is a fault, for that is what qnnkit runs. The other adds what else might happen."""

    def __init__(
        self, topology: Topology, statistics: Statistics, masked: frozenset[str], samples: int, demands: Demands
    ) -> None:
        self.fused, self.written = Causes(topology, statistics.fused), Causes(topology, statistics.written)
        self._topology = topology
        self._statistics = statistics
        self._masked = masked
        self._samples = samples
        self._demands = demands
        self._culprits = dict.fromkeys(first for name in self.fused.harmful for first in self._first_inside(name))
        choices = (node.outputs[-1] for node in topology.nodes if node.op_type in _CHOOSING)
        self._chosen = set(topology.downstream(choices))

    def output_sqnr(self, name: str) -> float:
        """An output's SQNR in the run that counts: a device's, or against the float original, if there is one."""
        if self._statistics.fused.aliases.get(name, name) in self._statistics.fused.lost:
            return -math.inf
        others = self._figures(name, self._statistics.device, self._statistics.quantized)
        return min(run.sqnr for run in (self.fused.drift(name), *others))

    def _figures(self, name: str, *tallies: Tally[Agreement]) -> list[Agreement]:
        measured = self._statistics.fused.aliases.get(name, name)
        return [figure for tally in tallies if (figure := tally.get(name) or tally.get(measured))]

    def output_difference(self, name: str) -> str | None:
        """Words for an output whose size differs, or that has to be exact and is not. An SQNR says little of those."""
        worst = self._exactness(name)
        if worst.shapes:
            return f"has the shape {list(worst.shapes[1])} in place of {list(worst.shapes[0])}"
        return f"differs in {worst.mismatches:,} of {counted(worst.compared, 'value')}" if worst.mismatches else None

    def _exactness(self, name: str) -> Agreement:
        """The run in which an output's size, or else most of its exact values, differ."""
        runs = [self.fused.drift(name)]
        if name not in self._chosen:  # The near ties of a dump, or of another model, cannot be settled.
            runs += self._figures(name, self._statistics.device, self._statistics.quantized)
        worst = max(runs, key=lambda run: (run.shapes is not None, run.mismatches))
        return worst if worst.shapes or not self._holds_levels(name) else Agreement()

    def _holds_levels(self, name: str) -> bool:
        """Whether integers are rounded real numbers, such as pixels, audio or quantized values."""
        types = self._statistics.written.types
        while (node := self._topology.producers.get(name)) and node.op_type in MOVING:
            name = node.inputs[0]
        if node is None or node.op_type != "Cast":
            return node is not None and any(word in node.op_type for word in ("Quantize", "QLinear", "Integer"))
        before, after = types.get(node.inputs[0]), types.get(name)
        return bool(before and after and before.is_float and after.is_integer and after.bits <= 16)

    def findings(self) -> list[Finding]:
        """All of them, in no order."""
        explaining = [*self._breaks(), *self._underflows(), *self._constants(), *self._demands.shipping]
        explaining += self._divergence() if self._demands.has_dump else ()
        faults = [each.tensor for each in explaining if each.severity == "fault" and each.tensor]
        failing = list(self._failing_outputs(explained=set(self._topology.downstream(faults))))
        risks = [*self._unfused(), *self._unfused_losses(), *self._headroom(), *self._clipping()]
        return [
            *explaining,
            *failing,
            *risks,
            *self._limits(),
            *self._ties(),
            *self._precision("warning" if failing else "note"),
        ]

    def _finding(self, kind: str, severity: Severity, tensor: str, value: float | None, text: str) -> Finding:
        node = self._topology.node_at(tensor)
        subject = node.op_type if node and tensor in self._topology.producers else f"Input '{tensor}'"
        return Finding(kind, severity, _name(node), tensor, value, text.replace("{}", subject, 1))

    def _first_inside(self, name: str) -> list[str]:
        """The break may lie in an earlier ONNX node, whose result fusing or a merged reshape has hidden."""
        first = self._topology.owner(self._statistics.fused.sources.get(name, ""))
        if first and name not in first.outputs and first.outputs[0] in self.written.breaks:
            return [first.outputs[0]]
        if name in self.written.breaks:
            return [name]
        hidden: dict[str, None] = {}
        pending = [name]
        while pending:
            for source in self.written.sources(pending.pop()):
                if source not in hidden and source not in self.fused.run.ranges:
                    hidden[source] = None
                    pending.append(source)
        return [source for source in hidden if source in self.written.harmful] or [name]

    def _reaches(self, causes: Causes, name: str) -> tuple[float, str]:
        """The largest magnitude at a tensor's node, and words for it."""
        node, extent, place = self._topology.producers.get(name), causes.run.ranges[name], ""
        source = causes.widest_inside.get(node) if node else None
        if source and causes.run.inner[source].peak > FLOAT16_MAX >= extent.peak:
            extent, place = causes.run.inner[source], " on the way" if source == _name(node) else f" at '{source}'"
        sample = f" in sample {extent.sample}" if self._samples > 1 else ""
        return extent.peak, f"{{}} reaches {magnitude(extent.peak)}{place}{sample}"

    def _breaks(self) -> Iterator[Finding]:
        firsts = {self._topology.producers.get(name, name): name for name in reversed(self._culprits)}
        for name in firsts.values():  # A node with several results is one cause.
            causes = self.fused if name in self.fused.run.ranges else self.written
            peak, reaches = self._reaches(causes, name)
            if peak > FLOAT16_MAX:
                yield self._finding("overflow", "fault", name, peak, f"{reaches}; float16 ends at 65,504.")
            elif origin := causes.vanished_before(name):
                broken = self._topology.producers[name]
                text = f"{{}} underflows to zero, so that '{broken.name}' ({broken.op_type}) gives NaN or infinity."
                yield self._finding("underflow", "fault", origin, causes.peak(origin), text)
            else:
                text = f"{{}} gives NaN or infinity in float16, where float32 stays within {magnitude(peak)}."
                yield self._finding("nan", "fault", name, peak, text)
        for name in set(self.fused.breaks).difference(self.fused.harmful):
            peak, reaches = self._reaches(self.fused, name)
            yield self._finding("absorbed", "note", name, peak, f"{reaches} and overflows, but later ops saturate.")
        for name in self._topology.graph.outputs:
            if (extent := self.fused.run.ranges.get(self.fused.run.aliases.get(name, name))) and extent.has_nan:
                yield self._finding("nan", "warning", name, None, "{} gives NaN in float32 too: check the inputs.")

    def _unfused(self) -> Iterator[Finding]:
        for name in self.written.harmful:
            if name not in self._culprits and name not in self.fused.breaks:
                peak, reaches = self._reaches(self.written, name)
                if peak > FLOAT16_MAX:
                    text = f"{reaches}: safe only where it is fused with its neighbours."
                    yield self._finding("unfused_overflow", "warning", name, peak, text)
                elif name not in self.fused.inheritors:
                    text = "{} gives NaN or infinity unless it is fused with its neighbours."
                    yield self._finding("unfused_nan", "warning", name, peak, text)

    def _unfused_losses(self) -> Iterator[Finding]:
        """Outputs that need fusing although nothing breaks, as when a norm's squares underflow."""
        spoilt = set(self._topology.downstream(self.written.harmful))
        for name in dict.fromkeys(self._topology.graph.outputs):
            sqnr, floor = self.written.drift(name).sqnr, min(self._demands.min_sqnr, SOUND_DB)
            if sqnr < floor <= self.fused.drift(name).sqnr and name not in spoilt:
                text = f"Output '{name}' has {decibels(sqnr)} unless nodes are fused as qnnkit fuses them."
                yield Finding("unfused_accuracy", "warning", _name(self._topology.node_at(name)), name, sqnr, text)

    def _severity_behind(self, tensor: str) -> Severity:
        """A fault if an output that depends on the tensor fails, and no overflow explains that."""
        outputs = self._topology.outputs.intersection(self._topology.downstream([tensor])) - self.fused.inheritors
        fails = any(
            self.fused.drift(name).sqnr < self._demands.min_sqnr or self.output_difference(name)
            for name in outputs - set(self.fused.harmful)
        )
        return "fault" if fails else "warning"

    def _underflows(self) -> Iterator[Finding]:
        reported = {self.fused.vanished_before(name) for name in self.fused.harmful}
        for name in self.fused.starved():
            if name not in reported:
                peak, sqnr = self.fused.peak(name), decibels(self.fused.run.alone[name].sqnr)
                text = f"{{}} stays below {magnitude(peak)}, where float16 has few digits or none: {sqnr} is left."
                yield self._finding("underflow", self._severity_behind(name), name, peak, text)

    def _constants(self) -> Iterator[Finding]:
        seen = set()
        for source, name, peak in self._statistics.written.constants:
            if not (node := self._topology.owner(source)) or (source, name) in seen:
                continue
            seen.add((source, name))
            result = node.outputs[0]
            own = self.written.own_sqnr(result)
            harms = own is not None and -math.inf < own < SOUND_DB and result not in self._masked
            severity = self._severity_behind(result) if harms else "warning"
            subject = f"{node.op_type} reads a constant of {magnitude(peak)}"
            if peak > FLOAT16_MAX:
                effect = (
                    "that changes its result" if harms else "other converters may not work around it as qnnkit does"
                )
                text = f"{subject}, which float16 cannot hold: {effect}."
                yield Finding("clamped", severity, node.name, result, peak, text)
            elif harms:
                text = f"{subject}, where float16 has few digits or none."
                yield Finding("underflow", severity, node.name, result, peak, text)
            elif node.op_type in ("Mul", "Div") and 0 < peak <= 2.0**-25:
                text = f"{subject}, which is 0 in float16: other converters may not split it as qnnkit does."
                yield Finding("underflow", severity, node.name, result, peak, text)

    def _headroom(self) -> Iterator[Finding]:
        for name in self.written.tight():
            peak, reaches = self._reaches(self.written, name)
            where = "" if name in self.fused.run.ranges else " unless it is fused"
            text = f"{reaches}, {peak / FLOAT16_MAX:.0%} of float16's range: other inputs may overflow it{where}."
            yield self._finding("headroom", "warning", name, peak, text)

    def _failing_outputs(self, explained: set[str]) -> Iterator[Finding]:
        for name in dict.fromkeys(self._topology.graph.outputs):
            if name in explained:
                continue
            node, demanded = self._topology.node_at(name), self._demands.min_sqnr
            against = " against the float model" if name in self._statistics.quantized else ""
            if difference := self.output_difference(name):
                worst = self._exactness(name)
                share = None if worst.shapes else worst.mismatches / worst.compared
                yield Finding("mismatch", "fault", _name(node), name, share, f"Output '{name}' {difference}{against}.")
            elif (sqnr := self.output_sqnr(name)) < demanded:
                state = f"has {decibels(sqnr)}" if math.isfinite(sqnr) else "is not finite, or not produced"
                text = f"Output '{name}' {state}{against}; {demanded:g} dB is demanded."
                yield Finding("accuracy", "fault", _name(node), name, sqnr, text)

    def _ties(self) -> Iterator[Finding]:
        for source, ties in self._statistics.fused.ties.items():
            if ties.count and (node := self._topology.owner(source)):
                text = f"{{}} decides {ties.count:,} of {ties.total:,} the other way, between nearly equal values."
                yield self._finding("near_tie", "note", node.outputs[-1], float(ties), text)
        for name in dict.fromkeys(self._topology.graph.outputs):
            if name not in self._chosen or self.output_difference(name) or self._holds_levels(name):
                continue
            places = {
                f"on {self._demands.device}": self._statistics.device,
                "from the float model": self._statistics.quantized,
            }
            for place, tally in places.items():
                for run in filter(lambda run: run.mismatches, self._figures(name, tally)):
                    extent = f"{run.mismatches:,} of {counted(run.compared, 'value')}"
                    text = f"Output '{name}' differs {place} in {extent}, which may be near ties."
                    yield self._finding("mismatch", "warning", name, run.mismatches / run.compared, text)

    def _precision(self, severity: Severity) -> Iterator[Finding]:
        own = {name: self.fused.own_sqnr(name) for name in self.fused.tensors if name in self.fused.run.sources}
        losses = {name: sqnr for name, sqnr in own.items() if sqnr is not None and -math.inf < sqnr < _NOTABLE_DB}
        for name in sorted(losses, key=losses.__getitem__)[:_WORST_NODES]:
            text = f"{{}} keeps {decibels(losses[name])} by itself, fed with exact inputs."
            yield self._finding("precision", severity, name, losses[name], text)
        drifts = any(self.fused.drift(name).sqnr < self._demands.min_sqnr for name in self._topology.outputs)
        if severity == "warning" and drifts and not losses and (fall := self.fused.steepest_fall()):
            sqnr = self.fused.drift(fall[0]).sqnr
            text = f"{{}} magnifies earlier rounding most, from {decibels(fall[1])} to {decibels(sqnr)}."
            yield self._finding("precision", severity, fall[0], sqnr, f"{text} No node loses much by itself.")
        yield from self._costliest(severity) if self._statistics.costs else self._steepest_drops(severity)

    def _costliest(self, severity: Severity) -> Iterator[Finding]:
        """The weights and the activations whose quantization costs the outputs most."""
        for kind in ("weights", "activation"):
            costs = (cost for cost in self._statistics.costs if cost.kind == kind and cost.sqnr < _NOTABLE_DB)
            for cost in sorted(costs, key=lambda cost: cost.sqnr)[:_WORST_NODES]:
                node = self._topology.owner(cost.node)
                text = f"Quantizing only the {kind} '{cost.tensor}' leaves the outputs {decibels(cost.sqnr)}."
                yield Finding("precision", severity, cost.node, node.outputs[0] if node else None, cost.sqnr, text)

    def _steepest_drops(self, severity: Severity) -> Iterator[Finding]:
        """For a quantized model that is not in QDQ form."""
        quantized = {name: each.sqnr for name, each in self._statistics.quantized.items()}
        sources = self._topology.nearest_sources(quantized)
        before = {name: min([_NOTABLE_DB, *map(quantized.__getitem__, sources[name])]) for name in quantized}
        drops = {name: before[name] - sqnr for name, sqnr in quantized.items() if before[name] > sqnr and sources[name]}
        for name in sorted(drops, key=lambda name: -drops[name])[:_WORST_NODES]:
            text = f"{{}} falls to {decibels(quantized[name])} against the float model, from {decibels(before[name])}."
            yield self._finding("precision", severity, name, quantized[name], text)

    def _clipping(self) -> Iterator[Finding]:
        costs = self._statistics.costs  # What a Relu, a mask or a saturating op discards may be clipped.
        harmed = {cost.node for cost in costs if cost.clips and cost.sqnr < _NOTABLE_DB}
        for name, share in self._statistics.clipped.items():
            source = self._topology.node_at(self._topology.producers[name].inputs[0])
            if float(share) > NOTABLE_CLIPPING and (not costs or _name(source) in harmed):
                text = f"{{}} clips {float(share):.1%} of the float model's values: calibrate it on more data."
                yield self._finding("clipping", "warning", name, float(share), text)

    def _divergence(self) -> Iterator[Finding]:
        device = self._statistics.device
        sources = self._topology.nearest_sources(device)
        departed = [name for name in self._topology.producers if name in device and self._departs(name, sources[name])]
        for name in departed[:1]:
            sqnr, later = device[name].sqnr, f" {counted(len(departed) - 1, 'later tensor')} too." * (len(departed) > 1)
            expected = f"{decibels(sqnr)}, where float16 on the host gives {decibels(self._host_sqnr(name))}"
            text = f"{{}} is the first to leave the expected values on {self._demands.device}: {expected}.{later}"
            yield self._finding("divergence", "fault", name, sqnr, text)

    def _host_sqnr(self, name: str) -> float:
        run = self._statistics.fused
        return (self.fused if name in run.ranges or name in run.aliases else self.written).drift(name).sqnr

    def _departs(self, name: str, sources: tuple[str, ...]) -> bool:
        sqnr, host = self._statistics.device[name].sqnr, self._host_sqnr(name)
        if host < SOUND_DB and name not in self._culprits and name not in self.fused.harmful:
            return sqnr < host - _DEVICE_SLACK_DB  # The host's own findings cover the rest.
        if host < SOUND_DB:
            return sqnr < SOUND_DB
        before = min((self._statistics.device[each].sqnr for each in sources), default=math.inf)
        sudden = sqnr < min(host - _DEVICE_SLACK_DB, before - _DEVICE_STEP_DB, _DEVICE_GOOD_DB)
        return sudden or sqnr < min(SOUND_DB, host - _DEVICE_STEP_DB)

    def _limits(self) -> Iterator[Finding]:
        owned = {(self._topology.owner(source), sentence): None for source, sentence in self._statistics.limits}
        for node, sentence in owned:
            yield Finding("htp_limit", "warning", _name(node), node.outputs[0] if node else None, None, sentence)
