"""One tensor in a file: headerless .raw, numpy's .npy and .npz, or a model format's own, such as ONNX's .pb."""

import contextlib
import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np

from qnnkit.base import files
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.arrays import convert
from qnnkit.ir.dtypes import Array, DType
from qnnkit.ir.tensor_type import TensorType
from qnnkit.plugin.manager import Plugins

T = TypeVar("T")

_NPY_MAGIC = b"\x93NUMPY"


@dataclass(frozen=True)
class FileFormat:
    """How files hold tensors."""

    native: bool = False
    """A .raw file holds the tensor's own type. Otherwise it holds float32, whatever the tensor's type."""
    layout: Literal["model", "nhwc"] = "model"
    """With "nhwc", files hold tensors of rank 4 and 5 channel-last, and the model has them channel-first."""

    def element(self, dtype: DType) -> np.dtype[np.generic]:
        """The type of a .raw file's elements."""
        return dtype.numpy.newbyteorder("<") if self.native else np.dtype("<f4")

    def file_shape(self, shape: tuple[T, ...]) -> tuple[T, ...]:
        """The shape in which a file holds a tensor."""
        return (shape[0], *shape[2:], shape[1]) if self._moves_channels(len(shape)) else shape

    def to_file(self, array: Array) -> Array:
        """An array of the model's, in the files' layout."""
        return np.moveaxis(array, 1, -1) if self._moves_channels(array.ndim) else array

    def from_file(self, array: Array) -> Array:
        """An array of a file's, in the model's layout."""
        return np.moveaxis(array, -1, 1) if self._moves_channels(array.ndim) else array

    def _moves_channels(self, rank: int) -> bool:
        return self.layout == "nhwc" and rank in (4, 5)


def is_archive(path: Path) -> bool:
    """Whether a file holds several named arrays."""
    return path.suffix.lower() == ".npz"


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[Mapping[str, Array]]:
    """A .npz file's arrays, each read when it is asked for."""
    with files.existing_file(path).open("rb") as file, _reading(path, "np.savez(path, name=array, ...)"):
        yield np.lib.npyio.NpzFile(file)


def read_described(path: Path) -> Array | None:
    """The array of a file that states its own shape and type; `None` for a .raw file."""
    with files.existing_file(path).open("rb") as file:
        if path.suffix.lower() == ".npy" or file.read(len(_NPY_MAGIC)) == _NPY_MAGIC:
            file.seek(0)
            with _reading(path, "np.save(path, array)"):
                return np.lib.format.read_array(file, allow_pickle=False)
    if path.suffix.lower() == ".raw":
        return None
    arrays = (importer.read_tensor(path) for importer in Plugins.installed().importers)
    return next((array for array in arrays if array is not None), None)


def stored_values(array: Array, expected: TensorType, subject: str) -> Array:
    """An array in a tensor's element type. Floats for a fixed-point tensor are real values, and are quantized."""
    if expected.quantization and array.dtype.kind == "f" and array.ndim == expected.rank:
        return expected.quantization.quantize(array, expected.dtype)
    return convert(array, expected.dtype, subject)


def real_values(array: Array, declared: TensorType) -> Array:
    """The numbers that a tensor's stored values stand for."""
    if not declared.quantization:
        return array
    return declared.quantization.dequantize(array).astype(np.float32)


def raw_size_error(path: Path, size: int, subject: str, stored: TensorType, form: FileFormat) -> QnnError:
    """Say why a .raw file may have the wrong size. `stored` is the tensor's type, in the file's layout."""
    element = form.element(stored.dtype)
    count = math.prod(axis for axis in stored.shape if isinstance(axis, int))
    expected = count * element.itemsize
    guesses, remedies = [], []
    if size == 0:
        guesses.append("it is empty")
    elif not form.native and size == count * stored.dtype.numpy.itemsize:
        guesses.append(f"it may hold the tensor's native type, {stored.dtype}")
        remedies.append("pass --use_native_input_files")
    elif form.native and size == count * 4 and stored.dtype is not DType.INT64:
        guesses.append("it may hold float32, and not the native type")
        remedies.append("leave out --use_native_input_files")
    elif count and size % count == 0 and size // count in _WIDTHS:
        guesses.append(f"it may hold {_WIDTHS[size // count]} data")
        remedies.append(f"write it with `array.astype(np.{element.name}).tofile(path)`")
    if size and expected and size % expected == 0:
        guesses.append(f"it may hold a batch of {size // expected} such tensors")
        remedies.append("give each a file and a line of its own")
    multiple = "a multiple of " if any(stored.dynamic) else ""
    return QnnError(
        ErrorCode.GRAPH_ERROR_INVALID_TENSOR,
        f"'{path}' has {size} bytes, and {subject}, {stored}, needs {multiple}{expected} as {element.name}.",
        f"{', or '.join(guesses) or 'it may have another shape, have a header or be cut short'}.",
        f"{', or '.join(remedies) or 'write it with `array.tofile(path)`'}. A .npy file states its own type and shape.",
    )


_WIDTHS = {1: "uint8 or int8", 2: "float16", 4: "float32 or int32", 8: "float64 or int64"}


@contextlib.contextmanager
def _reading(path: Path, how: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except QnnError:
        raise
    except Exception as error:  # zipfile, zlib, the tokenizer and numpy each raise their own.
        cause = "it holds Python objects." if "allow_pickle" in str(error) else f"{str(error).rstrip('.')}."
        raise QnnError(
            ErrorCode.COMMON_ERROR_INVALID_ARGUMENT,
            f"'{path}' cannot be read as a {path.suffix} file of numbers.",
            cause,
            f"write it with `{how}`.",
        ) from None
