"""The flags that say which model to open and how, shared by the commands that open one."""

import contextlib
import logging
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from qnnkit import Array, Backend, Graph, Model, Outputs, Plugins, TensorType, load, open_backend
from qnnkit.extend import CompiledModel, files, listed, read_model, with_constants, with_shapes
from qnnkit.runtime.model import open_binary
from qnnkit.tooling import (
    Progress,
    add_preparation_flags,
    given_shapes,
    model_among_inputs,
    named_constants,
    usage_error,
)
from qnnkit_cli import vendor_flags
from qnnkit_cli.binaries import identify
from qnnkit_cli.taps import Taps

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Opened:
    """One graph, from a model or from a context binary."""

    name: str
    inputs: dict[str, TensorType]
    backend: Backend
    run: Callable[..., Outputs]
    holder: Model | Graph
    from_binary: bool
    constants: Mapping[str, Array] = field(default_factory=dict)
    """The inputs that `--constant` fixed."""

    @property
    def graph(self) -> Graph:
        """The finalized graph: that of the latest run, if the model needs one for each set of sizes."""
        return self.holder.graph if isinstance(self.holder, Model) else self.holder


def add_model_flags(parser: ArgumentParser, *, backend: bool = True, several: bool = False) -> None:
    """Give a command its model, or `several` models to compile, and the flags for preparing it."""
    summary = "ONNX or .pt2 files" if several else "an ONNX or .pt2 file, a context binary or an EPContext model"
    parser.add_argument("path", nargs="*" if several else "?", metavar="MODEL", help=summary)
    group = parser.add_argument_group("the model")
    group.add_argument("--model", metavar="FILE", help="as MODEL")
    group.add_argument("--retrieve_context", "--context_binary", metavar="FILE", help="as MODEL")
    if backend:
        group.add_argument(
            "--backend", help="htp, cpu, qualcomm, a plugin or a library's path (default: a binary's own, or htp)"
        )
    group.add_argument("--device", default="host", help="host (default), hexagon-qemu or android-qemu")
    group.add_argument("--float32", action="store_true", help="do not compute in float16 (the real HTP must)")
    group.add_argument("--saturate", action="store_true", help="let float16 overflow give 65504, not infinity")
    group.add_argument("--in_place", action="store_true", help="map the weights' files, which must not change")
    group.add_argument("--config_file", metavar="JSON", help="the vendor's configuration file")
    add_preparation_flags(parser)


def model_paths(arguments: Namespace, *, optional: bool = False) -> list[Path]:
    """The files that the command was given."""
    positional = [arguments.path] if isinstance(arguments.path, str) else arguments.path
    flagged = [[text] for text in (arguments.model, arguments.retrieve_context) if text is not None]
    given = [positional, *flagged] if positional else flagged
    if optional and not given:
        return []
    if not given and (path := model_among_inputs(arguments)):
        given, arguments.path = [[path]], path
    if len(given) != 1:
        summary = "the model is given more than once." if given else "no model is given."
        raise usage_error(summary, "name one, as MODEL, with --model or with --retrieve_context.")
    paths = [path for text in given[0] for path in split_paths(text)]
    for path in paths:
        vendor_flags.refuse_model_library(path)
    return [files.existing_file(path) for path in paths]


def split_paths(text: str) -> list[str]:
    """Paths with commas between them, unless the whole is a file's name."""
    return [text] if os.path.lexists(text) else text.split(",")


@contextlib.contextmanager
def open_graphs(arguments: Namespace, backend: str | None, taps: Taps | None = None) -> Iterator[list[Opened]]:
    """Every graph that the flags name, ready to run on a backend: by default a binary's own, or else `htp`."""
    paths, config = model_paths(arguments), vendor_flags.read_config(arguments.config_file)
    plugins, packages, graphs = Plugins.installed(), arguments.op_packages, list[Opened]()
    soc = arguments.soc or config.soc
    named = backend and vendor_flags.backend_for(backend, for_npu=False)
    with contextlib.ExitStack() as stack:
        for path in paths:
            with Progress(f"preparing {path.name}"):
                source = read_model(path, plugins, in_place=arguments.in_place)
                if source and not isinstance(source, CompiledModel):
                    backend, constants = named or "htp", named_constants(dict(arguments.constant), source.inputs)
                    source = with_constants(source, constants)
                    source = taps.apply(source, path.stem, [other.stem for other in paths]) if taps else source
                    model = load(
                        source,
                        backend,
                        arguments.device,
                        given_shapes(arguments, source.inputs),
                        arguments.threads,
                        packages,
                        soc,
                        relaxed_precision=not arguments.float32 and config.relaxed_precision(path.stem, len(paths)),
                        saturate=arguments.saturate,
                        options=config.options(backend, path.stem, len(paths)) | dict(arguments.option),
                    )
                    source = None  # Its float32 weights may be large.
                    stack.enter_context(model)
                    graphs.append(Opened(path.stem, model.inputs, model.backend, model.run, model, False, constants))
                    continue
                backend = named or (identify(source or path) or {}).get("backend", "htp")
                opened = stack.enter_context(
                    open_backend(backend, packages, threads=arguments.threads, options=dict(arguments.option))
                )
                device = opened.create_device(arguments.device, soc)
                context = open_binary(source or path, device, plugins, in_place=arguments.in_place)
            changes = {
                "--float32": arguments.float32,
                "--saturate": arguments.saturate,
                "--constant": arguments.constant,
            }
            if flag := taps.flag if taps else next(filter(changes.get, changes), None):
                raise usage_error(
                    f"{flag} cannot change a context binary.", "pass it to `qnnkit compile`, with the model."
                )
            if config.graph_options:
                log.warning("the settings %s cannot change a context binary", listed(config.graph_options))
            for name, stored in context.graphs.items():
                opened_graph = Opened(
                    path.stem if source else name, stored.inputs, opened, stored.execute, stored, True
                )
                graphs.append(
                    replace(opened_graph, inputs=with_shapes(stored.inputs, given_shapes(arguments, stored.inputs)))
                )
        for graph in graphs:
            graph.holder.priority = config.priority(graph.name, len(graphs))
        yield graphs


def only_graph(graphs: list[Opened], command: str) -> Opened:
    """For a command that takes one."""
    if len(graphs) != 1:
        raise usage_error(f"`qnnkit {command}` takes one graph, and was given {len(graphs)}.", "give it one model.")
    return graphs[0]
