"""The array operations in which converters are written. Each follows numpy, and emits a form that the HTP takes."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from qnnkit import DType, ErrorCode, OpDef, Size, Tensor
from qnnkit.extend import Operand
from qnnkit.passes import inverse, permuted
from qnnkit.sizes import Expr, Shape, UnknownSizeError
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.folding import UNIT_ENCODING, SizeTensor
from qnnkit_onnx.importer.layout import LayoutPropagator

Span = tuple[Size, Size, int]
"""The first index, the number of elements and the step."""

# The ops that their second operand can make fail: as an index, or as an integer divisor or exponent.
_INDEXING_OPS = frozenset({"Gather", "GatherElements", "GatherNd", "ScatterElements", "ScatterNd"})
_DIVIDING_OPS = frozenset(
    {"ElementWiseDivide", "ElementWiseFloorDiv", "ElementWiseFmod", "ElementWiseMod", "ElementWisePower"}
)


def axis_of(axis: Size, rank: int) -> int:
    """An axis, which may count from the end."""
    require(-rank <= int(axis) < rank, f"a tensor of rank {rank} has no axis {axis}.")
    return int(axis) % rank


def axes_of(axes: Iterable[Size], rank: int) -> list[int]:
    """Distinct axes, which may count from the end."""
    found = [axis_of(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), f"it names an axis twice in {found}.")
    return found


class Emitter(LayoutPropagator):
    """What converters build with. `g.Conv2d(...)` adds any QNN op as it is."""

    _predicate: Tensor | None = None

    def op(self, op_type: str | type[OpDef], /, *inputs: Operand, name: str | None = None, **params: Any) -> Any:
        if self._predicate and len(inputs) > 1 and isinstance(operand := inputs[1], Tensor):
            harmless = self._harmless_value(op_type, inputs[0], operand)
            if harmless is not None:
                inputs = (inputs[0], self.where(self._predicate, operand, harmless), *inputs[2:])
        return super().op(op_type, *inputs, name=name, **params)

    @contextlib.contextmanager
    def predicated(self, taken: Tensor) -> Iterator[None]:
        """Build nodes whose results matter only if `taken` holds. If it does not, no value makes them fail."""
        outer = self._predicate
        self._predicate = self.elementwise("ElementWiseAnd", outer, taken) if outer else taken
        try:
            yield
        finally:
            self._predicate = outer

    @staticmethod
    def _harmless_value(op_type: str | type[OpDef], first: Operand, second: Tensor) -> int | None:
        """What can stand in for an op's second operand, if that could make it fail."""
        if op_type in _INDEXING_OPS and isinstance(first, Tensor):
            return 0 if second.data is None or any(first.type.dynamic) else None
        if op_type in _DIVIDING_OPS and second.dtype.is_integer and not isinstance(second, SizeTensor):
            return 1 if second.data is None or not second.data.all() else None
        return None

    @cached_property
    def _coordinates(self) -> dict[Tensor, Tensor]:
        return {}

    def elementwise(self, op_type: Any, *inputs: Operand, **params: Any) -> Tensor:
        """An elementwise op, in whichever layout its operands are stored."""
        operands, perm = self.common_layout(self.agreeing([each for each in self._operands(inputs) if each]))
        return self.transpose(self.op(op_type, *operands, **params), perm)

    def add(self, a: Operand, b: Operand) -> Tensor:
        """a + b."""
        return self.elementwise("ElementWiseAdd", a, b)

    def sub(self, a: Operand, b: Operand) -> Tensor:
        """a - b."""
        return self.elementwise("ElementWiseSubtract", a, b)

    def mul(self, a: Operand, b: Operand) -> Tensor:
        """a * b."""
        return self.elementwise("ElementWiseMultiply", a, b)

    def div(self, a: Operand, b: Operand) -> Tensor:
        """a / b."""
        return self.elementwise("ElementWiseDivide", a, b)

    def scale(self, x: Tensor, factor: float) -> Tensor:
        """x * factor, with no node where that is 1."""
        return x if factor == 1 else self.mul(x, factor)

    def where(self, condition: Tensor, a: Operand, b: Operand) -> Tensor:
        """a where the condition holds, and b elsewhere."""
        return self.elementwise("ElementWiseSelect", condition, a, b)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        """x in another element type."""
        if x.dtype is dtype:
            return x
        return self.elementwise("Cast", x, dtype=dtype, quantization=UNIT_ENCODING if dtype.is_quantized else None)

    def full(self, shape: Shape, value: float, dtype: DType) -> Tensor:
        """A tensor with one value throughout."""
        return self.expand(self.literal(np.array(value, dtype.numpy), dtype), shape)

    def arange(self, count: Size, dtype: DType = DType.INT32) -> Tensor:
        """0, 1, ..., count - 1."""
        if isinstance(count, int):
            self.reserve(count * dtype.numpy.itemsize)
            return self.literal(np.arange(count, dtype=dtype.numpy), dtype)
        return self.cast(self.CumulativeSum(self.full((count,), 1, DType.INT32), axis=0, exclusive=True), dtype)

    def coordinates(self, x: Tensor) -> Tensor:
        """A row for each element that is not zero. Their number is fixed if x is constant."""
        if x.data is not None:
            self.reserve(8 * x.rank * int(np.count_nonzero(x.data)))
            return self.literal(np.argwhere(x.data).astype(np.int32), DType.INT32)
        if x not in self._coordinates:  # What one mask selects from several tensors then has one size.
            self._coordinates[x] = self.NonZero(x)
        return self._coordinates[x]

    def places(self, chosen: Tensor) -> Tensor:
        """The indices at which a vector is true."""
        found = self.coordinates(chosen)
        return self.reshape(found, (found.size,))

    def along(self, x: Tensor, axis: int, rank: int) -> Tensor:
        """A vector, shaped to broadcast along one axis."""
        return self.reshape(x, (x.size, *[1] * (rank - axis - 1)))

    def expand(self, x: Tensor, shape: Shape) -> Tensor:
        """x broadcast to a shape, whose sizes of 1 leave x's alone."""
        rank = max(x.rank, len(shape))
        own, wanted = _padded(x.shape, rank), _padded(shape, rank)
        x = self.reshape(
            x, [1 if size == 1 else self.same(size, other) for size, other in zip(own, wanted, strict=True)]
        )
        return self.tile(x, [other if size == 1 else 1 for size, other in zip(own, wanted, strict=True)])

    def tile(self, x: Tensor, multiples: Sequence[Size]) -> Tensor:
        """x repeated along each axis."""
        require(len(multiples) == x.rank, f"{x.type} cannot be repeated {list(multiples)} times.")
        if all(each == 1 for each in multiples):
            return x
        base, perm = self.stored(x)
        return self.transpose(self.Tile(base, multiples=permuted(multiples, inverse(perm))), perm)

    def slice(self, x: Tensor, spans: Mapping[int, Span]) -> Tensor:
        """Part of x along some axes. The spans lie inside it."""
        every = [spans.get(axis, (0, size, 1)) for axis, size in enumerate(x.shape)]
        if every == [(0, size, 1) for size in x.shape]:
            return x
        shape = tuple(count for _, count, _ in every)
        if 0 in shape:
            return self.full(shape, 0, x.dtype)
        base, perm = self.stored(x)
        ranges = [(first, first + (count - 1) * step + (1 if step > 0 else -1), step) for first, count, step in every]
        sliced = self.StridedSlice(base, ranges=permuted(ranges, inverse(perm)))
        return self.transpose(self.reshape(sliced, permuted(shape, inverse(perm))), perm)  # Its sizes, more plainly.

    def narrow(self, x: Tensor, axis: int, first: Size, count: Size = 1) -> Tensor:
        """Consecutive elements along one axis."""
        return self.slice(x, {axis: (first, count, 1)})

    def pick(self, x: Tensor, axis: int, index: Size) -> Tensor:
        """One index of an axis, without that axis."""
        return self.reshape(self.narrow(x, axis, index), x.shape[:axis] + x.shape[axis + 1 :])

    def split(self, x: Tensor, axis: int, counts: Sequence[Size]) -> tuple[Tensor, ...]:
        """Consecutive parts of an axis."""
        self.same(sum(counts), x.shape[axis], broadcasts=False)
        starts = [0, *np.cumsum(np.array(counts[:-1], object)).tolist()]
        if len(counts) > 1 and all(isinstance(each, int) and each > 0 for each in (*counts, x.shape[axis])):
            base, perm = self.stored(x)
            return tuple(
                self.transpose(each, perm) for each in self.Split(base, axis=perm[axis], split_index=starts[1:])
            )
        for count in counts:
            self.assume_at_least(count, 0, "the size of a part")
        return tuple(self.narrow(x, axis, first, count) for first, count in zip(starts, counts, strict=True))

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        """Tensors joined along an axis."""
        parts = [each for each in parts if each.shape[axis : axis + 1] != (0,) and each.shape != (0,)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        require(len({each.rank for each in parts}) == 1, "its inputs differ in rank.")
        arranged, perm = self.common_layout(parts)
        return self.transpose(self.Concat(*arranged, axis=perm[axis]), perm)

    def stack(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        """Tensors joined along a new axis."""
        return self.concat([self.reshape(each, (*each.shape[:axis], 1, *each.shape[axis:])) for each in parts], axis)

    def pad(
        self, x: Tensor, amounts: Sequence[tuple[Size, Size]], value: float = 0, scheme: str = "CONSTANT"
    ) -> Tensor:
        """x with elements added before and after, on each axis."""
        if all(tuple(pair) == (0, 0) for pair in amounts):
            return x
        base, perm = self.stored(x)
        padded = self.Pad(base, scheme=scheme, pad_amount=permuted(amounts, inverse(perm)), pad_constant_value=value)
        return self.transpose(padded, perm)

    def take(self, x: Tensor, indices: Tensor | Sequence[int], axis: int) -> Tensor:
        """The entries of an axis at indices that are not negative."""
        if not isinstance(indices, Tensor):
            indices = self.literal(np.array(indices, np.int32), DType.INT32)
        if indices.rank == 0:
            return self.reshape(self.take(x, self.reshape(indices, (1,)), axis), x.shape[:axis] + x.shape[axis + 1 :])
        base, perm = self.stored(x)
        if indices.rank == 1:
            return self.transpose(self.Gather(base, indices, axis=perm[axis]), perm)
        return self.Gather(x, indices, axis=axis)  # type: ignore[no-any-return]

    def reduce(self, op_type: Any, x: Tensor, axes: Sequence[int], *, keep: bool = True) -> Tensor:
        """One of QNN's reductions."""
        if not axes:
            return x
        base, perm = self.stored(x)
        kept = self.transpose(self.op(op_type, base, axes=sorted(permuted(perm, axes)), keep_dims=True), perm)
        return kept if keep else self.reshape(kept, [size for axis, size in enumerate(x.shape) if axis not in axes])

    def same(self, a: Size, b: Size, *, broadcasts: bool = True) -> Size:
        """Rely on two sizes being equal, unless one is a 1 that broadcasts, and return the plainer."""
        if a == b or (broadcasts and 1 in (a, b)):
            return b if a == 1 else a
        if broadcasts and isinstance(a, Expr) and isinstance(a - b, int) and not self.depends_on_data(a):
            summary = f"the sizes {a} and {b} match only if one of them is 1."
            raise UnknownSizeError(ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE, summary, remedy="fix the sizes.")
        require(isinstance(a - b, Expr), f"the sizes {a} and {b} do not match.")
        self.assume_at_least(a, b, f"the size {a}")
        self.assume_at_least(b, a, f"the size {b}")
        return min(a, b, key=lambda size: (isinstance(size, Expr), len(str(size)), str(size)))

    def agreeing(self, operands: list[Tensor], skip: int = 0) -> list[Tensor]:
        """Take dynamic sizes that meet to be equal. A dynamic size of 1 could broadcast, but hardly ever does.

        The last `skip` axes do not meet.
        """
        shapes = {each.type.shape for each in operands if each.type.shape}
        if len(shapes) <= 1 or not any(Expr in map(type, shape) for shape in shapes):
            return operands
        joint: dict[int, Size] = {}
        for operand in operands:
            for axis, size in enumerate(operand.shape[: operand.rank - skip], -operand.rank):
                if self.depends_on_data(size):
                    return operands
                joint[axis] = self.same(joint.get(axis, 1), size)
        return [
            self.reshape(x, [1 if n == 1 else joint.get(axis, n) for axis, n in enumerate(x.shape, -x.rank)])
            for x in operands
        ]


def _padded(shape: Sequence[Size], rank: int) -> Shape:
    return (*[1] * (rank - len(shape)), *shape)
