"""Tensor types as QNN's structs, and back.

Version 2 of a tensor starts as version 1 does, so the common fields go through `v1`.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from qnnkit import sizes
from qnnkit.abi.declarations import NULL, C, CData, c_string, ffi, text
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.dtypes import Array, DType
from qnnkit.ir.tensor_type import BlockQuantization, Quantization, Sparsity, TensorType

__all__ = ["Keep"]
Keep: TypeAlias = list[object]
"""What structs point to. It must outlive them."""

# QNN keeps 4-bit elements one to a byte as 8-bit tensors whose encoding gives the width.
_STORAGE = {DType.SFIXED4: DType.SFIXED8, DType.UFIXED4: DType.UFIXED8}
_FOUR_BITS = {storage: narrow for narrow, storage in _STORAGE.items()}
_LARGEST = 0xFFFFFFFF


def write_tensor(struct: CData, name: str, role: int, tensor_type: TensorType, keep: Keep) -> None:
    """Describe a tensor in a struct that holds its defaults. Version 1 is used where it will do."""
    tensor = struct.v1
    tensor.name = _kept(c_string(name), keep)
    tensor.type = role
    tensor.dataType = stored_type(tensor_type.dtype)
    tensor.memType = C.QNN_TENSORMEMTYPE_RAW
    tensor.rank = tensor_type.rank
    if tensor_type.rank:
        tensor.dimensions = _kept(ffi.new("uint32_t[]", [_largest(size) for size in tensor_type.shape]), keep)
    if isinstance(tensor_type.quantization, BlockQuantization):
        _write_blocks(tensor.quantizeParams, tensor_type.quantization, tensor_type, keep)
    elif tensor_type.quantization:
        _write_quantization(tensor.quantizeParams, tensor_type.quantization, tensor_type.dtype, keep)
    if any(tensor_type.dynamic) or tensor_type.sparsity:
        upgrade(struct)
    if any(tensor_type.dynamic):
        struct.v2.isDynamicDimensions = _kept(ffi.new("uint8_t[]", tensor_type.dynamic), keep)
    if sparsity := tensor_type.sparsity:
        tensor.dataFormat = C.QNN_TENSOR_DATA_FORMAT_SPARSE
        struct.v2.sparseParams.type = C.QNN_SPARSE_LAYOUT_HYBRID_COO
        struct.v2.sparseParams.hybridCoo = (_largest(sparsity.count), sparsity.dimensions)


def stored_type(dtype: DType) -> int:
    """The `dataType` of a tensor with these elements."""
    return _STORAGE.get(dtype, dtype).value


def bounded(tensor_type: TensorType) -> TensorType:
    """The type with QNN's largest size as the maximum of each axis that has none."""
    return tensor_type.with_shape(tuple(sizes.minimum(size, _LARGEST) for size in tensor_type.shape))


def upgrade(struct: CData) -> None:
    """Make a tensor one of version 2."""
    if struct.version == C.QNN_TENSOR_VERSION_1:
        struct.version = C.QNN_TENSOR_VERSION_2
        struct.v2.sparseParams.type = C.QNN_SPARSE_LAYOUT_UNDEFINED


def point_at(struct: CData, array: Array) -> CData:
    """Make a contiguous array a tensor's data, for as long as the result is kept."""
    if array.nbytes > _LARGEST:
        raise _too_large(f"tensor '{text(struct.v1.name)}' takes {array.nbytes} bytes.")
    pointer = ffi.from_buffer(array)
    struct.v1.clientBuf = (pointer, array.nbytes)
    return pointer


def pointer_to(binary: memoryview) -> CData:
    """Through numpy, because CPython crashes on collecting a memoryview in a cycle with cffi's hold on it."""
    return ffi.from_buffer(np.frombuffer(binary if binary.c_contiguous else binary.tobytes(), np.uint8))


