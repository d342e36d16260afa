"""Users' files are replaced whole, and pipes are not mistaken for them."""

import os
import stat

import pytest

from qnnkit import QnnError
from qnnkit.base import files


def write(path, content=b"new"):
    with files.replacing(path) as file:
        file.write(content)


def test_a_replaced_file_keeps_its_permissions_and_the_links_to_it(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    write(link)
    assert (link.is_symlink(), target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (True, b"new", 0o600)


def test_an_interrupted_write_leaves_only_the_old_file(tmp_path):
    write(tmp_path / "target", b"old")
    with pytest.raises(KeyboardInterrupt), files.replacing(tmp_path / "target") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.fixture
def pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    return tmp_path / "pipe"


def test_a_pipe_is_written_and_not_replaced(pipe):
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        assert (reader.read(), pipe.is_fifo()) == (b"new", True)


def test_a_pipe_is_not_opened_to_check_it_and_cannot_be_mapped(pipe):
    assert files.existing_file(pipe) == pipe
    with pytest.raises(QnnError, match="it is a pipe"):
        files.map_file(pipe)


def test_a_file_of_several_pieces_is_copied_whole(tmp_path):
    content = bytes(range(251)) * 40_000
    (tmp_path / "long").write_bytes(content)
    copy = files.contents(tmp_path / "long")
    (tmp_path / "long").write_bytes(b"")
    assert copy == content
