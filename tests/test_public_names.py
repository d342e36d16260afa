"""A program written against one release keeps working in the next. public_names.txt only ever grows."""

import inspect
import re
import subprocess
import sys
from enum import Enum
from pathlib import Path

import pytest

import qnnkit_cli
import qnnkit_relu_fp16
from tools.public_surface import public_members, public_objects, public_parameters

PINNED = Path(__file__).with_name("public_names.txt")
ROOT = Path(__file__).parents[1]
MODELS_FOR_OTHERS = {
    "the manual": (ROOT / "docs", "*.md"),
    "the example": (ROOT / "examples", "*.py"),
    "ReluFp16": (Path(qnnkit_relu_fp16.__file__).parent, "*.py"),
    "the templates": (Path(qnnkit_cli.__file__).parent, "*.py.in"),
}


def arguments(name, value):
    """Each argument: its position, its name if callers can use that, and whether it may be left out."""
    for position, each in enumerate(public_parameters(value) or ()):
        spelling = {
            each.POSITIONAL_ONLY: f"{position}",
            each.POSITIONAL_OR_KEYWORD: f"{position}: {each.name}",
            each.VAR_POSITIONAL: "*",
            each.KEYWORD_ONLY: each.name,
            each.VAR_KEYWORD: "**",
        }
        yield f"{name}({spelling[each.kind]}{'' if each.default is each.empty else '='})"


def surface():
    for module, short, value in public_objects():
        name = f"{module}.{short}"
        yield from [name, *arguments(name, value)]
        if inspect.isclass(value) and value.__module__.startswith("qnnkit"):
            for key, member in public_members(value):
                yield from [f"{name}.{key}", *arguments(f"{name}.{key}", member)]
            if issubclass(value, Enum) and len(value) < 30:  # The headers' tests pin QNN's long tables.
                yield from (f"{name}.{key}" for key in value.__members__)


def test_nothing_public_is_lost():
    assert set(PINNED.read_text().splitlines()) - set(surface()) == set()


def test_nothing_becomes_public_by_accident():
    added = set(surface()) - set(PINNED.read_text().splitlines())
    assert not added, "to keep these for ever, run `python -m tests.test_public_names`:\n" + "\n".join(sorted(added))


def names_used(code):
    """What it imports from qnnkit, or reaches with one dot."""
    imports = re.findall(r"from (qnnkit(?:_pytest|_accuracy)?(?:\.\w+)*) import (\([^)]+|.+)", code)
    imported = {f"{module}.{name}" for module, names in imports for name in re.findall(r"\w+", names)}
    return imported | set(re.findall(r"(?<![\w./-])qnnkit\.\w+", code))


@pytest.mark.parametrize("subject", MODELS_FOR_OTHERS)
def test_what_others_copy_uses_only_public_names(subject):
    folder, pattern = MODELS_FOR_OTHERS[subject]
    code = "\n".join(path.read_text("utf-8") for path in folder.rglob(pattern))
    if pattern == "*.md":
        code = "\n".join(re.findall(r"^```python\n(.*?)^```$", code, re.DOTALL | re.MULTILINE))
    public = {name for module, short, _ in public_objects() for name in (module, f"{module}.{short}")}
    assert names_used(code)
    assert names_used(code) - public == set()


def test_importing_qnnkit_loads_no_heavy_library():
    code = "import sys, qnnkit; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"onnx", "pycparser", "pytest", "qnnkit_htp", "ziglang"}.isdisjoint(loaded)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{name}\n" for name in sorted({*PINNED.read_text().splitlines(), *surface()})))
