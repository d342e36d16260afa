"""Checks that several families of ops share."""

from collections.abc import Sequence

from qnnkit import sizes
from qnnkit.ir.dtypes import DType
from qnnkit.ir.opdef import OpDef
from qnnkit.ir.program import Tensor
from qnnkit.ir.tensor_type import Quantization, TensorType, format_shape
from qnnkit.sizes import Shape, Size


def divide(node: OpDef, size: Size, divisor: Size, what: str) -> Size:
    """The quotient of two sizes that must divide."""
    cause = f"{what} ({size}) must be a multiple of {divisor}."
    node.require(divisor != 0, cause)
    quotient = size // divisor
    node.require_at_least(quotient * divisor, size, cause)
    return quotient


def same_shape(node: OpDef, a: Shape, b: Shape, what: str) -> Shape:
    """The plainer of two shapes that must be equal."""
    if a == b:
        return tuple(a)
    cause = f"{what} must match, and are {format_shape(a)} and {format_shape(b)}."
    node.require(len(a) == len(b), cause)
    return tuple(node.require_equal(m, n, cause) for m, n in zip(a, b, strict=True))


def stretches(node: OpDef, shape: Shape, target: Shape, name: str) -> None:
    """Demand that a shape broadcasts to another without enlarging it."""
    cause = f"'{name}' has the shape {format_shape(shape)}, which does not broadcast to {format_shape(target)}."
    node.require(len(shape) <= len(target), cause)
    for size, wanted in zip(reversed(shape), reversed(target), strict=False):
        node.require_equal(sizes.broadcast(size, wanted), wanted, cause)


def same_dtype(node: OpDef, tensors: Sequence[Tensor]) -> None:
    """Demand at least one tensor, and one element type among those that are not quantized."""
    node.require(tensors, "it needs at least one input.")
    if len({tensor.dtype for tensor in tensors if not tensor.quantization}) > 1:
        node.refuse("its inputs have different element types.", "insert a Cast.")


def distinct(node: OpDef, axes: Sequence[int]) -> None:
    """Demand that no axis is named twice."""
    node.require(len(set(axes)) == len(axes), f"the axes {list(axes)} name one axis twice.")


def one_per_axis(node: OpDef, name: str, rank: int) -> None:
    """Demand that a parameter has an entry for each axis."""
    count = len(node.params[name])
    node.require(count == rank, f"parameter '{name}' has {count} entries, and needs {rank}: one for each axis.")


def not_negative(node: OpDef, amounts: Sequence[Size], name: str) -> None:
    """Demand that sizes given as a parameter, which may be dynamic, are zero or more."""
    for amount in amounts:
        node.require_at_least(amount, 0, f"parameter '{name}' cannot be negative.")


def indices(node: OpDef, shape: Shape, dtype: DType, count: Size) -> TensorType:
    """The type of an output whose values are below `count`."""
    node.require(dtype.is_integer, f"its indices must have an integer type, not {dtype}.")
    node.require(not isinstance(count, int) or count <= dtype.limits[1] + 1, f"{dtype} cannot count to {count}.")
    return TensorType(shape, dtype)


def replaced(shape: Shape, axis: int, *new: Size) -> Shape:
    """A shape with one axis replaced by any number of others."""
    return (*shape[:axis], *new, *shape[axis + 1 :])


def holds(node: OpDef, dtype: DType, name: str) -> None:
    """Demand that an integer or boolean tensor can hold a parameter's value."""
    if dtype.is_integer or dtype is DType.BOOL:
        value = node.params[name]
        low, high = dtype.limits if dtype.is_integer else (0, 1)
        node.require(low <= value <= high and value == int(value), f"{dtype} cannot hold {name}={value}.")


def one_scale(node: OpDef, encoding: Quantization | None) -> None:
    """Demand that an output is not quantized along an axis."""
    node.require(not encoding or encoding.axis is None, "its output takes a single scale.")
