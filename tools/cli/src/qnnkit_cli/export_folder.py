"""Writes `qnnkit export`'s files, over nothing but what an earlier export wrote."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from qnnkit.extend import files, listed, overwrites
from qnnkit.tooling import usage_error
from qnnkit.tooling.records import digest, file_digest, read_record

_RECORD = ".qnnkit-export.json"  # The digest of each file that an export wrote, by its path in the folder.


def write_export(folder: Path, contents: Mapping[str, bytes]) -> None:
    """`contents` are by their paths in the folder. If one of them is refused, none is written."""
    overwrites.will_write(*(folder / name for name in contents))
    record, digests = read_record(folder / _RECORD), {name: digest(data) for name, data in contents.items()}
    try:
        present = (name for name in contents if os.path.lexists(folder / name))
        if foreign := [name for name in present if not _is_one_of(folder / name, record.get(name), digests[name])]:
            raise usage_error(
                f"the export would replace {listed(foreign)} in '{folder}'.",
                "choose another --output_dir, or move those files away.",
                "qnnkit has no record of writing them as they are now.",
            )
        for name in contents:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise usage_error(f"cannot write '{folder}'.", "choose another --output_dir.", f"{error.strerror}.") from None
    for name, data in {**contents, _RECORD: json.dumps(record | digests, indent=2).encode()}.items():
        with files.replacing(folder / name) as file:
            file.write(data)


def _is_one_of(path: Path, *digests: str | None) -> bool:
    return path.is_file() and file_digest(path) in digests
