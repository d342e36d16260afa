"""A C client declares each output's type, where qnnkit infers it. These reconcile the two."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qnnkit import ops, sizes
from qnnkit.abi import structs
from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import REALS
from qnnkit.ir.opdef import OpDef
from qnnkit.ir.program import Tensor
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops.pools import Pool
from qnnkit.ops.slices import slice_along
from qnnkit.sizes import Expr, Size


def implied_params(
    definition: type[OpDef], inputs: Sequence[Tensor | None], wanted: Sequence[TensorType]
) -> dict[str, Any]:
    """The parameters that QNN reads from the output tensors."""
    first, takes = wanted[0], definition.declared_params
    params: dict[str, Any] = {}
    if "dtype" in takes:
        params["dtype"] = wanted[-1].dtype
        if "quantization" in takes:
            params["quantization"] = first.quantization
    elif first.quantization or (first.dtype.is_float and any(each and each.quantization for each in inputs)):
        params |= {"dtype": first.dtype, "quantization": first.quantization}
    if "capacity" in takes and first.sparsity:
        params["capacity"] = first.sparsity.count
    if definition is ops.NonZero:
        params["shape"] = None if any(first.dynamic) else first.shape
    elif "shape" in takes:
        params["shape"] = _implied_shape(definition, inputs[0] if inputs else None, first)
    return params


def _implied_shape(definition: type[OpDef], x: Tensor | None, wanted: TensorType) -> tuple[Size, ...]:
    """A declared dynamic axis has only a maximum. It follows the input's next dynamic axis of the same maximum."""
    is_reshape = definition is ops.Reshape
    if is_reshape and wanted.dynamic.count(True) == 1:
        return tuple(-1 if isinstance(size, Expr) else size for size in wanted.shape)
    unused = [size for size in (x.shape if x else ()) if isinstance(size, Expr)]
    shape: list[Size] = []
    for is_dynamic, limit in zip(wanted.dynamic, structs.largest_shape(wanted), strict=True):
        matches = [size for size in unused if sizes.bounds(size)[1] == limit]
        if is_dynamic and matches:
            unused.remove(matches[0])
            shape.append(matches[0])
        else:
            shape.append(-1 if is_dynamic and is_reshape else limit)
    return tuple(shape)


def conform(g: Builder, result: Tensor, wanted: TensorType) -> Tensor | None:
    """A result in its declared type; `None` if the two differ in more than QNN leaves to the client.

    A dynamic size of the result may still exceed the declared maximum in some runs.
    """
    if result.rank == wanted.rank and not any(wanted.dynamic) and result.shape != wanted.shape:
        result = _resized(g, result, structs.largest_shape(wanted))
    if (result.dtype, result.quantization) != (wanted.dtype, wanted.quantization):
        if result.dtype.is_integer and wanted.dtype.is_integer:
            result = g.Cast(result, dtype=wanted.dtype)
        elif {result.dtype, wanted.dtype} <= REALS and (result.quantization or wanted.quantization):
            result = g.Convert(result, dtype=wanted.dtype, quantization=wanted.quantization)
        else:
            return None
    if result.rank == 0 and wanted.shape == (1,):  # Most backends have no scalars, so clients say [1].
        result = g.Reshape(result, shape=(1,))
    if result.rank != wanted.rank or bool(result.type.sparsity) != bool(wanted.sparsity):
        return None
    for size, is_dynamic, limit in zip(result.shape, wanted.dynamic, structs.largest_shape(wanted), strict=True):
        if size != limit and (not is_dynamic or sizes.bounds(size)[0] > limit):
            return None
    return result


def _resized(g: Builder, result: Tensor, shape: tuple[int, ...]) -> Any:
    """The ops whose declared output may have another size than the inferred one. Any other result stays as it is."""
    match node := result.producer:
        case ops.NonZero():
            return _with_rows(g, result, shape[0], filler=-1)  # As on the HTP.
        case ops.NonMaxSuppression() if result is node.out:
            if shape[0] == sizes.product((*node.scores.shape[:2], node.max_boxes_selected)):  # More than the boxes.
                return _with_rows(g, result, shape[0], filler=0)
        case Pool():
            return _without_windows_on_padding(g, node, shape)
        case ops.TransposeConv2d() if not any(node.output_padding) and not any(result.type.dynamic):
            extra = [wanted - int(size) for wanted, size in zip(shape[1:3], result.shape[1:3], strict=True)]
            if all(0 <= amount < stride for amount, stride in zip(extra, node.stride, strict=True)):
                encoding = {"dtype": result.dtype, "quantization": result.quantization}
                return g.TransposeConv2d(*node.inputs, **(node.params | encoding | {"output_padding": extra}))
    return result


def _with_rows(g: Builder, rows: Tensor, count: int, filler: int) -> Any:
    padding = g.constant(np.full((count, int(rows.shape[1])), filler).astype(rows.dtype.numpy))
    return slice_along(g, g.Concat(rows, padding, axis=0), 0, 0, count)


def _without_windows_on_padding(g: Builder, node: Pool, shape: tuple[int, ...]) -> Tensor:
    """Rounding up can add a last window that starts beyond the input. ONNX and PyTorch leave that one out."""
    y = node.out
    for axis, window in enumerate(node.windows, start=1):
        length, kept = node.x.shape[axis], shape[axis]
        if isinstance(length, int) and y.shape[axis] == kept + 1 and kept * window.stride >= window.before + length:
            y = slice_along(g, y, axis, 0, kept)
    return y
