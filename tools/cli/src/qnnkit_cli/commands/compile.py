"""`qnnkit compile`: write a model's context binary, as qnn-context-binary-generator does."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from qnnkit.extend import Command, overwrites
from qnnkit.tooling import Progress, add_json_flag, print_json, printable, usage_error
from qnnkit_cli.binaries import identify
from qnnkit_cli.opening import add_model_flags, only_graph, open_graphs
from qnnkit_cli.overview import SUMMARIES
from qnnkit_cli.taps import Taps

_EXAMPLES = """\
examples:
  qnnkit compile model.onnx -o model.qnnctx
  qnnkit compile model.onnx -o model.bin --backend qualcomm --soc SM8650 --shape input_ids=1,128
  qnnkit compile --model model.onnx --binary_file model --output_dir output"""


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    add_model_flags(parser)
    group = parser.add_argument_group("the context binary")
    target = group.add_mutually_exclusive_group(required=True)
    target.add_argument("-o", "--output", type=Path, metavar="FILE", help="the file to write")
    target.add_argument("--binary_file", metavar="NAME", help="write NAME.bin in --output_dir")
    group.add_argument("--output_dir", type=Path, metavar="DIR", help="default with --binary_file: output")
    Taps.add_flags(parser, "--enable_intermediate_outputs")
    add_json_flag(parser)


def _run(arguments: Namespace) -> int:
    if arguments.output:
        target = (arguments.output_dir or Path()) / arguments.output.expanduser()
    else:
        target = (arguments.output_dir or Path("output")) / f"{arguments.binary_file}.bin"
    target = target.expanduser()
    overwrites.will_write(target)
    with open_graphs(arguments, arguments.backend, Taps.requested(arguments)) as graphs:
        opened = only_graph(graphs, "compile")
        if opened.from_binary:
            raise usage_error("the model is a context binary already.", "pass the ONNX file that it was made from.")
        graph = opened.graph
        target.parent.mkdir(parents=True, exist_ok=True)
        with Progress(f"writing {target.name}"):
            graph.context.save(target)
        report = {
            "file": target,
            "bytes": (size := target.stat().st_size),
            "backend": opened.backend.name,
            "soc": graph.context.device.target.soc,
            "inputs": list(graph.inputs),
            "outputs": list(graph.outputs),
        }
    if held := identify(target):
        report |= {"soc": held.get("chip", report["soc"]), "sdk": held.get("sdk"), "needs": held["needs"]}
    if arguments.json:
        print_json(report)
    else:
        print(f"wrote {target}: {size:,} bytes, for the {report['backend']} backend")
        if held:
            print(f"it needs {printable(held['needs'])}")
    return 0


COMMAND = Command("compile", SUMMARIES["compile"], _add_arguments, _run)
