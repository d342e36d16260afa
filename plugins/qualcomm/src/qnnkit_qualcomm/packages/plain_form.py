"""The form of a package's op that people write for other runtimes: its inputs, and one list of its parameters.

Those runtimes pass attributes without names and in any order, so several attributes could not be told apart.
"""

import typing
from dataclasses import dataclass
from typing import Any

from qnnkit import DType, Input, Kernel, OpDef, OpPackage
from qnnkit.extend import REQUIRED, Param, flat_values
from qnnkit_qualcomm.packages.names import MOST_INPUTS, c_kernels, is_c_name

MOST_PARAMETERS = 64
TYPES = {
    DType.FLOAT16: "QH_FLOAT16",
    DType.FLOAT32: "QH_FLOAT32",
    DType.INT32: "QH_INT32",
    DType.UFIXED8: "QH_UINT8",
    DType.UFIXED16: "QH_UINT16",
    None: "QH_ANY_TYPE",
}
"""The types that a kernel may ask for, under the names of qhpi.h."""


@dataclass(frozen=True)
class PlainForm:
    """One op in that form."""

    op: type[OpDef]
    kernels: tuple[Kernel, ...]
    """The first whose type fits is used."""

    @property
    def entries(self) -> list[Param]:
        """The parameter that each entry of the list belongs to."""
        return [param for param in self.op.declared_params.values() for _ in range(_length(param) or 0)]

    @property
    def needs_ranks(self) -> bool:
        """Whether the list ends with each tensor's rank. An op that tiles does not mind leading axes of size 1."""
        declares_shapes = any(slot.shape is not None for slot in self.op.slots)
        return not self.op.tiling or declares_shapes or any(param.is_axis for param in self.entries)

    @property
    def is_list(self) -> bool:
        """If not, a node's one attribute is simply the op's one parameter."""
        return self.needs_ranks or len(self.entries) > 1

    @property
    def attribute(self) -> str:
        """A name for a node's attribute. The library never sees it."""
        return "parameters" if self.is_list or not self.entries else self.entries[0].name

    def attributes_of(self, node: OpDef) -> dict[str, Any]:
        """A node's attributes in this form."""
        values = list(flat_values(tuple(node.params.values())))
        if self.needs_ranks:
            values += [tensor.rank for tensor in (*node.operands, *node.outputs)]
        return {self.attribute: list(map(float, values)) if self.is_list else values[0]} if values else {}

    @property
    def defaults(self) -> list[float] | None:
        """What a node with no list means, if it may have none."""
        params = self.op.declared_params.values()
        if self.needs_ranks or any(param.default is REQUIRED for param in params):
            return None
        return [value for param in params for value in flat_values(param.convert(param.default, 0))]


def plain_forms(package: OpPackage) -> list[PlainForm]:
    """Those of a package's ops that have one."""
    return [PlainForm(op, _kernels(package, op)) for op in package.ops if not why_no_plain_form(package, op)]


def why_no_plain_form(package: OpPackage, op: type[OpDef]) -> str | None:
    """What keeps an op from having one, if anything does."""
    lengths = [_length(param) for param in op.declared_params.values()]
    if not is_c_name(op.op_name) or op.stateful:
        return "it keeps state" if op.stateful else "its name is not an ASCII identifier"
    if not 0 < len(op.slots) <= MOST_INPUTS or not all(isinstance(slot, Input) for slot in op.slots):
        return "its number of inputs is not fixed, or is out of range"
    if None in lengths or sum(filter(None, lengths)) > MOST_PARAMETERS:
        return "its parameters are not a fixed list of numbers"
    return None if _kernels(package, op) else "it has no C kernel that can be chosen by its type alone"


def _kernels(package: OpPackage, op: type[OpDef]) -> tuple[Kernel, ...]:
    usable = [
        kernel
        for kernel, _ in c_kernels(package)
        if issubclass(op, kernel.op) and kernel.accepts is None and kernel.dtype in TYPES
    ]
    return tuple(
        sorted(usable, key=lambda kernel: (callable(kernel.cost), 0 if callable(kernel.cost) else kernel.cost))
    )


def _length(param: Param) -> int | None:
    """How many numbers a parameter holds, if that is always the same."""
    arguments = typing.get_args(param.annotation)
    if param.element_type is str or param.from_output or param.counts(None) or param.rank > 1 or ... in arguments:
        return None
    return len(arguments) if param.rank else 1
