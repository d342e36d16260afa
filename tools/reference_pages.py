"""Writes the manual's reference pages from the source: `python -m tools.reference_pages`."""

import importlib
import inspect
from collections.abc import Callable, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

from qnnkit import ErrorCode
from qnnkit.base.explain import explain
from qnnkit_qualcomm.workarounds import WORKAROUNDS
from tools.public_surface import (
    PLUGIN_MODULES,
    USER_MODULES,
    constant_doc,
    public_members,
    public_objects,
    public_parameters,
)

DOCS = Path(__file__).parent.parent / "docs"
MARK = "<!-- This page is written by `python -m tools.reference_pages`. -->"
LISTED_MEMBERS = 12  # Longer enumerations are QNN's own tables.


def call_form(name: str, value: Any) -> str:
    """How to call something, without annotations; just the name if it is not called."""
    if (parameters := public_parameters(value)) is None:
        return name
    plain = [each.replace(annotation=each.empty, default=_Shown.of(each)) for each in parameters]
    return f"{name}{inspect.Signature(plain)}"


class _Shown(str):
    """A default as a reader would type it, and alike on every Python version."""

    __repr__ = str.__str__

    @classmethod
    def of(cls, parameter: inspect.Parameter) -> object:
        default = parameter.default
        if isinstance(default, Enum):
            return cls(f"{type(default).__name__}.{default.name}")
        if default is parameter.empty or default is None or isinstance(default, str | int | float | tuple):
            return default
        return cls(getattr(default, "__name__", "..."))


def _summary(value: Any) -> str:
    return " ".join(inspect.cleandoc(value.__doc__ or "").partition("\n\n")[0].split()).replace("|", r"\|")


def api_page() -> list[str]:
    lines = ["# Python API", "", MARK, ""]
    lines += ["These names keep working in every later release, as do the classes in [the op table](ops.md) and"]
    lines += ["[the names for plugins](plugin-api.md). Everything else is private, with or without an underscore."]
    return [*lines, "`help()` has more on each.", *_entries(USER_MODULES)]


def plugin_api_page() -> list[str]:
    lines = ["# Plugin API", "", MARK, ""]
    lines += ["What [plugins](plugins.md) may use besides [the Python API](api.md). Built-in ones use no more."]
    lines += ["", "| module | |", "| --- | --- |"]
    lines += [f"| `{name}` | {_summary(importlib.import_module(name))} |" for name in PLUGIN_MODULES]
    return lines + _entries(PLUGIN_MODULES)


def _entries(modules: Sequence[str]) -> list[str]:
    lines: list[str] = []
    shown = ""
    for module, name, value in public_objects(modules):
        lines += ["", f"## {(shown := module)}"] if module != shown else []
        is_ours = getattr(value, "__module__", getattr(value, "__name__", "")).startswith("qnnkit")
        described = (
            is_ours
            and name not in _CONSTANTS
            and (inspect.isclass(value) or inspect.isroutine(value) or inspect.ismodule(value))
        )
        lines += ["", f"### `{call_form(name, value)}`", "", _summary(value) if described else _constant(module, name)]
        if inspect.isclass(value) and issubclass(value, Enum) and len(value) <= LISTED_MEMBERS:
            lines += ["", ", ".join(f"`{member}`" for member in value.__members__) + "."]
        if described and inspect.isclass(value) and (members := list(public_members(value))):
            lines += ["", "| member | |", "| --- | --- |"]
            lines += [f"| `{call_form(key, member)}` | {_summary(member)} |" for key, member in members]
    return lines


def _constant(module: str, name: str) -> str:
    return _CONSTANTS.get(name) or _summary(constant_doc(module, name))


def errors_page() -> list[str]:
    lines = ["# Errors", "", MARK, ""]
    lines += [
        "Every failure is a `QnnError` with one of QNN's codes, in `.code`, and its constant, in `.name`. Its message"
    ]
    lines += ["names the node or tensor, the cause and the remedy. In C the code is the low 16 bits of the handle."]
    lines += ["`qnnkit explain CODE` prints a row of this table, and also takes a whole handle, in decimal or hex."]
    lines += ["", "| code | name | usual causes | what to try |", "| --- | --- | --- | --- |"]
    return lines + [
        f"| {each.code} | `{each.name}` | {each.causes} | {each.remedy} |" for each in map(explain, ErrorCode)
    ]


def workarounds_page() -> list[str]:
    lines = ["# Workarounds for Qualcomm's library", "", MARK, ""]
    lines += ["What the [`qualcomm` backend](qualcomm.md) builds in place of a node that release 2.51 of the library"]
    lines += ["refuses or gets wrong. `compile` names those that it used. A test shows that each is still needed."]
    lines += ["", "| name | the library's fault | what it is given |", "| --- | --- | --- |"]
    return lines + [f"| `{row.name}` | {row.fault} | {row.replacement} |" for row in WORKAROUNDS.values()]


# What has no docstring of its own.
_CONSTANTS = {
    "Array": "A numpy array, for annotations.",
    "Axis": "Annotates an op's parameter as an axis of its first input. A negative one counts from the end.",
    "FLOATS": "The float types, for `Input(FLOATS)`.",
    "NOT_PRODUCED": "What a numpy kernel or a reference returns to [end its branch](early-termination.md) of a run.",
    "Size": "An `int` or, where a size is dynamic, an expression that takes `+`, `-`, `*`, `//` and `%`.",
    "RPCMEM_DEFAULT_FLAGS": "The usual `flags`.",
    "RPCMEM_HEAP_ID_SYSTEM": "The usual `heap_id`.",
    "hookimpl": "Marks a function as one of the [hooks](plugins.md).",
    "Positive": "Annotates an op's parameter as an integer of 1 or more.",
    "UInt": "Annotates an op's parameter as an integer of 0 or more.",
    "REALS": "The float and fixed-point types, for `Input(REALS)`.",
    "FLOAT16_MAX": "The largest finite float16.",
    "MAX_RANK": "The most axes that a tensor may have.",
    "Operand": "What a `Builder` takes as an input: a tensor, an array, a number or `None`.",
    "REQUIRED": "The `default` of a parameter that has none.",
    "STANDARD_PACKAGE": "The `package` of QNN's own ops.",
    "Atom": "A factor of an `Expr`'s term: a symbol, or a function of sizes.",
    "FUNCTIONS": "The functions that an `Expr` may hold, by name.",
    "Shape": "A tuple of sizes.",
    "RANK_ALWAYS_TAKEN": "The rank up to which the HTP takes every op.",
    "MOVEMENT_RULES": "The rules that merge the axes of Transposes, and Reshapes that follow each other.",
    "RANK_RULES": "The rules that merge axes until the HTP takes a node's rank.",
    "DEFAULT_CHIP": "The name of the chip that is meant where none is given.",
    "NATIVE_SUFFIX": "What qnn-net-run adds to the name of a file that holds a tensor in its own type.",
    "C": "The headers' constants, as attributes.",
    "CData": "A cffi object, for annotations.",
    "ffi": "cffi's view of the headers.",
    "NULL": "The null pointer.",
    "Values": "Arrays by name, for annotations.",
    "files.PathLike": "A path, as a `str` or an object.",
    "structs.Keep": "A list that keeps cffi objects alive while C points to them.",
    "INCLUDE": "The folder of the C headers.",
}

PAGES: dict[str, Callable[[], list[str]]] = {
    "api.md": api_page,
    "plugin-api.md": plugin_api_page,
    "errors.md": errors_page,
    "workarounds.md": workarounds_page,
}


def render(name: str) -> str:
    return "\n".join(PAGES[name]()) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(render(page), encoding="utf-8")
