"""Random numbers."""

from typing import Any

import numpy as np

from qnnkit import Array, TensorType, ops, reference
from qnnkit_cpu.references.casts import quantize


@reference(ops.RandomUniformLike)
def random_uniform(*_: Array, low: float, high: float, key: int, out: TensorType, state: dict[str, Any]) -> Any:
    """The SplitMix64 generator, whose n-th number is a hash of n."""
    drawn = state.get("drawn", 0)
    state["drawn"] = drawn + out.size
    z = np.uint64(key) + np.arange(drawn + 1, state["drawn"] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    values = (low + (high - low) * ((z ^ z >> 31) >> 40) / 2**24).reshape([int(size) for size in out.shape])
    return quantize(values, out.dtype, out.quantization) if out.quantization else values
