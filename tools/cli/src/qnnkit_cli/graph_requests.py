"""The graphs that `compile` is asked for: each one's name, model, sizes, constants and samples."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from qnnkit import Plugins, QnnError
from qnnkit.extend import SourceModel, files, listed, read_model
from qnnkit.probing import RunConfig
from qnnkit.runtime.sources import symbolic_sizes
from qnnkit.tooling import FileFormat, Progress, given_inputs, usage_error
from qnnkit.tooling.names import matching_names
from qnnkit_cli.binaries import identify
from qnnkit_cli.sections import section
from qnnkit_cli.taps import Taps
from qnnkit_qualcomm.compiling.sources import GraphSource, Request, read_request


@dataclass(frozen=True)
class _Graph:
    name: str
    path: Path
    flags: Namespace
    """Its own `shape`, `constant` and `inputs`."""


def requests_of(arguments: Namespace, paths: Sequence[Path], config: RunConfig) -> dict[str, Request]:
    """By name, the graphs that the flags ask for. Flags before the first `--graph` go to every graph that they fit."""
    graphs, taps = _graphs(arguments, paths), Taps.requested(arguments)
    if taps and arguments.layout == "nhwc":
        summary = f"{taps.flag} cannot go with --layout nhwc: the inner tensors would stay channel-first."
        raise usage_error(summary, "leave one of them out.")
    models = {path: _read(path, arguments) for path in dict.fromkeys(graph.path for graph in graphs)}
    form, requests = FileFormat(arguments.use_native_input_files), {}
    for graph in graphs:
        model = models[graph.path]
        others = [other for other in models.values() if other is not model]
        shapes = _for_model(arguments.shape, model, others) | dict(graph.flags.shape)
        constants = _for_model(arguments.constant, model, others) | dict(graph.flags.constant)
        source = taps.apply(model, graph.name, [other.name for other in graphs]) if taps else model
        request = read_request(GraphSource(source, None, shapes, constants), config, arguments.layout)
        requests[graph.name] = request.with_samples(given_inputs(graph.flags), form)
    if (common := given_inputs(arguments)) is not None:
        requests |= _with_common_samples(requests, common, form)
    return requests


def _read(path: Path, arguments: Namespace) -> SourceModel:
    with Progress(f"reading {path.name}"):
        if model := read_model(path, Plugins.installed(), in_place=arguments.in_place):
            return model
    if identify(path):
        raise usage_error("the model is a context binary already.", "pass the ONNX file that it was made from.")
    formats = " or ".join(importer.name for importer in Plugins.installed().importers)
    cause = Plugins.installed().describe_failures()
    raise usage_error(f"'{path}' cannot be loaded as {formats}.", "name a model's file.", cause)


def _graphs(arguments: Namespace, paths: Sequence[Path]) -> list[_Graph]:
    graphs = []
    for flags in arguments.graphs:
        name, _, named = flags.name.partition("=")
        matches = [files.existing_file(named)] if named else [x for x in paths if len(paths) == 1 or x.stem == name]
        if len(matches) != 1:
            raise usage_error(f"--graph {name} does not say which model it is.", f"write --graph {name}=MODEL.")
        graphs.append(_Graph(name, matches[0], flags))
    rest = [path for path in paths if all(graph.path != path for graph in graphs)]
    graphs += [_Graph(path.stem, path, section(path.stem)) for path in rest]
    if len(graphs) == 1 and not arguments.graphs:
        return [replace(graphs[0], name="model")]
    names = [graph.name for graph in graphs]
    if twice := [name for name in dict.fromkeys(names) if names.count(name) > 1]:
        raise usage_error(f"two graphs would be named {listed(twice)}.", "name each with --graph NAME=MODEL.")
    return graphs


def _for_model(settings: list[tuple[str, Any]], model: SourceModel, others: Sequence[SourceModel]) -> dict[str, Any]:
    """All but those that only other models have a name for. One that no model has is kept, to be refused."""
    return {
        name: value for name, value in settings if _has(model, name) or not any(_has(other, name) for other in others)
    }


def _has(model: SourceModel, name: str) -> bool:
    return bool(matching_names(name, model.inputs)) or name in symbolic_sizes(model.inputs)


def _with_common_samples(requests: dict[str, Request], inputs: object, form: FileFormat) -> dict[str, Request]:
    """The graphs that have no samples of their own, and that these fit. They must fit one."""
    fitting, misfits = {}, []
    for name, request in requests.items():
        if request.batches is None:
            try:
                sampled = request.with_samples(inputs, form)
                for _ in sampled.batches or ():  # A misfit shows now, and not after the compiling.
                    pass
                fitting[name] = sampled
            except QnnError as error:
                misfits.append(error)
    if not fitting:
        unused = usage_error("the inputs before the first --graph would not be used.", "leave them out.")
        raise misfits[0] if misfits else unused
    return fitting