def read_type(struct: CData, name: str) -> TensorType:
    """What a struct declares. Each dynamic axis gets a symbol of its own, named after the tensor."""
    tensor = struct.v1
    later = struct.v2 if struct.version == C.QNN_TENSOR_VERSION_2 else None
    flags = later.isDynamicDimensions if later else None
    shape = tuple(
        sizes.symbol(f"{name}[{axis}]", size) if flags and flags[axis] else size
        for axis, size in enumerate(tensor.dimensions[0 : tensor.rank] if tensor.rank else ())
    )
    try:
        dtype = DType(tensor.dataType)
    except ValueError:
        raise _unsupported(name, f"its dataType is {tensor.dataType:#x}.") from None
    quantization = sparsity = None
    if dtype.is_quantized:
        quantization, bits = _read_quantization(tensor.quantizeParams, name)
        if bits == 4 and dtype in _FOUR_BITS:
            dtype = _FOUR_BITS[dtype]
        # A constant's narrower elements are simply small numbers; a result would have to be clamped to them.
        elif bits not in (None, dtype.bits) and tensor.type != C.QNN_TENSOR_TYPE_STATIC:
            raise _unsupported(name, f"its encoding keeps {bits} bits of {dtype}.")
    if later and later.dataFormat == C.QNN_TENSOR_DATA_FORMAT_SPARSE:
        layout = later.sparseParams.hybridCoo
        sparsity = Sparsity(layout.numSpecifiedElements, layout.numSparseDimensions)
    return TensorType(shape, dtype, quantization, sparsity)


def side_by_side(type_name: str, structs: Sequence[CData]) -> CData:
    """Copies of structs in an array, as QNN takes them: NULL for none."""
    if not structs:
        return NULL
    array = ffi.new(f"{type_name}[]", len(structs))
    ffi.buffer(array)[:] = b"".join(ffi.buffer(struct) for struct in structs)
    return array


def view(pointer: CData, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    """An array over C's memory, which the caller keeps alive."""
    size = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, ffi.buffer(pointer, size) if size else None)


def largest_shape(tensor_type: TensorType) -> tuple[int, ...]:
    """The shape at which QNN creates a tensor."""
    return tuple(map(_largest, tensor_type.shape))


def _largest(size: sizes.Size) -> int:
    high = sizes.bounds(size)[1]
    if math.isinf(high):
        raise sizes.UnknownSizeError(
            ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE,
            f"the size '{size}' has no maximum, and QNN's C interface needs one.",
            remedy="give the inputs fixed sizes.",
        )
    if high > _LARGEST:
        raise _too_large(f"an axis has size {high}.")
    return int(high)


def _kept(pointer: CData, keep: Keep) -> CData:
    keep.append(pointer)
    return pointer


def _write_quantization(params: CData, encoding: Quantization, dtype: DType, keep: Keep) -> None:
    params.encodingDefinition = C.QNN_DEFINITION_DEFINED
    pairs = list(zip(encoding.scale, encoding.offset, strict=True))
    match encoding.axis, dtype in _STORAGE:
        case None, False:
            params.quantizationEncoding = C.QNN_QUANTIZATION_ENCODING_SCALE_OFFSET
            params.scaleOffsetEncoding = pairs[0]
        case None, True:
            params.quantizationEncoding = C.QNN_QUANTIZATION_ENCODING_BW_SCALE_OFFSET
            params.bwScaleOffsetEncoding = (dtype.bits, *pairs[0])
        case axis, False:
            params.quantizationEncoding = C.QNN_QUANTIZATION_ENCODING_AXIS_SCALE_OFFSET
            params.axisScaleOffsetEncoding = (axis, len(pairs), _kept(ffi.new("Qnn_ScaleOffset_t[]", pairs), keep))
        case axis, True:
            params.quantizationEncoding = C.QNN_QUANTIZATION_ENCODING_BW_AXIS_SCALE_OFFSET
            scales, offsets = ffi.new("float[]", encoding.scale), ffi.new("int32_t[]", encoding.offset)
            params.bwAxisScaleOffsetEncoding = (dtype.bits, axis, len(pairs), _kept(scales, keep), _kept(offsets, keep))


