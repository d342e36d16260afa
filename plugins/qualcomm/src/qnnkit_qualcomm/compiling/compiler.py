"""Prepares models for a chip, and writes them once Qualcomm's emulator has shown that the binary computes them."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from qnnkit import Array, Backend, Description, ErrorCode, OpPackage, Plugins, QnnError, open_backend
from qnnkit.abi.client import read_binary_info
from qnnkit.extend import Shapes, files, overwrites
from qnnkit.probing import RunConfig, Verification
from qnnkit.targets import DEFAULT_CHIP, find_chip
from qnnkit.tooling import Batch, FileFormat, Progress, file_stems, usage_error
from qnnkit_onnx.api import OnnxModel
from qnnkit_qualcomm.compiling.report import Compilation, CompiledGraph
from qnnkit_qualcomm.compiling.sources import GraphSource, Request, read_request, require_onnx
from qnnkit_qualcomm.compiling.verifying import as_tuple, remedy_for, verify_graph

if TYPE_CHECKING:  # It loads onnx-ir, which a raw binary does not need.
    from qnnkit_qualcomm.compiling.partition import Partition

_LARGEST_EMBEDDED = (2 << 30) - (256 << 20)  # Protobuf's limit, less room for the CPU's nodes.
_USE_EP_CONTEXT = "Or write an EPContext model, which leaves that part to the CPU: give the output a name in .onnx."


class VerificationError(QnnError):
    """A binary gave wrong results, and was not written."""

    verification: Verification
    """What was found."""


@overwrites.guarding()
def compile_model(
    source: object,
    path: files.PathLike,
    inputs: object = None,
    *,
    soc: str | None = None,
    shapes: Shapes | None = None,
    constants: Mapping[str, object] | None = None,
    layout: str = "nchw",
    options: Mapping[str, object] | None = None,
    op_packages: Iterable[str | OpPackage] = (),
    verify: bool = True,
    file_format: FileFormat | None = None,
    plugins: Plugins | None = None,
) -> Compilation:
    """`qnnkit compile --soc`: prepare a model for a chip, verify the binary, and write it.

    `source` is a model, or a dict from graphs' names to models or `GraphSource`s. A `path` that ends in .onnx gets an
    EPContext model. `inputs` are samples, as `check` takes them. A binary that fails raises `VerificationError`.
    """
    config = RunConfig("qualcomm", True, None, as_tuple(op_packages), soc, plugins, options)
    requests = {}
    for name, given in (source if isinstance(source, Mapping) else {"model": source}).items():
        own = given if isinstance(given, GraphSource) else GraphSource(given)
        graph = replace(own, shapes={**(shapes or {}), **own.shapes}, constants={**(constants or {}), **own.constants})
        samples = inputs if own.inputs is None else own.inputs
        requests[name] = read_request(graph, config, layout).with_samples(samples, file_format)
    compiler = Compiler(requests, Path(os.path.expanduser(path)), config)  # noqa: PTH111
    compilation = compiler.compile(verify=verify)
    if (verification := compilation.verification) and not verification.ok:
        summary, cause = f"'{path}' was not written, as its results are wrong.", f"{verification.divergence}."
        error = VerificationError(ErrorCode.COMMON_ERROR_GENERAL, summary, cause, remedy_for(verification))
        error.verification = verification
        raise error
    compiler.write(compilation)
    return compilation


class Compiler:
    """Makes one binary for one chip. Its files are guarded from the start, and touched only by `write`."""

    def __init__(self, requests: Mapping[str, Request], path: Path, config: RunConfig) -> None:
        if not requests:
            raise usage_error("there is nothing to compile.", "pass at least one model.")
        self._requests, self._path, self._config = requests, path, config
        self._chip = find_chip(DEFAULT_CHIP if config.soc is None else config.soc)
        self._models: dict[str, Path] = {}
        """Where each model's EPContext model goes."""
        if path.suffix.lower() == ".onnx":
            stems = file_stems(requests)
            several = len(requests) > 1
            self._models = {name: path.with_stem(f"{path.stem}_{stems[name]}") if several else path for name in stems}
        self._binary_file = {0: path, 1: None}.get(len(self._models), path.with_suffix(".bin"))
        overwrites.will_write(*self._models.values(), self._binary_file)
        self._partitions: dict[str, Partition] = {}
        self._binary = b""
        self._build = ""

    def compile(self, *, verify: bool) -> Compilation:
        """Prepare and verify every graph."""
        self._partitions = {name: self._partition(self._requests[name]) for name in self._models}
        if not self._parts():
            self._binary_file = None
            return self._compilation({}, shares=False)
        with self._open() as backend:
            shares = backend.driver.option_values["weight_sharing"]
            library = backend.driver.provider.library  # type: ignore[attr-defined]
        if shares is None:
            shares = len(self._requests) > 1 and self._chip.shares_weights
        self._binary, descriptions = self._prepare(shares=shares)
        info = read_binary_info(library, memoryview(self._binary))
        self._build, parts = info.build_id, self._parts()
        shares = shares and len(parts) > 1
        graphs = {
            name: CompiledGraph(tuple(info.graphs[name].inputs), tuple(info.graphs[name].outputs), descriptions[name])
            for name in parts
        }
        if verify:
            runnable = self._prepare(shares=False)[0] if shares else self._binary
            with self._open(weight_sharing=False) as backend:
                context, config = backend.load_context(runnable), replace(self._config, soc=str(self._chip.model))
                for name, (model, part) in parts.items():
                    found = verify_graph(context.graph(name), self._with_samples(model, part), config)
                    graphs[name] = replace(graphs[name], verification=found)
                    if not found.ok:
                        break
        if not self._binary_file and len(self._binary) > _LARGEST_EMBEDDED:
            self._binary_file = self._path.with_suffix(".bin")
            overwrites.will_write(self._binary_file)
        return self._compilation(graphs, shares=shares)

    def _compilation(self, graphs: Mapping[str, CompiledGraph], *, shares: bool) -> Compilation:
        written = (*self._models.values(), *filter(None, [self._binary_file]))
        cpu_nodes = {name: partition.cpu_nodes for name, partition in self._partitions.items()}
        return Compilation(self._chip.name, written, graphs, cpu_nodes, shares)

    def write(self, compilation: Compilation) -> None:
        """Write what `compile` made."""
        if self._binary_file:
            with files.replacing(self._binary_file) as file:
                file.write(self._binary)
        for model, path in self._models.items():
            from qnnkit_onnx.edit import save
            from qnnkit_qualcomm.compiling.wrapping import wrap

            graphs = {name: compilation.graphs[name] for name, (owner, _) in self._parts().items() if owner == model}
            save(wrap(self._partitions[model], graphs, self._binary_file or self._binary, self._build), path)

    def _open(self, **options: object) -> Backend:
        config = self._config
        settings = {**(config.options or {}), **options}
        return open_backend(config.backend, config.op_packages, plugins=config.plugins, options=settings)

    def _partition(self, request: Request) -> "Partition":
        from qnnkit_qualcomm.compiling.partition import Partition

        return Partition(require_onnx(request.model, "an EPContext model"), request.types, self._config.catalog())

    def _parts(self) -> dict[str, tuple[str, Request]]:
        """By its name, each graph of the binary, with the name of the model that it is a part of."""
        if not self._partitions:
            return {name: (name, request) for name, request in self._requests.items()}
        parts = {}
        for model, partition in self._partitions.items():
            for number, part in enumerate(partition.graphs, 1):
                name = model if len(partition.graphs) == 1 else f"{model}.{number}"
                parts[name] = model, Request(part, part.inputs)
        return parts

    def _prepare(self, *, shares: bool) -> tuple[bytes, dict[str, Description]]:
        """A refused graph spoils its context, so each new partition starts from the beginning."""
        while True:
            with self._open(weight_sharing=shares) as backend:
                context = backend.create_context(backend.create_device(soc=str(self._chip.model)))
                for name, (model, part) in self._parts().items():
                    try:
                        with Progress(f"preparing {name} for {self._chip.name}"):
                            context.import_graph(name, part.model, part.shapes, relaxed_precision=self._config.float16)
                    except QnnError as error:
                        if not self._partitions:
                            raise self._with_remedy(error, part) from None
                        self._partitions[model].leave_to_cpu(error)
                        break
                else:
                    return context.to_bytes(), {name: graph.describe() for name, graph in context.graphs.items()}

    def _with_remedy(self, error: QnnError, request: Request) -> QnnError:
        """A raw binary's refusal, which offers an EPContext model if that would help."""
        if not error.refused_nodes or not isinstance(request.model, OnnxModel):
            return error
        with contextlib.suppress(QnnError):
            if not (partition := self._partition(request)).cpu_nodes:
                partition.leave_to_cpu(error)
            return QnnError(error.code, error.summary, error.cause, f"{error.remedy} {_USE_EP_CONTEXT}")
        return error

    def _with_samples(self, model: str, part: Request) -> Request:
        """What earlier parts feed a graph is computed in float32. If qnnkit lacks one of their ops, it is made up."""
        batches = self._requests[model].batches
        if not self._partitions or batches is None:
            return part
        partition = self._partitions[model]
        if not (inner := [name for name in part.types if name not in partition.model.inputs]):
            return replace(part, batches=[_narrowed(batch, batch.inputs, part) for batch in batches])
        try:
            front = replace(self._config, backend="htp", float16=False, soc=None, options=None).load(
                partition.computing(inner)
            )
        except QnnError as error:
            if not error.refused_nodes:
                raise
            return part
        with front:
            fed = ((batch, front.run({name: batch.inputs[name] for name in front.inputs})) for batch in batches)
            return replace(part, batches=[_narrowed(batch, batch.inputs | values, part) for batch, values in fed])


def _narrowed(batch: Batch, values: Mapping[str, Array], part: Request) -> Batch:
    return replace(batch, inputs={name: values[name] for name in part.types})
