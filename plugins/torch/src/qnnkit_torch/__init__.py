"""PyTorch models, as ONNX from PyTorch's own exporter. torch is loaded only for one of them."""

import sys
from pathlib import Path

from qnnkit import hookimpl
from qnnkit.extend import Importer, SourceModel


class TorchImporter(Importer):
    """A .pt2 file, an `ExportedProgram`, or a pair of a `torch.nn.Module` and its example inputs."""

    name = "a PyTorch .pt2 file"

    def accepts(self, source: object) -> bool:
        if isinstance(source, Path):
            return source.suffix.lower() in (".pt2", ".pt", ".pth")  # The last two are refused, with a remedy.
        first = source[0] if isinstance(source, tuple) and source else source
        torch = sys.modules.get("torch")
        return torch is not None and isinstance(first, torch.nn.Module | torch.export.ExportedProgram)

    def read(self, source: object) -> SourceModel:
        from qnnkit_torch.exporting import read

        return read(source)


@hookimpl
def qnnkit_importers() -> list[Importer]:
    """Offer the format."""
    return [TorchImporter()]