def _write_blocks(params: CData, encoding: BlockQuantization, tensor_type: TensorType, keep: Keep) -> None:
    """QNN lists blocks by channel, which is a filter's last axis."""
    grid = encoding.grid(largest_shape(tensor_type))

    def by_channel(values: Array, dtype: type) -> Array:
        return np.ascontiguousarray(np.moveaxis(np.broadcast_to(values, grid), -1, 0), dtype).reshape(grid[-1], -1)

    params.encodingDefinition = C.QNN_DEFINITION_DEFINED
    if encoding.factors is None:
        pairs = np.stack([by_channel(values, np.float32) for values in (encoding.scale, encoding.offset)], -1)
        block = [encoding.block_size if axis == encoding.axis else 1 for axis in range(len(grid))]
        pointers = ffi.new("uint32_t[]", block), ffi.from_buffer("Qnn_FloatScaleOffset_t[]", pairs)
        params.quantizationEncoding = C.QNN_QUANTIZATION_ENCODING_BW_FLOAT_BLOCK
        params.bwFloatBlockEncoding = (tensor_type.dtype.bits, *(_kept(pointer, keep) for pointer in pointers))
        return
    factors, scales = by_channel(encoding.factors, np.uint8), by_channel(encoding.channel_scale, np.float32)[:, 0]
    channels = zip(scales.tolist(), by_channel(encoding.offset, np.int32)[:, 0].tolist(), strict=True)
    expansion = _kept(ffi.new("Qnn_BlockwiseExpansion_t *"), keep)
    expansion.axis, expansion.numBlocksPerAxis = len(grid) - 1, factors.shape[1]
    expansion.scaleOffsets = _kept(ffi.new("Qnn_ScaleOffset_t[]", list(channels)), keep)
    expansion.blockScaleBitwidth = 8 - tensor_type.dtype.bits
    expansion.blocksScale8 = _kept(ffi.from_buffer("uint8_t[]", factors), keep)
    params.quantizationEncoding, params.blockwiseExpansion = C.QNN_QUANTIZATION_ENCODING_BLOCKWISE_EXPANSION, expansion


def _read_quantization(params: CData, name: str) -> tuple[Quantization | None, int | None]:
    """The encoding, and the width in bits if it gives one."""
    kind = params.quantizationEncoding
    if params.encodingDefinition != C.QNN_DEFINITION_DEFINED or kind == C.QNN_QUANTIZATION_ENCODING_UNDEFINED:
        return None, None
    if kind == C.QNN_QUANTIZATION_ENCODING_SCALE_OFFSET:
        return Quantization(params.scaleOffsetEncoding.scale, params.scaleOffsetEncoding.offset), None
    if kind == C.QNN_QUANTIZATION_ENCODING_BW_SCALE_OFFSET:
        one = params.bwScaleOffsetEncoding
        return Quantization(one.scale, one.offset), one.bitwidth
    if kind == C.QNN_QUANTIZATION_ENCODING_AXIS_SCALE_OFFSET:
        each = params.axisScaleOffsetEncoding
        pairs = each.scaleOffset[0 : each.numScaleOffsets]
        return Quantization([pair.scale for pair in pairs], [pair.offset for pair in pairs], each.axis), None
    if kind == C.QNN_QUANTIZATION_ENCODING_BW_AXIS_SCALE_OFFSET:
        each = params.bwAxisScaleOffsetEncoding
        offsets = ffi.unpack(each.offsets, each.numElements) if each.offsets else 0
        return Quantization(ffi.unpack(each.scales, each.numElements), offsets, each.axis), each.bitwidth
    raise _unsupported(name, f"its quantization encoding is number {kind}.")


def _unsupported(name: str, cause: str) -> QnnError:
    return QnnError(
        ErrorCode.TENSOR_ERROR_UNSUPPORTED_TENSOR_PARAM,
        f"tensor '{name}' is of a kind that qnnkit lacks.",
        cause,
        "use a float, integer or fixed-point type, with one scale or one for each index of an axis.",
    )


def _too_large(cause: str) -> QnnError:
    return QnnError(
        ErrorCode.TENSOR_ERROR_UNSUPPORTED_TENSOR_PARAM,
        "a tensor is too large for QNN's C interface, whose sizes have 32 bits.",
        cause,
        "split it into smaller tensors.",
    )
