"""Runs PyTorch's ONNX exporter, quietly, and reads the result."""

import contextlib
import importlib.util
import logging
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import qnnkit_onnx
from qnnkit import ErrorCode, QnnError
from qnnkit.extend import SourceModel, files, listed, overwrites
from qnnkit.tooling import usage_error
from qnnkit_torch.naming import name_after_modules, name_outputs

_OPSET = 21  # The first with 16-bit QuantizeLinear, so that the quantizer has nothing to convert.
_SAVE_IT = "save the model with `torch.export.save(torch.export.export(module, inputs), 'model.pt2')`."


def read(source: Any) -> SourceModel:
    """A source that the importer accepted."""
    with overwrites.guarding() as read_files:
        if isinstance(source, Path) and not _is_exported_program(files.existing_file(source)):
            cause = "a checkpoint holds weights and no graph, and TorchScript is not exported."
            raise usage_error(f"'{source}' is not an exported PyTorch program.", _SAVE_IT, cause)
    if missing := [name for name in ("torch", "onnxscript") if not importlib.util.find_spec(name)]:
        summary = f"a PyTorch model needs the package {listed(missing)}."
        raise QnnError(ErrorCode.COMMON_ERROR_NOT_SUPPORTED, summary, remedy="run `pip install torch onnxscript`.")
    with _quietly():
        program = _exported(source)
    name_after_modules(program.model)
    name_outputs(program.model, program.exported_program)
    model = qnnkit_onnx.read(program.model_proto)
    model.read_files = read_files
    return model


def _is_exported_program(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(("archive_format", "exported_program.json")) for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def _exported(source: Any) -> Any:
    import torch

    model, arguments, keywords = _with_examples(source)
    try:
        if isinstance(model, Path):
            with model.open("rb") as file:
                model = torch.export.load(file)
        with _evaluating(model) if isinstance(model, torch.nn.Module) else contextlib.nullcontext():
            return torch.onnx.export(
                model, arguments, kwargs=keywords, dynamo=True, opset_version=_OPSET, verbose=False
            )
    except Exception as error:  # The user's own code runs in there.
        root: BaseException = error
        while root.__cause__:
            root = root.__cause__
        subject = f"'{source}'" if isinstance(source, Path) else f"this {type(model).__name__}"
        cause = f"{type(root).__name__}: {str(root).strip().partition(chr(10))[0]}"
        remedy = "change it until `torch.onnx.export(..., dynamo=True)` takes it; that gives the whole report."
        summary = f"PyTorch cannot export {subject} to ONNX."
        raise QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, summary, cause, remedy) from error


def _with_examples(source: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """A model, and the arguments and keywords to call it with."""
    import torch

    if isinstance(source, Path | torch.export.ExportedProgram):
        return source, (), {}
    if not isinstance(source, tuple) or len(source) != 2:
        remedy = "pass the pair `(module, inputs)`, where `inputs` is a tensor, a tuple of them, or a dict by name."
        raise usage_error("a PyTorch module needs example inputs.", remedy)
    model, examples = source

    def tensor(value: Any) -> Any:
        return torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value

    if isinstance(examples, Mapping):
        return model, (), {name: tensor(value) for name, value in examples.items()}
    return model, tuple(map(tensor, examples if isinstance(examples, tuple | list) else [examples])), {}


@contextlib.contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Dropout and batch statistics have no place in a model that ships. The caller's module keeps its modes."""
    modes = {part: part.training for part in module.modules()}
    for part in modes:
        part.training = False
    try:
        yield
    finally:
        for part, training in modes.items():
            part.training = training


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own deprecations and of optional packages that it lacks."""
    importlib.import_module("torch")  # Its first import sets these loggers' levels.
    levels = {log: log.level for log in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))}
    for log in levels:
        log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)
