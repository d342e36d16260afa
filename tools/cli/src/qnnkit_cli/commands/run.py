"""`qnnkit run`: run a model on files of inputs, as qnn-net-run does."""

import itertools
import logging
import math
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from qnnkit import Outputs
from qnnkit.extend import Command, listed
from qnnkit.tooling import (
    Batch,
    Progress,
    ResultWriter,
    Samples,
    add_input_flags,
    add_json_flag,
    counted,
    file_format,
    file_stems,
    find_batch_axes,
    positive,
    print_json,
    print_table,
    usage_error,
)
from qnnkit_cli import vendor_flags
from qnnkit_cli.feeding import samples_for
from qnnkit_cli.opening import Opened, add_model_flags, open_graphs
from qnnkit_cli.overview import SUMMARIES
from qnnkit_cli.taps import Taps

log = logging.getLogger(__name__)

_EXAMPLES = """\
examples:
  qnnkit run model.onnx --inputs sample.npz --output_dir output
  qnnkit run model.onnx --inputs ids=ids.npy mask=mask.npy --output_format npy
  qnnkit run --model model.onnx --backend cpu --input_list list.txt --layout nhwc --debug
  qnnkit run --retrieve_context model.qnnctx --input_list list.txt --device hexagon-qemu"""
_ROWS_SHOWN = 20


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    add_model_flags(parser)
    add_input_flags(parser)
    group = parser.add_argument_group("outputs")
    group.add_argument("--output_dir", type=Path, default=Path("output"), metavar="DIR", help="default: output")
    group.add_argument("--output_format", choices=["raw", "npy"], default="raw", help="default: raw")
    group.add_argument("--use_native_output_files", action="store_true", help="write the output's type, not float32")
    group.add_argument(
        "--keep_num_outputs", type=positive(int, or_zero=True), metavar="N", help="save the first N only"
    )
    Taps.add_flags(parser, "--debug")
    group = parser.add_argument_group("repeating and timing")
    group.add_argument("--num_inferences", type=positive(int), metavar="N", help="cycle through the inputs for N runs")
    group.add_argument("--duration", type=positive(float), metavar="S", help="cycle through them for S seconds")
    group.add_argument(
        "--profiling_level",
        choices=["client", "basic", "detailed"],
        default="client",
        help="basic and detailed (for each node) write the last run's Chrome trace to DIR/profile.json",
    )
    vendor_flags.add_run_flags(parser)
    add_json_flag(parser)


def _run(arguments: Namespace) -> int:
    vendor_flags.report_run_flags(arguments)
    with open_graphs(arguments, arguments.backend, Taps.requested(arguments)) as graphs:
        if arguments.inputs is None and arguments.input_list is None and any(graph.inputs for graph in graphs):
            wanted = ", ".join(f"'{name}' as {each}" for graph in graphs for name, each in graph.inputs.items())
            raise usage_error("no inputs are given.", "pass --inputs or --input_list.", f"the model takes {wanted}.")
        if len(stems := file_stems(graph.name for graph in graphs)) < len(graphs):
            raise usage_error("two of the graphs have the same name.", "run them one at a time.")
        jobs = [
            _plan(graph, samples, arguments.output_dir / (stems[graph.name] if len(graphs) > 1 else ""), arguments)
            for graph, samples in samples_for(arguments, graphs)
        ]
        reports = [_run_graph(job, arguments) for job in jobs]
    if arguments.json:
        print_json({"graphs": reports})
    else:
        for report in reports:
            _print(report)
    return 0


@dataclass(frozen=True)
class _Job:
    graph: Opened
    samples: Samples
    folder: Path
    writer: ResultWriter
    batch_axes: dict[str, int | None]


def _plan(graph: Opened, samples: Samples, folder: Path, arguments: Namespace) -> _Job:
    """Whatever can be refused is refused here, before any graph's results are touched."""
    form = replace(file_format(arguments), native=arguments.use_native_output_files)
    writer = ResultWriter(folder, form, npy=arguments.output_format == "npy")
    if arguments.profiling_level != "client":
        writer.expect_profile()
    return _Job(graph, samples, folder, writer, _batch_axes(graph.name, samples, arguments))


