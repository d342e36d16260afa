"""What commands print: JSON, tables and colour. Results go to stdout, and messages to stderr."""

import json
import math
import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum
from typing import TextIO

import numpy as np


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
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def counted(count: int, noun: str) -> str:
    """Such as "1 run" or "2 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def decibels(sqnr: float) -> str:
    """An SQNR as messages show it."""
    return {math.inf: "exact", -math.inf: "not finite"}.get(sqnr, f"{sqnr:.1f} dB")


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
    from rich.console import Console
    from rich.table import Column, Table

    every = list(rows)
    columns = [Column(printable(text), justify="right" if i in right else "left") for i, text in enumerate(headings)]
    table = Table(*columns, box=None, pad_edge=False)
    for row in every[:limit]:
        table.add_row(*map(printable, row))
    # Names and paths are copied from here, so a row is never cut or wrapped.
    console = Console(width=1 << 20, markup=False, emoji=False, highlight=False)
    for number, segments in enumerate(console.render_lines(table, pad=False)):
        line = "".join(segment.text for segment in segments).rstrip()
        print(line if number else styled(line, Style.HEADING))
    if left_out := len(every) - table.row_count:
        print(styled(f"and {left_out:,} more", Style.FAINT))


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
