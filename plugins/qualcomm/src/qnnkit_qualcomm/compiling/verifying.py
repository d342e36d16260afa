"""Runs a finished binary's graphs in the emulator, beside the models that they were made from."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from qnnkit import Array, Graph, OpPackage, Plugins, open_backend
from qnnkit.abi.client import read_binary_info
from qnnkit.extend import Shapes, files, listed, with_shapes
from qnnkit.probing import RunConfig, Verification, verify_backend
from qnnkit.tooling import FileFormat, usage_error
from qnnkit_qualcomm.compiling.sources import GraphSource, Request, read_request


def verify_binary(
    binary: files.PathLike | bytes,
    source: object,
    inputs: object = None,
    *,
    graph: str | None = None,
    shapes: Shapes | None = None,
    constants: Mapping[str, object] | None = None,
    layout: str = "nchw",
    options: Mapping[str, object] | None = None,
    op_packages: Iterable[str | OpPackage] = (),
    backend: files.PathLike = "qualcomm",
    file_format: FileFormat | None = None,
    threads: int | None = None,
    plugins: Plugins | None = None,
) -> Verification:
    """Run a context binary in the emulator, and compare it with the model that it was made from, on `htp`.

    `graph` chooses one of several. Without `inputs`, samples are made up. The rest is what it was compiled with.
    """
    data = files.contents(binary)
    config = RunConfig(os.fspath(backend), True, threads, as_tuple(op_packages), None, plugins, options)
    request = read_request(GraphSource(source, None, shapes or {}, constants or {}), config, layout)
    with open_backend(backend, config.op_packages, options=options, plugins=plugins) as opened:
        context = opened.load_context(data)
        if graph is None and len(context.graphs) != 1:
            raise usage_error(f"the binary holds the graphs {listed(context.graphs)}.", "choose one with `graph=`.")
        chosen = context.graph(graph or next(iter(context.graphs)))
        if strangers := chosen.inputs.keys() - request.types.keys():
            raise usage_error(
                f"the binary has the input {listed(strangers)}, and the model has not.",
                "pass the model that it was compiled from.",
            )
        stored = {name: held.shape for name, held in chosen.inputs.items() if held.rank == request.types[name].rank}
        request = replace(request, types=with_shapes(request.types, stored))  # type: ignore[arg-type]
        library = opened.driver.provider.library  # type: ignore[attr-defined]
        config = replace(config, soc=str(read_binary_info(library, data).soc_model))
        return verify_graph(chosen, request.with_samples(inputs, file_format), config)


def verify_graph(graph: Graph, request: Request, config: RunConfig) -> Verification:
    """Compare a graph that was loaded from a binary with its model."""

    def run(sample: Mapping[str, Array]) -> Mapping[str, Array]:
        """The file has no scalars, and no input that nothing reads."""
        return graph.execute({name: np.reshape(sample[name], held.max_shape) for name, held in graph.inputs.items()})

    return verify_backend(request.model, request.types, request.batches, config, run)


def remedy_for(verification: Verification) -> str:
    """What to do about a verification that failed."""
    if verification.divergence and verification.divergence.overflow:
        return "`qnnkit check` explains the overflow, and its --fix may repair it."
    return "build that node from other ops or with other sizes, and please report the model."


def as_tuple(packages: Iterable[str | OpPackage]) -> tuple[str | OpPackage, ...]:
    """One op package, or several."""
    return (packages,) if isinstance(packages, str | OpPackage) else tuple(packages)
