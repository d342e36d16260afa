"""`qnnkit export`: an op package's libraries for Qualcomm's runtime, its definitions, and test vectors."""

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
    about = "a test file whose `examples` become the cases, in place of generated ones"
    parser.add_argument("--examples", type=Path, metavar="FILE.py", help=about)
    add_json_flag(parser)


def _run(arguments: Namespace) -> int:
    from qnnkit_cli.package_export import export_notes, export_package, read_examples
    from qnnkit_qualcomm.packages.instructions import registration
    from qnnkit_qualcomm.packages.libraries import HOST

    package, folder = Plugins.installed().op_package(arguments.package), Path(arguments.output_dir).expanduser()
    written = export_package(package, folder, read_examples(arguments.examples) if arguments.examples else ())
    for note in export_notes(package):
        log.warning("%s", note)
    definition = next((path for path in written if path.suffix == ".xml"), None)
    cases = [path.parent for path in written if path.name == "case.json"]
    libraries = {path.parent.name: path for path in written if path.suffix == ".so"}
    lines = registration(package, str(libraries[HOST].absolute())) if libraries else {}
    if arguments.json:
        print_json({"xml": definition, "cases": cases, "libraries": libraries, "registration": lines})
        return 0
    if definition:
        print(f"wrote {printable(definition)}, and {counted(len(cases), 'test case')} beside it")
    if libraries:
        print(f"wrote {printable(folder / 'lib')}, for {', '.join(libraries)}")
        print(f"qnn-net-run:   --op_packages {printable(lines['qnn-net-run'])}")
        print(f'ONNX Runtime:  "op_packages": "{printable(lines["onnxruntime"])}"')
        print(f"{printable(folder / 'README.md')} has the lines for a device, and the form that ONNX nodes must take")
    return 0


COMMAND = Command("export", SUMMARIES["export"], _add_arguments, _run)
