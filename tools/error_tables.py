"""Derives Python's and C's tables of error codes from core/include/qnn_codes.h: `python -m tools.error_tables`."""

import re
from pathlib import Path

from qnnkit.native import INCLUDE

ROOT = Path(__file__).parent.parent
_MARK = "Written by `python -m tools.error_tables`, from qnn_codes.h."


def codes() -> dict[str, int]:
    """Each failure's name without `QNN_`, and its value. A family's own names for the common codes are left out."""
    first_names: dict[int, str] = {}
    for name, value in re.findall(r"QNN_(\w+) = ([1-9]\d*),", (INCLUDE / "qnn_codes.h").read_text("utf-8")):
        first_names.setdefault(int(value), name)
    return {name: value for value, name in first_names.items()}


def python_enum() -> str:
    members = "".join(f"    {name} = {value}\n" for name, value in codes().items())
    return (
        f'"""QNN\'s error codes. {_MARK}"""\n\nfrom enum import IntEnum\n\n\nclass ErrorCode(IntEnum):\n'
        f'    """The low 16 bits of a QNN error handle, under QNN\'s names without the `QNN_` prefix."""\n\n{members}'
    )


def c_rows() -> str:
    return f"/* {_MARK} */\n" + "".join(f"NAMED(QNN_{name}),\n" for name in codes())


TABLES = {"core/src/qnnkit/base/codes.py": python_enum, "core/provider/code_names.inc": c_rows}

if __name__ == "__main__":
    for name, render in TABLES.items():
        (ROOT / name).write_text(render(), encoding="utf-8")
