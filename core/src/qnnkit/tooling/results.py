"""qnn-net-run's output folders: `Result_N/NAME.raw`."""

import contextlib
import json
import logging
import math
import os
import re
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from qnnkit.base import files, overwrites
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.dtypes import Array, DType
from qnnkit.ir.tensor_type import TensorType
from qnnkit.runtime.profiling import Profile
from qnnkit.tooling.names import NATIVE_SUFFIX, file_stems, sanitise
from qnnkit.tooling.records import file_digest, read_record
from qnnkit.tooling.tensor_files import FileFormat, raw_size_error, read_described, real_values

log = logging.getLogger(__name__)

_RECORD = ".qnnkit.json"  # In each Result_N, and beside a profile: the digest of every file that qnnkit wrote there.
_PROFILE = "profile.json"


class ResultWriter:
    """Writes each sample's outputs, in place of all of an earlier run's.

    Those stay until the first sample's files are whole. A folder with results that are not qnnkit's is refused.
    """

    def __init__(self, folder: files.PathLike, form: FileFormat | None = None, *, npy: bool = False) -> None:
        self._folder = Path(folder).expanduser()
        self._form = form or FileFormat()
        self._npy = npy
        self._stems: dict[str, str] = {}
        results = [path for path in self._folder.glob("Result_*") if re.fullmatch(r"Result_[0-9]+", path.name)]
        self._earlier = {result: _own_files(result) for result in sorted(results)}
        self._earlier_profile = _is_recorded(self._folder / _PROFILE, read_record(self._folder / _RECORD))
        if self._earlier_profile:
            overwrites.require_not_input(self._folder / _PROFILE)

    def expect_profile(self) -> None:
        """Refuse now, before any work, what would keep `write_profile` from writing."""
        overwrites.will_write(path := self._folder / _PROFILE)
        if os.path.lexists(path) and not self._earlier_profile:
            raise _not_ours(path)

    def write_profile(self, profile: Profile) -> Path:
        """Write a Chrome trace beside the results, and return its file."""
        self.remove_earlier()
        self._folder.mkdir(parents=True, exist_ok=True)
        profile.save_chrome_trace(path := self._folder / _PROFILE)
        with files.replacing(self._folder / _RECORD) as file:
            file.write(json.dumps({_PROFILE: file_digest(path)}).encode())
        return path

    def remove_earlier(self) -> None:
        """Remove the earlier run's results, as the first `write` does."""
        while self._earlier:
            _remove(*self._earlier.popitem())
        if self._earlier_profile:
            self._earlier_profile = False
            for name in (_PROFILE, _RECORD):
                (self._folder / name).unlink(missing_ok=True)

    def write(self, number: int, outputs: Mapping[str, Array], types: Mapping[str, TensorType]) -> dict[str, Path]:
        """Write `Result_<number>`, and return each tensor's file. `types` has every output, produced or not."""
        if self._stems.keys() != types.keys():
            self._name_files(types)
        result, draft = self._folder / f"Result_{number}", self._folder / f".qnnkit-{secrets.token_hex(6)}.tmp"
        names = {name: self._file_name(name, declared) for name, declared in types.items()}
        try:
            draft.mkdir(parents=True)
            for name, array in outputs.items():
                self._write_file(draft / names[name], name, self._form.to_file(self._values(array, types[name])))
            record = {names[name]: file_digest(draft / names[name]) for name in outputs}
            (draft / _RECORD).write_text(json.dumps(record))
            self.remove_earlier()
            if result.exists():
                _remove(result, _own_files(result))
            if result.exists():  # It has a file manager's hidden files.
                for file in [_RECORD, *record]:
                    (draft / file).replace(result / file)
            else:
                draft.rename(result)
        except OSError as error:
            raise QnnError(
                ErrorCode.COMMON_ERROR_INVALID_ARGUMENT,
                f"cannot write '{result}'.",
                f"{(error.strerror or str(error)).lower()}.",
                "check that the output folder is a folder, is writable and has room.",
            ) from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return {name: result / names[name] for name in outputs}

    def _name_files(self, types: Mapping[str, TensorType]) -> None:
        self._stems = file_stems(types)
        for name, stem in self._stems.items():
            if stem != sanitise(name):
                log.warning("tensor %r is written as '%s', to give it a file of its own", name, stem)

    def _file_name(self, name: str, declared: TensorType) -> str:
        if self._npy:
            return f"{self._stems[name]}.npy"
        native = self._form.native and declared.dtype is not DType.FLOAT32
        return f"{self._stems[name]}{NATIVE_SUFFIX if native else ''}.raw"

    def _values(self, array: Array, declared: TensorType) -> Array:
        return array if self._form.native else real_values(array, declared)

    def _write_file(self, path: Path, name: str, array: Array) -> None:
        with path.open("xb") as file, np.errstate(all="ignore"):
            if self._npy:
                np.save(file, np.asarray(array, order="C"))
                return
            stored = np.ascontiguousarray(array, self._form.element(DType.of(array.dtype)))
            if array.dtype.kind in "iu" and (changed := stored.astype(array.dtype) != array).any():
                raise QnnError(
                    ErrorCode.COMMON_ERROR_INVALID_ARGUMENT,
                    f"output '{name}' cannot be written as float32.",
                    f"it holds {array.reshape(changed.shape)[changed][0]}, which float32 would round.",
                    "pass --use_native_output_files, or `--output_format npy`.",
                )
            file.write(stored.reshape(-1).data)


