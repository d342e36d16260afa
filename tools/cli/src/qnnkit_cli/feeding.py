"""The samples for each of a command's graphs."""

from argparse import Namespace

from qnnkit.extend import listed
from qnnkit.tooling import Samples, file_format, read_input_list, read_inputs, usage_error
from qnnkit_cli.opening import Opened, split_paths

_SKIP = "__"


def samples_for(arguments: Namespace, graphs: list[Opened]) -> list[tuple[Opened, Samples]]:
    """The graphs that are to run, each with its samples."""
    form = file_format(arguments)
    if arguments.input_list is None:
        return [(graph, read_inputs(arguments.inputs or [], graph.inputs, form, graph.constants)) for graph in graphs]
    lists = split_paths(arguments.input_list)
    if len(lists) != len(graphs):
        raise usage_error(
            f"--input_list needs one list for each of the graphs {listed(graph.name for graph in graphs)}.",
            f"put commas between them, and `{_SKIP}` for a graph that is not to run.",
        )
    pairs = zip(graphs, lists, strict=True)
    return [
        (graph, read_input_list(path, graph.inputs, form, graph.constants)) for graph, path in pairs if path != _SKIP
    ]
