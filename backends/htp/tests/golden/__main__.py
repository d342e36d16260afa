"""Keeps a new file, whose graphs use what the htp backend now writes and no golden file has.

usage: python -m backends.htp.tests.golden NAME
"""

import sys
from functools import partial

import numpy as np

import qnnkit
from backends.htp.tests.golden.candidates import EXACT, examples, purpose_made
from backends.htp.tests.golden.contents import features
from backends.htp.tests.golden.files import FOLDER, GOLDEN, read_runs
from backends.htp.tests.quantized import assert_within_a_step


def _add(context, name, build):
    graph = context.create_graph(name, relaxed_precision=False)
    feeds = build(graph)
    graph.finalize()
    return graph, feeds


def _features_of(backend, build):
    with backend.create_context() as context:
        _add(context, "candidate", build)
        return features(context.to_bytes())


def _choose(backend, cpu):
    """The graphs that no golden file has yet; then, greedily, the few examples that have every other new feature."""
    kept = {name for file in GOLDEN for name in read_runs(file)}
    chosen = {name: build for name, build in purpose_made().items() if name not in kept}
    seen = set().union(*(features(file.read_bytes()) for file in GOLDEN))
    seen.update(*(_features_of(backend, build) for build in chosen.values()))
    builds = examples(cpu)
    offered = {name: _features_of(backend, build) for name, build in builds.items()}
    while offered[best := max(offered, key=lambda name: len(offered[name] - seen))] - seen:
        seen |= offered[best]
        chosen[best] = builds[best]
    return chosen


def main(stem):
    htp, cpu = map(partial(qnnkit.open_backend, op_packages=["ReluFp16"]), ["htp", "cpu"])
    context, arrays = htp.create_context(), {}
    for name, build in _choose(htp, cpu).items():
        graph, _ = _add(context, name, build)
        reference, runs = _add(cpu.create_context(), name, build)
        for run, given in enumerate(runs):
            feeds = {key: given[key].astype(each.dtype.numpy) for key, each in reference.inputs.items()}
            results = reference.execute(feeds)
            if name.startswith(EXACT):
                expected, results = results, graph.execute(feeds)
                assert_within_a_step(results["y"], expected["y"])
            arrays |= {f"{name}/{run}/{key}": array for key, array in {**feeds, **results}.items()}
    if not arrays:
        sys.exit("The golden files have all that the graphs of candidates.py use.")
    with (FOLDER / f"{stem}.qnnctx").open("xb") as file:
        file.write(context.to_bytes())
    np.savez_compressed(FOLDER / f"{stem}.npz", **arrays)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
