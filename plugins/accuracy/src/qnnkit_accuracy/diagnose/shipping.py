"""Judges the graph that ships: whether it compiles for a chip, and what another backend makes of it, untouched."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from qnnkit import QnnError, load, open_backend
from qnnkit.extend import SourceModel, with_shapes
from qnnkit.passes import qdq_fusions, rewrite
from qnnkit.probing import Probe, RunConfig, Verification, verify_backend
from qnnkit.targets import Chip, find_chip, needs_float16
from qnnkit.tooling import Batch, counted
from qnnkit_accuracy.diagnose.findings import Finding, Severity
from qnnkit_accuracy.graph.topology import Topology

_NPU = "qualcomm"


@dataclass
class Shipping:
    """What is known of the graph that ships. `config` is the user's backend and chip."""

    config: RunConfig
    topology: Topology
    findings: list[Finding] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    verification: Verification | None = None

    def examine(self, model: SourceModel, first: Batch, batches: Iterable[Batch] | None) -> None:
        """Without `batches`, samples are made up in the shapes of the `first`."""
        shapes = {name: array.shape for name, array in first.inputs.items()}
        config = replace(self.config, backend=_NPU) if self.config.backend == "htp" else self.config
        verifies = self.config.backend != "htp"
        if config.soc is not None:
            chip = find_chip(config.soc)
            if _is_npu(config):
                verifies |= self._compile(model, shapes, config, chip, first)
            else:
                self.findings += self._broken_rules(model, chip, first)
                self.remarks.append(f"Qualcomm's library was not asked: only {chip.name}'s known rules were checked.")
        if verifies and not any(finding.severity == "fault" for finding in self.findings):
            self.verification = verify_backend(model, with_shapes(model.inputs, shapes), batches, config)
            self._note(self.verification, config.backend)

    def _compile(
        self, model: SourceModel, shapes: dict[str, tuple[int, ...]], config: RunConfig, chip: Chip, first: Batch
    ) -> bool:
        """Whether an op package's decomposition ships in place of the kernel that `htp` runs."""
        catalog = config.catalog()  # A wrong option is the user's mistake, and no finding.
        settings = {"op_packages": config.op_packages, "soc": config.soc, "plugins": config.plugins}
        try:
            with load(model, config.backend, shapes=shapes, options=config.options, **settings) as prepared:  # type: ignore[arg-type]
                shipped = {node.type for node in prepared.graph.describe().nodes}
        except QnnError as error:
            named = re.match(r"node '(.*?)' \(", error.summary)
            parts = [not named and error.summary, error.cause, error.remedy and f"To fix it, {error.remedy}"]
            text = f"It does not compile for {chip.name}: {' '.join(part for part in parts if part)}"
            self.findings.append(self._finding("chip", "fault", named[1] if named else "", text))
            return False
        self.remarks.append(f"It compiles for {chip.name}.")
        written = Probe(model, catalog, first.inputs).program if config.op_packages else ()
        return any("::" in node.op_type and node.op_type not in shipped for node in written)

    def _broken_rules(self, model: SourceModel, chip: Chip, first: Batch) -> Iterator[Finding]:
        catalog = replace(self.config, options=None).catalog()
        program = Probe(model, catalog, first.inputs).program
        rewrite(program, qdq_fusions(), catalog)
        if not chip.float16 and (sources := dict.fromkeys(node.source for node in program if needs_float16(node))):
            first_source, need = next(iter(sources)), f"which this model needs for {counted(len(sources), 'node')}"
            if chip.float16 is None:
                text = f"qnnkit does not know whether {chip.name} has float16, {need}."
                yield self._finding("chip", "warning", first_source, text)
            else:
                yield self._finding("chip", "fault", first_source, f"{chip.name} has no float16, {need}: quantize it.")
        for node in program:
            if node.own_extent is not None:
                text = "The size of its result depends on the data, and every size on the NPU is fixed."
                yield self._finding("chip", "fault", node.source, text)
            elif violation := chip.quantization.violation(node):
                outcome = "It would run in float16." if chip.float16 else "There is no float16 to fall back on."
                severity: Severity = "warning" if chip.float16 else "fault"
                yield self._finding("chip", severity, node.source, f"On {chip.name}, {violation} {outcome}")

    def _note(self, verification: Verification, backend: str) -> None:
        self.remarks.append(f"Backend '{backend}' ran the whole graph, as it ships.")
        unsettled = {name: found for name, found in verification.outputs.items() if found.status == "inconclusive"}
        for name, verdict in list(unsettled.items())[:1]:
            others = f", as are {len(unsettled) - 1} more" * (len(unsettled) > 1)
            self.remarks.append(f"Output '{name}' is inconclusive there{others}: {verdict.detail}.")
        if divergence := verification.divergence:
            figures = [found.sqnr for found in verification.outputs.values() if found.status == "diverges"]
            how = "float16 overflows here" if divergence.overflow else divergence.detail
            text = f"{divergence.op} is the first to leave the expected values on '{backend}': {how}."
            finding = self._finding("divergence", "fault", divergence.node, text)
            self.findings.append(replace(finding, value=figures[0]))

    def _finding(self, kind: str, severity: Severity, source: str, text: str) -> Finding:
        node = self.topology.owner(source)
        return Finding(kind, severity, node.name if node else None, node.outputs[0] if node else None, None, text)


def _is_npu(config: RunConfig) -> bool:
    """Whether a backend is Qualcomm's library, under any name, and is installed."""
    try:
        with open_backend(config.backend, plugins=config.plugins) as backend:
            return backend.name == _NPU
    except QnnError:
        return False
