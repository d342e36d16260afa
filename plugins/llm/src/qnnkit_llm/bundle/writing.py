"""Puts a bundle in its folder: all at the end, and over nothing but what an earlier build wrote."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from qnnkit.extend import files, listed, overwrites
from qnnkit.tooling import usage_error
from qnnkit_llm.bundle.manifest import FORMAT, MANIFEST, VERSION, Manifest, json_bytes
from qnnkit_llm.source.settings import Settings

_DRAFTS = ".qnnkit-llm-build"


class BundleWriter:
    """The files called `names` are written into `drafts`, and then `commit` moves them."""

    def __init__(self, folder: Path, names: Collection[str]) -> None:
        self.folder, self.drafts = folder, folder / _DRAFTS
        self._names = names

    def write(self, name: str, data: bytes) -> None:
        (self.drafts / name).write_bytes(data)

    def commit(self, manifest: Manifest) -> None:
        """While files move, the manifest says that the bundle is unfinished, and owns both the old and the new."""
        old, new = self.earlier_files(), {name: _digest(self.drafts / name) for name in self._names}
        self._write_manifest({"format": FORMAT, "version": VERSION, "unfinished": new, "files": old})
        for name in sorted(old, key=lambda name: not name.endswith(".json")):  # Genie starts from a configuration.
            (self.folder / name).unlink()
        for name in sorted(new, key=lambda name: name.endswith(".json")):
            (self.drafts / name).replace(self.folder / name)
        self._write_manifest(manifest.as_json() | {"files": new})

    def earlier_files(self) -> dict[str, str]:
        """The files that are as an earlier build left them, with their digests. Any other in the way is refused."""
        stored = self._earlier_manifest()
        records = [stored.get(key, dict, {}) for key in ("files", "unfinished")]
        present = {path.name: path for path in self.folder.iterdir()}
        earlier = {
            name: digest
            for name, path in present.items()
            if any(name in record for record in records) and path.is_file()
            if (digest := _digest(path)) in (record.get(name) for record in records)
        }
        in_the_way = [*self._names, *([] if stored.values.get("format") == FORMAT else [MANIFEST])]
        if foreign := [name for name in in_the_way if name in present and name not in earlier]:
            raise usage_error(
                f"the bundle would replace {listed(foreign)} in '{self.folder}'.",
                "name another folder, or move those files away.",
                "no build wrote them, or they have been changed since.",
            )
        return earlier

    def _earlier_manifest(self) -> Settings:
        """Not read as an input, which could then not be replaced."""
        try:
            values = json.loads((self.folder / MANIFEST).read_bytes())
        except (FileNotFoundError, ValueError):
            values = {}
        return Settings(values if isinstance(values, dict) else {}, self.folder / MANIFEST)

    def _write_manifest(self, values: dict[str, Any]) -> None:
        with files.replacing(self.folder / MANIFEST) as file:
            file.write(json_bytes(values))


@contextlib.contextmanager
def writing_bundle(folder: Path, names: Collection[str]) -> Iterator[BundleWriter]:
    """Refuses a folder that cannot take the bundle before any work is done, and leaves no drafts behind."""
    writer = BundleWriter(folder, names)
    try:
        with contextlib.ExitStack() as undo:
            if not folder.exists():
                folder.mkdir(parents=True)
                undo.callback(_remove_if_empty, folder)
            descriptor = os.open(folder, os.O_DIRECTORY)
            undo.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            overwrites.will_write(*(folder / name for name in {*writer.earlier_files(), *names, MANIFEST}))
            shutil.rmtree(writer.drafts, ignore_errors=True)  # Those of a build that was killed.
            writer.drafts.mkdir()
            undo.callback(shutil.rmtree, writer.drafts, ignore_errors=True)
            yield writer
    except BlockingIOError:
        raise usage_error(f"another build is writing '{folder}'.", "wait for it, or name another folder.") from None
    except OSError as error:
        remedy = "name a folder that is writable and has room."
        raise usage_error(f"cannot write '{folder}'.", remedy, f"{(error.strerror or str(error)).lower()}.") from None


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
