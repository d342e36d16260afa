"""Convolutions. Inputs are [batch, *spatial, channels]; filters are [*spatial, in, out]."""

from typing import Any, ClassVar

from qnnkit import sizes
from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import REALS
from qnnkit.ir.opdef import Input, OpDef, OptionalInput, op
from qnnkit.ir.params import Positive, UInt
from qnnkit.ir.tensor_type import Sparsity, TensorType
from qnnkit.ops import checks
from qnnkit.ops.windows import Padding, Padding2d, Padding3d, Pair, Triple, Window, positions
from qnnkit.sizes import Size


class Filtering(OpDef):
    """A convolution or a transposed one."""

    spatial_rank: ClassVar[int]
    x = Input(REALS)
    filter = Input(REALS, like="x")
    bias = OptionalInput(REALS, like="x")

    @property
    def groups(self) -> int:
        """Into how many groups the channels fall."""
        return int(self.params["group"])

    @property
    def windows(self) -> tuple[Window, ...]:
        """The filter's geometry along each spatial axis."""
        columns = zip(
            self.filter.shape[:-2],
            self.per_axis("stride"),
            self.per_axis("dilation", 1),
            self.per_axis("pad_amount"),
            strict=True,
        )
        return tuple(Window(size, stride, dilation, *pads) for size, stride, dilation, pads in columns)

    def per_axis(self, name: str, default: int = 0) -> tuple[Any, ...]:
        """A parameter with an entry for each spatial axis, which the 1-d ops spell as the entry alone."""
        if name not in self.params:
            return (default,) * self.spatial_rank
        return (self.params[name],) if self.spatial_rank == 1 else self.params[name]

    def _check_ranks(self) -> None:
        rank = self.spatial_rank + 2
        self.require(self.x.rank == rank, f"'x' must have rank {rank}: [batch, *spatial, channels].")
        self.require(self.filter.rank == rank, f"'filter' must have rank {rank}: [*spatial, in, out].")

    def _check_channels(self, taken: Size, given: Size) -> None:
        cause = f"the filter takes {taken} channels, and the last axis of 'x' has {self.x.shape[-1]}."
        self.require_equal(self.x.shape[-1], taken, cause)
        if self.bias:
            checks.same_shape(self, self.bias.shape, (given,), "the bias and the output's channels")

    def _through_2d(self, g: Builder, definition: type[OpDef]) -> Any:
        """A 1-d op as the 2-d one on an image of one row."""
        row: dict[str, Any] = {"stride": 1, "dilation": 1, "pad_amount": (0, 0), "output_padding": 0}
        params: dict[str, Any] = {
            name: (row[name], value) if name in row else value for name, value in self.params.items()
        }
        y = g.op(definition, g.ExpandDims(self.x, axis=1), g.ExpandDims(self.filter, axis=0), self.bias, **params)
        return g.Reshape(y, shape=self.out.shape)


class Convolution(Filtering):
    """Correlates each group of channels with its filters, [*spatial, channels / groups, out]."""

    @property
    def keeps_sites(self) -> bool:
        """Whether a sparse output is stored just where the input is."""
        return bool(self.params.get("reuse_sparse_indices") or self.params.get("reuse_sparse_indicies"))

    def infer(self) -> TensorType:
        self._check_ranks()
        *taps, depth, channels = self.filter.shape
        self._check_channels(depth * self.groups, channels)
        checks.divide(self, channels, self.groups, "the number of filters")
        sites = (self.x.shape[0], *positions(self, self.x.shape[1:-1], self.windows))
        if not (sparsity := self.x.type.sparsity):
            return self.x.type.with_shape((*sites, channels))
        count = sparsity.count * sizes.product(self.x.shape[sparsity.dimensions : -1])
        if self.keeps_sites:
            checks.same_shape(self, self.x.shape[:-1], sites, "to reuse indices, the input's and output's sizes")
        else:
            count = self.extent(sizes.minimum(count * sizes.product(taps), sizes.product(sites)))
        return TensorType((*sites, channels), self.x.dtype, self.x.quantization, Sparsity(count, len(sites)))


@op("Conv1d")
class Conv1d(Convolution):
    """A convolution along one axis."""

    spatial_rank = 1
    stride: Positive = 1
    pad_amount: Padding = (0, 0)
    group: Positive = 1
    dilation: Positive = 1

    def decompose(self, g: Builder) -> Any:
        return self._through_2d(g, Conv2d)


