"""Reads ONNX models and translates them into QNN's standard ops."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from qnnkit import Array, hookimpl
from qnnkit.extend import Importer, SourceModel, overwrites

if TYPE_CHECKING:
    from qnnkit_onnx.model import OnnxModel

__all__ = ["OnnxImporter", "read"]

_IR_VERSION_TAG = b"\x08"  # Every writer puts this field first.


def read(source: object, *, in_place: bool = False) -> "OnnxModel":
    """Parse and check an ONNX file, its bytes or an `onnx.ModelProto`. With `in_place`, external data stays mapped."""
    from qnnkit_onnx.model import OnnxModel  # Importing the converters would slow every command down.

    with overwrites.guarding() as read_files:
        model = OnnxModel(source, in_place=in_place)
    model.read_files = read_files
    return model


class OnnxImporter(Importer):
    """ONNX, for `qnnkit.load`."""

    name = "an ONNX model"

    def accepts(self, source: object) -> bool:
        if isinstance(source, Path):
            with source.open("rb") as file:
                return source.suffix.lower() == ".onnx" or file.read(1) == _IR_VERSION_TAG
        if isinstance(source, bytes):
            return source.startswith(_IR_VERSION_TAG)
        return "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto)

    def read(self, source: object) -> SourceModel:
        return _read_any(source, in_place=False)

    def read_in_place(self, source: object) -> SourceModel:
        return _read_any(source, in_place=True)

    def read_tensor(self, path: Path) -> Array | None:
        if path.suffix.lower() != ".pb":
            return None
        from qnnkit_onnx.reader.tensors import read_tensor_file

        return read_tensor_file(path)


def _read_any(source: object, *, in_place: bool) -> SourceModel:
    from qnnkit_onnx.ep_context import EP_CONTEXT, EpContextModel

    with overwrites.guarding() as read_files:
        model = read(source, in_place=in_place)
        if not any(node.qualified_op == EP_CONTEXT for node in model.graph.nodes):
            return model
        compiled = EpContextModel(model, in_place=in_place)
    compiled.read_files = read_files
    return compiled


@hookimpl
def qnnkit_importers() -> list[Importer]:
    """Offer the format."""
    return [OnnxImporter()]
