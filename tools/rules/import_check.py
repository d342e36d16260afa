"""Imports every module of a package. Fails if one needs something that its BUILD file does not declare."""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    (folder,) = map(Path, importlib.import_module(sys.argv[1]).__path__)
    for file in sorted(folder.rglob("*.py")):
        parts = file.relative_to(folder.parent).with_suffix("").parts
        if parts[-1] != "__main__" and all(part.isidentifier() for part in parts):
            importlib.import_module(".".join(parts).removesuffix(".__init__"))
