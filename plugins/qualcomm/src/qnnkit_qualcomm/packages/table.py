"""Writes the C that binds the adapter to one package's kernels."""

import json
import math
from collections.abc import Iterable, Sequence

from qnnkit import DType, Inputs, OpDef, OpPackage
from qnnkit_qualcomm.packages.names import (
    FLIP_SIGN,
    MOST_INPUTS,
    MOST_OUTPUTS,
    c_kernels,
    packed_name,
    provider_symbol,
    vendor_name,
)
from qnnkit_qualcomm.packages.plain_form import MOST_PARAMETERS, TYPES, PlainForm, plain_forms

_ARGUMENTS = "qh_run *run, uint32_t outputs, qh_tensor **out, uint32_t inputs, const qh_tensor *const *in"
_PASSED_ON = "outputs, out, inputs, in"


def adapter_source(package: OpPackage, *, linked: bool) -> str:
    """The C text. Unless the kernels are `linked` with it, the caller fills its exported array `qa_kernels`.

    That has an entry for each of `c_kernels(package)`, and is for qnnkit's own nodes, so it has no plain forms.
    Every name that reaches the text is a C identifier.
    """
    table = _Table(vendor_name(package.name))
    kernels = [kernel for kernel, _ in c_kernels(package)]
    functions = [f"qa_kernels[{index}]" for index in range(len(kernels))]
    if linked:  # By their assembler names, so that a kernel may be called anything.
        functions = [f"qa_kernel_{index}" for index in range(len(kernels))]
        table.lines += [f'qk_kernel {alias} __asm__("{k.name}");' for alias, k in zip(functions, kernels, strict=True)]
    else:
        table.lines.append(f"QK_EXPORT qk_kernel *qa_kernels[{len(kernels)}];")

    table.add_packed(FLIP_SIGN, "qa_flip_sign", [1], [1], _tiling_fields(1, 0))
    by_name = {packed_name(kernel): (kernel.op, function) for kernel, function in zip(kernels, functions, strict=True)}
    for name, (op, function) in by_name.items():
        table.add_packed(name, function, _input_counts(op), _output_counts(op), _tiling_of(op))
    for form in plain_forms(package) if linked else ():
        table.add_plain(form, [functions[kernels.index(kernel)] for kernel in form.kernels])
    return table.text()


def _input_counts(op: type[OpDef]) -> Sequence[int]:
    """The library has a flag for a varying count, but hangs on it."""
    is_fixed = "op_type" in vars(op) and not any(isinstance(slot, Inputs) for slot in op.slots)
    return [len(op.slots)] if is_fixed and len(op.slots) <= MOST_INPUTS else range(MOST_INPUTS + 1)


def _output_counts(op: type[OpDef]) -> Sequence[int]:
    return [1] if op.tiling else range(1, MOST_OUTPUTS + 1)


def _tiling_of(op: type[OpDef]) -> str | None:
    if op.tiling is None:
        return None
    cut = (index for index in range(MOST_INPUTS) if op.slots[min(index, len(op.slots) - 1)].name in op.tiling.inputs)
    is_variadic = isinstance(op.slots[-1], Inputs)
    return _tiling_fields(sum(1 << i for i in cut if is_variadic or i < len(op.slots)), op.tiling.whole_axes)


def _tiling_fields(inputs: int, whole_axes: int) -> str:
    return f"(qa_tiling){{{inputs}, {whole_axes}}}"


def _literal(value: float) -> str:
    return float(value).hex() if math.isfinite(value) else f"({value > 0:d} - {value < 0:d}) * __builtin_inf()"


