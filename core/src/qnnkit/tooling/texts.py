"""Text files, in the encodings in which people save them."""

import re

from qnnkit.base import files
from qnnkit.base.errors import usage_error

MAX_TEXT_BYTES = 1 << 28

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def read_text(path: files.PathLike, remedy: str = "name a text file.") -> str:
    """A file's text, with every line ending as \\n. `remedy` is for one that is too large, or is not text."""
    import charset_normalizer

    with files.existing_file(path).open("rb") as stream:
        data = stream.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise usage_error(f"'{path}' is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB for a text.", remedy)
    # Paths are mostly punctuation, which the library's usual threshold takes for a wrong decoding.
    readings = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1.0)
    if not (texts := [reading for reading in readings if not re.search(r"[\0-\x08]", str(reading))]):
        raise usage_error(f"'{path}' is not a text file in UTF-8, UTF-16 or Windows-1252.", remedy)
    best = max(texts, key=lambda text: "utf_8" in text.could_be_from_charset)  # No text is UTF-8 by chance.
    return re.sub(r"\r\n?", "\n", str(best))
