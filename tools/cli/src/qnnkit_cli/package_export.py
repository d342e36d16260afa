"""An op package as the vendor's op definition file, with its libraries and test vectors from its references."""

import inspect
import math
import runpy
from collections.abc import Iterator, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from qnnkit import Array, Backend, DType, Inputs, OpDef, OpPackage, OptionalInput, QnnError, open_backend
from qnnkit.extend import REQUIRED, Param, Slot, files
from qnnkit.tooling import sanitise, to_json, usage_error
from qnnkit_cli.export_folder import write_export
from qnnkit_cli.op_xml import OpEntry, Operand, datatype_name, write_ops
from qnnkit_cli.package_libraries import library_files, onnx_model
from qnnkit_pytest import PackageConformance
from qnnkit_pytest.examples import Example
from qnnkit_pytest.generation import declared_examples, with_edge_values

_SETTINGS_PER_OP = 4
_HALF_AND_SINGLE = (DType.FLOAT16, DType.FLOAT32)


def export_package(package: OpPackage, folder: Path, examples: Sequence[Example] = ()) -> list[Path]:
    """Write the definition file, a folder for each test case, and the libraries. Return every file's path.

    An op that has some of the author's `examples` gets no generated ones.
    """
    entries, contents = [], library_files(package)
    if not package.ops and not contents:
        raise usage_error(f"op package '{package.name}' declares no ops.", "only new ops need a definition file.")
    has_libraries = bool(contents)
    with open_backend("cpu", [package]) as cpu:
        for op in package.ops:
            own = [example for example in examples if example.op == op.op_type and _is_one_node(example)]
            for number, example in enumerate(own or _examples(op, cpu)):
                node, feeds, outputs = _computed(example, cpu)
                case = _case_files(node, feeds, outputs)
                if has_libraries and (model := onnx_model(package, node, feeds, outputs)):
                    case["model.onnx"] = model
                contents |= {f"{sanitise(op.op_name)}/case_{number}/{name}": data for name, data in case.items()}
            entries.append(_entry(op, node))
    if entries:
        contents[f"{sanitise(package.name)}.xml"] = write_ops(package.name, entries)
    write_export(folder, contents)
    return [folder / name for name in contents]


def read_examples(path: Path) -> list[Example]:
    """The `examples` of the conformance classes in a test file, which is run as pytest would run it."""
    try:
        names = runpy.run_path(str(files.existing_file(path)))
    except QnnError:
        raise
    except Exception as error:
        raise usage_error(f"cannot run '{path}'.", "name a Python file that pytest can run.", f"{error!r}.") from error
    suites = [value for value in names.values() if isinstance(value, type) and issubclass(value, PackageConformance)]
    if examples := [example for suite in suites for example in suite.examples]:
        return examples
    raise usage_error(f"'{path}' has no examples.", "list them in the `examples` of its `PackageConformance` class.")


def _is_one_node(example: Example) -> bool:
    return not any(isinstance(given, Example) for given in example.inputs)


def _examples(op: type[OpDef], cpu: Backend) -> list[Example]:
    """Small cases of the ranks that the HTP takes: several settings, then other shapes, then edge values."""
    by_shape: dict[tuple[int, ...], list[Example]] = {}
    for example in declared_examples(op, cpu):
        shapes = [data.shape for data in example.leaves() if data]
        if shapes and all(1 <= len(shape) <= 4 and 0 < math.prod(shape) < 4096 for shape in shapes):
            by_shape.setdefault(shapes[0], []).append(example)
    if not by_shape:
        remedy = "pass `--examples` a test file that has some, or give the op's parameters defaults that it accepts."
        raise usage_error(f"no test case can be made for op '{op.op_type}'.", remedy)
    first, *others = by_shape.values()
    return [*first[:_SETTINGS_PER_OP], *(examples[0] for examples in others), with_edge_values(first[0])]


def _computed(example: Example, cpu: Backend) -> tuple[OpDef, dict[str, Array], dict[str, Array]]:
    with cpu.create_context() as context:
        graph = context.create_graph("case")
        feeds = example.build(graph)
        node = next(iter(graph._building().program))
        assert isinstance(node, OpDef)
        graph.finalize()
        return node, feeds, dict(graph.execute(feeds))


