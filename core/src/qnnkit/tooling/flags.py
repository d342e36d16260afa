"""The flags that several commands have, so that each means the same in all."""

import ast
import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ArgumentGroup
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from qnnkit.base.files import existing_file
from qnnkit.ir.dtypes import Array
from qnnkit.ir.tensor_type import TensorType
from qnnkit.runtime.sources import Shapes, constant_values, symbolic_sizes
from qnnkit.tooling.names import find_name, matching_names
from qnnkit.tooling.sources import InputList
from qnnkit.tooling.tensor_files import FileFormat, read_described

_LAYOUT_HELP = "nhwc: files are channel-last, as the vendor's converter wants them (default: as in the model)"
_SHAPE_HELP = "fix an input's shape, or a symbolic size such as batch=1"


def add_input_flags(parser: ArgumentParser, title: str = "inputs", layout_help: str = _LAYOUT_HELP) -> None:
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
        help=layout_help,
    )


def add_preparation_flags(parser: ArgumentParser, *, options: bool = True) -> None:
    """Give a command `--soc`, `--shape`, `--constant`, `--op_packages`, `--threads` and, with `options`, `--option`."""
    group = parser.add_argument_group("preparing the model")
    group.add_argument("--soc", metavar="CHIP", help="the chip that it is for, such as SM8650")
    group.add_argument("--shape", action="append", type=_shape, default=[], metavar="NAME=1,128", help=_SHAPE_HELP)
    summary = "fix an input's value: a number, true, false, a list such as [1,2], or a .npy file"
    group.add_argument("--constant", action="append", type=_constant, default=[], metavar="NAME=VALUE", help=summary)
    if options:
        add_option_flag(group)
    group.add_argument("--op_packages", type=_packages, default=[], metavar="A,B", help="op packages to load, by name")
    group.add_argument("--threads", type=positive(int), metavar="N", help="default: every core")


def add_option_flag(parser: ArgumentParser | _ArgumentGroup) -> None:
    """Give a command `--option`, which collects pairs of a key and a value."""
    summary = "an option of the backend; `qnnkit backends` lists them"
    parser.add_argument("--option", action="append", type=_option, default=[], metavar="KEY=VALUE", help=summary)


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


def given_shapes(arguments: Namespace, inputs: Mapping[str, TensorType]) -> Shapes:
    """What `--shape` gives, under the names that the model has for these inputs and their symbolic sizes."""
    return named_shapes(dict(arguments.shape), inputs)


def named_shapes(typed: Shapes, inputs: Mapping[str, TensorType]) -> Shapes:
    """Shapes under the model's own names. On the command line, a symbolic size is a shape with one axis."""
    symbols, shapes = symbolic_sizes(inputs), dict[str, Sequence[int] | int]()
    for name, shape in typed.items():
        is_vector = name in inputs and inputs[name].rank == 1
        if name in symbols and not is_vector and np.size(shape) == 1:
            shapes[name] = np.ravel(shape)[0].item()
        elif name in symbols or matching_names(name, inputs) or not symbols:
            shapes[name if name in symbols else find_name(name, inputs, "input")] = shape
        else:
            shapes[find_name(name, [*symbols, *inputs], "input or symbolic size")] = shape
    return shapes


def named_constants(typed: Mapping[str, object] | None, inputs: Mapping[str, TensorType]) -> dict[str, Array]:
    """Values such as `--constant` gives, under the model's own names and in the inputs' types."""
    values = {
        find_name(name, inputs, "input"): read_described(existing_file(value)) if isinstance(value, Path) else value
        for name, value in (typed or {}).items()
    }
    return constant_values(inputs, values)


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


def _constant(text: str) -> tuple[str, object]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise ArgumentTypeError(f"'{text}' is not like NAME=VALUE")
    if value.lower().endswith(".npy"):
        return name, Path(value)
    try:
        parsed = ast.literal_eval(re.sub("true|false", lambda word: word[0].title(), value.lower()))
        if np.asarray(parsed).dtype.kind in "biuf":
            return name, parsed
    except (SyntaxError, ValueError):
        pass
    raise ArgumentTypeError(f"'{value}' is not a number, true, false, a list of those or a .npy file")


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
