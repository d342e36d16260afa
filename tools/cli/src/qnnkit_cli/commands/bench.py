"""`qnnkit bench`: time a model on several backends, and see which nodes take the time."""

import logging
import statistics
import time
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from qnnkit import Array, Profile, TensorType
from qnnkit.extend import Command, overwrites
from qnnkit.tooling import (
    Progress,
    add_input_flags,
    add_json_flag,
    positive,
    print_json,
    print_table,
    sqnr,
    usage_error,
)
from qnnkit_cli.feeding import samples_for
from qnnkit_cli.opening import Opened, add_model_flags, only_graph, open_graphs
from qnnkit_cli.overview import SUMMARIES

log = logging.getLogger(__name__)

_EXAMPLES = """\
examples:
  qnnkit bench model.onnx
  qnnkit bench model.onnx --backend htp,cpu --inputs sample.npz --threads 2
  qnnkit bench model.onnx --shape input_ids=1,128 --top 20 --trace trace.json"""
_PROFILED_SHARE = 0.2


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    add_model_flags(parser, backend=False)
    add_input_flags(parser)
    group = parser.add_argument_group("timing")
    group.add_argument(
        "--backend", "--backends", action="append", metavar="A,B", help="default: htp and cpu; htp for a context binary"
    )
    group.add_argument("--seconds", type=positive(float), default=1.0, metavar="S", help="for each backend; default: 1")
    group.add_argument("--top", type=positive(int), default=10, metavar="N", help="how many nodes to show; default: 10")
    group.add_argument("--trace", metavar="FILE", help="write a Chrome trace of a run on the first backend")
    add_json_flag(parser)


def _run(arguments: Namespace) -> int:
    overwrites.will_write(arguments.trace)
    names = [name.strip() for given in arguments.backend or () for name in given.split(",")] or [None, "cpu"]
    reports: list[dict[str, Any]] = []
    inputs: dict[str, Array] = {}
    baseline: Mapping[str, Array] = {}
    for name in names:
        start = time.perf_counter()
        with open_graphs(arguments, name) as graphs:
            graph, load_ms = only_graph(graphs, "bench"), 1000 * (time.perf_counter() - start)
            inputs = inputs or _inputs(arguments, graph)
            profile = graph.backend.create_profile()
            outputs, timings = _measure(graph, inputs, profile, arguments.seconds)
        if arguments.trace and not reports:
            profile.save_chrome_trace(arguments.trace)
        agreement = min(sqnr(baseline[key], outputs[key]) for key in baseline if key in outputs) if baseline else None
        reports.append({"backend": graph.backend.name, "load_ms": load_ms, "sqnr_db": agreement, **timings})
        baseline = baseline or outputs
        if graph.from_binary and not arguments.backend:
            break
    if arguments.json:
        print_json({"device": arguments.device, "backends": reports})
    else:
        _print(reports, arguments.top)
    return 0


def _inputs(arguments: Namespace, graph: Opened) -> dict[str, Array]:
    """The first sample, if there is one."""
    if arguments.inputs is None and arguments.input_list is None:
        return {name: _made_up(name, declared) for name, declared in graph.inputs.items()}
    for _, samples in samples_for(arguments, [graph]):
        return next(iter(samples)).inputs
    raise usage_error("--input_list skips the only graph.", "name a list.")


def _made_up(name: str, declared: TensorType) -> Array:
    shape = [size if isinstance(size, int) else 1 for size in declared.shape]
    if any(declared.dynamic):
        log.warning("input %r, %s, is timed as %s; --shape or --inputs sets its sizes", name, declared, shape)
    if declared.dtype.is_float:
        return np.asarray(np.random.default_rng(0).standard_normal(shape), declared.dtype.numpy)
    return np.ones(shape, declared.dtype.numpy)  # Valid as a token, as an index and as a mask.


def _measure(
    graph: Opened, inputs: dict[str, Array], profile: Profile, seconds: float
) -> tuple[dict[str, Array], dict[str, Any]]:
    """Whole runs are timed apart from the profiled ones, which pay for their clock readings."""

    def timed(**options: Profile) -> float:
        start = time.perf_counter()
        outputs.update(graph.run(inputs, **options))
        bar.advance(elapsed := time.perf_counter() - start)
        return 1000 * elapsed

    outputs: dict[str, Array] = {}
    times, nodes = list[float](), defaultdict[str, list[float]](list)
    with Progress(f"timing {graph.backend.name}", seconds) as bar:
        first = timed()
        bar.done = 0
        while not times or bar.done < seconds * (1 - _PROFILED_SHARE):
            times.append(timed())
        while not profile.events or bar.done < seconds:
            timed(profile=profile)
            for node, microseconds in profile.nodes.items():
                nodes[node].append(microseconds / 1000)
    medians = {node: statistics.median(each) for node, each in nodes.items()}
    ops = defaultdict[str, dict[str, None]](dict)
    for info in graph.graph.describe().nodes:
        ops[info.source][info.type] = None
    return outputs, {
        "first_ms": first,
        "median_ms": statistics.median(times),
        "min_ms": min(times),
        "runs": len(times),
        "nodes": [
            {"name": node, "ops": list(ops[node]), "ms": medians[node]}
            for node in sorted(medians, key=medians.__getitem__, reverse=True)
        ],
    }


def _print(reports: list[dict[str, Any]], top: int) -> None:
    first = reports[0]
    rows = [
        (
            report["backend"],
            *(f"{report[key]:.3f}" for key in ("median_ms", "min_ms", "first_ms")),
            f"{report['load_ms']:.0f}",
            report["runs"],
            f"{report['median_ms'] / first['median_ms']:.2f}",
            "" if report["sqnr_db"] is None else f"{report['sqnr_db']:.1f} dB",
        )
        for report in reports
    ]
    headings = ["backend", "median ms", "min ms", "first ms", "load ms", "runs", "ratio", "agreement"]
    print_table(headings, rows, range(1, len(headings)))
    if nodes := next((each["nodes"] for each in reports if each["nodes"]), None):
        total = sum(node["ms"] for node in nodes) or 1
        times = [{node["name"]: f"{node['ms']:.3f}" for node in each["nodes"]} for each in reports]
        rows = [
            (
                node["name"],
                ", ".join(node["ops"]),
                f"{node['ms'] / total:.1%}",
                *(each.get(node["name"], "") for each in times),
            )
            for node in nodes
        ]
        headings = ["node", "op", "share", *(f"{each['backend']} ms" for each in reports)]
        print()
        print_table(headings, rows, range(2, len(headings)), top)


COMMAND = Command("bench", SUMMARIES["bench"], _add_arguments, _run)
