"""A program written against one release keeps working in the next. public_names.txt only ever grows."""

import inspect
import subprocess
import sys
from enum import Enum
from pathlib import Path

from tools.reference_pages import call_form, public_members, public_objects

PINNED = Path(__file__).with_name("public_names.txt")


def arguments(name, value):
    """Each argument, with its position if it can be passed by one, and whether it may be left out."""
    if call_form(name, value) == name:
        return []
    parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
    places = ["" if each.kind is each.KEYWORD_ONLY else f"{i}: " for i, each in enumerate(parameters)]
    marks = ["" if each.default is each.empty else "=" for each in parameters]
    return [f"{name}({place}{each.name}{mark})" for place, each, mark in zip(places, parameters, marks, strict=True)]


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
    assert not added, "if these are meant to last for ever, add them to public_names.txt:\n" + "\n".join(sorted(added))


def test_importing_qnnkit_loads_no_heavy_library():
    code = "import sys, qnnkit; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"onnx", "pycparser", "pytest", "qnnkit_htp", "ziglang"}.isdisjoint(loaded)
