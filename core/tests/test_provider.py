"""The published libraries, from a C program with an empty environment. Its scenarios are in clients/."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import qnnkit
from qnnkit import QnnError, abi

from .compiler import build

CLIENTS = Path(__file__).parent / "clients"
SOURCES = sorted(CLIENTS.glob("*.c"))
SCENARIOS = [name for source in SOURCES for name in re.findall(r"^SCENARIO\((\w+)\)", source.read_text(), re.MULTILINE)]
LEAKS = "cycles_leave_nothing_behind"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    program = build(tmp_path_factory.mktemp("client") / "client", *SOURCES, "-Wno-missing-field-initializers")

    @functools.cache
    def run(library, *scenario, **environment):
        command = [program, library, CLIENTS / "gate_package.py", *scenario]
        return subprocess.run(command, env=environment, cwd="/", capture_output=True, text=True, timeout=600)

    return run


def verdict(client, backend, scenario):
    """All scenarios share one process, unless another's failure ended it early."""
    library = qnnkit.library_path(backend)
    result = client(library)
    if f"{scenario} " not in result.stdout:
        result = client(library, scenario)
    line = re.search(rf"^{scenario} (.*)(passed|skipped)$", result.stdout, re.MULTILINE)
    assert line, f"{result.stdout}\n{result.stderr}\nexit status {result.returncode}"
    return line[2], line[1].strip()


@pytest.mark.parametrize("scenario", [name for name in SCENARIOS if name != LEAKS])
@pytest.mark.parametrize("backend", ["cpu", "htp"])
def test_scenario(client, backend, scenario):
    lacks = (backend, scenario) == ("cpu", "context_binaries")
    assert verdict(client, backend, scenario)[0] == ("skipped" if lacks else "passed")


@pytest.mark.parametrize("backend", ["cpu", "htp"])
def test_cycles_leave_nothing_behind(client, backend):
    # glibc counts the freed blocks that it keeps for each thread as in use, and takes thousands of cycles to fill up.
    environment = {"CYCLES": os.environ.get("CYCLES", "400"), "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    assert client(qnnkit.library_path(backend), LEAKS, **environment).stdout == f"{LEAKS} passed\n"


def test_htp_uses_registered_memory_in_place(client):
    assert verdict(client, "htp", "registered_memory")[1] == "copied=0"


def test_the_program_ends_cleanly_and_quietly(client):
    result = client(qnnkit.library_path("htp"))
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("field", "value", "complaint"),
    [
        (0, b"", "has no shared libpython"),
        (0, b"/gone/libpython3.so", "Python cannot be loaded"),
        (2, b"gone", "there is no backend 'gone'"),
        (slice(3, -1), [os.fsencode(Path(os.__file__).parent)], "No module named"),
        (None, None, "record cannot be read"),
    ],
)
def test_a_library_that_cannot_find_its_python_says_why(client, tmp_path, field, value, complaint):
    library = qnnkit.library_path("cpu")
    copy = shutil.copy(library, tmp_path)
    if field is not None:
        fields = Path(f"{library}.record").read_bytes().split(b"\0")
        fields[field] = value
        Path(f"{copy}.record").write_bytes(b"\0".join(fields))
    result = client(copy)
    assert result.returncode == 1 and "gave 4000" in result.stdout and complaint in result.stdout


def test_publishing_repairs_its_cache_and_refuses_what_is_no_backend(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    library = Path(qnnkit.library_path("cpu"))
    whole = library.read_bytes()
    library.write_bytes(whole[:100])
    assert qnnkit.library_path("cpu") == str(library) and library.read_bytes() == whole
    with pytest.raises(QnnError, match="did you mean 'htp'"):
        qnnkit.library_path("htpp")
    monkeypatch.setenv("XDG_CACHE_HOME", str(library))
    with pytest.raises(QnnError, match="XDG_CACHE_HOME"):
        qnnkit.library_path("cpu")


def test_each_library_refuses_the_others_handles():
    cpu, htp = (abi.providers(qnnkit.library_path(name))[0] for name in ("cpu", "htp"))
    ours, theirs = (each.create("backendCreate", None, None) for each in (cpu, htp))
    assert (cpu.backendFree(theirs), htp.backendFree(ours)) == (4011, 4011)
    assert (cpu.backendFree(ours), htp.backendFree(theirs)) == (0, 0)
