"""`--graph NAME`, after which some flags belong to that graph alone."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any

_OWN_FLAGS = ("shape", "constant", "inputs", "input_list")


def add_graph_flag(parser: ArgumentParser) -> None:
    """Give a command `--graph`. `split_sections` must be called on what it parses."""
    summary = "a graph of the binary; the --shape, --constant and --inputs after it are its own"
    parser.add_argument(
        "--graph", dest="graphs", action=_StartSection, default=[], metavar="NAME[=MODEL]", help=summary
    )


def section(name: str) -> Namespace:
    """The flags of a graph that has been given none."""
    return Namespace(name=name, shape=[], constant=[], inputs=None, input_list=None)


def split_sections(arguments: Namespace) -> None:
    """Leave the flags that all graphs share in `arguments`, and each graph's own in `arguments.graphs`."""
    if arguments.graphs:
        _close_section(arguments)
        vars(arguments).update({flag: getattr(arguments.common, flag) for flag in _OWN_FLAGS})


class _StartSection(Action):
    def __call__(self, parser: ArgumentParser, arguments: Namespace, name: Any, flag: str | None = None) -> None:
        _close_section(arguments)
        arguments.graphs = [*arguments.graphs, section(name)]


def _close_section(arguments: Namespace) -> None:
    if not arguments.graphs:
        arguments.common = section("")
    owner, empty = arguments.graphs[-1] if arguments.graphs else arguments.common, section("")
    for flag in _OWN_FLAGS:
        setattr(owner, flag, getattr(arguments, flag))
        setattr(arguments, flag, getattr(empty, flag))
