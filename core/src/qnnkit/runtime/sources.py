"""Reads a model with the importer that accepts it, and fixes the sizes and values of its inputs."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from qnnkit.base import files, overwrites
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed, needing_memory, suggest, usage_error
from qnnkit.ir.binding import InputChecker, bind_sizes, check_names
from qnnkit.ir.dtypes import Array
from qnnkit.ir.tensor_type import TensorType
from qnnkit.plugin.importers import SourceModel
from qnnkit.plugin.manager import Plugins
from qnnkit.sizes import Expr, Size, Symbol

Shapes: TypeAlias = Mapping[str, Sequence[int] | int]
"""An input's shape by the input's name, or one integer by the name of a symbolic size."""

_SIZES_SHOWN = 6


def read_model(source: object, plugins: Plugins, *, in_place: bool = False) -> SourceModel | None:
    """A source as the first importer that accepts it reads it, if one does."""
    if isinstance(source, SourceModel):
        return source
    for importer in plugins.importers:
        if importer.accepts(source):
            with needing_memory("reading the model"):
                return importer.read_in_place(source) if in_place else importer.read(source)
    return None


def require_model(source: object, plugins: Plugins) -> SourceModel:
    """As `read_model`, where nothing but a model will do. A path may be text."""
    is_path = isinstance(source, str | os.PathLike)
    if model := read_model(files.existing_file(source) if is_path else source, plugins):  # type: ignore[arg-type]
        overwrites.will_read(*model.read_files.values())
        return model
    subject = f"'{source}'" if is_path else f"this {type(source).__name__}"
    formats = " or ".join(importer.name for importer in plugins.importers)
    raise usage_error(f"{subject} is not a model that qnnkit can import.", f"pass {formats}.")


def symbolic_sizes(inputs: Mapping[str, TensorType]) -> dict[str, Symbol]:
    """The sizes that some inputs leave open, by name."""
    open_sizes = (size for declared in inputs.values() for size in declared.shape if isinstance(size, Expr))
    return {str(size): size.symbol for size in open_sizes if size.symbol}


def with_shapes(inputs: Mapping[str, TensorType], shapes: Shapes) -> dict[str, TensorType]:
    """Fix the sizes given, also where another input shares their symbols."""
    symbols = symbolic_sizes(inputs)
    named: dict[Symbol, Size] = {}
    whole: dict[str, list[int]] = {}
    if not isinstance(shapes, Mapping):
        check_names(shapes, inputs, "input", complete=False)
    for name, shape in shapes.items():
        if name in symbols and _is_size(shape):
            named[symbols[name]] = int(shape)  # type: ignore[arg-type]
        elif name in inputs and isinstance(shape, Iterable) and all(map(_is_size, shape)):
            whole[name] = [*map(int, shape)]
        elif name in inputs:
            summary = f"input '{name}' cannot have the shape {shape!r}."
            remedy = "give a tuple of non-negative integers."
            raise QnnError(ErrorCode.GRAPH_ERROR_INVALID_ARGUMENT, summary, remedy=remedy)
        elif name in symbols:
            summary = f"the size '{name}' cannot be {shape!r}."
            raise QnnError(ErrorCode.GRAPH_ERROR_INVALID_ARGUMENT, summary, remedy="give one non-negative integer.")
        else:
            kind, known = ("symbolic size", symbols) if symbols and _is_size(shape) else ("input", inputs)
            remedy = suggest(name, known, f"{kind}s")
            raise QnnError(ErrorCode.GRAPH_ERROR_INVALID_TENSOR, f"there is no {kind} '{name}'.", remedy=remedy)
    types = {name: declared.substitute(named) for name, declared in inputs.items()}
    bound = bind_sizes({name: types[name] for name in whole}, whole.values())
    return {name: declared.substitute(bound) for name, declared in types.items()}


def require_fixed_sizes(inputs: Mapping[str, TensorType], why: str) -> None:
    """Refuse inputs that leave sizes open, and say how to fix them."""
    if names := symbolic_sizes(inputs):
        flags = " ".join(f"--shape {shlex.quote(f'{name}=N')}" for name in list(names)[:_SIZES_SHOWN])
        raise QnnError(
            ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE,
            f"this model has no graph until its input sizes are known: {listed(names)}.",
            why,
            f"pass `shapes=` (on the command line, {flags}).",
        )


def with_constants(model: SourceModel, constants: Mapping[str, Any] | None) -> SourceModel:
    """A model without some of its inputs, which have these values."""
    return model.with_constants(constant_values(model.inputs, constants)) if constants else model


def constant_values(inputs: Mapping[str, TensorType], constants: Mapping[str, Any] | None) -> dict[str, Array]:
    """Values for some inputs, as arrays of their types. One number also stands for a tensor of one element."""
    check_names(constants or {}, inputs, "input", complete=False)
    values = {}
    for name, value in (constants or {}).items():
        if np.isscalar(value) or getattr(value, "ndim", None) == 0:
            value = np.reshape(value, (1,) * inputs[name].rank)
        values[name] = InputChecker({name: inputs[name]}).check({name: value})[0].copy()
    return values


def _is_size(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 0