def _case_files(node: OpDef, feeds: dict[str, Array], outputs: dict[str, Array]) -> dict[str, bytes]:
    """Laid out as qnn-net-run reads its inputs and writes its results."""
    paths = {name: f"{name}.raw" for name in feeds} | {name: f"expected/Result_0/{name}.raw" for name in outputs}
    arrays = feeds | outputs
    tensors = {
        name: {"file": paths[name], "dataType": datatype_name(DType.of(x.dtype)), "dimensions": x.shape}
        for name, x in arrays.items()
    }
    described = {
        "op": node.op_type,
        "params": {name: _plain(value) for name, value in node.params.items() if value is not None},
        "inputs": {name: tensors[name] for name in feeds},
        "outputs": {name: tensors[name] for name in outputs},
    }
    return {paths[name]: x.tobytes() for name, x in arrays.items()} | {
        "input_list.txt": (" ".join(f"{name}:={paths[name]}" for name in feeds) + "\n").encode(),
        "case.json": f"{to_json(described)}\n".encode(),
    }


def _entry(op: type[OpDef], sample: OpDef) -> OpEntry:
    """Only inference knows the outputs, so they are read from a sample node."""
    inputs = [
        Operand(
            slot.name,
            _datatypes(slot),
            len(slot.shape) or 1 if slot.shape is not None else None,  # The format has no tensors of rank 0.
            mandatory=not isinstance(slot, OptionalInput),
            repeated=isinstance(slot, Inputs),
        )
        for slot in op.slots
    ]
    outputs = [
        Operand(f"out{number}", inputs[0].dtypes if y.dtype is sample.operands[0].dtype else (y.dtype,))
        for number, y in enumerate(sample.outputs)
    ]
    params = [_parameter(param) for param in op.declared_params.values() if not param.from_output]
    return OpEntry(op.op_name, " ".join((inspect.cleandoc(op.__doc__ or op.op_name)).split()), inputs, outputs, params)


def _datatypes(slot: Slot) -> tuple[DType, ...]:
    """No HTP has float64, so it is left out where there is another."""
    allowed = tuple(each for each in DType if each in (slot.dtypes or _HALF_AND_SINGLE))
    return tuple(each for each in allowed if each is not DType.FLOAT64) or allowed


def _parameter(param: Param) -> Operand:
    kind = param.element_type
    members = list(kind) if isinstance(kind, type) and issubclass(kind, Enum) else []
    numbered_in_order = [member.value for member in members] == list(range(len(members)))
    is_text = kind is str  # The format has no type for it, so it goes as UTF-8 bytes.
    return Operand(
        param.name,
        (DType.UINT8 if is_text else param.dtype or DType.FLOAT32,),
        param.rank + is_text,
        mandatory=param.default is REQUIRED,
        default=None if param.default is REQUIRED or param.default is None else _default(param),
        choices=tuple(member.name for member in members if numbered_in_order),
    )


def _default(param: Param) -> str:
    """As the format spells it. An axis is unsigned there, so the last of N is "N-1"."""

    def spelt(value: Any) -> str:
        if isinstance(value, str):
            return spelt(list(value.encode()))
        if isinstance(value, list):
            return f"[{', '.join(map(spelt, value))}]"
        if isinstance(value, float):
            return str(np.float32(value))
        return f"N{value}" if param.is_axis and value < 0 else str(value)

    return spelt(_plain(param.default if param.is_axis else param.convert(param.default, 0)))


def export_notes(package: OpPackage) -> Iterator[str]:
    """What the definition file cannot say, or the vendor's HTP cannot do."""
    for op in package.ops:
        if any(isinstance(slot, Inputs) for slot in op.slots):
            yield f"op '{op.op_name}' takes any number of inputs, and on Qualcomm's HTP a package's op cannot."
        for name in (name for name, param in op.declared_params.items() if param.element_type is str):
            yield f"parameter '{name}' of op '{op.op_name}' is defined as its UTF-8 bytes: the format has no strings."


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    return _plain(value.value) if isinstance(value, Enum) else int(value) if isinstance(value, bool) else value
