"""Records of what qnnkit wrote in a folder, by which it tells its own files from a user's: a digest for each name."""

import hashlib
import json
from pathlib import Path

_ALGORITHM = "sha256"


def read_record(path: Path) -> dict[str, str]:
    """A record that is missing or damaged vouches for no file."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


def digest(data: bytes) -> str:
    """What a record holds for a file with these contents."""
    return hashlib.new(_ALGORITHM, data).hexdigest()


def file_digest(path: Path) -> str:
    """The same for a file, which is read in pieces."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, _ALGORITHM).hexdigest()
