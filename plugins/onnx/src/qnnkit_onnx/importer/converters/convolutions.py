"""Convolutions."""

from collections.abc import Sequence

from qnnkit import Size, Tensor, sizes
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.converters.windows import AutoPad, auto_padded, declared_windows, shared_out, slide
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.registry import converts


@converts("Conv")
def conv(
    g: Emitter,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    windows = auto_padded(x, declared_windows(x, _kernel(weights, kernel_shape), strides, dilations, pads), auto_pad)
    taps = g.transpose(weights, (*range(2, weights.rank), 1, 0))
    dilation = [each.dilation for each in windows]
    dilated_and_strided = max(dilation) > 1 and any(each.stride > 1 for each in windows)  # Not on the HTP.
    if x.rank < 5 and group > 1 and x.shape[1] == group and not dilated_and_strided:
        return slide(g, "DepthWiseConv", x, windows, taps, bias, dilation=dilation)
    return slide(g, "Conv", x, windows, taps, bias, dilation=dilation, group=group)


@converts("ConvTranspose")
def conv_transpose(
    g: Emitter,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[Size] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    windows = declared_windows(
        x, _kernel(weights, kernel_shape), strides, dilations, () if auto_pad == "VALID" else pads
    )
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [length * each.stride for length, each in zip(x.shape[2:], windows, strict=True)]
    ends: list[tuple[Size, Size]] = []  # What is cropped from each end of the full result; added, if negative.
    for axis, (window, extra) in enumerate(zip(windows, output_padding or [0] * len(windows), strict=True)):
        if output_shape:
            full = (x.shape[2 + axis] - 1) * window.stride + window.span + extra
            total = full - output_shape[axis - len(windows)]
            window = shared_out(window, sizes.maximum(total, 0), more_after=auto_pad == "SAME_UPPER")
            extra += int(sizes.maximum(-total, 0))
        weights = _dilated(g, weights, 2 + axis, window.dilation)
        ends.append((window.before, window.after - extra))
    crops = [each._replace(before=a, after=max(b, 0)) for each, (a, b) in zip(windows, ends, strict=True)]
    added = [max(-after, 0) for _, after in ends]
    taps = g.transpose(weights, (*range(2, weights.rank), 0, 1))
    if all(extra < each.stride for extra, each in zip(added, windows, strict=True)):
        return slide(g, "TransposeConv", x, crops, taps, bias, group=group, output_padding=added)
    y = g.pad(slide(g, "TransposeConv", x, crops, taps, group=group), [(0, each) for each in (0, 0, *added)])
    return g.add(y, g.along(bias, 1, x.rank)) if bias else y


@converts("Col2Im")
def col2im(
    g: Emitter,
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
) -> Tensor:
    image, block = g.integers(image_shape, "image_shape"), g.integers(block_shape, "block_shape")
    require(len(image) == 2, "QNN's Col2Im has two spatial axes.")
    shape = (x.shape[0], *image, x.shape[1] // sizes.product(block))
    geometry = {"kernel_size": block, "stride": strides, "dilation": dilations, "pad_amount": [pads[::2], pads[1::2]]}
    return g.channels_first(g.Col2Im(x, shape=shape, **geometry))


def _kernel(weights: Tensor, declared: Sequence[int]) -> Sequence[Size]:
    require(tuple(declared) in ((), weights.shape[2:]), f"its kernel_shape is not that of its weights, {weights.type}.")
    return weights.shape[2:]


def _dilated(g: Emitter, weights: Tensor, axis: int, dilation: int) -> Tensor:
    """Weights with zeros between their taps: QNN's TransposeConv2d has no dilation."""
    if dilation == 1:
        return weights
    taps = int(weights.shape[axis])
    with_zero = g.pad(weights, [(0, int(each == axis)) for each in range(weights.rank)])
    g.reserve(8 * taps * dilation)
    return g.take(with_zero, [taps if i % dilation else i // dilation for i in range((taps - 1) * dilation + 1)], axis)
