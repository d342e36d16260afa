"""A quantizer's note, in a model's metadata, of the tensors whose channels it has rescaled."""

import json
from collections.abc import Mapping, MutableMapping, Sequence
from typing import NamedTuple

import numpy as np

from qnnkit import Array
from qnnkit.tooling import usage_error
from qnnkit_onnx.api import OnnxModel

_KEY = "qnnkit.channel_factors"


class ChannelFactors(NamedTuple):
    """Tensors that hold the float model's values divided by a factor for each channel."""

    axes: Mapping[str, int]
    """Each tensor's axis of channels."""
    factors: Array


def record_channel_factors(metadata: MutableMapping[str, str], records: Sequence[ChannelFactors]) -> None:
    """Note them in a model's metadata, so that `check` can still compare those tensors with the float model's."""
    if records:
        plain = [{"axes": axes, "factors": [float(f"{x:.7g}") for x in factors]} for axes, factors in records]
        metadata[_KEY] = json.dumps(plain, separators=(",", ":"))


class Equalization:
    """How a model's tensors are scaled against those of its reference."""

    def __init__(self, model: object, reference: object) -> None:
        self._factors: dict[str, tuple[int, Array]] = {}
        if (note := _note(model)) == _note(reference):
            return
        try:
            for record in json.loads(note or "[]"):
                factors = np.array(record["factors"], np.float32).reshape(-1)
                self._factors.update({name: (int(axis), factors) for name, axis in record["axes"].items()})
        except (AttributeError, LookupError, TypeError, ValueError):
            raise usage_error(f"the model's metadata '{_KEY}' is damaged.", "quantize the model again.") from None

    def divisors(self, name: str, shape: Sequence[int]) -> Array:
        """What one of the reference's tensors is divided by, shaped to broadcast."""
        axis, factors = self._factors.get(name, (0, np.ones(0)))
        if not factors.size or tuple(shape[axis : axis + 1]) != factors.shape:
            return np.ones((), np.float32)
        return factors.reshape(-1, *[1] * (len(shape) - axis - 1))


def _note(model: object) -> str:
    entries = model.proto.metadata_props if isinstance(model, OnnxModel) else ()
    return next((entry.value for entry in entries if entry.key == _KEY), "")
