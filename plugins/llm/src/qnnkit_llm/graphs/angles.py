"""The rotary angles, which the host computes and the graphs take as inputs."""

import numpy as np
from numpy.typing import ArrayLike

from qnnkit import Array
from qnnkit_llm.graphs.decoder import COS, SIN


def rotary_inputs(positions: Array, frequencies: ArrayLike, amplitude: float) -> dict[str, Array]:
    """Cosines and sines of shape [*positions.shape, pairs]."""
    angles = positions[..., None] * np.asarray(frequencies)
    return {name: (amplitude * part(angles)).astype(np.float16) for name, part in ((COS, np.cos), (SIN, np.sin))}
