"""What `qnnkit inspect` says about the rules: firings, kernel choices, misses, drawings and the check."""

import itertools
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from qnnkit import Array, ErrorCode, QnnError, Trace
from qnnkit.extend import files, suggest
from qnnkit.passes.rule_checking import ChangedResultError
from qnnkit.passes.tracing import Snapshot
from qnnkit.tooling import (
    FileFormat,
    Style,
    counted,
    print_json,
    print_table,
    printable,
    read_inputs,
    styled,
    usage_error,
)
from qnnkit_cli.opening import only_graph, open_graphs

_STDOUT = "-"


def add_trace_flags(parser: ArgumentParser) -> None:
    """Give `inspect` the flags that look at the rules."""
    group = parser.add_argument_group("the rules")
    group.add_argument("--trace", action="store_true", help="list each firing, and each kernel chosen and why")
    group.add_argument("--rule", action="append", default=[], metavar="NAME", help="say why this rule did not match")
    group.add_argument(
        "--dot", nargs="?", const=_STDOUT, metavar="FILE", help="draw the graph before and after, for Graphviz"
    )
    group.add_argument("--check_rules", action="store_true", help="name the first rule that changes the result")
    group.add_argument("--inputs", nargs="+", metavar="FILE", help="the sample for --check_rules (default: random)")


def wants_trace(arguments: Namespace) -> bool:
    """Whether any of those flags is given."""
    return any([arguments.trace, arguments.rule, arguments.dot, arguments.check_rules, arguments.inputs])


def run_trace(arguments: Namespace) -> int:
    """Prepare the model under a trace, and report. The status is 1 if a rule changed the result."""
    if arguments.dot == _STDOUT and any([arguments.json, arguments.trace, arguments.rule, arguments.check_rules]):
        raise usage_error("the drawing and the report would be mixed up.", "name a file: --dot FILE.")
    if arguments.inputs and not arguments.check_rules:
        raise usage_error("--inputs is for --check_rules.", "add that flag, or leave this one out.")
    trace, finding = _trace(arguments)
    if arguments.dot == _STDOUT:
        print(_drawing(trace))
        return 0
    if arguments.dot:
        with files.replacing(arguments.dot) as file:
            file.write(f"{_drawing(trace)}\n".encode())
    if arguments.json:
        print_json(_report(trace, finding))
    else:
        _print(arguments, trace, finding)
    return int(finding is not None)


def _trace(arguments: Namespace) -> tuple[Trace, ChangedResultError | None]:
    trace = Trace(arguments.rule, check=arguments.check_rules, inputs=_sample(arguments))
    try:
        with trace, open_graphs(arguments, arguments.backend) as graphs:
            opened = only_graph(graphs, "inspect --trace")
            opened.graph.describe()  # It says so if the model needs --shape.
    except ChangedResultError as finding:
        return trace, finding
    if not trace.rules:
        cause = "a context binary is prepared already." if opened.from_binary else "this backend applies none."
        raise usage_error("there are no rules to trace.", "trace the model itself, on the backend 'htp'.", cause)
    for name in arguments.rule:
        if name not in trace.rules:
            remedy = f"{suggest(name, trace.rules, 'rules')} A package's rules need --op_packages."
            raise QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, f"there is no rule '{name}'.", remedy=remedy)
    return trace, None


def _sample(arguments: Namespace) -> dict[str, Array] | None:
    if not arguments.inputs:
        return None
    with open_graphs(arguments, "cpu") as graphs:
        samples = read_inputs(arguments.inputs, only_graph(graphs, "inspect --trace").inputs, FileFormat())
    return dict(next(iter(samples)).inputs)


def _report(trace: Trace, finding: ChangedResultError | None) -> dict[str, Any]:
    return {
        "rules": trace.rules,
        "firings": [asdict(firing) for firing in trace.firings],
        "misses": [miss._asdict() for miss in trace.misses],
        "kernels": [
            {
                **selection._asdict(),
                "reason": selection.reason,
                "offers": [offer._asdict() for offer in selection.offers],
            }
            for selection in trace.selections
        ],
        "checked": trace.checked,
        "changed_result": finding and {**asdict(trace.firings[-1]), "cause": finding.cause},
    }


def _print(arguments: Namespace, trace: Trace, finding: ChangedResultError | None) -> None:
    if arguments.trace:
        for priority, group in itertools.groupby(trace.firings, lambda firing: firing.priority):
            rows = [(each.rule, each.node, each.op_type) for each in group]
            print(f"pass {priority}: {counted(len(rows), 'firing')}")
            print_table(["rule", "node", "op"], rows)
            print()
        if not trace.firings:
            print("no rule fired\n")
        print(f"{counted(len(trace.selections), 'kernel')} chosen")
        print_table(["node", "op", "kernel", "why"], [(*each[:3], each.reason) for each in trace.selections])
    for rule in arguments.rule:
        fired = sum(firing.rule == rule for firing in trace.firings)
        print(styled(f"\nrule {printable(rule)} fired {counted(fired, 'time')}", Style.HEADING))
        if misses := [(miss.node or "(all)", miss.reason) for miss in trace.misses if miss.rule == rule]:
            print_table(["not on", "because"], misses)
    if finding:
        print(styled(printable(finding.summary), Style.BAD), printable(finding.cause), sep="\n  ")
    elif arguments.check_rules:
        print(
            styled(
                f"{trace.checked} of {counted(len(trace.firings), 'firing')} checked: none changed the result",
                Style.GOOD,
            )
        )
    if arguments.dot:
        print(f"wrote {printable(arguments.dot)}")


def _drawing(trace: Trace) -> str:
    kernels = [selection.kernel for selection in trace.selections]
    lines = [*_cluster("before", trace.before, []), *_cluster("after", trace.after, kernels)]
    return "\n  ".join(["digraph rules {", "node [shape=box];", *lines]) + "\n}"


def _cluster(title: str, graph: Snapshot, kernels: list[str]) -> Iterator[str]:
    sources = [source for source, _, _ in (*graph.edges, *graph.outputs)]
    inputs = dict.fromkeys(source for source in sources if isinstance(source, str))
    ids: dict[int | str | None, str] = {name: f"{title}_in{number}" for number, name in enumerate(inputs)}
    ids |= {number: f"{title}_{number}" for number in range(len(graph.nodes))}
    yield f'subgraph cluster_{title} {{ label="{title} the rules";'
    for name in inputs:
        yield f"  {ids[name]} [shape=ellipse, label={_label(name)}];"
    for number, node in enumerate(graph.nodes):
        yield f"  {ids[number]} [label={_label(node.type, node.source, *kernels[number : number + 1])}];"
    for source, reader, tensor_type in graph.edges:
        yield f"  {ids[source]} -> {ids[reader]} [label={_label(tensor_type)}];"
    for number, (origin, name, tensor_type) in enumerate(graph.outputs):
        yield f"  {title}_out{number} [shape=ellipse, label={_label(name)}];"
        if origin is not None:
            yield f"  {ids[origin]} -> {title}_out{number} [label={_label(tensor_type)}];"
    yield "}"


def _label(*lines: str) -> str:
    escaped = (printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