def _batch_axes(name: str, samples: Samples, arguments: Namespace) -> dict[str, int | None]:
    if not samples.any_joined():
        return {}
    taps = Taps.requested(arguments)
    with open_graphs(arguments, arguments.backend, taps) as spares:  # Trial runs must not advance the real state.
        spare = next(graph for graph in spares if graph.name == name)
        inner = spare.run(next(iter(samples)).inputs).keys() if taps else ()
        return find_batch_axes(samples, spare.run, whole_if_mixed=inner)


def _run_graph(job: _Job, arguments: Namespace) -> dict[str, Any]:
    graph, samples, folder, writer = job.graph, job.samples, job.folder, job.writer
    form = file_format(arguments)
    level, kept = arguments.profiling_level, arguments.keep_num_outputs
    profile = None if level == "client" else graph.backend.create_profile(detailed=level == "detailed")
    results, runs, seconds = [], 0, 0.0
    node_times, not_finite = Counter[str](), dict[str, None]()
    for first, batch in _batches(samples, arguments):
        start = time.perf_counter()
        outputs: Outputs = graph.run(batch.inputs, profile=profile)
        runs, seconds = runs + 1, seconds + time.perf_counter() - start
        node_times.update(profile.nodes if profile else {})
        for number, share in batch.split(outputs, job.batch_axes if batch.slots > 1 else {}):
            if kept is None or first + number < kept:
                written = writer.write(first + number, share, graph.graph.outputs)
                not_finite |= {name: None for name, array in share.items() if not np.isfinite(array).all()}
                tensors = [
                    {
                        "name": name,
                        "dtype": array.dtype.name,
                        "shape": form.file_shape(array.shape),
                        "file": written[name],
                    }
                    for name, array in share.items()
                ]
                results.append(
                    {"number": first + number, "terminated_early": outputs.terminated_early, "outputs": tensors}
                )
    writer.remove_earlier()
    if not_finite:
        log.warning("%s holds infinity or NaN; `qnnkit check` finds where float16 overflows", listed(not_finite, 3))
    return {
        "name": graph.name,
        "backend": graph.backend.name,
        "device": arguments.device,
        "output_dir": folder,
        "inferences": runs,
        "mean_ms": 1000 * seconds / runs,
        "node_ms": {node: total / runs / 1000 for node, total in node_times.most_common()},
        "trace": profile and writer.write_profile(profile),
        "results": results,
    }


def _batches(samples: Samples, arguments: Namespace) -> Iterator[tuple[int, Batch]]:
    """Each run's inputs, and the number of the first result of its pass through the samples."""
    count, duration = arguments.num_inferences, arguments.duration
    passes = itertools.count() if count or duration else [0]
    batches = ((number * len(samples), batch) for number in passes for batch in samples)
    start = time.monotonic()
    with Progress("running", 1) as bar:
        for runs, (first, batch) in enumerate(batches, 1):
            yield first, batch
            limits = runs / (count or math.inf), (time.monotonic() - start) / (duration or math.inf)
            bar.done = max(limits) if count or duration else batch.numbers.stop / len(samples)
            if bar.done >= 1:
                return


def _print(report: dict[str, Any]) -> None:
    rows = [
        (output["name"], f"{output['dtype']}{list(output['shape'])}", output["file"])
        for result in report["results"]
        for output in result["outputs"]
    ]
    if rows:
        print_table(["output", "type", "file"], rows, limit=_ROWS_SHOWN)
    if report["node_ms"]:
        print_table(["node", "ms"], [(node, f"{ms:.3f}") for node, ms in report["node_ms"].items()], {1}, _ROWS_SHOWN)
    print(
        f"{counted(report['inferences'], 'run')} on {report['backend']} ({report['device']}), "
        f"{report['mean_ms']:.2f} ms each; {counted(len(report['results']), 'result')} in {report['output_dir']}"
        + (f"; trace in {report['trace']}" if report["trace"] else "")
    )


COMMAND = Command("run", SUMMARIES["run"], _add_arguments, _run)
