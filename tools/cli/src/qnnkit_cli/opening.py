"""The flags that say which model to open and how, shared by the commands that open one."""

import contextlib
import logging
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from qnnkit import Backend, Graph, Model, Outputs, Plugins, TensorType, load, open_backend
from qnnkit.extend import SourceModel, files, listed, read_model, with_shapes
from qnnkit.runtime.model import open_binary
from qnnkit.tooling import Progress, add_preparation_flags, given_shapes, model_among_inputs, usage_error
from qnnkit_cli import vendor_flags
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
    source: SourceModel | None = None
    """The model as it was read, if it was opened to be shipped."""

    @property
    def graph(self) -> Graph:
        """The finalized graph: that of the latest run, if the model needs one for each set of sizes."""
        return self.holder.graph if isinstance(self.holder, Model) else self.holder


def add_model_flags(parser: ArgumentParser, *, backend: bool = True) -> None:
    """Give a command its model, and the flags for preparing it."""
    parser.add_argument("path", nargs="?", metavar="MODEL", help="an ONNX file or a context binary")
    group = parser.add_argument_group("the model")
    group.add_argument("--model", metavar="FILE", help="as MODEL")
    group.add_argument("--retrieve_context", "--context_binary", metavar="FILE", help="as MODEL")
    if backend:
        group.add_argument(
            "--backend", default="htp", help="htp (default), cpu, qualcomm, a plugin or a library's path"
        )
    group.add_argument("--device", default="host", help="host (default), hexagon-qemu or android-qemu")
    group.add_argument("--float32", action="store_true", help="do not compute in float16 (the real HTP must)")
    group.add_argument("--saturate", action="store_true", help="let float16 overflow give 65504, not infinity")
    group.add_argument("--in_place", action="store_true", help="map the weights' files, which must not change")
    group.add_argument("--config_file", metavar="JSON", help="the vendor's configuration file")
    add_preparation_flags(parser)


def model_paths(arguments: Namespace) -> list[Path]:
    """The files that the command was given."""
    given = [each for each in (arguments.path, arguments.model, arguments.retrieve_context) if each is not None]
    if not given and (path := model_among_inputs(arguments)):
        given, arguments.path = [path], path
    if len(given) != 1:
        summary = "the model is given more than once." if given else "no model is given."
        raise usage_error(summary, "name one, as MODEL, with --model or with --retrieve_context.")
    paths = split_paths(given[0])
    for path in paths:
        vendor_flags.refuse_model_library(path)
    return [files.existing_file(path) for path in paths]


def split_paths(text: str) -> list[str]:
    """Paths with commas between them, unless the whole is a file's name."""
    return [text] if os.path.lexists(text) else text.split(",")


@contextlib.contextmanager
def open_graphs(
    arguments: Namespace, backend: str | None, taps: Taps | None = None, *, to_ship: bool = False
) -> Iterator[list[Opened]]:
    """Every graph that the flags name, ready to run on a backend. One that is `to_ship` to a chip is for its NPU."""
    paths, config = model_paths(arguments), vendor_flags.read_config(arguments.config_file)
    plugins, packages, graphs = Plugins.installed(), arguments.op_packages, list[Opened]()
    soc = arguments.soc or config.soc
    backend = vendor_flags.backend_for(backend, for_npu=to_ship and soc is not None)
    with contextlib.ExitStack() as stack:
        for path in paths:
            with Progress(f"preparing {path.name}"):
                if source := read_model(path, plugins, in_place=arguments.in_place):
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
                    source = source if to_ship else None  # Its float32 weights may be large.
                    stack.enter_context(model)
                    graphs.append(Opened(path.stem, model.inputs, model.backend, model.run, model, False, source))
                    continue
                opened = stack.enter_context(
                    open_backend(backend, packages, threads=arguments.threads, options=dict(arguments.option))
                )
                context = open_binary(
                    path, opened.create_device(arguments.device, soc), plugins, in_place=arguments.in_place
                )
            if taps or arguments.float32 or arguments.saturate:
                flag = taps.flag if taps else "--float32" if arguments.float32 else "--saturate"
                raise usage_error(
                    f"{flag} cannot change a context binary.", "pass it to `qnnkit compile`, with the model."
                )
            if config.graph_options:
                log.warning("the settings %s cannot change a context binary", listed(config.graph_options))
            for name, stored in context.graphs.items():
                opened_graph = Opened(name, stored.inputs, opened, stored.execute, stored, True)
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
