"""The built-in backends, plugins and op packages are written as a third party's would be: with public names alone."""

import ast
import importlib.util
from pathlib import Path

import pytest

from tools.public_surface import PUBLIC_MODULES, public_objects

BUILT_IN = ["cpu", "htp", "accuracy", "onnx", "pytest", "qualcomm", "quantize", "relu_fp16", "torch"]
PUBLIC = {*PUBLIC_MODULES, *(f"{module}.{name}" for module, name, _ in public_objects())}

NAMESPACES = {name.rpartition(".")[0] for name in PUBLIC}


def names_used(source):
    """The dotted names that a module imports, and those that it reaches through an imported public module."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            imported |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    yield from imported.values()
    for node in nodes:
        if isinstance(node, ast.Attribute) and (module := imported.get(ast.unparse(node.value))) in NAMESPACES:
            yield f"{module}.{node.attr}"


def private_names(source, own):
    foreign = {name for name in names_used(source) if name.startswith("qnnkit") and name.partition(".")[0] != own}
    return foreign - PUBLIC


@pytest.mark.parametrize("component", BUILT_IN)
def test_a_built_in_plugin_uses_only_public_names(component):
    package = f"qnnkit_{component}"
    files = list(Path(importlib.util.find_spec(package).origin).parent.rglob("*.py"))
    assert files
    found = {f"{file.name}: {name}" for file in files for name in private_names(file.read_text("utf-8"), package)}
    assert found == set()


@pytest.mark.parametrize(
    "source",
    [
        "from qnnkit.ir.program import Program",
        "import qnnkit.base.errors",
        "from qnnkit import sizes\nsizes.too_intricate()",
        "def lazily():\n    from qnnkit_htp import driver",
    ],
)
def test_a_private_name_is_noticed(source):
    assert private_names(source, "qnnkit_other")
