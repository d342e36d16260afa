"""qnn-net-run's input lists, as people write them: which file each input comes from, for each inference."""

import codecs
import contextlib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from qnnkit.base import files
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed
from qnnkit.tooling.names import find_name, normalised
from qnnkit.tooling.tensor_files import is_archive

log = logging.getLogger(__name__)

MAX_LIST_BYTES = 1 << 28
MAX_LINE_LENGTH = 1 << 20

_LONGEST_PATH = 4096
_MARKS = [  # UTF-32's little-endian mark starts like UTF-16's.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))  # Byte-order mark, zero-width space, DOS's end of file.
_QUOTED = r'"[^"]*"|\'[^\']*\'|“[^“”]*”|‘[^‘’]*’'
_WORD = re.compile(rf"(?P<sign>:=)|(?P<quoted>{_QUOTED})(?=[\s,;]|:=|$)|(?:(?!:=)\S)+")
_ENDS_A_PATH = re.compile(r"\.(raw|npy|npz|pb|bin|dat)[,;]?$", re.IGNORECASE)

Entry = tuple[str | None, str]
"""An input's name, if one is given, and a path."""


@dataclass(frozen=True)
class Line:
    """The files for one inference."""

    place: str
    """Where it was written, for messages."""
    paths: dict[str, Path]
    """By input. They are the same where one archive holds every input."""


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Start the message of any error with the place that it is about."""
    try:
        yield
    except QnnError as error:
        if not place:
            raise
        raise QnnError(error.code, f"{place}: {error.summary}", error.cause, error.remedy) from None


def parse_input_list(path: files.PathLike, inputs: Sequence[str]) -> list[Line]:
    """Read a list for a graph with these inputs, and find all its files."""
    file = files.existing_file(path)
    finder = PathFinder(file.parent)
    lines: list[Line] = []
    for number, raw in enumerate(re.split(r"\r\n?|\n", _decode(file)), 1):
        place, text = f"line {number} of '{path}'", raw.strip()
        if not text.strip(",; \t"):
            continue
        if text[0] in "#%" and not finder.find(text):
            if text[0] == "%":
                log.info("%s names outputs, and is skipped: every output is written", place)
            continue
        with located(place):
            if len(text) > MAX_LINE_LENGTH:
                raise _error(f"it is longer than the limit of {MAX_LINE_LENGTH} characters.")
            columns = list(lines[0].paths) if lines else inputs
            lines.append(Line(place, assign(_entries(text, len(inputs), finder), columns, finder)))
    if not lines:
        raise _error(f"'{path}' lists no inputs.")
    return lines


def assign(entries: Sequence[Entry], columns: Sequence[str], finder: "PathFinder") -> dict[str, Path]:
    """Give each input its file, in the order written. Entries with no name take the remaining columns in order."""
    if len(entries) == 1 and entries[0][0] is None and is_archive(path := finder.require(entries[0][1])):
        return dict.fromkeys(columns, path)
    names = [None if name is None else find_name(name, columns, "input") for name, _ in entries]
    if repeated := [name for name in columns if names.count(name) > 1]:
        raise _error(f"input {listed(repeated)} is given more than once.")
    remaining = [name for name in columns if name not in names]
    if len(entries) != len(columns):
        missing = remaining[names.count(None) :]
        raise _error(
            f"input {listed(missing)} has no file." if missing else "there are more files than inputs.",
            f"the files are {listed(text for _, text in entries)}, and the inputs are {listed(columns)}.",
        )
    unnamed = iter(remaining)
    return {name or next(unnamed): finder.require(text) for name, (_, text) in zip(names, entries, strict=True)}


class PathFinder:
    """Finds a file from the working directory, as qnn-net-run does, or else from the list's folder."""

    def __init__(self, folder: Path = Path()) -> None:
        self._folder = folder
        self._warned = False

    def find(self, text: str) -> Path | None:
        """The file that some text names, if there is one."""
        if len(text) > _LONGEST_PATH:
            return None
        for spelling in _spellings(text):
            here, beside = Path(spelling), self._folder / spelling
            found = [path for path in dict.fromkeys((here, beside)) if os.path.isfile(path)]  # noqa: PTH113 (`is_file` can raise.)
            if len(found) == 2 and not self._warned and not here.samefile(beside):
                self._warned = True
                log.warning("'%s' is read from the working directory, although '%s' exists too", here, beside)
            if found:
                return found[0]
        return None

    def require(self, text: str) -> Path:
        """The file that some text names."""
        if path := self.find(text):
            return path
        beside = "" if self._folder == Path() else f", and from the list's folder, '{self._folder}'"
        cause = f"a relative path is tried from the working directory{beside}."
        if re.match(r"[A-Za-z]:[\\/]", text):
            cause = "it starts with a Windows drive letter."
        raise QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, f"there is no file '{text}'.", cause, "check the path.")


