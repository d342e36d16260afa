"""Ops that make and take apart sparse tensors, which are lists of (index, value) entries."""

import math

from qnnkit import sizes
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.dtypes import INTEGERS, NUMBERS, DType
from qnnkit.ir.opdef import Input, OpDef, op
from qnnkit.ir.params import UInt, USize
from qnnkit.ir.tensor_type import Sparsity, TensorType
from qnnkit.ops import checks


@op("CreateSparse")
class CreateSparse(OpDef):
    """A sparse tensor of `shape`, from [entries, K] indices into its first K axes and each entry's values.

    The values of a repeated index add up: its first entry holds the sum, and the later ones hold zero.
    More entries than `capacity`, or an index out of range, fail the run.
    """

    indices = Input(INTEGERS, shape=("entries", "axes"))
    values = Input(NUMBERS, min_rank=1)
    shape: tuple[USize, ...]
    capacity: UInt | None = None

    def infer(self) -> TensorType:
        count, dimensions = self.indices.shape
        if not isinstance(dimensions, int) or not 0 < dimensions <= len(self.shape):
            self.refuse(f"an index must have from 1 to {len(self.shape)} coordinates, and has {dimensions}.")
        checks.not_negative(self, self.shape, "shape")
        cells = math.prod(size for size in self.shape if isinstance(size, int))
        self.require(cells < 1 << 62, "its shape has 2**62 elements or more.")
        checks.one_scale(self, self.values.quantization)
        wanted = (count, *self.shape[dimensions:])
        checks.same_shape(self, self.values.shape, wanted, "the shapes of the values and of the indexed slices")
        if self.capacity is not None and sizes.bounds(count)[0] > self.capacity:
            raise self.overflow(count)
        return TensorType(self.shape, self.values.dtype, self.values.quantization, Sparsity(count, dimensions))

    def overflow(self, count: sizes.Size) -> QnnError:
        """The error for too many entries."""
        return QnnError(
            ErrorCode.GRAPH_ERROR_TENSOR_SPARSITY,
            f"{self} has too many entries.",
            f"it was given {count}, and its capacity is {self.capacity}.",
            "pass fewer, or raise `capacity=`.",
        )


class SparseReading(OpDef):
    """Reads a sparse tensor."""

    x = Input(sparse=True)

    @property
    def sparsity(self) -> Sparsity:
        """How x is stored."""
        if not self.x.type.sparsity:
            self.refuse(f"its input '{self.x.name}' is dense.", "make a sparse tensor with CreateSparse.")
        return self.x.type.sparsity


@op("GetSparseIndices")
class GetSparseIndices(SparseReading):
    """The entries' indices."""

    dtype: DType = DType.INT32

    def infer(self) -> TensorType:
        longest = max((size for size in self.x.shape[: self.sparsity.dimensions] if isinstance(size, int)), default=0)
        return checks.indices(self, (self.sparsity.count, self.sparsity.dimensions), self.dtype, longest)


@op("GetSparseValues")
class GetSparseValues(SparseReading):
    """The entries' values."""

    def infer(self) -> TensorType:
        return TensorType(
            (self.sparsity.count, *self.x.shape[self.sparsity.dimensions :]), self.x.dtype, self.x.quantization
        )


@op("SparseToDense")
class SparseToDense(SparseReading):
    """The tensor with zeros wherever it has no entry."""

    def infer(self) -> TensorType:
        assert self.sparsity
        return TensorType(self.x.shape, self.x.dtype, self.x.quantization)
