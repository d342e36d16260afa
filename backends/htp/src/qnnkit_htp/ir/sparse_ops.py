"""What standard ops cannot say of a sparse tensor's entries. With bare names, precision treats them as standard."""

from qnnkit import DType, Input, OpDef, OptionalInput, Size, TensorType, op


@op("CoalesceEntries")
class CoalesceEntries(OpDef):
    """Checks entries against a shape and a capacity, and moves a repeated index's values to its first entry."""

    indices = Input()
    values = Input()
    shape: tuple[Size, ...]
    capacity: int | None = None

    def infer(self) -> list[TensorType]:
        return [self.indices.type.with_dtype(DType.INT64), self.values.type]


@op("IsFirstEntry")
class IsFirstEntry(OpDef):
    """Whether each entry is the first with its index."""

    indices = Input()
    shape: tuple[Size, ...]

    def infer(self) -> TensorType:
        return TensorType(self.indices.shape[:1], DType.BOOL)


@op("ConvolveEntries")
class ConvolveEntries(OpDef):
    """A convolution of entries that hold one pixel each. It gives `count` entries, within `sites`."""

    indices = Input()
    values = Input()
    filter = Input()
    bias = OptionalInput()
    windows: tuple[tuple[Size, ...], ...]
    groups: int
    sites: tuple[Size, ...]
    count: Size
    keeps_sites: bool

    def infer(self) -> list[TensorType]:
        widths = ((self.indices, len(self.sites)), (self.values, self.filter.shape[-1]))
        return [x.type.with_shape((self.count, width)) for x, width in widths]
