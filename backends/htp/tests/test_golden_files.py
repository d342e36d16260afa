"""Files that earlier releases wrote go on giving their results, and between them they use the whole format."""

import re
from pathlib import Path

import pytest

import qnnkit
from qnnkit_htp.execution.machine import ISA_VARIABLE, instruction_sets
from qnnkit_htp.native import lib

from .golden.contents import ENUMERATIONS, WORDS, features, version
from .golden.files import GOLDEN, assert_results

PRIMITIVES = re.findall(
    r'^ +\{"(\w+)",', (Path(__file__).parents[1] / "runtime/primitives.c").read_text(), re.MULTILINE
)


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("file", GOLDEN, ids=lambda file: file.stem)
def test_a_golden_file_gives_its_results(file, isa, monkeypatch):
    monkeypatch.setenv(ISA_VARIABLE, isa)
    with qnnkit.open_backend("htp", ["ReluFp16"]) as backend:
        assert_results(backend, file)


def test_the_golden_files_use_every_primitive_and_every_number():
    assert sorted(WORDS) == sorted(PRIMITIVES), "describe each primitive in golden/contents.py and docs/file-format.md"
    used = {part for file in GOLDEN for feature in features(file.read_bytes()) for part in feature}
    unused = {*PRIMITIVES, *ENUMERATIONS} - used
    assert not unused, "use these in golden/candidates.py, and run `python -m backends.htp.tests.golden NAME`"


def test_each_version_of_the_format_has_a_golden_file():
    assert {version(file.read_bytes()) for file in GOLDEN} == set(range(1, lib.QK_BINARY_VERSION + 1))
