import pytest

import qnnkit


@pytest.fixture(params=["cpu", "htp"])
def backend(request):
    with qnnkit.open_backend(request.param) as opened:
        yield opened


@pytest.fixture
def graph(backend):
    return backend.create_context().create_graph("graph", relaxed_precision=False)
