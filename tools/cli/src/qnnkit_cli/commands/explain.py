"""`qnnkit explain`: what an error code means."""

import textwrap
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from qnnkit.base.explain import explain, parse_handle
from qnnkit.extend import Command
from qnnkit.tooling import Style, add_json_flag, print_json, styled
from qnnkit_cli.overview import SUMMARIES


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "examples:\n  qnnkit explain 1002\n  qnnkit explain 0x2a00001774\n  qnnkit explain 6038 --json"
    parser.add_argument("code", help="a code or a whole 64-bit handle, in decimal or hex; or a constant's name")
    add_json_flag(parser)


def _run(arguments: Namespace) -> int:
    handle = parse_handle(arguments.code)
    explanation = explain(handle)
    if arguments.json:
        print_json({"handle": handle, **asdict(explanation)})
        return 0
    print(styled(f"{explanation.code} {explanation.name or '(no name)'}", Style.HEADING))
    fields = {"causes:": explanation.causes, "try:": explanation.remedy}
    if handle != explanation.code:
        fields = {"handle:": f"{handle:#x}; the code is its low 16 bits, and the rest is the backend's own.", **fields}
    for label, text in fields.items():
        print(textwrap.fill(text, 100, initial_indent=f"  {label:<8}", subsequent_indent=" " * 10))
    return 0


COMMAND = Command("explain", SUMMARIES["explain"], _add_arguments, _run)
