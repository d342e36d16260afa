"""`--debug` and `--set_output_tensors`: a model's inner tensors as further outputs."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from qnnkit.extend import SourceModel
from qnnkit.probing import with_outputs
from qnnkit.tooling import find_name, usage_error
from qnnkit.tooling.names import matching_names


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
        if not (known := dict.fromkeys(source.tensor_names)):
            raise usage_error(f"{self.flag} works on ONNX models only.", "leave it out.")
        if self.wanted is None:
            return with_outputs(source)
        groups = [_names(group.strip(), known, graph, graphs) for group in self.wanted.split(";")]
        return with_outputs(source, [name for group in groups for name in group])


def _names(group: str, known: Collection[str], graph: str, graphs: Sequence[str]) -> list[str]:
    """A tensor's name may have colons too, so what precedes one is a graph's only if it is not a tensor's."""
    if not matching_names(group.partition(",")[0].strip(), known) and re.match(r"[\w.-]+:", group):
        prefix, _, group = group.partition(":")
        if len(graphs) > 1 and find_name(prefix, graphs, "graph") != graph:
            return []
    return [find_name(name.strip(), known, "tensor") for name in group.split(",") if name.strip()]
