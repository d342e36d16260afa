import logging

import pytest


@pytest.fixture
def specialised(caplog):
    """How many graphs have been prepared for fixed sizes or for the values of inputs."""
    caplog.set_level(logging.INFO, "qnnkit.runtime.model")
    return lambda: caplog.text.count("preparing a graph for")
