"""The flags that say where a command's inputs come from."""

from argparse import ArgumentParser, Namespace

from qnnkit.extend import listed
from qnnkit.tooling import FileFormat, Samples, read_input_list, read_inputs
from qnnkit_cli.opening import Opened, split_paths
from qnnkit_cli.terminal import usage_error

_SKIP = "__"


def add_input_flags(parser: ArgumentParser) -> None:
    """Give a command its inputs."""
    group = parser.add_argument_group("inputs")
    source = group.add_mutually_exclusive_group()
    source.add_argument(
        "--inputs",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="a .npz for each sample, or NAME=FILE for each input",
    )
    source.add_argument("--input_list", metavar="LIST", help="a text file with each sample's files on a line")
    group.add_argument("--use_native_input_files", action="store_true", help=".raw holds the input's type, not float32")
    group.add_argument(
        "--layout",
        type=str.lower,
        choices=["nchw", "nhwc"],
        default="nchw",
        help="nhwc: files are channel-last, as the vendor's converter wants them (default: as in the model)",
    )


def file_format(arguments: Namespace, *, native: bool) -> FileFormat:
    """The format of the input or output files."""
    return FileFormat(native, "nhwc" if arguments.layout == "nhwc" else "model")


def samples_for(arguments: Namespace, graphs: list[Opened]) -> list[tuple[Opened, Samples]]:
    """The graphs that are to run, each with its samples."""
    form = file_format(arguments, native=arguments.use_native_input_files)
    if arguments.input_list is None:
        return [(graph, read_inputs(arguments.inputs or [], graph.inputs, form)) for graph in graphs]
    lists = split_paths(arguments.input_list)
    if len(lists) != len(graphs):
        raise usage_error(
            f"--input_list needs one list for each of the graphs {listed(graph.name for graph in graphs)}.",
            f"put commas between them, and `{_SKIP}` for a graph that is not to run.",
        )
    pairs = zip(graphs, lists, strict=True)
    return [(graph, read_input_list(path, graph.inputs, form)) for graph, path in pairs if path != _SKIP]
