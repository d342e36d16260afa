"""The manual: its examples run, its links lead somewhere, and its generated pages are current."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from backends.htp.tests.golden.contents import ENUMERATIONS, WORDS
from tests.devices.artifacts import set_up_emulators
from tools import reference_pages

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def text(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    return re.findall(r"^```python\n(.*?)^```$", text(page), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path):
    if "-qemu" in "".join(examples(page)):
        set_up_emulators()
    if "import torch" in "".join(examples(page)) and not importlib.util.find_spec("torch"):
        pytest.skip("it needs torch: `.ci/run torch` runs it")
    script = tmp_path / "page.py"
    script.write_text("\n".join(examples(page)), encoding="utf-8")
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_pages_and_pictures_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+\.(?:md|png))[^)]*\)", text(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in text(ROOT / "README.md")] == []


def test_the_file_format_gives_every_number_and_primitive():
    page = text(ROOT / "docs/file-format.md")
    assert {name: int(number) for number, name in re.findall(r"(-?\d+) `(QK_\w+)`", page)} == ENUMERATIONS
    assert set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) == set(WORDS)


@pytest.mark.parametrize("name", reference_pages.PAGES)
def test_generated_pages_are_current(name):
    assert text(ROOT / "docs" / name) == reference_pages.render(name), "run `python -m tools.reference_pages`"
