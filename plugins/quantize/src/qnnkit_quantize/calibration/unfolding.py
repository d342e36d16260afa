"""A layer's input as the rows that its weights multiply."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qnnkit import Array
from qnnkit_accuracy.api import attribute
from qnnkit_quantize.graph.layers import Layer
from qnnkit_quantize.graph.outline import Outline

_MOST_ROWS = 1024  # From one sample. Neighbouring pixels tell little that is new.
_WIDEST_SQUARE = 2304  # A wider covariance is kept only in squares along its diagonal.


@dataclass(frozen=True)
class Unfolding:
    """Layers that read a tensor in the same way have equal ones, and so share their statistics."""

    tensor: str
    squares: int
    """How many equal parts of a row are kept apart: a convolution's groups, and those of a very wide layer."""
    kernel: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    auto_pad: str = "NOTSET"

    @staticmethod
    def of(layer: Layer, outline: Outline) -> "Unfolding | None":
        """That of a layer with weights, unless it is a transposed convolution."""
        node = layer.node
        if layer.weight_axis is None or node.op_type == "ConvTranspose":
            return None
        shape = outline.shape(node.inputs[1])
        width = math.prod(shape) // shape[layer.weight_axis]
        parts = next(parts for parts in range(-(-width // _WIDEST_SQUARE), width + 1) if width % parts == 0)
        if node.op_type != "Conv":
            return Unfolding(node.inputs[0], parts)
        ones = (1,) * (len(shape) - 2)
        return Unfolding(
            node.inputs[0],
            parts * attribute(node, "group", 1),
            shape[2:],
            attribute(node, "strides", ones),
            attribute(node, "dilations", ones),
            attribute(node, "pads", (0, 0) * len(ones)),
            attribute(node, "auto_pad", "NOTSET"),
        )

    def rows(self, x: Array, counted: Array | None, seed: int) -> Array:
        """[squares, rows, width]. A product leaves out the rows that are not wholly `counted`."""
        if self.kernel:
            windows = self._windows(x)
            positions = windows.shape[: x.ndim - 1]
            rows = windows[np.unravel_index(_some(math.prod(positions), seed), positions)]
        else:
            rows = x.reshape(-1, x.shape[-1])
            if counted is not None and (whole := counted.reshape(rows.shape).all(axis=1)).any():
                rows = rows[whole]
            rows = rows[_some(len(rows), seed)]
        return rows.reshape(len(rows), self.squares, math.prod(rows.shape[1:]) // self.squares).swapaxes(0, 1)

    def _windows(self, x: Array) -> Array:
        """[batch, *positions, channels, *kernel]."""
        extents = [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]
        pads = list(zip(self.pads[: len(extents)], self.pads[len(extents) :], strict=True))
        if self.auto_pad.startswith("SAME"):
            geometry = zip(x.shape[2:], self.strides, extents, strict=True)
            totals = [max((-(-size // stride) - 1) * stride + extent - size, 0) for size, stride, extent in geometry]
            pads = [(total // 2, total - total // 2)[:: 1 if self.auto_pad == "SAME_UPPER" else -1] for total in totals]  # type: ignore[misc]
        image = np.moveaxis(x, 1, -1)
        image = np.pad(image, [(0, 0), *pads, (0, 0)]) if np.any(pads) else image
        windows = sliding_window_view(image, tuple(extents), tuple(range(1, x.ndim - 1)))
        return np.asarray(windows[tuple(slice(None, None, step) for step in (1, *self.strides, 1, *self.dilations))])


def _some(count: int, seed: int) -> Array:
    if count <= _MOST_ROWS:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, _MOST_ROWS, replace=False))
