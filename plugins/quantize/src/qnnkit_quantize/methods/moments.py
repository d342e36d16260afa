"""The mean and covariance of a layer's inputs, gathered a few rows at a time."""

import numpy as np

from qnnkit import Array


class Moments:
    """Of rows with shape [..., count, inputs]. Leading axes are kept apart, as a convolution's groups are."""

    def __init__(self, rows: Array) -> None:
        centred = np.array(rows, np.float64)  # In float32, the result would depend on the number of threads.
        self.count: int = centred.shape[-2]
        """How many rows it has seen."""
        self.mean: Array = centred.sum(axis=-2) / max(self.count, 1)
        """[..., inputs]."""
        centred -= self.mean[..., None, :]
        self._scatter = (centred.mT @ centred).astype(np.float32)

    def absorb(self, other: "Moments") -> None:
        """Take in the moments of more rows."""
        shift, share = other.mean - self.mean, other.count / max(self.count + other.count, 1)
        weighted = (shift * np.sqrt(self.count * share)).astype(np.float32)
        self._scatter += other._scatter
        self._scatter += weighted[..., :, None] * weighted[..., None, :]
        self.mean = self.mean + shift * share
        self.count += other.count

    def covariance(self, *, centred: bool = True) -> Array:
        """[..., inputs, inputs]. Centre it only for a layer whose bias will take up the mean's error."""
        covariance = np.divide(self._scatter, max(self.count, 1), dtype=np.float64)
        return covariance if centred else covariance + self.mean[..., :, None] * self.mean[..., None, :]
