import pytest

import qnnkit_llm
from qnnkit_cli import main

from .models import as_text, random_tokens, save_model


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("llm") / "source")


@pytest.fixture(scope="session")
def text(source):
    (file := source.parent / "text.txt").write_text(as_text(random_tokens(1100)))
    return file


@pytest.fixture(scope="session")
def bundle(source):
    return qnnkit_llm.build_bundle(source, source.parent / "bundle", context=64).folder


@pytest.fixture
def model(bundle):
    with qnnkit_llm.load(bundle) as loaded:
        yield loaded


@pytest.fixture
def llm(capsys):
    """Runs `qnnkit llm`, and gives its status, its output and its messages."""
    return lambda *words: (main(["llm", *map(str, words)]), *capsys.readouterr())