def _spellings(text: str) -> Iterator[str]:
    """The path as written, and then as its writer may have meant it."""
    yield text
    for plain in dict.fromkeys([text, text.rstrip(",;").replace("\\ ", " ").replace("\\", "/")]):
        expanded = os.path.expanduser(plain) if plain.startswith("~/") else plain  # noqa: PTH111 (`Path`'s can raise.)
        meanings = [expanded, normalised(expanded, "NFC"), normalised(expanded, "NFD")]
        with contextlib.suppress(UnicodeError):  # Bytes that were not UTF-8 are most likely Windows' Western ones.
            meanings.append(expanded.encode(errors="surrogateescape").decode("cp1252"))
        # Files have UTF-8 names even where the locale is ASCII.
        yield from (os.fsdecode(each.encode(errors="surrogateescape")) for each in dict.fromkeys(meanings))


def _decode(file: Path) -> str:
    with file.open("rb") as stream:
        data = stream.read(MAX_LIST_BYTES + 1)
    if len(data) > MAX_LIST_BYTES:
        raise _error(f"'{file}' is larger than the limit of {MAX_LIST_BYTES >> 20} MiB for an input list.")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if not encoding and b"\0" in data:  # UTF-16 with no mark: the zero half of each ASCII character shows the order.
        encoding = "utf-16-be" if data[::2].count(0) > data[1::2].count(0) else "utf-16-le"
    try:
        text = data.decode(encoding) if encoding else data.decode(errors="surrogateescape")
    except UnicodeError:
        text = "\0"
    if re.search(r"[\0-\x08]", text):
        remedy = "an input list is text that names files; pass a file of tensors with --inputs."
        raise QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, f"'{file}' is not a text file.", remedy=remedy)
    return text.translate(_INVISIBLE)


def _entries(text: str, wanted: int, finder: PathFinder) -> list[Entry]:
    """Split a line. Spaces part its entries, unless that gives too many: then some of them are inside paths."""
    entries = _split(text, spaces_in_paths=False)
    if len(entries) != wanted or (len(entries) > 1 and not all(finder.find(path) for _, path in entries)):
        joined = _split(text, spaces_in_paths=True)
        if len(joined) == 1 and joined[0][0] is None and finder.find(text):
            return [(None, text)]
        if len(joined) <= wanted and (len(entries) > wanted or all(finder.find(path) for _, path in joined)):
            return joined
    return entries


def _split(text: str, *, spaces_in_paths: bool) -> list[Entry]:
    words = [word for word in _WORD.finditer(text) if word[0] not in (",", ";")]
    if len(words) == 1 and words[0]["quoted"] and ":=" in words[0][0]:
        text = words[0][0][1:-1]  # A spreadsheet quotes the whole line.
        words = list(_WORD.finditer(text))
    entries: list[Entry] = []
    position = 0
    while position < len(words):
        name = None
        if position + 1 < len(words) and words[position + 1]["sign"]:
            name, position = _unquoted(words[position]), position + 2
        if position == len(words) or words[position]["sign"]:
            raise _error("`:=` needs a name before it and a path after it.")
        first = last = words[position]
        position += 1
        if spaces_in_paths and name is None and entries and first[0].startswith("#"):
            break
        while spaces_in_paths and position < len(words) and not (last["quoted"] or _ENDS_A_PATH.search(last[0])):
            if any(word["sign"] for word in words[position : position + 2]):
                break
            last, position = words[position], position + 1
        path = _unquoted(first) if first is last else text[first.start() : last.end()]
        if name is None and ":=" in path:
            name, _, path = path.partition(":=")
        entries.append((name, path))
    return entries


def _unquoted(word: re.Match[str]) -> str:
    return word[0][1:-1] if word["quoted"] else word[0]


def _error(summary: str, cause: str = "") -> QnnError:
    remedy = "write `name:=path` for each input, one inference a line, and quote a path that has spaces."
    return QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, summary, cause, remedy)
