"""The node that calls a package's kernel inside the vendor's library, in the packed form of c/adapter.inc."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np

from qnnkit import Array, Builder, DType, Inputs, Kernel, NodeInfo, OpDef, Quantization, Tensor, TensorType, op, sizes
from qnnkit.extend import MAX_RANK, kernel_encodings, kernel_parameters
from qnnkit_qualcomm.packages.names import FLIP_SIGN, MOST_INPUTS, MOST_OUTPUTS, packed_name, vendor_name

_FLAT_RANK = 4
_UNSIGNED = {DType.SFIXED8: DType.UFIXED8, DType.SFIXED16: DType.UFIXED16}


@dataclass(frozen=True, eq=False)
class Shown:
    """What `describe` shows for a call, in a form that can be a parameter."""

    info: NodeInfo


class KernelCall(OpDef):
    """Only `words` reaches the library, as its one parameter."""

    tensors = Inputs()
    words: tuple[int, ...]
    results: tuple[TensorType, ...]
    shown: Shown

    reads_encodings = True
    NOT_SENT: ClassVar = ("results", "shown")

    def infer_outputs(self) -> list[TensorType]:
        return list(self.results)


@cache
def _call_op(package: str, name: str) -> type[KernelCall]:
    return op(f"{vendor_name(package)}::{name}")(type(name, (KernelCall,), {}))


def why_not_callable(node: OpDef) -> str | None:
    """What the library cannot do for a node's kernel, or would crash on; if anything."""
    tensors = [*node.operands, *node.outputs]
    if node.stateful:
        return "the op keeps state, and the library merges nodes and computes them ahead of the runs"
    if node.own_extent is not None:
        return "an output's size depends on the data, and the library fixes all sizes"
    if len(node.inputs) > MOST_INPUTS or len(node.outputs) > MOST_OUTPUTS:
        return f"a kernel there has at most {MOST_INPUTS} inputs and {MOST_OUTPUTS} outputs"
    if node.tiling and len(node.outputs) > 1:
        return "the library tiles only ops with one output"
    for tensor in tensors:
        if tensor.dtype.bits == 64 and tensor.data is None:
            return f"'{tensor.name}' is {tensor.dtype}, and the library has only constants of 64 bits: use 32"
        if tensor.dtype in (DType.INT8, DType.INT16) and tensor.data is None:
            return f"'{tensor.name}' is {tensor.dtype}, which the library lacks: use int32, or fixed point"
        if tensor.type.sparsity or not isinstance(tensor.size, int) or not tensor.size:
            return f"'{tensor.name}' is {tensor.type}, and the library has no sparse, dynamic or empty tensors"
        if tensor.quantization and tensor.quantization.axis is not None and tensor.data is None:
            return f"'{tensor.name}' has a scale for each channel, which the library allows only for constants"
    if node.tiling and any(_is_opaque(tensor) for name in node.tiling.inputs for tensor in _slot(node, name)):
        return "the library cannot tile a constant of 64 bits"
    return None


def call_kernel(g: Builder, node: OpDef, package: str, kernel: Kernel) -> list[Tensor]:
    """Build what computes a node by a kernel."""
    ints, floats = kernel_parameters(node)
    types = [tensor.type if tensor else None for tensor in (*node.inputs, *node.outputs)]
    words = _packed([int(value) for value in ints], floats, kernel_encodings(node), types)
    info = NodeInfo.of(node, f"{package}::{kernel.name}")
    inputs = [_as_sent(g, tensor, package, info) for tensor in node.inputs]
    sent = tuple(_unsigned(_flat(tensor.type)) for tensor in node.outputs)
    made = g.op(_call_op(package, packed_name(kernel)), *inputs, words=words, results=sent, shown=Shown(info))
    results = []
    for new, old in zip(made if isinstance(made, tuple) else [made], node.outputs, strict=True):
        unsigned = _flip_sign(g, new, package, info) if old.dtype in _UNSIGNED else new
        results.append(_converted(g, _reshaped(g, unsigned, old.shape), old.type))
    return results


def _slot(node: OpDef, name: str) -> list[Tensor]:
    given = getattr(node, name)
    return given if isinstance(given, list) else [given] * (given is not None)


def _packed(
    ints: Sequence[int], floats: Sequence[float], encodings: Sequence[float], types: Sequence[TensorType | None]
) -> tuple[int, ...]:
    operands = np.zeros((len(types), 2 + MAX_RANK), np.int32)
    for row, tensor_type in zip(operands, types, strict=True):
        if tensor_type:
            row[: 2 + tensor_type.rank] = DType.of(tensor_type.dtype.numpy).value, tensor_type.rank, *tensor_type.shape
    with np.errstate(over="ignore"):
        reals = np.array([*floats, *encodings], np.float32)
    parts: list[Array] = [
        np.array([len(ints), len(floats), len(encodings), 0], np.int32),
        np.array(ints, np.int64),
        reals,
        operands,
    ]
    return tuple(np.frombuffer(b"".join(part.tobytes() for part in parts), np.int32).tolist())


def _flat(tensor_type: TensorType) -> TensorType:
    """At a rank from 1 to 4."""
    shape = tensor_type.shape
    if len(shape) > _FLAT_RANK:
        shape = (sizes.product(shape[: 1 - _FLAT_RANK]), *shape[1 - _FLAT_RANK :])
    return tensor_type.with_shape(shape or (1,))


def _unsigned(tensor_type: TensorType) -> TensorType:
    """A type for the same real numbers, since a package gets only unsigned ones. Its integers' top bits are flipped."""
    if tensor_type.dtype not in _UNSIGNED or not (encoding := tensor_type.quantization):
        return tensor_type
    shifted = Quantization(encoding.scale[0], encoding.offset[0] + tensor_type.dtype.limits[0])
    return tensor_type.with_dtype(_UNSIGNED[tensor_type.dtype], shifted)


def _converted(g: Builder, x: Tensor, like: TensorType) -> Any:
    return x if x.dtype is like.dtype else g.Convert(x, dtype=like.dtype, quantization=like.quantization)


def _reshaped(g: Builder, x: Tensor, shape: sizes.Shape) -> Any:
    return x if x.shape == shape else g.Reshape(x, shape=shape)


def _is_opaque(x: Tensor) -> bool:
    return x.data is not None and x.dtype.bits == 64


def _as_sent(g: Builder, x: Tensor | None, package: str, info: NodeInfo) -> Any:
    """An input whose bytes reach the kernel as they would on `htp`."""
    if x is None:
        return g.constant(np.zeros(1, np.int32))
    if x.data is None:
        flat = _reshaped(g, _converted(g, x, _unsigned(x.type)), _flat(x.type).shape)
        return _flip_sign(g, flat, package, info) if x.dtype in _UNSIGNED else flat
    # The library would convert some types and refuse others, so a constant goes as integers of its width.
    stored = np.ascontiguousarray(x.data).reshape([int(size) for size in _flat(x.type).shape])
    if stored.itemsize > 2:
        return g.constant(stored.view(np.int32))
    dtype = DType.UFIXED8 if stored.itemsize == 1 else DType.UFIXED16
    return g.constant(stored.view(dtype.numpy), dtype, quantization=Quantization(1, 0))


def _flip_sign(g: Builder, x: Tensor, package: str, info: NodeInfo) -> Any:
    flip = NodeInfo(f"{info.name}/sign", f"{package}::FlipSign", f"{package}::flip_sign", info.source)
    words = _packed((), (), (), [x.type, x.type])
    return g.op(_call_op(package, FLIP_SIGN), x, words=words, results=(x.type,), shown=Shown(flip))
