"""Writes a model without ever touching the one that it was made from."""

from pathlib import Path

import onnx
from onnx import external_data_helper

from qnnkit.extend import files

_LARGEST_MESSAGE = (2 << 30) - (64 << 20)  # Protobuf's limit, less room for the nodes.
_SMALLEST_EXTERNAL = 1024


def save(model: onnx.ModelProto, path: Path) -> None:
    """Write a model. Weights that one file cannot hold move out of it, into a new file beside it."""
    large = [tensor for tensor in model.graph.initializer if len(tensor.raw_data) >= _SMALLEST_EXTERNAL]
    if sum(len(tensor.raw_data) for tensor in large) > _LARGEST_MESSAGE:
        beside, number = path.expanduser().with_name(f"{path.name}.data"), 1
        while beside.exists():  # It may be another model's, even the original's.
            beside = beside.with_name(f"{path.name}.{(number := number + 1)}.data")
        with files.replacing(beside) as file:
            for tensor in large:
                external_data_helper.set_external_data(tensor, beside.name, file.tell(), len(tensor.raw_data))
                file.write(tensor.raw_data)
                tensor.ClearField("raw_data")
    with files.replacing(path) as file:
        file.write(model.SerializeToString())
