"""ONNX's element types and stored tensors, inside the file or beside it."""

from __future__ import annotations

import math
import mmap
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qnnkit import Array, DType, ErrorCode, QnnError
from qnnkit.extend import MAX_RANK, files, overwrites
from qnnkit_onnx.base.errors import InvalidModelError, UnsupportedError
from qnnkit_onnx.base.limits import MAX_COMPUTED_BYTES
from qnnkit_onnx.reader.copies import copies_of
from qnnkit_onnx.reader.messages import as_onnx

if TYPE_CHECKING:
    from onnx import SparseTensorProto, TensorProto

ELEMENT_TYPES: dict[int, DType] = {  # By their numbers in TensorProto.DataType.
    10: DType.FLOAT16,
    1: DType.FLOAT32,
    11: DType.FLOAT64,
    3: DType.INT8,
    5: DType.INT16,
    6: DType.INT32,
    7: DType.INT64,
    2: DType.UINT8,
    4: DType.UINT16,
    12: DType.UINT32,
    13: DType.UINT64,
    9: DType.BOOL,
    # QNN has no 4-bit integers; fixed point with a scale of 1 holds the same numbers.
    22: DType.SFIXED4,
    21: DType.UFIXED4,
}
ONNX_TYPES = {dtype: code for code, dtype in ELEMENT_TYPES.items()}

_EXTERNAL = 1
_LISTED_IN = {
    DType.FLOAT32: "float_data",
    DType.INT64: "int64_data",
    **dict.fromkeys([DType.INT8, DType.INT16, DType.INT32, DType.UINT8, DType.UINT16], "int32_data"),
}
"""The field that lists a tensor's values as they are, if it has no raw data."""

LFS_POINTER = b"version https://git-lfs"
LFS_REMEDY = "run `git lfs pull` in its repository."


def element_type(code: int) -> DType:
    """QNN's counterpart of an ONNX element type."""
    if code not in ELEMENT_TYPES:
        from onnx import TensorProto

        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        advice = ": export the model in float32" if code == TensorProto.BFLOAT16 else ""
        raise UnsupportedError(f"QNN has no element type {name}{advice}.")
    return ELEMENT_TYPES[code]


@dataclass(frozen=True, eq=False)
class Stored:
    """A tensor from the file. It has no array if QNN lacks its type, which matters only once a node reads it."""

    code: int
    array: Array | None


class TensorReader:
    """Decodes one model's tensors. It checks each size against the data before it allocates anything."""

    def __init__(self, model_path: Path | None, *, in_place: bool = False) -> None:
        self._in_place = in_place
        self._copied_bytes = Counter[str]()
        self._private: set[str] = set()
        self._model_path = model_path
        self._mapped: dict[str, memoryview] = {}
        self._densified_bytes = 0

    def dense(self, tensor: TensorProto, raw: Array | None = None) -> Stored:
        """Decode a tensor, whose `raw_data` may have been lifted out."""
        if (dtype := ELEMENT_TYPES.get(tensor.data_type)) is None:
            return Stored(tensor.data_type, None)
        shape = _shape(tensor.name, tensor)
        length = -(-math.prod(shape) * dtype.bits // 8)
        if tensor.data_location == _EXTERNAL:
            raw = self._external(tensor, length)
        elif raw is None and tensor.HasField("raw_data"):
            raw = np.frombuffer(tensor.raw_data, np.uint8)
        elif raw is None and dtype.bits == 4:
            raw = np.array(tensor.int32_data, np.int64).astype(np.uint8)
        if raw is None:
            try:
                return Stored(tensor.data_type, _listed_values(tensor, dtype).reshape(shape))
            except ValueError:
                raise _mismatch(tensor) from None
        if raw.size != length:
            raise _mismatch(tensor)
        values = _unpack_nibbles(raw, dtype)[: math.prod(shape)] if dtype.bits == 4 else raw.view(dtype.numpy)
        return Stored(tensor.data_type, (values if values.flags.aligned else values.copy()).reshape(shape))

    def sparse(self, tensor: SparseTensorProto) -> Stored:
        """Decode a sparse tensor into a dense one."""
        name, values, indices = tensor.values.name, self.dense(tensor.values), self.dense(tensor.indices).array
        if values.array is None:
            return values
        shape = _shape(name, tensor)
        self._densified_bytes += math.prod(shape) * values.array.itemsize
        if self._densified_bytes > MAX_COMPUTED_BYTES:
            raise InvalidModelError(f"sparse tensor '{name}' is past the limit of {MAX_COMPUTED_BYTES >> 30} GiB.")
        dense = np.zeros(shape, values.array.dtype)
        try:
            positions = np.asarray(indices)
            flat = np.ravel_multi_index(tuple(positions.T), shape) if positions.ndim == 2 else positions
            dense.reshape(-1)[flat] = values.array
        except (IndexError, TypeError, ValueError):
            raise InvalidModelError(f"the indices of sparse tensor '{name}' do not fit it.") from None
        return Stored(values.code, dense)

    def _external(self, tensor: TensorProto, length: int) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = str(entries.get("location", ""))
        if location not in self._mapped:
            self._mapped[location] = self.map_file(f"tensor '{tensor.name}'", location)
        data = self._mapped[location]
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or length)
        except ValueError:
            offset = -1
        if offset < 0 or length < 0 or offset + length > len(data):
            raise InvalidModelError(
                f"tensor '{tensor.name}' lies outside the {len(data):,} bytes of '{location}'.",
                "the file may be cut short, or belong to another export: copy or download it again.",
            )
        if not self._in_place and location not in self._private:
            self._copied_bytes[location] += length
            if self._copied_bytes[location] <= len(data):
                return _copied(data, offset, length)
            # Tensors share bytes, so copies of their own could outgrow the file without limit.
            data = self._mapped[location] = _copied(data, 0, len(data)).data
            self._private.add(location)
        return np.frombuffer(data[offset : offset + length], np.uint8)

    def map_file(self, owner: str, location: str) -> memoryview:
        """A file in the model's folder. `owner` is what names it, for messages."""
        subject = f"{owner} is stored in '{location}'"
        if not self._model_path:
            raise InvalidModelError(f"{subject}, and a model in memory has no folder.", "pass the model's path.")
        folder, relative = (
            self._model_path.parent,
            Path(os.path.normpath(location.replace("\\", "/").replace("\0", ""))),
        )
        target = Path(os.path.realpath(folder / relative))
        # In a download cache the model is a link too, and its data lies beside the link's target.
        inside = target.is_relative_to(os.path.realpath(folder))
        beside = target.parent == Path(os.path.realpath(self._model_path)).parent
        if relative.is_absolute() or ".." in relative.parts or not (inside or beside):
            raise InvalidModelError(f"{subject}, outside the model's folder.", "save the data beside the model.")
        if not os.path.isfile(target):  # noqa: PTH113 - `Path.is_file` raises on a name that is too long.
            raise InvalidModelError(f"{subject}, and there is no such file.", f"put it in '{folder.absolute()}'.")
        overwrites.will_read(target)  # A clash with an output is no fault of the model's.
        try:
            data = files.map_file(target)
        except QnnError as error:
            raise InvalidModelError(f"{subject}, which cannot be read: {error.cause}", error.remedy) from None
        if data[: len(LFS_POINTER)] == LFS_POINTER:
            raise InvalidModelError(f"{subject}, which is only a Git LFS pointer.", LFS_REMEDY)
        return data


