"""A term as a flat program over numbered tensors: the form that a node keeps and the runtime reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qnnkit import DType, Size, Tensor, sizes
from qnnkit.sizes import Shape
from qnnkit_htp.ir.strides import Access
from qnnkit_htp.ir.terms import Read, Term
from qnnkit_htp.native import lib


class Instruction(NamedTuple):
    """A term whose arguments are earlier instructions' numbers. A load's immediate is its operand's."""

    op: str
    dtype: DType
    arguments: tuple[int, ...]
    immediate: Size

    @property
    def loads(self) -> bool:
        """Whether it reads an operand."""
        return self.op in ("LOAD", "INT_LOAD")


@dataclass(frozen=True)
class Formula:
    """An elementwise program over a shape."""

    shape: Shape
    operands: tuple[tuple[int | str, Access], ...]
    """Each a tensor's number (or `POSITION`, or `RESULT`) and how it is read."""
    instructions: tuple[Instruction, ...]

    @classmethod
    def of(cls, term: Term, shape: Shape) -> tuple["Formula", list[Tensor]]:
        """Flatten a term, computing nothing twice. Also gives the tensors that it numbers."""
        tensors: dict[Tensor, int] = {}
        operands: dict[tuple[int | str, Access], int] = {}
        instructions: dict[Instruction, int] = {}
        numbers: dict[Term, int] = {}
        pending = [term]
        while pending:
            term = pending[-1]
            if term.arguments and (waiting := [each for each in term.arguments if each not in numbers]):
                pending += reversed(waiting)
                continue
            immediate = term.immediate
            if read := term.read:
                source = read.source
                key = source if isinstance(source, str) else tensors.setdefault(source, len(tensors))
                immediate = operands.setdefault((key, read.access.broadcast_to(shape)), len(operands))
            instruction = Instruction(term.op, term.dtype, tuple(map(numbers.__getitem__, term.arguments)), immediate)
            numbers[pending.pop()] = instructions.setdefault(instruction, len(instructions))
        return cls(shape, tuple(operands), tuple(instructions)), list(tensors)

    @property
    def fits(self) -> bool:
        """Whether the runtime can take it in one step."""
        return bool(len(self.operands) <= lib.QK_MAX_OPERANDS and len(self.instructions) <= lib.QK_MAX_INSTRUCTIONS)

    def reads(self, tensors: Sequence[Tensor]) -> list[Read]:
        """Its operands, with the tensors put back."""
        return [Read(key if isinstance(key, str) else tensors[key], access) for key, access in self.operands]

    def term(self, operands: Sequence[Term]) -> Term:
        """The term again, with these in place of its operands."""
        terms: list[Term] = []
        for instruction in self.instructions:
            op, dtype, arguments, immediate = instruction
            if instruction.loads:
                terms.append(operands[int(immediate)].to(dtype))
            else:
                terms.append(Term(op, dtype, tuple(terms[number] for number in arguments), immediate))
        return terms[-1]


def shape_of(term: Term) -> Shape:
    """The shape that a term's reads broadcast to."""
    shape: list[Size] = []
    pending, seen = [term], {term}
    while pending:
        term = pending.pop()
        pending += [argument for argument in term.arguments if argument not in seen]
        seen.update(term.arguments)
        own = term.read.access.shape if term.read else ()
        shape[:0] = [1] * (len(own) - len(shape))
        for axis, size in enumerate(own, len(shape) - len(own)):
            shape[axis] = sizes.broadcast(shape[axis], size)
    return tuple(shape)
