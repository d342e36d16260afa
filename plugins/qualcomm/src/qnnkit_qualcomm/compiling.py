"""Writes a context binary for the NPU, once Qualcomm's emulator has shown that it computes the model."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from qnnkit import Array, ErrorCode, Graph, OpPackage, Plugins, QnnError, load
from qnnkit.abi.client import read_binary_info
from qnnkit.extend import Shapes, files, listed, overwrites, require_model, with_shapes
from qnnkit.probing import RunConfig, Verification, verify_backend
from qnnkit.tooling import FileFormat, read_samples, usage_error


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
    options: Mapping[str, object] | None = None,
    op_packages: Iterable[str | OpPackage] = (),
    verify: bool = True,
    plugins: Plugins | None = None,
) -> Verification | None:
    """`qnnkit compile --soc`: prepare a model for a chip, verify the binary, and write it.

    `inputs` are samples, as `qnnkit_accuracy.check` takes them. A binary that fails raises `VerificationError`.
    """
    overwrites.will_write(path)
    model, packages = require_model(source, plugins or Plugins.installed()), _as_tuple(op_packages)
    with load(
        model, "qualcomm", shapes=shapes, op_packages=packages, soc=soc, options=options, plugins=plugins
    ) as made:
        binary = made.to_bytes()
    verification = None
    if verify:
        verification = verify_binary(
            binary, model, inputs, shapes=shapes, options=options, op_packages=packages, plugins=plugins
        )
        if not verification.ok:
            summary = f"'{path}' was not written, as its results are wrong."
            error = VerificationError(
                ErrorCode.COMMON_ERROR_GENERAL, summary, f"{verification.divergence}.", remedy_for(verification)
            )
            error.verification = verification
            raise error
    with files.replacing(path) as file:
        file.write(binary)
    return verification


def verify_binary(
    binary: files.PathLike | bytes,
    source: object,
    inputs: object = None,
    *,
    shapes: Shapes | None = None,
    options: Mapping[str, object] | None = None,
    op_packages: Iterable[str | OpPackage] = (),
    backend: files.PathLike = "qualcomm",
    file_format: FileFormat | None = None,
    threads: int | None = None,
    plugins: Plugins | None = None,
) -> Verification:
    """Run a context binary in the emulator, and compare it with the model that it was made from, on `htp`.

    Without `inputs`, samples are made up. The other arguments are those that it was compiled with.
    """
    data, model = files.contents(binary), require_model(source, plugins or Plugins.installed())
    config = RunConfig(os.fspath(backend), True, threads, _as_tuple(op_packages), None, plugins, options)
    with load(data, backend, op_packages=config.op_packages, options=options, plugins=plugins) as loaded:
        graph = loaded.graph
        if strangers := graph.inputs.keys() - model.inputs.keys():
            raise usage_error(
                f"the binary has the input {listed(strangers)}, and the model has not.",
                "pass the model that it was compiled from.",
            )
        fixed = {name: stored.shape for name, stored in graph.inputs.items() if model.inputs[name].rank}
        types = with_shapes(model.inputs, {**(shapes or {}), **fixed})  # type: ignore[dict-item]
        batches = None if inputs is None else read_samples(inputs, types, file_format)
        library = loaded.backend.driver.provider.library  # type: ignore[attr-defined]
        config = replace(config, soc=str(read_binary_info(library, data).soc_model))
        return verify_backend(model, types, batches, config, lambda sample: _run(graph, sample))


def remedy_for(verification: Verification) -> str:
    """What to do about a verification that failed."""
    if verification.divergence and verification.divergence.overflow:
        return "`qnnkit check` explains the overflow, and its --fix may repair it."
    return "build that node from other ops or with other sizes, and please report the model."


def _run(graph: Graph, sample: Mapping[str, Array]) -> Mapping[str, Array]:
    """The file has no scalars, and no input that nothing reads."""
    return graph.execute({name: np.reshape(sample[name], stored.max_shape) for name, stored in graph.inputs.items()})


def _as_tuple(packages: Iterable[str | OpPackage]) -> tuple[str | OpPackage, ...]:
    return (packages,) if isinstance(packages, str | OpPackage) else tuple(packages)
