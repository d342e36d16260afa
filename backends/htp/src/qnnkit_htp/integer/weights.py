"""An op's quantized weights as matrices, and their layout in integer panels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from qnnkit import Array, BlockQuantization, Node, Tensor, ops
from qnnkit.extend import Program
from qnnkit_htp.native import lib

PANEL: int = lib.QK_INTEGER_PANEL

_DERIVED: WeakKeyDictionary[Program, dict[object, tuple[Array, Array]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Weights:
    """Matrices [matrices, K, columns], whose encoding varies by column and by block of K at most."""

    tensor: Tensor
    k_axis: int
    column_axis: int
    groups: int | None = None
    """For a filter: the axes before `k_axis` belong to K too, and each group of columns is a matrix."""

    @classmethod
    def of(cls, node: Node) -> Self | None:
        """The weights of a MatMul, a FullyConnected, a convolution or a Gather of rows, if panels can hold them."""
        tensor = node.operands[0 if isinstance(node, ops.Gather) else 1]
        last = tensor.rank - 1
        by_rows = isinstance(node, ops.FullyConnected | ops.Gather) or node.params.get("transpose_in1")
        groups = node.groups if isinstance(node, ops.Convolution) else None
        weights = cls(tensor, last, last - 1) if by_rows else cls(tensor, last - 1, last, groups)
        if not (encoding := tensor.quantization) or tensor.dtype.bits > 8 or 0 in tensor.shape:
            return None
        lowest, highest = tensor.dtype.limits
        if not lowest <= -np.max(encoding.offset) <= -np.min(encoding.offset) <= highest:
            return None
        if not isinstance(encoding, BlockQuantization):
            return weights if encoding.axis in (None, weights.column_axis) else None
        # A filter's blocks start afresh at each tap.
        aligned = weights.k == tensor.shape[weights.k_axis] or tensor.shape[weights.k_axis] % encoding.block_size == 0
        return weights if encoding.axis == weights.k_axis and encoding.block_size % 8 == 0 and aligned else None

    @property
    def k(self) -> Any:
        """The length of a column."""
        return math.prod(self.tensor.shape[: self.k_axis + 1]) if self.groups else self.tensor.shape[self.k_axis]

    @property
    def bits(self) -> int:
        """Of an element in a panel. Only constants are packed into four."""
        return 8 if self.tensor.data is None else self.tensor.dtype.bits

    @property
    def blocks(self) -> BlockQuantization | None:
        """The encoding, if it has blocks."""
        encoding = self.tensor.quantization
        return encoding if isinstance(encoding, BlockQuantization) else None

    @property
    def middle(self) -> int:
        """The stored value that a panel holds as 0, or as the nibble 8."""
        return 1 << self.bits - 1 if self.tensor.dtype.numpy.kind == "u" else 0

    def as_matrices(self, array: Array) -> Array:
        """The weights, or what there is one of for each of their blocks, as [matrices, K or blocks, columns]."""
        array = np.moveaxis(array, (self.k_axis, self.column_axis), (-2, -1))
        if self.groups:
            return array.reshape(-1, self.groups, array.shape[-1] // self.groups).transpose(1, 0, 2)
        return array.reshape(-1, *array.shape[-2:])

    def for_each_block(self, values: Array) -> Array:
        """Scales, offsets or factors of the block encoding, as [matrices, blocks, columns]."""
        assert self.blocks and self.tensor.data is not None
        return self.as_matrices(np.broadcast_to(values, self.blocks.grid(self.tensor.data.shape)))

    def centred(self) -> Array:
        """The matrices as signed numbers, which is how panels hold them."""
        assert self.tensor.data is not None
        stored = self.as_matrices(self.tensor.data)
        return (stored - stored.dtype.type(self.middle)).view(np.int8) if self.middle else stored

    def panels(self) -> Array:
        """int8 [matrices, panels, bytes], as qnnkit_plan.h lays them out."""
        return self.derived("panels", lambda: _packed(self.centred(), self.bits))

    def derived(self, name: str, compute: Callable[[], Array]) -> Array:
        """Something that takes a pass over the weights. It is computed once, also for tensors that are tied."""
        assert self.tensor.data is not None
        view = np.moveaxis(self.tensor.data, (self.k_axis, self.column_axis), (-2, -1))
        owner = self.bits if name == "panels" else self.tensor.quantization
        key = name, owner, self.groups, view.dtype, view.__array_interface__["data"][0], view.shape, view.strides
        known = _DERIVED.setdefault(self.tensor.program, {})
        if key not in known:
            known[key] = compute(), view  # The view keeps its address taken.
        return known[key][0]


def in_panels(values: Array) -> Array:
    """[matrices, rows, columns] as [matrices, panels, rows, a panel's columns], padded with zeros."""
    if missing := -values.shape[-1] % PANEL:
        values = np.pad(values, [(0, 0), (0, 0), (0, missing)])
    return np.ascontiguousarray(values.reshape(*values.shape[:2], -1, PANEL).transpose(0, 2, 1, 3))


def _packed(matrices: Array, bits: int) -> Array:
    if missing := -matrices.shape[1] % 8:
        matrices = np.pad(matrices, [(0, 0), (0, missing), (0, 0)])
    rows: list[Array] = [matrices[:, first :: 32 // bits].view(np.uint8) for first in range(32 // bits)]
    if bits == 4:
        rows = [(low & 15 | high << 4) ^ 0x88 for low, high in zip(rows[:4], rows[4:], strict=True)]
    lanes = rows[0].astype(np.uint32)
    for byte in (1, 2, 3):
        lanes |= np.left_shift(rows[byte], 8 * byte, dtype=np.uint32)
    panels = in_panels(lanes)
    return panels.view(np.int8).reshape(*panels.shape[:2], -1)
