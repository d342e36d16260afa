"""Chooses each tensor's scale in one walk through the graph, and writes the nodes that compute it so."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from qnnkit import DType
from qnnkit.extend import FLOAT16_MAX
from qnnkit.tooling import counted
from qnnkit_accuracy.diagnose.findings import magnitude
from qnnkit_accuracy.graph.nesting import channels
from qnnkit_accuracy.graph.topology import Topology, attribute
from qnnkit_accuracy.measure.statistics import FLOAT16_SMALLEST
from qnnkit_accuracy.measure.survey import Run
from qnnkit_accuracy.repair.algebra import Law, algebra_of
from qnnkit_accuracy.repair.floats import float_peaks, float_types
from qnnkit_accuracy.repair.regions import CEILING, Regions, Span, span_of
from qnnkit_accuracy.repair.versions import NoRepairError, Versions, power_text
from qnnkit_onnx.api import OnnxGraph, OnnxNode
from qnnkit_onnx.edit import Editor

_DEFAULT_EPSILON = 1e-5
_JUST_BELOW = 1 - 2.0**-20
_STRAIGHT_FROM = 128.0  # The exponential of its negative is zero in float32.
_CLIP_TAKES_INPUTS, _SOFTMAX_ON_ONE_AXIS, _AXES_ARE_AN_INPUT = 11, 13, 18  # Opsets.


class Rescaling:
    """A factor is folded into a constant where there is one, and is otherwise a Mul by a power of two."""

    def __init__(
        self,
        editor: Editor,
        graph: OnnxGraph,
        topology: Topology,
        run: Run,
        masked: frozenset[str],
        *,
        lifts: bool,
        guards: bool,
    ) -> None:
        self._topology = topology
        self._opset = editor.opset
        self._run = run
        self._lifts = lifts
        self._guards = guards
        self._notes: list[str] = []
        self._types = float_types(topology, run)
        self._versions = Versions(editor, topology.constants, self._types)
        self._laws = {node: algebra_of(node, self._versions.constants) for node in topology.nodes}
        self._peaks = float_peaks(topology, self._laws, self._types, run, masked)
        self._regions = Regions(topology, self._laws, self._peaks)
        for role, names in (("input", topology.graph.inputs), ("output", topology.graph.outputs)):
            for name in names:
                if (peak := self._peaks.get(name, 0)) > FLOAT16_MAX:
                    raise NoRepairError(f"the {role} '{name}' itself reaches {magnitude(peak)}, beyond 65,504.")
        for node in graph.nodes:
            self._rebuild(node)

    def model(self) -> tuple[onnx.ModelProto, tuple[str, ...]]:
        """The repaired model and its changes.

        Masks and epsilons are only ever scaled. Clamping one would change a row that is masked throughout, and
        raising the other a row of small values.
        """
        return self._versions.finish(), tuple(self._changes())

    def _changes(self) -> Iterator[str]:
        """A sentence for each. Neighbouring tensors that were rescaled make one."""
        exponents, producers = self._versions.exponents, self._topology.producers
        regions: dict[tuple[str, int], list[str]] = {}
        for name, exponent in exponents.items():
            regions.setdefault((self._regions.root(name), exponent), []).append(name)
        for (_, exponent), names in regions.items():
            peak = max(self._peaks.get(name, 0) for name in names)
            if not span_of(peak, lifts=self._lifts).preferred and not self._regions.widest(names[0]) > CEILING:
                continue  # It only carries a neighbour's factor.
            first, last = (producers[name].name for name in (names[0], names[-1]))
            extent = f"'{first}'" if len(names) == 1 else f"{len(names)} tensors from '{first}' to '{last}'"
            scaled = magnitude(math.ldexp(peak, -exponent))
            yield f"Scaled {extent} by {power_text(exponent)}: {magnitude(peak)} becomes {scaled}."
        yield from self._notes
        if self._versions.folded:
            yield f"Folded those factors into {counted(len(self._versions.folded), 'constant')}."
        if added := self._versions.inserted:
            yield f"Added {', '.join(counted(count, f'{op} node') for op, count in added.items())}."

    def _span(self, name: str) -> Span:
        return span_of(self._regions.widest(name), lifts=self._lifts)

    def _own_span(self, name: str) -> Span:
        return span_of(self._peaks[name], lifts=self._lifts)

    def _exponent(self, name: str) -> int:
        return self._versions.exponents.get(name, 0)

    def _is_too_large(self, name: str) -> bool:
        return self._peaks[name] > CEILING and self._exponent(name) != 0

    def _emit(self, node: OnnxNode, wanted: Mapping[int, int], exponent: int, **attributes: object) -> None:
        """Copy a node, with one exponent for its float results."""
        exponents = [exponent if name in self._peaks else 0 for name in node.outputs]
        self._versions.keep(node, self._operands(node, node.inputs, wanted), exponents, **attributes)

    def _operands(self, reader: OnnxNode, names: Sequence[str], wanted: Mapping[int, int]) -> list[ir.Value | None]:
        """Those whose position is not `wanted` at some exponent hold their true values."""
        return [
            self._operand(reader, name, wanted.get(number, 0)) if name else None for number, name in enumerate(names)
        ]

    def _operand(self, node: OnnxNode, name: str, exponent: int) -> ir.Value:
        if not exponent and (peak := self._peaks.get(name, 0)) > FLOAT16_MAX and self._exponent(name):
            raise NoRepairError(
                f"node '{node.name}' ({node.op_type}) needs the true values of '{name}', which reach {magnitude(peak)}."
            )
        return self._versions.version(name, exponent)

    def _rebuild(self, node: OnnxNode) -> None:
        if node.subgraphs:
            self._control(node)
            return
        algebra = self._laws[node]
        operands = [node.inputs[number] for number in algebra.operands]
        on_floats = all(name in self._peaks for name in operands)
        match algebra.law if on_floats and (algebra.law is Law.COMPARING or node.outputs[0] in self._peaks) else None:
            case Law.LINEAR:
                exponent = self._shared_exponent(operands, self._span(node.outputs[0]))
                self._emit(node, dict.fromkeys(algebra.operands, exponent), exponent)
            case Law.COMPARING:
                span = span_of(max(self._peaks[name] for name in operands), lifts=self._lifts)
                self._emit(node, dict.fromkeys(algebra.operands, self._shared_exponent(operands, span)), 0)
            case Law.PRODUCT | Law.QUOTIENT:
                self._product(node, -1 if algebra.law is Law.QUOTIENT else 1)
            case Law.POWER:
                self._power(node, algebra.power, algebra.operands)
            case Law.NORM | Law.BATCH_NORM:
                self._norm(node)
            case Law.SATURATING | Law.SOFTMAX if self._is_too_large(operands[0]):
                self._saturating(node, shifts=algebra.law is Law.SOFTMAX)
            case Law.RECTIFYING if self._is_too_large(operands[0]):
                self._rectifying(node)
            case _:
                self._opaque(node)

    def _control(self, node: OnnxNode) -> None:
        """A value keeps one exponent into a body and out of it, so that every branch and every step agree."""
        ways = {way: self._channel_exponent(way.tensors(node)) for way in channels(node)}
        entering = {way.operand: exponent for way, exponent in ways.items() if way.operand is not None}
        returning = {way.result: exponent for way, exponent in ways.items() if way.result is not None}
        leaving = {way.output: exponent for way, exponent in ways.items()}
        inputs = self._operands(node, node.inputs, entering)
        for key in node.attributes:
            if isinstance(body := attribute(node, key), OnnxGraph):
                self._versions.enter(
                    node, key, {body.inputs[number]: exponent for number, exponent in entering.items()}
                )
                for inner in body.nodes:
                    self._rebuild(inner)
                self._versions.leave([*filter(None, self._operands(node, body.outputs, returning))])
        self._versions.keep(node, inputs, [leaving.get(number, 0) for number in range(len(node.outputs))])

    def _channel_exponent(self, tensors: Sequence[str]) -> int:
        return max(self._span(name).preferred for name in tensors) if self._peaks.keys() >= set(tensors) else 0

    def _shared_exponent(self, operands: Sequence[str], span: Span) -> int:
        """The exponent that the operands already have, if it will do."""
        own = {self._exponent(name) for name in operands if not self._versions.is_constant(name)}
        if not own and not all(self._versions.is_exact(name, span.preferred) for name in operands):
            return 0  # Such as a float16 table of embeddings: what is taken from it gets a Mul.
        return exponent if len(own) == 1 and span.holds(exponent := own.pop()) else span.preferred

    def _product(self, node: OnnxNode, sign: int) -> None:
        """The result's exponent is the first operand's, plus or minus the second's."""
        a, b = node.inputs[:2]
        span = self._span(node.outputs[0])
        # Of the versions that exist, those that come nearest. So a norm divides the very tensor that it squared.
        pairs = itertools.product(self._versions.exponents_of(a), self._versions.exponents_of(b))
        chosen = list(min(pairs, key=lambda pair: abs(pair[0] + sign * pair[1] - span.preferred)))
        signs = (1, sign)

        def result() -> int:
            return chosen[0] + sign * chosen[1]

        def steered(side: int) -> int:
            needed = chosen[side] + signs[side] * (span.preferred - result())
            return self._own_span(node.inputs[side]).nearest(needed)

        def reluctance(side: int) -> tuple[bool, float]:
            name = node.inputs[side]
            return not self._versions.is_exact(name, steered(side)), -math.ldexp(self._peaks[name], -chosen[side])

        for side in (1, 0):
            if self._versions.is_constant(node.inputs[side]) and self._versions.is_exact(
                node.inputs[side], steered(side)
            ):
                chosen[side] = steered(side)
        for side in sorted((0, 1), key=reluctance):
            if not span.holds(result()):
                chosen[side] = steered(side)
        self._emit(node, {0: chosen[0], 1: chosen[1], 2: result()}, result())

    def _power(self, node: OnnxNode, power: float, operands: tuple[int, ...]) -> None:
        x, span = node.inputs[operands[0]], self._span(node.outputs[0])
        own, allowed = self._exponent(x), self._own_span(x)
        choices = [each for each in range(allowed.lowest, allowed.highest + 1) if float(each * power).is_integer()]
        choices += [own] if float(own * power).is_integer() else []

        def cost(exponent: int) -> tuple[float, ...]:
            misfit = abs(span.nearest(int(exponent * power)) - exponent * power)
            return misfit, exponent != own, abs(exponent * power - span.preferred)

        exponent = min(choices, key=cost)
        epsilon = self._epsilon_in(x) if self._guards and power == 0.5 else 0.0
        if 0 < math.ldexp(epsilon, -exponent) < FLOAT16_SMALLEST:
            self._guarded_root(node, exponent, epsilon)
            return
        self._emit(node, dict.fromkeys(operands, exponent), int(exponent * power))

    def _epsilon_in(self, name: str) -> float:
        """The constant that a tensor adds to a mean or sum of squares, or 0 if it is anything else."""
        producers, constants = self._topology.producers, self._versions.constants
        if not (add := producers.get(name)) or add.qualified_op != "Add":
            return 0.0
        for term, number in (add.inputs, add.inputs[::-1]):
            source = producers.get(term)
            while source and source.qualified_op in ("ReduceMean", "ReduceSum"):
                source = producers.get(source.inputs[0])
            if source and self._laws[source].power == 2 and number in constants and constants[number].size == 1:
                return float(constants[number].item())
        return 0.0

    def _guarded_root(self, node: OnnxNode, exponent: int, epsilon: float) -> None:
        """float16 flushes the scaled epsilon, but holds its root. As a lower bound, that never acts in float32."""
        versions, y = self._versions, node.outputs[0]
        root, dtype = versions.keep(node, self._operands(node, node.inputs, {0: exponent}), [0]), self._types[y]
        bound = math.ldexp(math.sqrt(epsilon), -exponent // 2) * _JUST_BELOW
        versions.define(y, versions.add("Max", [root, versions.number(bound, dtype)]), exponent // 2)
        self._notes.append(f"Kept '{node.name}' at or above the root of its epsilon, which float16 would flush.")

    def _norm(self, node: OnnxNode) -> None:
        x, gamma = node.inputs[:2]
        scale = self._exponent(x)
        result = self._own_span(gamma).nearest(self._span(node.outputs[0]).preferred)
        if node.op_type == "BatchNormalization":  # Its variance is a constant that has to fit as well.
            scale = max(scale, -(-self._own_span(node.inputs[4]).preferred // 2))
        epsilon = float(attribute(node, "epsilon", _DEFAULT_EPSILON))
        changed = {"epsilon": math.ldexp(float(np.float32(epsilon)), -2 * scale)} if scale else {}
        if changed:
            self._notes.append(f"Let '{node.name}' absorb a factor of {power_text(scale)}, adjusting its epsilon.")
        self._emit(node, {0: scale, 1: result, 2: result, 3: scale, 4: 2 * scale}, result, **changed)

    def _saturating(self, node: OnnxNode, *, shifts: bool) -> None:
        """Cut the operand off where the result no longer changes, and only then restore its scale."""
        versions, x = self._versions, node.inputs[0]
        exponent, dtype = self._exponent(x), self._types[x]
        operand = versions.version(x, exponent)
        if shifts:
            axes = self._softmax_axes(node)
            if self._opset >= _AXES_ARE_AN_INPUT:
                largest = versions.add(
                    "ReduceMax", [operand, versions.editor.constant(np.array(axes, np.int64), "axes")]
                )
            else:
                largest = versions.add("ReduceMax", [operand], axes=axes)
            operand = versions.add("Sub", [operand, largest])
        operand = self._clipped(operand, math.ldexp(CEILING, -exponent), dtype)
        self._notes.append(f"Clipped the operand of '{node.name}', where {node.op_type} is saturated anyway.")
        versions.keep(node, [versions.shifted(operand, exponent, dtype)], [0])

    def _rectifying(self, node: OnnxNode) -> None:
        """The op gets only the values at which it bends. What exceeds those passes it by, scaled."""
        versions, x, y = self._versions, node.inputs[0], node.outputs[0]
        exponent, result, dtype = self._exponent(x), self._span(y).preferred, self._types[x]
        operand = versions.version(x, exponent)
        near = self._clipped(operand, math.ldexp(_STRAIGHT_FROM, -exponent), dtype)
        excess = versions.add("Relu", [versions.add("Sub", [operand, near])])
        bent = versions.keep(node, [versions.shifted(near, exponent, dtype)], [0])
        parts = [versions.shifted(bent, -result, dtype), versions.shifted(excess, exponent - result, dtype)]
        versions.define(y, versions.add("Add", parts), result)
        self._notes.append(f"Let large values bypass '{node.name}', where {node.op_type} is a straight line anyway.")

    def _clipped(self, tensor: ir.Value, bound: float, dtype: DType) -> ir.Value:
        versions = self._versions
        if self._opset >= _CLIP_TAKES_INPUTS:
            return versions.add("Clip", [tensor, versions.number(-bound, dtype), versions.number(bound, dtype)])
        return versions.add("Clip", [tensor], min=-bound, max=bound)

    def _softmax_axes(self, node: OnnxNode) -> list[int]:
        if self._opset >= _SOFTMAX_ON_ONE_AXIS:
            return [attribute(node, "axis", -1)]
        if (axis := attribute(node, "axis", 1)) < 0:
            return list(range(axis, 0))
        if node.outputs[0] not in self._run.shapes:
            raise NoRepairError(
                f"the rank at node '{node.name}' is not known. Export the model with opset 13 or later."
            )
        return list(range(axis, len(self._run.shapes[node.outputs[0]])))

    def _opaque(self, node: OnnxNode) -> None:
        peak = max(self._peaks.get(name, 0) for name in node.outputs)
        if peak > FLOAT16_MAX and node.op_type not in ("Constant", "ConstantOfShape"):
            raise NoRepairError(
                f"node '{node.name}' reaches {magnitude(peak)}, and {node.op_type} does not commute with scaling."
            )
        self._emit(node, {}, 0)
