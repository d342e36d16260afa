"""Reads the layer dump that `qnn-net-run --debug` writes on a device, and compares it with float32."""

from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path

import numpy as np

from qnnkit import Array, ErrorCode, QnnError, TensorType
from qnnkit.extend import files
from qnnkit.probing import Probe, Values
from qnnkit.tooling import NATIVE_SUFFIX, Batch, file_stems, read_described, real_values, sanitise
from qnnkit_accuracy.measure.statistics import MASK_FLOOR, Agreement, compare
from qnnkit_accuracy.measure.survey import Tally

HOW_TO_DUMP = (
    "run `qnn-net-run --debug` there with the same inputs, copy its output folder, and pass `--against FOLDER`"
)


def find_dump(typed: files.PathLike) -> Path:
    """The folder that holds Result_0, Result_1, ..., or else one sample's files."""
    folder = Path(typed).expanduser().absolute()
    for pattern, depth in (("Result_*/", 1), ("*/Result_*/", 2), ("*.raw", 1), ("*.npy", 1)):
        if len(parents := {path.parent for path in folder.glob(pattern)}) == 1 or (parents and depth == 1):
            return parents.pop()
    cause = "it has no Result_N folders of one graph, and no .raw files." if folder.is_dir() else "it is not a folder."
    raise QnnError(
        ErrorCode.COMMON_ERROR_INVALID_ARGUMENT,
        f"'{typed}' is not a layer dump.",
        cause,
        f"on the device, {HOW_TO_DUMP}.",
    )


def result_folder(dump: Path, number: int) -> Path:
    """Where a sample's files are, if the dump has them."""
    return dump / f"Result_{number}" if number or any(dump.glob("Result_*/")) else dump


class Dump:
    """A dump's files for some samples. They state neither layout nor type, so the size and the best fit decide."""

    def __init__(
        self,
        folder: Path,
        probe: Probe,
        batches: Sequence[Batch],
        masked: Container[str],
        tally: Tally[Agreement],
    ) -> None:
        self._probe = probe
        self._masked = masked
        self._tally = tally
        # Tools number names that are sanitised alike each in their own way, so whose file is which is not known.
        spellings = Counter(sanitise(name).lower() for name in probe.types)
        self._stems = file_stems(name for name in probe.places if spellings[sanitise(name).lower()] == 1)
        self._slots = [batch.slots for batch in batches]
        self._folders = [[result_folder(folder, number) for number in batch.numbers] for batch in batches]

    def observe(self, index: int, name: str, exact: Values, half: Values) -> None:
        """Compare one tensor, if the dump has it."""
        if name not in self._stems:
            return
        place, expected = self._probe.places[name], self._probe.array(name, exact)
        folders, slots = self._folders[index], self._slots[index]
        if expected.ndim and len(expected) % slots == 0:  # Each sample has its slice, and a short batch's zeros none.
            expected = expected[: len(expected) // slots * len(folders)]
        else:
            folders = folders[:1]
        parts = [
            _read(folder, self._stems[name], place.tensor.type, expected.size // len(folders)) for folder in folders
        ]
        found = [part for part in parts if part is not None]
        if len(found) < len(parts) or (flat := np.concatenate(found)).size != expected.size:
            return
        plain = tuple(range(expected.ndim))
        channel_last = (0, *plain[2:], 1) if expected.ndim > 2 else plain
        kept = np.abs(expected) < MASK_FLOOR if name in self._masked else ...
        fits = []
        for order in dict.fromkeys([plain, channel_last, tuple(np.argsort(place.perm).tolist())]):
            actual = flat.reshape(expected.transpose(order).shape).transpose(np.argsort(order))
            fits.append(compare(expected[kept], actual[kept]))
        self._tally.add(name, max(fits, key=lambda fit: fit.sqnr))


def _read(folder: Path, stem: str, declared: TensorType, count: int) -> Array | None:
    """A file's real values, if it has this many."""
    if (path := folder / f"{stem}.npy").is_file() and (array := read_described(path)) is not None:
        return _real(array, declared)
    # The HTP holds floats as float16, and 64-bit integers as 32-bit ones.
    narrow = np.dtype("<f2" if declared.dtype.is_float else "<i4")
    for suffix, elements in ((".raw", [np.dtype("<f4")]), (f"{NATIVE_SUFFIX}.raw", [declared.dtype.numpy, narrow])):
        if (path := folder / f"{stem}{suffix}").is_file():
            data = files.map_file(path)
            for element in elements:
                if len(data) == count * element.itemsize:
                    return _real(np.frombuffer(data, element), declared)
    return None


def _real(array: Array, declared: TensorType) -> Array | None:
    if array.dtype.kind != "f" and declared.quantization:
        if array.size != declared.size:
            return None
        array = real_values(array.reshape([*map(int, declared.shape)]), declared)
    return array.reshape(-1)