@op("Conv2d")
class Conv2d(Convolution):
    """A convolution of an NHWC image, dense or sparse, with an HWIO filter."""

    spatial_rank = 2
    x = Input(REALS, sparse=True)
    stride: Pair = (1, 1)
    pad_amount: Padding2d = ((0, 0), (0, 0))
    group: Positive = 1
    dilation: Pair = (1, 1)
    reuse_sparse_indices: bool = False


@op("Conv3d")
class Conv3d(Convolution):
    """A convolution of an NDHWC volume, dense or sparse."""

    spatial_rank = 3
    x = Input(REALS, sparse=True)
    stride: Triple = (1, 1, 1)
    pad_amount: Padding3d = ((0, 0), (0, 0), (0, 0))
    group: Positive = 1
    dilation: Triple = (1, 1, 1)
    reuse_sparse_indicies: bool = False  # QNN's spelling.


class DepthWiseConvolution(Convolution):
    """A convolution with one group for each input channel."""

    @property
    def groups(self) -> int:
        return max(int(self.x.shape[-1]), 1)


@op("DepthWiseConv1d")
class DepthWiseConv1d(DepthWiseConvolution):
    """A convolution of each channel on its own, with a [width, 1, out] filter."""

    spatial_rank = 1
    stride: Positive = 1
    pad_amount: Padding = (0, 0)
    dilation: Positive = 1

    def decompose(self, g: Builder) -> Any:
        return self._through_2d(g, DepthWiseConv2d)


@op("DepthWiseConv2d")
class DepthWiseConv2d(DepthWiseConvolution):
    """A convolution of each channel on its own, with a [height, width, 1, out] filter."""

    spatial_rank = 2
    stride: Pair = (1, 1)
    pad_amount: Padding2d = ((0, 0), (0, 0))
    dilation: Pair = (1, 1)

    def decompose(self, g: Builder) -> Any:
        return g.Conv2d(*self.inputs, group=self.groups, **self.params)


class TransposeConvolution(Filtering):
    """Adds a copy of the filter, [*spatial, channels, out / groups], at each input's place. Padding crops the sum."""

    def infer(self) -> TensorType:
        self._check_ranks()
        depth, channels = self.filter.shape[-2], self.filter.shape[-1] * self.groups
        self._check_channels(depth, channels)
        checks.divide(self, depth, self.groups, "the number of channels")
        spatial = []
        for length, window, extra in zip(
            self.x.shape[1:-1], self.windows, self.per_axis("output_padding"), strict=True
        ):
            checks.not_negative(self, (window.before, window.after), "pad_amount")
            self.require(extra < max(window.stride, window.dilation), "output_padding must be less than the stride.")
            self.require_at_least(sizes.minimum(length, window.size), 1, "a spatial axis is empty.")
            spatial.append((length - 1) * window.stride + window.span - window.before - window.after + extra)
            self.require_at_least(spatial[-1], 1, "pad_amount crops away the whole output.")
        return self.x.type.with_shape((self.x.shape[0], *spatial, channels))


@op("TransposeConv1d")
class TransposeConv1d(TransposeConvolution):
    """A transposed convolution along one axis."""

    spatial_rank = 1
    stride: Positive = 1
    pad_amount: Padding = (0, 0)
    group: Positive = 1
    output_padding: UInt = 0

    def decompose(self, g: Builder) -> Any:
        return self._through_2d(g, TransposeConv2d)


@op("TransposeConv2d")
class TransposeConv2d(TransposeConvolution):
    """A transposed convolution of an NHWC image."""

    spatial_rank = 2
    stride: Pair = (1, 1)
    pad_amount: Padding2d = ((0, 0), (0, 0))
    group: Positive = 1
    output_padding: tuple[UInt, UInt] = (0, 0)


@op("TransposeConv3d")
class TransposeConv3d(TransposeConvolution):
    """A transposed convolution of an NDHWC volume."""

    spatial_rank = 3
    stride: Triple = (1, 1, 1)
    pad_amount: Padding3d = ((0, 0), (0, 0), (0, 0))
    dilation: Triple = (1, 1, 1)
    group: Positive = 1
    output_padding: tuple[UInt, UInt, UInt] = (0, 0, 0)
