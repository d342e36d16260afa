"""Cutting a replacement into tiles: the vendor's AUTOSPLIT."""

from collections.abc import Callable
from dataclasses import dataclass

from qnnkit.ir.builder import Builder
from qnnkit.ir.program import Tensor
from qnnkit.ops.slices import slice_along


@dataclass(frozen=True)
class Piece:
    """The part of an output that one tile computes: `size` indices along `axis`, from `start`."""

    g: Builder
    axis: int
    start: int
    size: int

    def of(self, x: Tensor, axis: int | None = None) -> Tensor:
        """The same range of another tensor, along this axis or the one given."""
        along = range(x.rank)[self.axis if axis is None else axis]
        piece: Tensor = slice_along(self.g, x, along, self.start, self.start + self.size)
        return piece


def autosplit(g: Builder, out: Tensor, axis: int, size: int, build: Callable[[Piece], Tensor]) -> Tensor:
    """Have `build` compute each piece of `out`, of at most `size` along an axis of fixed length, and join them."""
    if size < 1:
        raise ValueError(f"a piece cannot have the size {size}")
    axis = range(out.rank)[axis]
    length = int(out.shape[axis])
    tiles = [build(Piece(g, axis, start, min(size, length - start))) for start in range(0, max(length, 1), size)]
    for tile in tiles:
        # Tiles that `g.like` made all have their original's name.
        if tile.producer and out.producer and tile.producer.name == out.producer.name:
            tile.producer.name = g.program.unique_name(f"{out.producer.name}/tile")
            tile.name = f"{tile.producer.name}:0"
    joined: Tensor = g.Concat(*tiles, axis=axis) if len(tiles) > 1 else tiles[0]
    return joined
