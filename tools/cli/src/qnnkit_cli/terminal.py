"""What commands print: JSON, tables and colour. Results go to stdout, and messages to stderr."""

import json
import math
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum
from typing import TextIO

import numpy as np

from qnnkit import ErrorCode, QnnError


class Style(Enum):
    """The terminal's code for each use of colour."""

    HEADING = 1
    FAINT = 2
    BAD = 31
    GOOD = 32
    NOTICE = 33


def styled(text: str, style: Style, stream: TextIO | None = None) -> str:
    """Colour text that is bound for a terminal (stdout, by default), unless NO_COLOR is set."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not (stream or sys.stdout).isatty()
    return text if plain else f"\x1b[{style.value}m{text}\x1b[0m"


def printable(text: object) -> str:
    """Text from a user's file, with its control characters escaped so that a terminal does not obey them."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def usage_error(summary: str, remedy: str, cause: str = "") -> QnnError:
    """The error for a command that was called wrongly."""
    return QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, summary, cause, remedy)


def positive(kind: type[int] | type[float], *, or_zero: bool = False) -> Callable[[str], float]:
    """A flag's type: a finite number above zero."""

    def number(text: str) -> float:
        value = kind(text)
        if not (0 < value < math.inf or (or_zero and value == 0)):
            raise ArgumentTypeError(f"{text} is not a positive number")
        return value

    return number


def counted(count: int, noun: str) -> str:
    """Such as "1 run" or "2 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def add_json_flag(parser: ArgumentParser) -> None:
    """Give a command `--json`."""
    parser.add_argument("--json", action="store_true", help="report as JSON")


def to_json(report: object) -> str:
    """Strict JSON: infinity and NaN, which it lacks, become null."""
    return json.dumps(_plain(report), indent=2, allow_nan=False)


def print_json(report: object) -> None:
    """Print a command's report as JSON."""
    print(to_json(report))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[int] = (), limit: int | None = None
) -> None:
    """Print aligned columns. Those whose indices are in `right` are aligned to the right, as numbers are."""
    every = list(rows)
    lines = [[printable(cell) for cell in row] for row in (headings, *every[:limit])]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = (cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(line))
        text = "  ".join(cells).rstrip()
        print(text if number else styled(text, Style.HEADING))
    if left_out := len(every) - len(lines) + 1:
        print(styled(f"and {left_out:,} more", Style.FAINT))


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
