"""The golden files, which stand for users' context binaries. Once released, one is never written again.

Beside each is a .npz of inputs and of the cpu backend's results, under GRAPH/RUN/TENSOR. For integer primitives it has
their own results, which were within a step of those.
"""

from pathlib import Path

import numpy as np

from backends.htp.tests.graphs import assert_close

FOLDER = Path(__file__).parent
GOLDEN = sorted(FOLDER.glob("*.qnnctx"))


def read_runs(file):
    """A golden file's arrays, by graph, run and tensor."""
    runs = {}
    with np.load(file.with_suffix(".npz")) as archive:
        for key, array in archive.items():
            name, run, tensor = key.split("/")
            runs.setdefault(name, {}).setdefault(run, {})[tensor] = array
    return runs


def assert_results(backend, file):
    """Runs every graph of a golden file. The backend needs ReluFp16."""
    runs = read_runs(file)
    with backend.load_context(file) as context:
        assert runs and runs.keys() == context.graphs.keys()
        for name, graph in context.graphs.items():
            for kept in runs[name].values():
                _assert_run(graph, kept)


def _assert_run(graph, kept):
    try:
        results = graph.execute({key: kept[key] for key in graph.inputs})
        assert results.keys() == kept.keys() - graph.inputs.keys()
        for key, actual in results.items():
            assert_close(actual, kept[key], steps=2, noise=2e-3 if actual.dtype == np.float16 else 2e-5)
    except AssertionError as error:
        error.add_note(f"in graph '{graph.name}'")
        raise
