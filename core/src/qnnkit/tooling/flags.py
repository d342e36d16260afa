"""The flags that several commands have, so that each means the same in all."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection

from qnnkit.tooling.names import find_name
from qnnkit.tooling.sources import InputList
from qnnkit.tooling.tensor_files import FileFormat


def add_input_flags(parser: ArgumentParser, title: str = "inputs") -> None:
    """Give a command the flags that `given_inputs`, `file_format` and `given_shapes` read."""
    group = parser.add_argument_group(title)
    source = group.add_mutually_exclusive_group()
    source.add_argument(
        "--inputs",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="a .npz for each sample, a folder of them, or NAME=FILE for each input",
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


def add_preparation_flags(parser: ArgumentParser, *, options: bool = True) -> None:
    """Give a command `--soc`, `--shape`, `--op_packages`, `--threads` and, if its backend has `options`, `--option`."""
    group = parser.add_argument_group("preparing the model")
    group.add_argument("--soc", metavar="CHIP", help="the chip that it is for, such as SM8650")
    group.add_argument(
        "--shape", action="append", type=_shape, default=[], metavar="NAME=1,128", help="fix an input's dynamic axes"
    )
    if options:
        summary = "an option of the backend; `qnnkit backends` lists them"
        group.add_argument("--option", action="append", type=_option, default=[], metavar="KEY=VALUE", help=summary)
    group.add_argument("--op_packages", type=_packages, default=[], metavar="A,B", help="op packages to load, by name")
    group.add_argument("--threads", type=positive(int), metavar="N", help="default: every core")


def add_json_flag(parser: ArgumentParser) -> None:
    """Give a command `--json`."""
    parser.add_argument("--json", action="store_true", help="report as JSON")


def model_among_inputs(arguments: Namespace) -> str | None:
    """For a command that got no model: `--inputs FILE MODEL` has taken it for an input, so take it back."""
    words: list[str] = getattr(arguments, "inputs", None) or []
    return words.pop() if len(words) > 1 else None


def given_inputs(arguments: Namespace) -> InputList | list[str] | None:
    """What `--inputs` or `--input_list` names, for `read_samples`."""
    return arguments.inputs if arguments.input_list is None else InputList(arguments.input_list)


def given_shapes(arguments: Namespace, inputs: Collection[str]) -> dict[str, tuple[int, ...]]:
    """What `--shape` gives, under the names that the model has for these inputs."""
    return {find_name(name, inputs, "input"): shape for name, shape in arguments.shape}


def file_format(arguments: Namespace) -> FileFormat:
    """The format of the input files."""
    return FileFormat(arguments.use_native_input_files, "nhwc" if arguments.layout == "nhwc" else "model")


def positive(kind: type[int] | type[float], *, or_zero: bool = False) -> Callable[[str], float]:
    """A flag's type: a finite number above zero."""

    def number(text: str) -> float:
        value = kind(text)
        if not (0 < value < math.inf or (or_zero and value == 0)):
            raise ArgumentTypeError(f"{text} is not a positive number")
        return value

    return number


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    if not (match := re.fullmatch(r"(.+?):?[=:]\s*[\[(]?\s*([0-9]+(?:\s*[,x×]\s*[0-9]+)*),?\s*[\])]?\s*", text)):
        raise ArgumentTypeError(f"'{text}' is not like NAME=1,128")
    return match[1], tuple(map(int, re.findall("[0-9]+", match[2])))


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"'{text}' is not like KEY=VALUE")
    return key.strip(), value.strip()


def _packages(text: str) -> list[str]:
    if ".so" in text or ":" in text:
        raise ArgumentTypeError(
            f"it cannot load the library '{text}', as qnnkit's op packages are Python plugins: "
            "`qnnkit backends` lists them, and `qnnkit new` starts one"
        )
    return [name.strip() for name in text.split(",") if name.strip()]
