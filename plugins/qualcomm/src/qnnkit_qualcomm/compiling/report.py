"""What compiling for one chip made and found."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from qnnkit import Description
from qnnkit.extend import listed
from qnnkit.probing import Verification
from qnnkit.tooling import counted, printable


@dataclass(frozen=True)
class CompiledGraph:
    """One graph of a binary."""

    inputs: tuple[str, ...]
    """Those that it reads."""
    outputs: tuple[str, ...]
    description: Description
    verification: Verification | None = None


@dataclass(frozen=True)
class Compilation:
    """What `compile_model` returns. `str` gives it in words."""

    soc: str
    files: tuple[Path, ...]
    """What is written, unless a graph fails its verification."""
    graphs: Mapping[str, CompiledGraph]
    cpu_nodes: Mapping[str, Mapping[str, str]]
    """For each model, the nodes that its EPContext model leaves to the CPU, and why."""
    shares_weights: bool

    @property
    def ok(self) -> bool:
        """Whether no graph failed its verification."""
        return self.verification is None or self.verification.ok

    @property
    def verification(self) -> Verification | None:
        """That of the graph that failed, or else of the first."""
        found = [graph.verification for graph in self.graphs.values() if graph.verification]
        return min(found, key=lambda verification: verification.ok, default=None)

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        for model, causes in self.cpu_nodes.items():
            if causes:
                of_model = f" of '{printable(model)}'" * (len(self.cpu_nodes) > 1)
                yield f"left to the CPU: {counted(len(causes), 'node')}{of_model}, so allow ONNX Runtime's CPU fallback"
            for cause in dict.fromkeys(causes.values()):
                yield printable(f"  {listed(name for name in causes if causes[name] == cause)}: {cause}")
        if self.shares_weights:
            copy = "; the emulator cannot run such a binary, so an unshared copy was verified"
            yield f"the graphs share their weights{copy if self.verification else ''}"
        for name, graph in self.graphs.items():
            if graph.verification:
                yield f"graph '{printable(name)}': " * (len(self.graphs) > 1) + str(graph.verification)
        if not self.graphs:
            yield "nothing is left for the NPU, so there is no binary in it"
        elif not self.verification:
            yield "it was not verified"
