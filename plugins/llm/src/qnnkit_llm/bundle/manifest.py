"""bundle.json, which says what a bundle holds. docs/llm.md describes the format."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, get_origin

from qnnkit import ErrorCode, QnnError
from qnnkit.tooling import usage_error
from qnnkit_llm.source.settings import Settings

MANIFEST = "bundle.json"
FORMAT, VERSION = "qnnkit-llm", 1


@dataclass(frozen=True)
class Manifest:
    """All that running a bundle needs to know, beyond its graphs."""

    model: str
    scheme: str
    context: int
    vocabulary: int
    rotary_frequencies: list[float]
    rotary_amplitude: float
    special_tokens: dict[str, str]
    stop_tokens: list[int]
    parts: dict[str, list[str]]
    """For each backend, its context binaries in order."""

    def as_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "version": VERSION, **asdict(self)}


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a whole bundle, of a version that this release knows."""
    if not (folder / MANIFEST).exists():
        cause = f"it has no {MANIFEST}." if folder.is_dir() else "there is no such folder."
        raise usage_error(f"'{folder}' is not a bundle.", "make one with `qnnkit llm build MODEL -o DIR`.", cause)
    stored = Settings.read(folder / MANIFEST)
    if stored.values.get("format") != FORMAT:
        raise usage_error(f"'{stored.file}' was not written by qnnkit.", "name a folder that `qnnkit llm build` made.")
    if stored.values.get("unfinished"):
        raise usage_error(f"the build of '{folder}' was interrupted.", "build it again.")
    if (version := stored.positive("version", int)) > VERSION:
        summary = f"'{folder}' is a bundle of version {version}, and this qnnkit reads up to {VERSION}."
        raise QnnError(ErrorCode.COMMON_ERROR_NOT_SUPPORTED, summary, remedy="upgrade qnnkit.")
    kinds: dict[str, Any] = {field.name: get_origin(field.type) or field.type for field in fields(Manifest)}
    manifest = Manifest(**{name: stored.get(name, kind) for name, kind in kinds.items()})
    listed_parts = all(isinstance(names, list) and names and _all(names, str) for names in manifest.parts.values())
    if not (listed_parts and _all(manifest.rotary_frequencies, float) and _all(manifest.stop_tokens, int)):
        raise usage_error(f"'{stored.file}' is damaged.", "build the bundle again.")
    return manifest


def json_bytes(values: object) -> bytes:
    return f"{json.dumps(values, indent=2)}\n".encode()


def _all(values: list[Any], kind: type) -> bool:
    return all(isinstance(value, kind) for value in values)
