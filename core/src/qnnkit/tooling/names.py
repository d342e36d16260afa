"""Tensor names as the vendor's converter spells them, and as file names."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed, suggest

NATIVE_SUFFIX = "_native"
_LONGEST_STEM = 200  # File systems allow 255 bytes, with the suffixes.


def sanitise(name: str) -> str:
    """`/fc/out:0` becomes `_fc_out_0`, and `495` becomes `_495`."""
    clean = re.sub(r"[^A-Za-z0-9_]+", "_", name)
    return f"_{clean}" if not clean or clean[0].isdigit() else clean


def matching_names(typed: str, known: Collection[str]) -> list[str]:
    """The names that `typed` may stand for, where either side may have been sanitised."""
    if typed in known:
        return [typed]
    return [name for name in known if sanitise(name) == typed or name == sanitise(typed)]


def find_name(typed: str, known: Collection[str], kind: str) -> str:
    """The one name that `typed` stands for. `kind`, such as "input", is for the error."""
    code = ErrorCode.GRAPH_ERROR_INVALID_TENSOR
    match matching_names(typed, known):
        case [name]:
            return name
        case []:
            raise QnnError(code, f"there is no {kind} '{typed}'.", remedy=suggest(typed, known, f"{kind}s"))
        case several:
            raise QnnError(code, f"'{typed}' could be any of {listed(several)}.", remedy="write the name in full.")


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """A file name, without its suffix, for each name: sanitised, and numbered where two would share a file."""
    stems = {name: sanitise(name)[:_LONGEST_STEM] for name in names}
    plain = {stem.lower() for stem in stems.values()}
    taken: set[str] = set()
    numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
    for name in sorted(stems, key=lambda name: stems[name] != name):  # A name that needs no change keeps it.
        base = stem = stems[name]
        while _claims(stem) & taken or (stem != base and stem.lower() in plain):
            stem = f"{base}_{next(numbers[base.lower()])}"
        taken |= _claims(stem)
        stems[name] = stem
    return stems


def _claims(stem: str) -> set[str]:
    return {stem.lower(), stem.lower() + NATIVE_SUFFIX}  # Some file systems ignore case.
