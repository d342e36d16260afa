import contextlib
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from qnnkit import QnnError
from qnnkit.tooling.input_lists import parse_input_list

INPUTS = ["ids", "/in/mask:0"]
FILES = ["a.raw", "b.raw", "data/é 1.raw", "data/l'été#2.raw", "no suffix"]
CLEAN = "ids:=a.raw /in/mask:0:=b.raw\nids:=b.raw /in/mask:0:=a.raw\n"
in_folder = settings(suppress_health_check=list(HealthCheck))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for name in FILES:
        Path(name).touch()


def parsed(content, inputs=INPUTS, path="list.txt"):
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [[str(line.paths[name]) for name in inputs] for line in parse_input_list(path, inputs)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n\n  "),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.replace(":=", " := "),
        CLEAN.replace("/in/mask:0", "_in_mask_0"),
        CLEAN.rstrip(),
        "# layers\n%logits\n" + CLEAN,
        *(CLEAN.encode(each) for each in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        "a.raw b.raw\nb.raw a.raw",
        "/in/mask:0:=b.raw ids:=a.raw\na.raw b.raw",
        "ids:=a.raw b.raw\n/in/mask:0:=a.raw ids:=b.raw",
        '"ids:=a.raw" \'/in/mask:0\':="b.raw"\nids:=b.raw /in/mask:0:=a.raw',
    ],
)
def test_lists_as_people_write_them(content):
    assert parsed(content) == [["a.raw", "b.raw"], ["b.raw", "a.raw"]]


@pytest.mark.parametrize(
    "written",
    ['"data/é 1.raw"', "'data/é 1.raw'", "“data/é 1.raw”", '".\\data\\é 1.raw"'],
)
def test_paths_as_people_write_them(written):
    for template in ("ids:={} /in/mask:0:=b.raw", "{} b.raw"):
        assert parsed(template.format(written)) == [["data/é 1.raw", "b.raw"]]
    assert parsed(written, ["x"]) == parsed(written[1:-1], ["x"]) == [["data/é 1.raw"]]


def test_windows_code_page():
    assert parsed("data\\l'été#2.raw\r\n".encode("cp1252"), ["x"]) == [["data/l'été#2.raw"]]


def test_utf8_is_read_as_such_whatever_scripts_it_mixes():
    Path("фото6.raw").touch()
    assert parsed("x:=фото6.raw", ["x"]) == [["фото6.raw"]]


def test_paths_start_at_the_working_directory_and_then_at_the_list():
    assert parsed("l'été#2.raw a.raw", path="data/list.txt") == [["data/l'été#2.raw", "a.raw"]]
    Path("data/a.raw").touch()
    assert parsed("a.raw b.raw", path="data/list.txt") == [["a.raw", "b.raw"]]
    Path("data/a.raw").write_text("other")
    with pytest.raises(QnnError, match="either of two different files"):
        parsed("a.raw b.raw", path="data/list.txt")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n\nidz:=a.raw b.raw", "line 3 of 'list.txt': there is no input 'idz'.*did you mean 'ids'"),
        ("ids:=a.raw", "'/in/mask:0' has no file"),
        ("ids:=a.raw ids:=b.raw", "more than once"),
        ("a.raw b.raw a.raw", "more files than inputs"),
        ("a.raw data/é 1.raw", "quote a path that has spaces"),
        ("a.raw c.raw", "no file 'c.raw'"),
        ("a.raw C:\\data\\b.raw", "drive letter"),
        ("ids:=", "needs a name"),
        ("# nothing\n", "lists no inputs"),
        (b"PK\3\4\0\0\xff", "not a text file"),
        pytest.param("a " * (1 << 20), "longer than the limit", id="long"),
    ],
)
def test_mistakes_are_named(content, message):
    with pytest.raises(QnnError, match=f"(?s){message}"):
        parsed(content)


@in_folder
@given(
    rows=st.lists(st.tuples(st.sampled_from(FILES), st.sampled_from(FILES)), min_size=1, max_size=4),
    gap=st.text(" \t", min_size=1, max_size=3),
    end=st.sampled_from(["\n", "\r\n", " \r\n\r\n", "\r"]),
    quote=st.sampled_from(['""', "“”"]),
    slash=st.sampled_from("/\\"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
)
def test_habits_combine(rows, gap, end, quote, slash, encoding):
    def line(row):
        entries = (
            f"{name}:={quote[0]}{path.replace('/', slash)}{quote[1]}" for name, path in zip(INPUTS, row, strict=True)
        )
        return gap.join(entries) + end

    assert parsed("".join(map(line, rows)).encode(encoding)) == [list(row) for row in rows]


PIECES = [*INPUTS, *FILES, ":=", *" \t\r\n\"'“”#%,;\\~/\0\ufeff", "x.npz", "..", "x" * 300]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12).map("".join)


@in_folder
@given(st.binary(max_size=40) | st.builds(str.encode, texts, st.sampled_from(["utf-8", "utf-16", "utf-16-be"])))
def test_any_content_gives_existing_files_or_a_clean_error(content):
    with contextlib.suppress(QnnError):
        assert all(os.access(path, os.R_OK) for row in parsed(content) for path in row)
