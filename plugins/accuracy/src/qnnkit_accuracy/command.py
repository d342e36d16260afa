"""`qnnkit check`."""

import contextlib
import os
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from concurrent.futures import Executor

from qnnkit import ErrorCode, QnnError
from qnnkit.extend import Command

_EXAMPLES = """\
examples:
  qnnkit check model.onnx --inputs sample.npz
  qnnkit check model.onnx --inputs samples/ --fix repaired.onnx --html report.html
  qnnkit check model.onnx --input_list list.txt --layout nhwc --against output/
  qnnkit check model.onnx --inputs samples/ --strict --min-sqnr 40 --allow htp_limit

exit status: 0 fine or repaired, 1 a fault, 2 bad usage or input, 3 the backend failed"""
_CONNECTION_SECONDS = 10


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("model", nargs="?", metavar="MODEL", help="an ONNX file")
    group = parser.add_argument_group("inputs (made up, if there are none)")
    source = group.add_mutually_exclusive_group()
    source.add_argument(
        "--inputs", nargs="+", action="extend", metavar="FILE", help=".npz files, folders, or NAME=FILE"
    )
    source.add_argument("--input_list", metavar="LIST", help="qnn-net-run's list of samples")
    group.add_argument("--use_native_input_files", action="store_true", help=".raw inputs are not all float32")
    group.add_argument("--layout", type=str.lower, choices=["nchw", "nhwc"], help="nhwc: input files are channel-last")
    group.add_argument(
        "--shape", action="append", type=_shape, default=[], metavar="NAME=1,128", help="fix dynamic axes"
    )
    group = parser.add_argument_group("what to compare")
    group.add_argument("--against", metavar="DIR", help="a device's layer dump, from `qnn-net-run --debug`")
    group.add_argument("--reference", metavar="FLOAT.onnx", help="the float model that a quantized one was made from")
    group.add_argument("--backend", default="htp", help="also run on this one, such as qualcomm")
    group.add_argument("--soc", metavar="CHIP", help="the chip that it has to run on, such as SM8650")
    group.add_argument("--op_packages", default="", metavar="A,B", help="op packages that the model needs")
    group = parser.add_argument_group("what passes")
    group.add_argument("--min-sqnr", type=float, default=30.0, metavar="DB", help="for every output (default: 30)")
    group.add_argument("--strict", action="store_true", help="fail on warnings too")
    group.add_argument("--allow", action="append", default=[], metavar="KIND[:NODE]", help="waive a finding, or a kind")
    group = parser.add_argument_group("results")
    group.add_argument("--fix", metavar="OUT.onnx", help="write a model that computes the same, and fits float16")
    group.add_argument("--html", metavar="FILE", help="write a page with charts and every layer")
    group.add_argument("--json", action="store_true", help="report as JSON")
    group = parser.add_argument_group("large sweeps")
    group.add_argument("--threads", type=int, metavar="N", help="for each run (default: every core)")
    group.add_argument("--scheduler", metavar="ADDRESS", help="share the samples out over a Dask cluster")


def _run(arguments: Namespace) -> int:
    from qnnkit.tooling import FileFormat
    from qnnkit_accuracy import checking
    from qnnkit_accuracy.measure.samples import InputList
    from qnnkit_accuracy.report import text

    if arguments.model is None and len(arguments.inputs or ()) > 1:
        arguments.model = arguments.inputs.pop()  # `--inputs FILE MODEL` takes both for inputs.
    if arguments.model is None:
        raise QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, "no model is given.", remedy="name an ONNX file.")
    with _cluster(arguments.scheduler) as executor:
        report = checking.check(
            arguments.model,
            arguments.inputs if arguments.input_list is None else InputList(arguments.input_list),
            shapes=dict(arguments.shape),
            min_sqnr=arguments.min_sqnr,
            strict=arguments.strict,
            allow=arguments.allow,
            fix=arguments.fix,
            html=arguments.html,
            against=arguments.against,
            reference=arguments.reference,
            backend=arguments.backend,
            soc=arguments.soc,
            op_packages=[name.strip() for name in arguments.op_packages.split(",") if name.strip()],
            threads=arguments.threads,
            executor=executor,
            file_format=FileFormat(arguments.use_native_input_files, "nhwc" if arguments.layout == "nhwc" else "model"),
        )
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    print(report.to_json() if arguments.json else text.render(report, colour=colour))
    return 0 if (report.repair.report if report.repair and report.repair.report else report).ok else 1


@contextlib.contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        remedy = "install it with `pip install 'qnnkit[dask]'`."
        raise QnnError(ErrorCode.COMMON_ERROR_NOT_SUPPORTED, "--scheduler needs Dask.", remedy=remedy) from None
    try:
        client = Client(address, timeout=_CONNECTION_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        remedy = "give the address that `dask scheduler` prints, such as tcp://HOST:8786."
        summary = f"there is no Dask scheduler at '{address}'."
        raise QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, summary, str(error), remedy) from None
    with client:
        yield client.get_executor(pure=False)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    if not name or not re.fullmatch(r"[\s\[(]*[0-9]+(\s*[,x×]\s*[0-9]+)*[\s,\])]*", sizes):
        raise ArgumentTypeError(f"'{text}' is not like NAME=1,128")
    return name, tuple(map(int, re.findall("[0-9]+", sizes)))


COMMAND = Command("check", "find where a model breaks in float16, and repair it", _add_arguments, _run)
