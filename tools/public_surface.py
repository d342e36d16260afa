"""What is public. The API page and the test that pins the names both ask here.

A public name is in a public module's `__all__`. A class's members are public if they have a docstring or are fields
of a record, unless `INTERNAL` lists them.
"""

import ast
import dataclasses
import importlib
import inspect
import itertools
import textwrap
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cache, cached_property
from typing import Any

USER_MODULES = (
    "qnnkit",
    "qnnkit.abi",
    "qnnkit.rpcmem",
    "qnnkit_accuracy",
    "qnnkit_llm",
    "qnnkit_pytest",
    "qnnkit_qualcomm",
    "qnnkit_quantize",
)
PLUGIN_MODULES = (
    *("qnnkit.extend", "qnnkit.sizes", "qnnkit.passes", "qnnkit.targets", "qnnkit.tooling", "qnnkit.native"),
    *("qnnkit.abi.client", "qnnkit_onnx", "qnnkit.probing", "qnnkit_onnx.api", "qnnkit_onnx.edit"),
    *("qnnkit_accuracy.api", "qnnkit_quantize.methods"),
)
PUBLIC_MODULES = USER_MODULES + PLUGIN_MODULES
INTERNAL = {
    "Attachment": {"in_use"},
    "Backend": {"require"},
    "Builder": {"source"},
    "Catalog": {"add", "evaluate", "may_fold", "op"},
    "Context": {"queue_depth"},
    "Description": {"firings"},
    "Example": {"arrays", "build", "leaves", "quantized", "run", "with_data"},
    "Importer": {"read_tensor"},
    "Kernel": {"cost_for", "objection"},
    "Node": {"built_by", "keeps_precision", "moves_data", "own_extent", "with_inputs"},
    "OpDef": {"infer_outputs", "reads_encodings"},
    "OpPackage": {"origin"},
    "OpPattern": {"all_inputs"},
    "Segment": {"carriers", "region"},
    "Piece": {"g"},
    "Plugins": {"backend", "commands", "describe_failures", "importers", "op_package", "references"},
    "Program": {"after", "before", "copy", "insert", "redirect", "remove_unused", "set_output", "unique_name"},
    "Quantization": {"misfit", "shape"},
    "Selection": {"offers"},
    "Slot": {"sparse"},
    "SourceModel": {"with_constants"},
    "Suite": {"cases", "compare", "pytest_generate_tests"},
    "TensorType": {"fault", "sparsity", "substitute"},
    "Trace": {"checked", "rules"},
}
"""By class, the members and arguments that qnnkit's components share, and that users have no need of."""
_MADE_BY_USERS = {
    *(
        "BlockQuantization",
        "CFunction",
        "Command",
        "Description",
        "Example",
        "Kernel",
        "OpPackage",
        "Plugins",
        "QnnError",
    ),
    *("Option", "Quantization", "Slot", "TensorType", "Trace"),
    *("Editor", "Encoding", "Moments", "Probe", "Replay", "Topology", "RunConfig", "Subgraph"),
}
"""The classes whose constructors are public. The others are handed out by qnnkit, or derived from."""


class Attribute:
    """Stands for a member that has no object of its own to hold a docstring."""

    def __init__(self, description: str) -> None:
        self.__doc__ = description


def public_objects(modules: Sequence[str] = PUBLIC_MODULES) -> Iterator[tuple[str, str, Any]]:
    """The module, name and value of everything in a public module's `__all__`, and in that of a module there."""
    for module_name in modules:
        module = importlib.import_module(module_name)
        for name in sorted(module.__all__, key=str.lower):
            yield module_name, name, (value := getattr(module, name))
            for inner in sorted(getattr(value, "__all__", ()) if inspect.ismodule(value) else (), key=str.lower):
                yield module_name, f"{name}.{inner}", getattr(value, inner)


def constant_doc(module_name: str, name: str) -> Attribute:
    """The string that follows a constant's assignment, in the module that it is imported from."""
    body = ast.parse(inspect.getsource(importlib.import_module(module_name))).body
    for statement in body:
        if isinstance(statement, ast.ImportFrom) and statement.module and name in (a.name for a in statement.names):
            return constant_doc(statement.module, name)
    return _documented(body)[name]


def public_members(cls: type) -> Iterator[tuple[str, Any]]:
    """The methods, properties and attributes that a class has from qnnkit, but for those of a public base."""
    members: dict[str, Any] = {}
    listed_elsewhere = [
        value for _, _, value in public_objects(USER_MODULES) if inspect.isclass(value) and value is not cls
    ]
    for base in (each for each in _own_bases(cls) if each not in listed_elsewhere):
        members |= _attributes(base)
        for name, member in vars(base).items():
            if isinstance(member, property | cached_property) and member.__doc__:
                members[name] = member
            elif (inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)) and member.__doc__:
                members[name] = getattr(cls, name)
    hidden = _internal(cls)
    return ((name, members[name]) for name in sorted(members) if not name.startswith("_") and name not in hidden)


def public_parameters(value: Any) -> list[inspect.Parameter] | None:
    """The arguments of a function or class; `None` if users do not call it."""
    if inspect.isclass(value):
        if not any(base.__name__ in _MADE_BY_USERS for base in _own_bases(value)):
            return None
    elif not inspect.isroutine(value) or isinstance(value, cached_property):
        return None
    hidden = _internal(value) if inspect.isclass(value) else {"self"}
    return [each for each in inspect.signature(value).parameters.values() if each.name not in hidden]


def _own_bases(cls: type) -> list[type]:
    return [base for base in reversed(cls.__mro__) if base.__module__.startswith("qnnkit")]


def _internal(cls: type) -> set[str]:
    return {name for base in _own_bases(cls) for name in INTERNAL.get(base.__name__, ())}


@cache
def _attributes(cls: type) -> dict[str, Attribute]:
    """Python keeps no docstring for an attribute, so the source is read. A field without one shows its type."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0]
    assert isinstance(definition, ast.ClassDef)
    found = {}
    if dataclasses.is_dataclass(cls) or issubclass(cls, tuple):
        fields = (each for each in definition.body if isinstance(each, ast.AnnAssign))
        found = {ast.unparse(each.target): Attribute(f"`{ast.unparse(each.annotation)}`") for each in fields}
    bodies = [each.body for each in definition.body if isinstance(each, ast.FunctionDef)]
    for body in bodies if issubclass(cls, Enum) else [definition.body, *bodies]:
        found |= _documented(body)
    return found


def _documented(body: list[ast.stmt]) -> dict[str, Attribute]:
    found = {}
    for pair in itertools.pairwise(body):
        match pair:
            case (
                ast.Assign(targets=[target]) | ast.AnnAssign(target=target),
                ast.Expr(value=ast.Constant(value=str() as text)),
            ):
                found[ast.unparse(target).removeprefix("self.")] = Attribute(text)
    return found
