"""qnn-net-run's input lists, as people write them: which file each input comes from, for each inference."""

import contextlib
import filecmp
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from qnnkit.base import files
from qnnkit.base.errors import QnnError, listed, usage_error
from qnnkit.tooling.names import find_name
from qnnkit.tooling.tensor_files import is_archive
from qnnkit.tooling.texts import read_text

log = logging.getLogger(__name__)

MAX_LINE_LENGTH = 1 << 20

_NOT_A_LIST = "an input list is text that names files; pass a file of tensors with --inputs."
_WORD = r"""(?:"[^"]*"|'[^']*'|“[^“”]*”|‘[^‘’]*’)(?=\s|:=|$)|(?:(?!:=)\S)++"""
_ENTRY = re.compile(rf"(?:((?>{_WORD}))\s*+:=\s*+)?({_WORD})|:=")
_QUOTES = ('""', "''", "“”", "‘’")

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
    lines: list[Line] = []
    for number, raw in enumerate(read_text(file, _NOT_A_LIST).split("\n"), 1):
        place, text = f"line {number} of '{path}'", raw.strip()
        if text.startswith("%"):
            log.info("%s names outputs, and is skipped: every output is written", place)
        if not text or text[0] in "#%":
            continue
        with located(place):
            if len(text) > MAX_LINE_LENGTH:
                raise _error(f"it is longer than the limit of {MAX_LINE_LENGTH} characters.")
            columns = list(lines[0].paths) if lines else inputs
            lines.append(Line(place, assign(_entries(text, len(inputs)), columns, file.parent)))
    if not lines:
        raise _error(f"'{path}' lists no inputs.")
    return lines


def assign(entries: Sequence[Entry], columns: Sequence[str], folder: Path = Path()) -> dict[str, Path]:
    """Give each input its file, in the order written. Entries with no name take the remaining columns in order."""
    if len(entries) == 1 and entries[0][0] is None and is_archive(path := _find(entries[0][1], folder)):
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
    return {name or next(unnamed): _find(text, folder) for name, (_, text) in zip(names, entries, strict=True)}


def _find(text: str, folder: Path) -> Path:
    """A file from the working directory, as qnn-net-run has it, or else from the list's folder."""
    name = os.fsdecode(text.encode())  # Files have UTF-8 names even where the locale is ASCII.
    here = Path(os.path.expanduser(name))  # noqa: PTH111 (`Path`'s methods raise on odd names.)
    found = list(filter(os.path.isfile, dict.fromkeys([here, folder / here])))
    if len(found) == 2 and not found[0].samefile(found[1]) and not filecmp.cmp(found[0], found[1], shallow=False):
        raise usage_error(
            f"'{text}' could be either of two different files.",
            "write absolute paths, or keep the list in the working directory.",
            f"there is one in the working directory, and '{found[1]}' beside the list.",
        )
    if found:
        return found[0]
    beside = "" if folder == Path() else f", and from the list's folder, '{folder}'"
    cause = f"a relative path is tried from the working directory{beside}."
    if re.match(r"[A-Za-z]:[\\/]", text):
        cause = "it starts with a Windows drive letter."
    raise usage_error(f"there is no file '{text}'.", "check the path.", cause)


def _entries(line: str, input_count: int) -> list[Entry]:
    entries: list[Entry] = []
    is_one_path = input_count == 1 and ":=" not in line  # Its spaces need no quotes, as in what `ls` prints.
    for match in _ENTRY.finditer(f'"{_unquoted(line)}"' if is_one_path else line):
        if match[0] == ":=":
            raise _error("`:=` needs a name before it and a path after it.")
        name, path = match[1] and _unquoted(match[1]), _unquoted(match[2])
        if name is None and ":=" in path:  # The quotes are around both.
            name, _, path = path.partition(":=")
        entries.append((name, path.replace("\\", "/")))
    return entries


def _unquoted(word: str) -> str:
    return word[1:-1] if word[0] + word[-1] in _QUOTES else word


def _error(summary: str, cause: str = "") -> QnnError:
    remedy = "write `name:=path` for each input, one inference a line, and quote a path that has spaces."
    return usage_error(summary, remedy, cause)