def _listed_values(tensor: TensorProto, dtype: DType) -> Array:
    if field := _LISTED_IN.get(dtype):
        return np.array(getattr(tensor, field), np.int64 if dtype.is_integer else np.float32).astype(dtype.numpy)
    from onnx.numpy_helper import to_array

    return to_array(as_onnx(tensor))


def _mismatch(tensor: TensorProto) -> InvalidModelError:
    return InvalidModelError(f"the data of tensor '{tensor.name}' does not fit its shape, {list(tensor.dims)}.")


def _copied(mapped: memoryview, offset: int, length: int) -> Array:
    """A copy of part of a mapped file, whose pages are let go so that the weights are not resident twice."""
    (copy,) = copies_of([mapped[offset : offset + length]])
    if length and isinstance(mapped.obj, mmap.mmap):
        start = offset - offset % mmap.PAGESIZE
        mapped.obj.madvise(mmap.MADV_DONTNEED, start, offset + length - start)
    return copy


def read_tensor_file(path: Path) -> Array:
    """The array of a file that holds one `TensorProto`, as ONNX's test data does."""
    from google.protobuf.message import DecodeError
    from onnx import TensorProto

    try:
        tensor = TensorProto.FromString(bytes(files.map_file(path)))
        element_type(tensor.data_type)
        return np.asarray(TensorReader(path).dense(tensor).array)
    except (DecodeError, InvalidModelError, UnsupportedError) as fault:
        cause = "it is damaged, or in another format." if isinstance(fault, DecodeError) else str(fault)
        remedy = "write it with `onnx.save_tensor`."
        raise QnnError(
            ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, f"'{path}' is not an ONNX tensor.", cause, remedy
        ) from None


def _shape(name: str, tensor: TensorProto | SparseTensorProto) -> tuple[int, ...]:
    shape = tuple(tensor.dims)
    if len(shape) > MAX_RANK:
        raise InvalidModelError(f"tensor '{name}' has rank {len(shape)}, and the limit is {MAX_RANK}.")
    if any(size < 0 for size in shape) or math.prod(filter(None, shape)) >= 1 << 56:
        raise InvalidModelError(f"tensor '{name}' cannot have the shape {list(shape)}.")
    return shape


def _unpack_nibbles(packed: Array, dtype: DType) -> Array:
    """Low half first. Shifting a signed byte back down extends its sign."""
    pairs = np.empty((packed.size, 2), dtype.numpy)
    pairs[:, 0] = (packed << 4).view(dtype.numpy) >> 4
    pairs[:, 1] = packed.view(dtype.numpy) >> 4
    return pairs.reshape(-1)
