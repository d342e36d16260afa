"""Writes docs/api.md and docs/errors.md from the source: `python -m tools.reference_pages`."""

import importlib
import inspect
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

from qnnkit import ErrorCode
from qnnkit.explain import explain

DOCS = Path(__file__).parent.parent / "docs"
MARK = "<!-- This page is written by `python -m tools.reference_pages`. -->"
PUBLIC_MODULES = ("qnnkit", "qnnkit.abi", "qnnkit_accuracy", "qnnkit_onnx", "qnnkit_pytest")
# What qnnkit's own components call across their borders, and users have no need of.
INTERNAL = {
    *("Backend.require", "Builder.input", "Kernel.cost_for", "Kernel.objection", "OpDef.infer_outputs"),
    *("OpDef.with_inputs", "Plugins.describe_failures", "Quantization.shape", "TensorType.fault"),
    *("TensorType.substitute", "Example.leaves", "Example.quantized", "Example.with_data"),
    *("BackendConformance.pytest_generate_tests", "PackageConformance.pytest_generate_tests"),
}
LISTED_MEMBERS = 12  # Longer enumerations are QNN's own tables.


def public_objects() -> Iterator[tuple[str, str, Any]]:
    """The module, name and value of everything in a public module's `__all__`."""
    for module_name in PUBLIC_MODULES:
        module = importlib.import_module(module_name)
        yield from ((module_name, name, getattr(module, name)) for name in sorted(module.__all__, key=str.lower))


def public_members(cls: type) -> Iterator[tuple[str, Any]]:
    """The documented methods and properties that a class has from qnnkit."""
    own = [base for base in reversed(cls.__mro__) if base.__module__.startswith("qnnkit")]
    for name in sorted({name for base in own for name in vars(base) if not name.startswith("_")}):
        member = inspect.getattr_static(cls, name)
        if not member.__doc__ or f"{cls.__name__}.{name}" in INTERNAL:
            continue
        if isinstance(member, property | cached_property):
            yield name, member
        elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield name, getattr(cls, name)


def call_form(name: str, value: Any) -> str:
    """How to call something, without annotations; just the name if it is not called."""
    is_made_by_users = inspect.isclass(value) and value.__module__.startswith("qnnkit") and not _is_handed_out(value)
    if not (inspect.isroutine(value) and not isinstance(value, cached_property)) and not is_made_by_users:
        return name
    parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
    plain = [each.replace(annotation=each.empty, default=_Shown.of(each)) for each in parameters]
    return f"{name}{inspect.Signature(plain)}"


def _is_handed_out(cls: type) -> bool:
    """Whether users get its instances from qnnkit, and never make them."""
    handed_out = {"Handle", "Tensor", "Builder", "Pattern", "OpDef", "Outputs", "Piece", "ProfileEvent"}
    handed_out |= {"Provider", "Finding", "Layer", "Repair", "Report"}
    return issubclass(cls, Enum) or any(base.__name__ in handed_out for base in cls.__mro__)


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
    lines += ["These names, and those that the manual's other pages use, keep working in every later release."]
    lines += ["Everything else is private. `help()` has more on each."]
    shown = ""
    for module, name, value in public_objects():
        lines += ["", f"## {(shown := module)}"] if module != shown else []
        is_ours = getattr(value, "__module__", getattr(value, "__name__", "")).startswith("qnnkit")
        described = is_ours and (inspect.isclass(value) or inspect.isroutine(value) or inspect.ismodule(value))
        lines += ["", f"### `{call_form(name, value)}`", "", _summary(value) if described else _CONSTANTS[name]]
        if inspect.isclass(value) and issubclass(value, Enum) and len(value) <= LISTED_MEMBERS:
            lines += ["", ", ".join(f"`{member}`" for member in value.__members__) + "."]
        if described and inspect.isclass(value) and (members := list(public_members(value))):
            lines += ["", "| member | |", "| --- | --- |"]
            lines += [f"| `{call_form(key, member)}` | {_summary(member)} |" for key, member in members]
    return lines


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


# What has no docstring of its own.
_CONSTANTS = {
    "Array": "A numpy array, for annotations.",
    "Axis": "Annotates an op's parameter as an axis of its first input. A negative one counts from the end.",
    "FLOATS": "The float types, for `Input(FLOATS)`.",
    "hookimpl": "Marks a function as one of the [hooks](plugins.md).",
    "Positive": "Annotates an op's parameter as an integer of 1 or more.",
    "UInt": "Annotates an op's parameter as an integer of 0 or more.",
    "INCLUDE": "The folder of the C headers.",
}

PAGES: dict[str, Callable[[], list[str]]] = {"api.md": api_page, "errors.md": errors_page}


def render(name: str) -> str:
    return "\n".join(PAGES[name]()) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(render(page), encoding="utf-8")
