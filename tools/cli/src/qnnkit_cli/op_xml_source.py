"""Python declarations for the ops of an op definition file. The file's text only ever becomes names and literals."""

import builtins
import json
import keyword
import math
import re
from collections.abc import Sequence
from typing import Any

from qnnkit import DType, OpDef
from qnnkit.extend import Param
from qnnkit_cli.op_xml import OpEntry, Operand

_IMPORTS = ["Array", "DType", "Input", "Inputs", "OpDef", "OptionalInput", "TensorType", "UInt"]
_MODULE_NAMES = {*_IMPORTS, *dir(builtins), "IntEnum", "PACKAGE", "qnnkit", "qnnkit_op_packages"}
_NODE_NAMES = {*_IMPORTS, *dir(OpDef), "inputs", "params", "guards", "node", "state", "self", "int", "float", "tuple"}


def source_fields(package: str, ops: Sequence[OpEntry]) -> dict[str, str]:
    """What the templates need to declare these ops."""
    taken = set(_MODULE_NAMES)
    classes = [_identifier(op.name, taken) for op in ops]
    functions = [_identifier(re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower(), taken) for name in classes]
    declarations = "\n\n\n".join(_declare(package, *each, taken) for each in zip(ops, classes, functions, strict=True))
    used = [name for name in _IMPORTS if re.search(rf"\b{name}\b", declarations)]
    enums = "from enum import IntEnum\n\n" if any(param.choices for op in ops for param in op.params) else ""
    floats = {DType.FLOAT16, DType.FLOAT32}
    wrapped = [
        name
        for name, op in zip(classes, ops, strict=True)
        if floats <= set(op.inputs[0].dtypes or floats)
        and all(DType.FLOAT16 in each.dtypes for each in op.inputs if DType.FLOAT32 in each.dtypes)
    ]
    return {
        "imports": f"{enums}import qnnkit\nfrom qnnkit import {', '.join(used)}\n",
        "declarations": declarations,
        "ops": ", ".join(classes),
        "references": ", ".join(functions),
        "rules": ", ".join(f"qnnkit.float16_rule({name})" for name in wrapped),
        "unwritten": json.dumps([*(op.name for op in ops), *(f"{name}InFloat16" for name in wrapped)]),
    }


def _identifier(text: str, taken: set[str]) -> str:
    """A free Python name, which is the text itself where it can be."""
    name = re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_")
    name = name if name[:1].isalpha() else f"x{name}"
    while name in taken or keyword.iskeyword(name):
        name += "_"
    taken.add(name)
    return name


def _declare(package: str, op: OpEntry, name: str, function: str, module_names: set[str]) -> str:
    taken = set(_NODE_NAMES)
    params = {_identifier(param.name, taken): param for param in op.params}  # Theirs are the names that callers use.
    inputs = {_identifier(each.name, taken): each for each in op.inputs}
    enums, members, arguments = [], [], []
    for attribute, operand in inputs.items():
        variadic = operand.repeated and operand is op.inputs[-1]
        members.append(f"{attribute} = {_slot(attribute, operand, variadic=variadic)}")
        arguments.append(f"{'*' * variadic}{attribute}: Array{'' if operand.mandatory or variadic else ' | None'}")
    for attribute, param in params.items():
        annotation, default = _parameter(param)
        if param.choices:
            annotation, choices = (
                _identifier(f"{name}{attribute.title().replace('_', '')}", module_names),
                {"name", "value", "mro"},
            )
            values = [_identifier(choice, choices) for choice in param.choices]
            enums.append(
                "\n    ".join([f"class {annotation}(IntEnum):", *(f"{v} = {i}" for i, v in enumerate(values))])
            )
            chosen = dict(zip(param.choices, values, strict=True)) | {str(i): v for i, v in enumerate(values)}
            default = f"{annotation}.{chosen[param.default]}" if param.default in chosen else None
        if default is None and not param.mandatory:
            annotation, default = f"{annotation} | None", "None"
        members.append(f"{attribute}: {annotation}{f' = {default}' if default else ''}")
        arguments.append(f"{attribute}: {annotation}")
    description = json.dumps(op.description or op.name, ensure_ascii=False)
    outputs = [_output_type(each, op.inputs[0]) for each in op.outputs]
    declaration = [
        f"@qnnkit.op({json.dumps(f'{package}::{op.name}', ensure_ascii=False)})\nclass {name}(OpDef):",
        f'    ""{description}""\n',
        *(f"    {member}" for member in members),
        "\n    def infer(self) -> list[TensorType]:",
        "        first = self.operands[0].type",
        f"        return [{', '.join(outputs)}]",
    ]
    formula = [
        f"@qnnkit.reference({name})",
        f"def {function}({', '.join(arguments)}) -> {'Array' if len(outputs) == 1 else 'tuple[Array, ...]'}:",
        '    raise NotImplementedError("write this formula in numpy")',
    ]
    return "\n\n\n".join([*enums, "\n".join(declaration), "\n".join(formula)])


def _slot(name: str, operand: Operand, *, variadic: bool) -> str:
    arguments = [f"frozenset({{{', '.join(map(repr, operand.dtypes))}}})"] if operand.dtypes else []
    if operand.rank is not None:
        sizes = tuple(f"{name}{axis}" for axis in range(operand.rank))
        arguments.append(f"min_rank={operand.rank}" if variadic else f"shape={sizes}".replace("'", '"'))
    return f"{'Inputs' if variadic else 'Input' if operand.mandatory else 'OptionalInput'}({', '.join(arguments)})"


def _output_type(output: Operand, first: Operand) -> str:
    fixed = [dtype for dtype in output.dtypes if not dtype.is_quantized]
    return f"first.with_dtype({fixed[0]!r})" if fixed and first.dtypes and not {*fixed} & {*first.dtypes} else "first"


def _parameter(param: Operand) -> tuple[str, str | None]:
    """A parameter's annotation, and its default if that is a value of the type and not prose."""
    dtype = param.dtypes[0] if param.dtypes else None
    kind: Any = float if not dtype or dtype.is_float or dtype.is_quantized else bool if dtype is DType.BOOL else int
    try:
        value = json.loads((param.default or "").lower().replace("{", "[").replace("}", "]"))
    except (ValueError, RecursionError):
        value = None
    if not dtype and value is None and param.default and not param.rank:
        return "str", json.dumps(param.default, ensure_ascii=False)
    text = "UInt" if kind is int and dtype and dtype.numpy.kind == "u" else kind.__name__
    for _ in range(int(isinstance(value, list)) if param.rank is None else param.rank):
        kind, text = tuple[kind, ...], f"tuple[{text}, ...]"
    try:
        converted = Param(param.name, kind).convert(value, 0)
    except ValueError:
        return text, None
    if isinstance(converted, float):
        return text, repr(float(value)) if math.isfinite(converted) else f'float("{converted}")'
    return text, None if re.search("inf|nan", repr(converted)) else repr(converted)
