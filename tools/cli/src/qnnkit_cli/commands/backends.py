"""`qnnkit backends`: what the installed plugins offer."""

import textwrap
from argparse import ArgumentParser, Namespace
from typing import Any

from qnnkit import Capability, Plugins, QnnError, open_backend
from qnnkit.extend import Command, Driver
from qnnkit.tooling import Style, add_json_flag, print_json, styled
from qnnkit_cli.overview import SUMMARIES


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "examples:\n  qnnkit backends\n  qnnkit backends --json"
    add_json_flag(parser)


def _run(arguments: Namespace) -> int:
    plugins = Plugins.installed()
    report: dict[str, Any] = {
        "backends": [_probe(driver) for driver in plugins.backends],
        "op_packages": [
            {"name": package.name, "ops": [op.op_type for op in package.ops]} for package in plugins.op_packages
        ],
        "importers": [importer.name for importer in plugins.importers],
        "failed_plugins": [{"name": name, "error": error} for name, error in plugins.failures.items()],
    }
    if arguments.json:
        print_json(report)
    else:
        _print(report)
    return 0


def _probe(driver: type[Driver]) -> dict[str, Any]:
    """Only an open backend knows its capabilities."""
    capabilities, error = [], None
    try:
        with open_backend(driver.name) as backend:
            capabilities = [each.name for each in Capability if backend.has_capability(each)]
    except QnnError as failure:
        error = " ".join(filter(None, [failure.summary, failure.cause, failure.remedy]))
    except Exception as failure:  # One plugin's bug must not hide the others.
        error = repr(failure)
    return {
        "name": driver.name,
        "summary": driver.summary,
        "available": error is None,
        "error": error,
        "devices": driver.devices,
        "capabilities": capabilities,
        "options": [{"name": one.name, "takes": one.takes, "doc": one.doc} for one in driver.declared_options],
    }


def _print(report: dict[str, Any]) -> None:
    def field(label: str, text: str) -> None:
        print(textwrap.fill(text, 116, initial_indent=f"    {label:<14}", subsequent_indent=" " * 18))

    print(styled("backends", Style.HEADING))
    for backend in report["backends"]:
        print(f"  {styled(backend['name'], Style.GOOD if backend['available'] else Style.BAD)}: {backend['summary']}")
        if backend["available"]:
            field("devices", ", ".join(backend["devices"]))
            field("capabilities", ", ".join(backend["capabilities"]) or "none")
            for option in backend["options"]:
                field("option", f"{option['name']} ({option['takes']}): {option['doc']}")
        else:
            field("unavailable", backend["error"])
    sections = {
        "op packages": [f"{each['name']}: {', '.join(each['ops']) or 'no new ops'}" for each in report["op_packages"]],
        "model formats": report["importers"],
        "plugins that failed to load": [f"{each['name']}: {each['error']}" for each in report["failed_plugins"]],
    }
    for title, lines in sections.items():
        if lines:
            print(styled(title, Style.HEADING), *lines, sep="\n  ")


COMMAND = Command("backends", SUMMARIES["backends"], _add_arguments, _run)
