"""The locks agree with what pyproject.toml and .bazelversion ask for."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tools import pinned

ROOT = Path(__file__).parents[3]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
GROUPS = [
    PYPROJECT["build-system"]["requires"],
    PYPROJECT["project"]["dependencies"],
    *PYPROJECT["project"]["optional-dependencies"].values(),
    *(group for name, group in PYPROJECT["dependency-groups"].items() if name != "export"),
]


@pytest.mark.parametrize("wanted", [Requirement(line) for group in GROUPS for line in group], ids=str)
def test_the_python_lock_is_up_to_date(wanted):
    packages = pinned.python_packages()
    assert wanted.name in packages, "run python tools/lock.py"
    pin, *rest = packages[wanted.name]["requirement"].split()
    assert pin.partition("==")[2] in wanted.specifier, "run python tools/lock.py"
    assert rest[-1].startswith("--hash=sha256:")


def test_requirements_bring_what_they_need_and_no_more():
    lines = pinned.requirements(["cffi"]).splitlines()
    assert [line.partition("==")[0] for line in lines if "==" in line] == ["cffi", "pycparser"]


def test_bazelisk_and_the_launcher_run_the_same_bazel():
    assert f"/bazel-{(ROOT / '.bazelversion').read_text().strip()}-" in (pinned.LOCKS / "bazel.txt").read_text()


def test_no_lock_names_an_address():
    assert [lock.name for lock in pinned.LOCKS.iterdir() if "://" in lock.read_text()] == []