class _Table:
    """Gathers the definitions, and the rows of the array of ops."""

    def __init__(self, package: str) -> None:
        self.lines: list[str] = []
        self._package = package
        self._ops: dict[str, str] = {}
        self._signatures: dict[str, str] = {}

    def add_packed(
        self, name: str, kernel: str, input_counts: Iterable[int], output_counts: Sequence[int], tiling: str | None
    ) -> None:
        function = self._function(f"qa_call_packed({kernel}, {_PASSED_ON})")
        rows = [
            self._row(f"{name}_{inputs}_{outputs}", function, TYPES[None], inputs + 1, outputs)
            for inputs in input_counts
            for outputs in output_counts
        ]
        self._add_op(name, rows, self._tiling_callbacks(tiling, extra_inputs=1))

    def add_plain(self, form: PlainForm, kernels: Sequence[str]) -> None:
        op, count = form.op, len(form.op.slots)
        kinds = "".join("f" if param.is_real else "a" if param.is_axis else "i" for param in form.entries)
        defaults = f"(const double[]){{{', '.join(map(_literal, form.defaults))}}}" if form.defaults else "NULL"
        plain = f"qa_plain_{op.op_name}"
        self.lines.append(
            f'static const qa_plain_op {plain} = {{{count}, "{kinds}", {defaults}, {form.needs_ranks:d}}};'
        )
        input_counts = [count] * (form.defaults is not None) + [count + 1] * bool(kinds or form.needs_ranks)
        rows: dict[str, str] = {}
        for kernel, symbol in zip(form.kernels, kernels, strict=True):
            function = self._function(f"qa_call_plain({symbol}, &{plain}, {_PASSED_ON})")
            for inputs in input_counts:
                for outputs in _output_counts(op):
                    name = f"{op.op_name}_{packed_name(kernel)}_{inputs}_{outputs}"
                    rows.setdefault(name, self._row(name, function, TYPES[kernel.dtype], inputs, outputs))
        callbacks = self._tiling_callbacks(_tiling_of(op), extra_inputs=0)
        dtypes = {kernel.dtype for kernel in form.kernels}
        if DType.FLOAT16 in dtypes and dtypes.isdisjoint({DType.FLOAT32, None}):
            rewrite = self._define("const qh_node *", "const qh_node *node", f"return qa_in_float16(node, {count});")
            callbacks += f", .rewrite_early = {rewrite}"
        self._add_op(op.op_name, rows.values(), callbacks)

    def text(self) -> str:
        macros = {
            "PACKAGE": json.dumps(self._package),
            "PROVIDER": provider_symbol(self._package),
            "OP_NAMES": ", ".join(map(json.dumps, self._ops)),
            "MOST_INPUTS": MOST_INPUTS,
            "MOST_OUTPUTS": MOST_OUTPUTS,
            "MOST_PARAMETERS": MOST_PARAMETERS,
        }
        lines = [
            *(f"#define QA_{name} {value}" for name, value in macros.items()),
            '#include "adapter.inc"',
            *self._signatures.values(),
            *self.lines,
            f"static qh_op qa_ops[] = {{{', '.join(self._ops.values())}}};",
            "static qh_op qa_kernels_only[QA_COUNT(qa_ops)];",
            "QK_EXPORT const char *qhpi_init(void) { return qa_register(QA_COUNT(qa_ops), qa_ops, qa_kernels_only); }",
        ]
        return "\n".join(lines) + "\n"

    def _define(self, result: str, parameters: str, body: str) -> str:
        """QHPI passes a callback no data of its own, so each use of the adapter needs a function."""
        name = f"qa_function_{len(self.lines)}"
        self.lines.append(f"static {result} {name}({parameters}) {{ {body} }}")
        return name

    def _function(self, call: str) -> str:
        return self._define("uint32_t", _ARGUMENTS, f"(void)run; return {call};")

    def _tiling_callbacks(self, tiling: str | None, extra_inputs: int) -> str:
        if tiling is None:
            return ""
        limit = self._define(
            "qh_shape", "const qh_node *node", f"return qa_tile_limit({tiling}, {extra_inputs}, node);"
        )
        parameters = "const qh_node *node, const qh_shape *start, const qh_shape *extent"
        body = f"return qa_make_tile({tiling}, {extra_inputs}, node, start, extent);"
        return f", .tile_limit = {limit}, .make_tile = {self._define('const qh_node *', parameters, body)}"

    def _signature(self, first_type: str) -> str:
        """Flat tensors, of any type but for the first. One array serves every count."""
        name = f"qa_first_{first_type}"
        types = [first_type, *[TYPES[None]] * MOST_INPUTS]
        entries = ", ".join(f"{{{element}, QH_FLAT4, QH_DIRECT, QH_ANY_MEMORY}}" for element in types)
        self._signatures[name] = f"static const qh_signature {name}[] = {{{entries}}};"
        return name

    def _row(self, name: str, function: str, first_type: str, inputs: int, outputs: int) -> str:
        return (
            f'{{.name = "{self._package}::{name}", .function = {function}, .flags = QH_HVX, '
            f".input_count = {inputs}, .inputs = {self._signature(first_type)}, "
            f".output_count = {outputs}, .outputs = {self._signature(TYPES[None])}}}"
        )

    def _add_op(self, name: str, rows: Iterable[str], callbacks: str) -> None:
        array = f"qa_kernels_{len(self._ops)}"
        self.lines.append(f"static qh_kernel {array}[] = {{\n  " + ",\n  ".join(rows) + "};")
        self._ops[name] = (
            f'{{.name = "{self._package}::{name}", .kernel_count = QA_COUNT({array}), .kernels = {array}{callbacks}}}'
        )
