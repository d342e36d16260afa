"""The integer parameters of primitives. They keep their structure until a plan is written.

The order of each record's fields is that of docs/file-format.md.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self, TypeAlias

from qnnkit import Size
from qnnkit.extend import Window
from qnnkit.sizes import Expr, Shape
from qnnkit_htp.ir.formulas import Formula
from qnnkit_htp.ir.strides import Access, merged
from qnnkit_htp.ir.terms import RESULT
from qnnkit_htp.native import lib


class Mode(NamedTuple):
    """One of qnnkit_plan.h's folds, norms or windows: `Mode("NORM", "SOFTMAX")` is QK_NORM_SOFTMAX."""

    family: str
    name: str


class Epilogue(NamedTuple):
    """A formula whose tensors are a step's inputs from `first_input` on."""

    formula: Formula
    first_input: int
    merges_axes: bool = False


class MatMulParameters(NamedTuple):
    """A GEMM's parameters, after its epilogue."""

    k: Size
    b_matrices: Access
    """Which packed matrix each batch takes."""
    a: Access


class Geometry(NamedTuple):
    """How a window slides over a channel-last volume."""

    images: Size
    channels: Size
    axes: tuple[tuple[Size, Size, Window], ...]
    """For depth, height and width: the input's size, the output's, and the window."""

    @classmethod
    def of(cls, x: Shape, out: Shape, windows: Sequence[Window]) -> Self:
        """From the shapes of an op with up to three spatial axes."""
        missing = [(1, 1, Window(1))] * (3 - len(windows))
        return cls(x[0], x[-1], (*missing, *zip(x[1:-1], out[1:-1], windows, strict=True)))


Parameters: TypeAlias = "Size | Mode | Epilogue | Access | Sequence[Parameters]"


def serialized(*parameters: Parameters) -> list[Size]:
    """The integers that a kernel reads."""
    words: list[Size] = []
    for part in parameters:
        if isinstance(part, (int, Expr)):
            words.append(part)
        elif isinstance(part, Mode):
            words.append(getattr(lib, f"QK_{part.family}_{part.name}"))
        elif isinstance(part, Access):
            words += part.offset, *part.strides
        elif isinstance(part, Epilogue):
            words += serialized(*_program(*part))
        else:
            words += serialized(*part) if isinstance(part, (tuple, list, Sequence)) else [part]
    return words


def space(shape: Shape) -> Parameters:
    """A shape that a kernel loops over."""
    return len(shape), shape


def _program(formula: Formula, first_input: int, merges_axes: bool) -> Sequence[Parameters]:
    """As runtime/kernels/epilogue.h reads it."""
    shape, accesses = formula.shape, [access for _, access in formula.operands]
    if merges_axes:
        shape, accesses = merged(shape, accesses)
    operands: list[Parameters] = [
        (
            Mode("OPERAND", source) if isinstance(source, str) else first_input + source,
            () if source is RESULT else access,
        )
        for (source, _), access in zip(formula.operands, accesses, strict=True)
    ]
    instructions: list[Parameters] = [
        (Mode("OP", op), *(*arguments, 0, 0, 0)[:3], immediate) for op, _, arguments, immediate in formula.instructions
    ]
    return space(shape), len(operands), operands, len(instructions), instructions