def _own_files(result: Path) -> list[Path]:
    """The files of a Result_N folder, after checking that each is as qnnkit wrote it and is not an input now."""
    if result.is_symlink() or not result.is_dir():
        raise _not_ours(result)
    record = read_record(result / _RECORD)
    found = sorted(path for path in result.iterdir() if not path.name.startswith("."))
    for path in found:
        overwrites.require_not_input(path)
        if not _is_recorded(path, record):
            raise _not_ours(path)
    return found


def _is_recorded(path: Path, record: Mapping[str, str]) -> bool:
    return path.name in record and not path.is_symlink() and path.is_file() and record[path.name] == file_digest(path)


def _remove(result: Path, own_files: list[Path]) -> None:
    for path in [*own_files, result / _RECORD]:
        path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Others' hidden files stay.
        result.rmdir()


def _not_ours(path: Path) -> QnnError:
    return QnnError(
        ErrorCode.COMMON_ERROR_INVALID_ARGUMENT,
        f"cannot write results where '{path}' is.",
        "qnnkit has no record of writing it as it is now, and it would be replaced or pass for a result of this run.",
        "choose another --output_dir, or move it away.",
    )


def read_result(
    folder: files.PathLike, types: Mapping[str, TensorType], form: FileFormat | None = None
) -> dict[str, Array]:
    """Those of these tensors, of fixed shapes, that one Result_N folder has: real values, in the model's layout.

    A file's name says whether it is native, so only the format's layout counts.
    """
    layout, found = (form or FileFormat()).layout, {}
    if not (place := Path(folder).expanduser()).is_dir():
        remedy = "name a Result_N folder that qnn-net-run or `qnnkit run` wrote."
        raise QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, f"there is no folder '{folder}'.", remedy=remedy)
    for name, stem in file_stems(types).items():
        for suffix in (".raw", f"{NATIVE_SUFFIX}.raw", ".npy"):
            if (path := place / f"{stem}{suffix}").is_file():
                found[name] = _read(path, name, types[name], FileFormat(suffix != ".raw", layout))
                break
    return found


def _read(path: Path, name: str, declared: TensorType, form: FileFormat) -> Array:
    if (array := read_described(path)) is None:
        stored = declared.with_shape(form.file_shape(declared.shape))
        shape, element, size = tuple(map(int, stored.shape)), form.element(declared.dtype), path.stat().st_size
        if size != math.prod(shape) * element.itemsize:
            error = raw_size_error(path, size, f"tensor '{name}'", stored, form)
            raise QnnError(error.code, error.summary, error.cause, "check that it came from this model and input.")
        array = np.fromfile(path, element).reshape(shape)
    array = form.from_file(array)
    return array if array.dtype.kind == "f" else real_values(array, declared)
