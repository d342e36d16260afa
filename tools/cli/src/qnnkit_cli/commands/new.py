"""`qnnkit new`: the folder of a small working plugin."""

import importlib.util
import re
import shlex
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from string import Template

from qnnkit import Plugins
from qnnkit.extend import STANDARD_PACKAGE, Command
from qnnkit.tooling import add_json_flag, print_json, printable, usage_error
from qnnkit_cli.overview import SUMMARIES

_TEMPLATES = Path(__file__).parent.parent / "templates"
_EXAMPLES = """\
examples:
  qnnkit new op-package MyOps
  qnnkit new op-package MyOps --from_xml MyOps.xml
  qnnkit new backend my-npu"""
_KERNELS_TARGET = """
qnnkit_kernels(
    name = "kernels",
    srcs = ["src/{module}/kernels.c"],
    library = "src/{module}/libkernels.so",
    op_package = "{name}",
    plugin = ":{module}",
)
"""


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("kind", type=lambda text: text.replace("_", "-"), choices=["op-package", "backend"])
    parser.add_argument("name", metavar="NAME", help="the plugin's name, and the folder to write; it may be a path")
    parser.add_argument("--from_xml", metavar="FILE", help="declare the ops of the vendor's op definition file")
    add_json_flag(parser)


def _run(arguments: Namespace) -> int:
    folder = Path(arguments.name).expanduser()
    module = "qnnkit_" + re.sub(r"[.-]", "_", folder.name.lower()).removeprefix("qnnkit_")
    _check(folder, module)
    if arguments.from_xml and arguments.kind != "op-package":
        raise usage_error("--from_xml declares ops, and this is a backend.", "use `qnnkit new op-package`.")
    kind = "from-xml" if arguments.from_xml else arguments.kind
    fields = _fields(folder.name, module, has_c=kind == "op-package")
    if arguments.from_xml:
        from qnnkit_cli.op_xml import read_ops
        from qnnkit_cli.op_xml_source import source_fields

        fields |= source_fields(folder.name, read_ops(arguments.from_xml))
    contents = {}
    for group in ("common", kind):
        for template in sorted((_TEMPLATES / group).glob("*.in")):
            place = "." if group == "common" else "tests" if template.name.startswith("test_") else f"src/{module}"
            contents[Path(place, template.stem)] = Template(template.read_text("utf-8")).substitute(fields)
    _write(folder, contents)
    if arguments.json:
        print_json({"folder": str(folder), "name": folder.name, "module": module, "files": list(map(str, contents))})
    else:
        path = printable(folder if folder.is_absolute() else f"./{folder}")
        print(f"wrote {path}", *contents, sep="\n  ")
        print("next", f"pip install {shlex.quote(path + '[test]')}", f"pytest {shlex.quote(path)}", sep="\n  ")
    return 0


def _check(folder: Path, module: str) -> None:
    name, plugins = folder.name, Plugins.installed()
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_.-]{0,62}[A-Za-z0-9])?", name) or ".so" in name:
        remedy = "use up to 64 letters, digits, '_', '-' and '.', from a letter to a letter or digit, without '.so'."
        raise usage_error(f"a plugin cannot be named '{name}'.", remedy)
    taken = [STANDARD_PACKAGE, *(each.name for each in plugins.backends), *(each.name for each in plugins.op_packages)]
    if name in taken or importlib.util.find_spec(module):
        cause = f"an installed plugin has that name, or the module name '{module}'."
        raise usage_error(f"the name '{name}' is taken.", "choose another, or uninstall that plugin.", cause)


def _fields(name: str, module: str, *, has_c: bool) -> dict[str, str]:
    return {
        "name": name,
        "module": module,
        "distribution": module.replace("_", "-"),
        "requirement": "qnnkit[compiler]" if has_c else "qnnkit",
        "macros": '"qnnkit_kernels", ' * has_c + '"qnnkit_plugin", "qnnkit_test"',
        "kernels_target": _KERNELS_TARGET.format(module=module, name=name) if has_c else "",
        "kernels_data": '\n    data = [":kernels"],' if has_c else "",
    }


def _write(folder: Path, contents: dict[Path, str]) -> None:
    """The folder appears whole, and takes the place of nothing but an empty one."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".qnnkit-") as scratch:
            for path, text in contents.items():
                (file := Path(scratch, "draft", path)).parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text, "utf-8")
            Path(scratch, "draft").rename(folder)
    except OSError as error:
        cause = "it exists already." if folder.exists() else f"{error.strerror}."
        raise usage_error(f"cannot write the folder '{folder}'.", "choose another name or place.", cause) from None


COMMAND = Command("new", SUMMARIES["new"], _add_arguments, _run)
