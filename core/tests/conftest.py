import contextlib

import pytest

import qnnkit

from .gates import BACKENDS, Stage


@pytest.fixture(params=BACKENDS)
def stage(request, monkeypatch):
    with contextlib.closing(Stage(request.param, monkeypatch)) as stage:
        yield stage


@pytest.fixture(params=BACKENDS)
def context(request):
    with qnnkit.open_backend(request.param) as backend:
        yield backend.create_context()
