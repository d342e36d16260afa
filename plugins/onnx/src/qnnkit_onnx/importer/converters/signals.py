"""Fourier transforms, as products with constant matrices."""

import numpy as np

from qnnkit import Tensor, sizes
from qnnkit.passes import inverse as undoing
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.converters.matrices import matmul
from qnnkit_onnx.importer.emitter import Emitter, axis_of
from qnnkit_onnx.importer.registry import converts
from qnnkit_onnx.reader.tensors import element_type


@converts("DFT")
def dft(
    g: Emitter,
    x: Tensor,
    given_length: Tensor | None = None,
    given_axis: Tensor | None = None,
    *,
    axis: int | None = None,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Tensor:
    default = -2 if opset >= 20 else 1
    axis = axis_of(g.integers(given_axis, "axis")[0] if given_axis else default if axis is None else axis, x.rank)
    require(axis != x.rank - 1 and x.shape[-1] in (1, 2), "its last axis must hold real and imaginary parts.")
    to_real, count, parts = inverse and onesided, int(x.shape[axis]), int(x.shape[-1])
    length = int(g.integers(given_length, "dft_length")[0]) if given_length else 2 * (count - 1) if to_real else count
    g.reserve(64 * count * length)
    # The transform is linear, so the transforms of the unit inputs are the rows of its matrix.
    units = np.kron(np.eye(count), np.array([[1], [1j]])[:parts])
    if to_real:
        rows = np.fft.irfft(units, length)[..., None]
    else:
        spectra = (np.fft.ifft if inverse else np.fft.fft)(units, length)[:, : length // 2 + 1 if onesided else None]
        rows = np.stack([spectra.real, spectra.imag], axis=-1)
    order = [*(each for each in range(x.rank - 1) if each != axis), axis, x.rank - 1]
    signals = g.transpose(x, order)
    flat = g.reshape(signals, (sizes.product(signals.shape[:-2]), count * parts))
    y = matmul(g, flat, g.constant(rows.reshape(count * parts, -1), x.dtype))
    return g.transpose(g.reshape(y, (*signals.shape[:-2], *rows.shape[1:])), undoing(order))


@converts("STFT")
def stft(
    g: Emitter,
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    frame_length = g.integers(length, "frame_length")[0] if length else None
    options = {"frame_step": g.integers(step, "frame_step")[0], "frame_length": frame_length}
    return g.Stft(x, window, onesided=bool(onesided), **options)  # type: ignore[no-any-return]


@converts("MelWeightMatrix")
def mel_weight_matrix(g: Emitter, *inputs: Tensor, output_datatype: int = 1) -> Tensor:
    """Triangles between frequency bins that lie evenly on the mel scale."""
    count, length, rate, low, high = (g.array(each, "input").item() for each in inputs)
    g.reserve(32 * count * length)
    mels = np.linspace(np.log10(1 + low / 700), np.log10(1 + high / 700), count + 2, endpoint=False)
    edges = (length + 1) * 700 * (10**mels - 1) // rate
    left, peak, right, bins = edges[:-2], edges[1:-1], edges[2:], np.arange(length // 2 + 1)[:, None]
    slopes = np.minimum((bins - left) / np.maximum(peak - left, 1) + (peak == left) * (bins > left), 1)
    slopes = np.where(bins > peak, (right - bins) / np.maximum(right - peak, 1), np.where(bins == peak, 1, slopes))
    dtype = element_type(output_datatype)
    return g.literal(np.maximum(slopes, 0).astype(dtype.numpy), dtype)
