"""`qnnkit export`: what it takes to write an op package again with Qualcomm's SDK, and to test it there."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from qnnkit import Plugins
from qnnkit.extend import Command
from qnnkit.tooling import add_json_flag, counted, print_json, printable
from qnnkit_cli.overview import SUMMARIES

log = logging.getLogger(__name__)


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "examples:\n  qnnkit export ReluFp16\n  qnnkit export ReluFp16 --output_dir vendor"
    parser.add_argument("package", metavar="PACKAGE", help="an installed op package")
    parser.add_argument("--output_dir", "-o", default="export", metavar="DIR", help="default: export")
    add_json_flag(parser)


def _run(arguments: Namespace) -> int:
    from qnnkit_cli.package_export import export_notes, export_package

    package = Plugins.installed().op_package(arguments.package)
    definition, cases = export_package(package, Path(arguments.output_dir).expanduser())
    for note in export_notes(package):
        log.warning("%s", note)
    if arguments.json:
        print_json({"xml": definition, "cases": cases})
    else:
        print(f"wrote {printable(definition)}, and {counted(len(cases), 'test case')} beside it")
    return 0


COMMAND = Command("export", SUMMARIES["export"], _add_arguments, _run)
