"""`--debug` and `--set_output_tensors`: a model's inner tensors as further outputs."""

import logging
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from qnnkit import Array, Builder, TensorType
from qnnkit.extend import Catalog, Program, SourceModel, listed
from qnnkit.tooling import find_name, usage_error
from qnnkit.tooling.names import matching_names

if TYPE_CHECKING:
    from qnnkit_onnx.api import OnnxModel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Taps:
    """The inner tensors that a command was asked for."""

    flag: str
    wanted: str | None
    """`graph:a,b;other:c`, where the graph's name may be left out; `None` for every tensor."""

    @staticmethod
    def add_flags(parser: ArgumentParser, every: str) -> None:
        """`every` is the command's flag for all of them."""
        group = parser.add_argument_group("inner tensors").add_mutually_exclusive_group()
        group.add_argument(every, dest="tap_all", action="store_const", const=every, help="output every layer's result")
        group.add_argument("--set_output_tensors", metavar="[GRAPH:]A,B", help="output these tensors too")

    @staticmethod
    def requested(arguments: Namespace) -> "Taps | None":
        """What those flags ask for."""
        if arguments.set_output_tensors is not None:
            return Taps("--set_output_tensors", arguments.set_output_tensors)
        return Taps(arguments.tap_all, None) if arguments.tap_all else None

    def apply(self, source: SourceModel, graph: str, graphs: Sequence[str]) -> SourceModel:
        """The model with more outputs. `graph` is its name, among those of all the command's models."""
        from qnnkit_onnx.api import OnnxModel

        if not isinstance(source, OnnxModel):
            raise usage_error(f"{self.flag} works on ONNX models only.", "leave it out.")
        known = dict.fromkeys(name for node in source.graph.nodes for name in node.outputs if name)
        if self.wanted is None:
            return _Tapped(source, list(known), insist=False)
        groups = [_names(group.strip(), known, graph, graphs) for group in self.wanted.split(";")]
        return _Tapped(source, [name for group in groups for name in group], insist=True)


def _names(group: str, known: Collection[str], graph: str, graphs: Sequence[str]) -> list[str]:
    """A tensor's name may have colons too, so what precedes one is a graph's only if it is not a tensor's."""
    if not matching_names(group.partition(",")[0].strip(), known) and re.match(r"[\w.-]+:", group):
        prefix, _, group = group.partition(":")
        if len(graphs) > 1 and find_name(prefix, graphs, "graph") != graph:
            return []
    return [find_name(name.strip(), known, "tensor") for name in group.split(",") if name.strip()]


class _Tapped(SourceModel):
    def __init__(self, model: "OnnxModel", names: list[str], *, insist: bool) -> None:
        self.inputs = model.inputs
        self._model = model
        self._names = [name for name in names if name not in model.graph.outputs]
        self._insist = insist

    def with_constants(self, values: Mapping[str, Array]) -> SourceModel:
        return _Tapped(self._model.with_constants(values), self._names, insist=self._insist)

    def build(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> Program:
        translation = self._model.translate(catalog, inputs)
        if self._insist and (hidden := [name for name in self._names if name not in translation.tensors]):
            translation = self._model.translate(catalog, inputs, fuse=False)
            if absent := [name for name in hidden if name not in translation.tensors]:
                cause = "it is a constant, only a size, or unused, so no run computes it."
                raise usage_error(f"tensor {listed(absent)} cannot be an output.", "leave it out.", cause)
            log.warning("%s lies inside a fused op, so fusing is off, which may change rounding", listed(hidden))
        held = {name: translation.tensors[name] for name in self._names if name in translation.tensors}
        if len(held) < len(self._names):
            count = len(self._names) - len(held)
            log.warning(
                "%d tensors are constant or inside fused ops, and are left out; `qnnkit check` sees inside", count
            )
        g = Builder(translation.program, catalog)
        for name, place in held.items():
            g.source = name
            moved = tuple(place.perm) != tuple(range(place.tensor.rank))
            g.program.set_output(name, g.Transpose(place.tensor, perm=place.perm) if moved else place.tensor)
        return g.program
