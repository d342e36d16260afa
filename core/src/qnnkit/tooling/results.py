"""qnn-net-run's output folders: `Result_N/NAME.raw`."""

import logging
import math
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from qnnkit import files
from qnnkit.codes import ErrorCode
from qnnkit.dtypes import Array, DType
from qnnkit.errors import QnnError
from qnnkit.tensor_type import TensorType
from qnnkit.tooling.names import NATIVE_SUFFIX, file_stems, sanitise
from qnnkit.tooling.tensor_files import FileFormat, raw_size_error, read_described, real_values

log = logging.getLogger(__name__)


class ResultWriter:
    """Writes each sample's outputs. Nothing that was there is touched until all of a sample's files are whole."""

    def __init__(self, folder: files.PathLike, form: FileFormat | None = None, *, npy: bool = False) -> None:
        self._folder = Path(folder).expanduser()
        self._form = form or FileFormat()
        self._npy = npy
        self._stems: dict[str, str] = {}
        self._rounded: set[str] = set()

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
            if result.exists():
                for name, file in names.items():
                    if name in outputs:
                        (draft / file).replace(result / file)
                    else:
                        (result / file).unlink(missing_ok=True)  # It would pass for this run's.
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
            if array.dtype.kind in "iu" and name not in self._rounded and (stored.astype(array.dtype) != array).any():
                self._rounded.add(name)
                log.warning("float32 rounds the integers of %r: --use_native_output_files keeps them exact", name)
            file.write(stored.reshape(-1).data)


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
