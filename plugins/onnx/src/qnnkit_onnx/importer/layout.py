"""Pushes transpositions towards the outputs as the program is built, so that most of them meet and cancel.

QNN's spatial ops are channel-last, so each is built between two Transposes. The next op looks through the second
one, works on the stored tensor and transposes its own result. A Transpose that nothing reads is dropped at the end.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from qnnkit import Quantization, Size, Tensor, TensorType, sizes
from qnnkit.extend import Catalog, format_shape
from qnnkit.passes import inverse, keeps_order, permuted
from qnnkit.sizes import Shape
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.folding import ConstantFoldingBuilder

Permutation: TypeAlias = tuple[int, ...]

_TYPICAL_SIZE = 32  # Stands for a dynamic size when layouts are weighed against each other.


class LayoutPropagator(ConstantFoldingBuilder):
    """Transposes and reshapes, each merged with the one before it."""

    def __init__(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> None:
        super().__init__(catalog, inputs)
        self._transposed: dict[tuple[Tensor, Permutation], Tensor] = {}

    def stored(self, x: Tensor) -> tuple[Tensor, Permutation]:
        """A tensor and the permutation that turns it into `x`: axis `i` of `x` is its axis `perm[i]`."""
        if x.producer and x.producer.op_type == "Transpose":
            return x.producer.operands[0], x.producer.params["perm"]
        return x, tuple(range(x.rank))

    def layouts(self, x: Tensor) -> list[tuple[Tensor, Permutation]]:
        """The tensors that hold the values of `x`, in rising order of preference."""
        base, perm = self.stored(x)
        cast_from = base.producer.operands if base.producer and base.producer.op_type == "Cast" else []
        return [*((each, perm) for each in cast_from if each.quantization), (x, tuple(range(x.rank))), (base, perm)]

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        """Axis `i` of the result is axis `perm[i]` of `x`."""
        require(sorted(perm) == [*range(x.rank)], f"{list(perm)} does not permute the axes of {x.type}.")
        base, earlier = self.stored(x)
        perm = permuted(earlier, perm)
        if perm == tuple(range(x.rank)):
            return base
        if (base, perm) not in self._transposed:
            self._transposed[base, perm] = self._transpose(base, perm)
        return self._transposed[base, perm]

    def channels_last(self, x: Tensor) -> Tensor:
        """From ONNX's layout to QNN's."""
        return self.transpose(x, (0, *range(2, x.rank), 1))

    def channels_first(self, x: Tensor) -> Tensor:
        """From QNN's layout to ONNX's."""
        return self.transpose(x, (0, x.rank - 1, *range(1, x.rank - 1)))

    def along_last(self, x: Tensor, axis: int, build: Callable[[Tensor], Any]) -> Any:
        """Apply an op that works on the last axis to any axis."""
        order = inverse(self.stored(x)[1])
        if order[-1] != axis:
            order = (*(each for each in range(x.rank) if each != axis), axis)
        built = build(self.transpose(x, order))
        if isinstance(built, tuple):
            return tuple(self.transpose(each, inverse(order)) for each in built)
        return self.transpose(built, inverse(order))

    def reshape(self, x: Tensor, shape: Iterable[Size]) -> Tensor:
        """The same elements in another shape."""
        shape = tuple(shape)
        if shape == x.shape:
            return x
        base, perm = self.stored(x)
        if base is not x and keeps_order(base.shape, perm):
            return self.reshape(base, shape)
        if base is not x and (order := _order_after_reshape(x.shape, perm, shape)):
            return self.transpose(self.reshape(base, permuted(shape, order)), inverse(order))
        if x.producer and x.producer.op_type == "Reshape":
            return self.reshape(x.producer.operands[0], shape)
        if x.data is not None and all(isinstance(size, int) and size >= 0 for size in shape):
            require(sizes.product(shape) == x.size, f"{x.type} cannot take the shape {format_shape(shape)}.")
            return self._view(x, x.data.reshape([*map(int, shape)]), x.quantization)
        return self.Reshape(x, shape=shape)  # type: ignore[no-any-return]

    def common_layout(self, operands: Sequence[Tensor]) -> tuple[list[Tensor], Permutation]:
        """Operands that broadcast together, in the layout that moves the least data, and the way back from it."""
        rank = max([len(each.type.shape) for each in operands])
        plain = tuple(range(rank))
        choices = dict.fromkeys([plain, *(self.stored(each)[1] for each in operands if each.rank == rank)])
        perm = min(choices, key=lambda perm: sum(self._cost(x, perm) for x in operands)) if len(choices) > 1 else plain
        if perm == plain:
            return list(operands), plain
        return [each if each.size == 1 else self._in_layout(each, perm) for each in operands], perm

    def _in_layout(self, x: Tensor, perm: Permutation) -> Tensor:
        return self.transpose(self.reshape(x, (1,) * (len(perm) - x.rank) + x.shape), inverse(perm))

    def _cost(self, x: Tensor, perm: Permutation) -> int:
        """How many elements would have to move, beyond those that already do."""
        base, own = self.stored(x)
        added = len(perm) - x.rank
        needed = tuple(own[axis - added] for axis in inverse(perm) if axis >= added)
        existing = self._transposed.get((base, needed))
        if x.data is not None or keeps_order(base.shape, needed):
            return 0
        if existing and existing.consumers:
            return 1  # Its readers may yet be dropped.
        return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in x.shape)

    def _transpose(self, x: Tensor, perm: Permutation) -> Tensor:
        if x.data is not None:
            encoding = x.quantization
            encoding = encoding and encoding.transposed(perm)
            return self._view(x, x.data.transpose(perm), encoding)
        if (node := x.producer) and node.op_type == "Dequantize" and node.operands[0].data is not None:
            return self.Dequantize(self._transpose(node.operands[0], perm), dtype=x.dtype)  # type: ignore[no-any-return]
        return self.Transpose(x, perm=perm)  # type: ignore[no-any-return]

    def _view(self, x: Tensor, data: Any, encoding: Quantization | None) -> Tensor:
        view_type = replace(x.type, shape=data.shape, quantization=encoding)
        require(not view_type.fault(), f"its result cannot exist: {view_type.fault()}")
        return Tensor(self.program, self.program.unique_name(x.name), view_type, data)


def _order_after_reshape(old: Shape, perm: Permutation, new: Shape) -> Permutation | None:
    """The stored order of a transposed tensor's new axes, if the reshape joins only axes that are stored together."""
    sources = [axis for axis, size in enumerate(old) if size != 1]
    ranks = {axis: rank for rank, axis in enumerate(sorted(sources, key=perm.__getitem__))}
    places: list[int] = []
    left: Size = 1  # What the old axes taken so far hold beyond the new ones.
    place = previous = -1
    for size in new:
        if size != 1 and left == 1 and sources:
            place = ranks[sources[0]]
            previous = place - 1
        while (quotient := sizes.exact_quotient(left, size)) is None:
            if not sources or ranks[sources[0]] != previous + 1:
                return None
            left, previous = left * old[sources.pop(0)], previous + 1
        left = quotient
        places.append(place)
    return None if sources or left != 1 else tuple(sorted(range(len(new)), key=places.__getitem__))
