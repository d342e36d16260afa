"""make.py on a checkout of a few small files, with a table of its own."""

import ctypes
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

NATIVE = Path(__file__).parents[1]
GLIBC = "core/src/qnnkit/native/glibc.bzl"
HEADERS = "core/src/qnnkit/native/headers.py"
ROWS = {
    "headers": {"package": "base", "includes": ["include"], "publish": {"include": "src/base/include"}},
    "sum": {"package": "sum", "srcs": ["*.c"], "deps": ["headers"], "library": "src/libsum.so"},
    "declared": {"package": "sum", "bindings": "libsum.cffi", "declared": ["base/include/term.h", "sum/sum.h"]},
}
FILES = {
    "base/include/term.h": "#define TERM 1\n",
    "sum/sum.h": "int sum(void);\n",
    "sum/term.c": '#include "term.h"\nint term(void) { return TERM; }\n',
    "sum/sum.c": 'int term(void);\n__attribute__((visibility("default"))) int sum(void) { return 10 + term(); }\n',
}


class Checkout:
    def __init__(self, root):
        self.root = root
        self.library = root / "sum/src/libsum.so"
        for name in ("tools/native/make.py", "tools/native/bindings.py", GLIBC, HEADERS):
            self.write(name, (NATIVE.parents[1] / name).read_text())
        self.write("tools/native/table.bzl", (NATIVE / "table.bzl").read_text() + f"ROWS = {ROWS}\n")
        for name, text in FILES.items():
            self.write(name, text)
        self.loads = 0

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def start(self):
        return subprocess.Popen([sys.executable, self.root / "tools/native/make.py"], stderr=subprocess.PIPE, text=True)

    def make(self):
        """The error, or "" if there was none."""
        process = self.start()
        _, error = process.communicate()
        assert bool(process.returncode) == bool(error)
        return error

    def load(self):
        self.loads += 1  # The loader keeps a library by its name.
        return ctypes.CDLL(shutil.copy(self.library, self.root / f"loaded{self.loads}.so"))

    def compiled_at(self, stem):
        (compiled,) = self.root.glob(f"build/native/host/{stem}-*.o")
        return compiled.stat().st_mtime_ns


@pytest.fixture
def checkout(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "zig"))
    return Checkout(tmp_path / "a checkout")


def test_concurrent_builds_give_one_good_library(checkout):
    processes = [checkout.start() for _ in range(3)]
    assert [process.communicate()[1] for process in processes] == [""] * 3
    library = checkout.load()
    assert library.sum() == 11
    assert not hasattr(library, "term")
    assert (checkout.root / "base/src/base/include/term.h").read_text() == FILES["base/include/term.h"]


def test_a_header_rebuilds_only_the_files_that_include_it(checkout):
    assert not checkout.make()
    before = checkout.compiled_at("sum")
    checkout.write("base/include/term.h", "#define TERM 2\n")
    assert not checkout.make()
    assert checkout.load().sum() == 12
    assert checkout.compiled_at("sum") == before


def test_the_bindings_follow_the_headers(checkout):
    for term in (1, 2):
        checkout.write("base/include/term.h", f"#define TERM {term}\n")
        assert not checkout.make()
        ffi = runpy.run_path(str(checkout.root / "sum/libsum.cffi"))["ffi"]
        library = ffi.dlopen(str(shutil.copy(checkout.library, checkout.root / f"opened{term}.so")))
        assert (library.TERM, library.sum()) == (term, 10 + term)


def test_a_deleted_file_leaves_the_library(checkout):
    checkout.write("sum/extra.c", '__attribute__((visibility("default"))) void extra(void) {}\n')
    assert not checkout.make()
    assert hasattr(checkout.load(), "extra")
    (checkout.root / "sum/extra.c").unlink()
    assert not checkout.make()
    assert not hasattr(checkout.load(), "extra")


@pytest.mark.parametrize(
    ("source", "complaint"),
    [("int term(void) { int unused; return 3; }", "unused"), ("int other;", "undefined symbol: term")],
)
def test_a_failure_is_reported_every_time_and_keeps_the_old_library(checkout, source, complaint):
    assert not checkout.make()
    checkout.write("sum/term.c", source)
    assert complaint in checkout.make()
    assert complaint in checkout.make()
    assert checkout.load().sum() == 11
