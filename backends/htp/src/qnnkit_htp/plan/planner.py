"""From a program of steps to a plan: where each tensor lives, and the words that say so."""

import itertools
from collections.abc import Sequence, Sized

import numpy as np

from qnnkit import Array, Size, Tensor, TensorType
from qnnkit.extend import Program
from qnnkit.sizes import Expr
from qnnkit_htp.ir.formulas import Formula
from qnnkit_htp.ir.package_kernels import PackageKernel
from qnnkit_htp.ir.parameters import Epilogue, serialized
from qnnkit_htp.ir.primitives import Primitive, dense
from qnnkit_htp.ir.strides import Access
from qnnkit_htp.ir.terms import Read, load, stored_type
from qnnkit_htp.plan.arena import Slots
from qnnkit_htp.plan.plan import Plan
from qnnkit_htp.plan.size_table import SizeTable

ENCODINGS_FOLLOW = 1 << 32


def plan_program(program: Program) -> Plan:
    """Lay out a program whose nodes are all primitives."""
    return _Planner(program).plan()


def is_alias(step: Primitive) -> bool:
    """Whether a step's output is the very bytes of its input, so that it need not run."""
    source = dense(step.out)
    return source is not step.out and stored_type(source.dtype) is stored_type(step.out.dtype)


def kernel_name(kernel: str | PackageKernel) -> str:
    """What profiles call a kernel."""
    return kernel if isinstance(kernel, str) else kernel.name


class _Planner:
    """Memories are numbered as in runtime/plan.h: inputs, outputs, constants, then slots."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._steps: list[Primitive] = []
        self._owners: dict[Tensor, Tensor] = {}
        for node in program:
            assert isinstance(node, Primitive)
            if is_alias(node):
                self._owners[node.out] = self._owner(dense(node.out))
            else:
                self._steps.append(node)
        self._sizes = SizeTable()
        self._memories: dict[Tensor, int] = {}
        self._constants: list[Array] = []
        self._slots = Slots()
        self._tensors: dict[tuple[int, ...], int] = {}
        self._kernels: dict[str | PackageKernel, int] = {}
        self._has_encodings = False
        self._step_words: list[int] = []
        self._step_names: list[tuple[str, str]] = []

    def plan(self) -> Plan:
        inputs, outputs = self._program.inputs, self._program.outputs
        self._define_symbols()
        self._memories.update((tensor, number) for number, tensor in enumerate(inputs.values()))
        for number, tensor in enumerate([*inputs.values(), *outputs.values()]):
            self._tensor(number, tensor.type)
        copies = self._place_outputs()
        self._place_constants()
        self._place_in_arena()
        for step in self._steps:
            self._add_step(step)
        for number, tensor in copies.items():
            self._add_copy(tensor, number)
        # A guard on the extent of a node that was dropped guards nothing.
        guards = [guard for guard in self._program.guards if self._sizes.knows(guard.margin)]
        margins = [self._sizes[guard.margin] for guard in guards]
        tables: tuple[Sized, ...] = (
            inputs,
            outputs,
            self._constants,
            self._slots,
            self._sizes.entries,
            guards,
            self._tensors,
            self._step_names,
        )
        words = itertools.chain(map(len, tables), *self._sizes.entries, margins, *self._tensors, self._step_words)
        return Plan(
            {name: tensor.type for name, tensor in inputs.items()},
            {name: tensor.type for name, tensor in outputs.items()},
            np.fromiter(words, np.int64),
            tuple(self._constants),
            tuple(self._kernels),
            tuple(self._step_names),
            tuple(guard.reason for guard in guards),
            2 if self._has_encodings else 1,
        )

    def _owner(self, tensor: Tensor) -> Tensor:
        """The tensor whose memory this one shares."""
        return self._owners.get(tensor, tensor)

    def _define_symbols(self) -> None:
        for position, size in enumerate(size for tensor in self._program.inputs.values() for size in tensor.shape):
            if isinstance(size, Expr) and size.symbol:
                self._sizes.define_input(size.symbol, position)
        for number, step in enumerate(self._steps):
            if step.finds is not None and step.finds.symbol:
                self._sizes.define_extent(step.finds.symbol, number)

    def _place_outputs(self) -> dict[int, Tensor]:
        """Have steps write outputs in place, and return those that are an input, a constant or another output."""
        copies = {}
        for number, tensor in enumerate(self._program.outputs.values(), len(self._program.inputs)):
            owner = self._owner(tensor)
            if not owner.producer or self._memories.setdefault(owner, number) != number:
                copies[number] = tensor
        return copies

    def _place_constants(self) -> None:
        first = len(self._program.inputs) + len(self._program.outputs)
        numbers: dict[tuple[int, int], int] = {}
        read = [*(tensor for step in self._steps for tensor in step.operands), *self._program.outputs.values()]
        for owner in map(self._owner, read):
            if owner.data is not None and owner not in self._memories:
                array = np.require(owner.data, requirements=("C", "A"))
                place = array.__array_interface__["data"][0], array.nbytes
                if numbers.setdefault(place, len(self._constants)) == len(self._constants):
                    self._constants.append(array)
                self._memories[owner] = first + numbers[place]

    def _place_in_arena(self) -> None:
        first = len(self._program.inputs) + len(self._program.outputs) + len(self._constants)
        touched = [[self._owner(tensor) for tensor in (*step.operands, *step.outputs)] for step in self._steps]
        last_use = {owner: number for number, owners in enumerate(touched) for owner in owners}
        for number, step in enumerate(self._steps):
            for tensor in step.outputs:
                if tensor not in self._memories:
                    self._memories[tensor] = first + self._slots.take(tensor.type)
            for owner in dict.fromkeys(touched[number]):
                if last_use[owner] == number and self._memories[owner] >= first:
                    self._slots.release(self._memories[owner] - first)

    def _tensor(self, memory: int, tensor_type: TensorType) -> int:
        shape = map(self._sizes.__getitem__, tensor_type.shape)
        record = (memory, stored_type(tensor_type.dtype).value, tensor_type.rank, *shape)
        return self._tensors.setdefault(record, len(self._tensors))

    def _number(self, tensor: Tensor | None) -> int:
        return self._tensor(self._memories[self._owner(tensor)], tensor.type) if tensor else -1

    def _add_step(self, step: Primitive) -> None:
        self._has_encodings |= bool(step.encodings)
        inputs, outputs = ([*map(self._number, tensors)] for tensors in (step.inputs, step.outputs))
        self._emit(step.source, step.kernel, inputs, outputs, step.integers(), _float_words(step), step.finds)

    def _add_copy(self, tensor: Tensor, output: int) -> None:
        copy, _ = Formula.of(load(Read(tensor, Access.dense(tensor.shape))), tensor.shape)
        self._emit(
            tensor.name, "map", [self._number(tensor)], [output], serialized(Epilogue(copy, 0, merges_axes=True))
        )

    def _emit(
        self,
        source: str,
        kernel: str | PackageKernel,
        inputs: list[int],
        outputs: list[int],
        parameters: Sequence[Size],
        floats: Sequence[int] = (),
        finds: Expr | None = None,
    ) -> None:
        self._step_words += [self._kernels.setdefault(kernel, len(self._kernels))]
        self._step_words += [
            *map(len, (inputs, outputs, parameters, floats)),
            -1 if finds is None else self._sizes[finds],
        ]
        self._step_words += [*inputs, *outputs, *map(self._sizes.__getitem__, parameters)]
        self._step_words += floats
        self._step_names.append((source, kernel_name(kernel)))


def _float_words(step: Primitive) -> list[int]:
    """The bits of its floats and then, after a word that is no float, of any encodings."""
    if not step.floats and not step.encodings:
        return []
    floats, encodings = (np.array(part, np.float32).view(np.uint32).tolist() for part in (step.floats, step.encodings))
    return [*floats, *([ENCODINGS_FOLLOW, *encodings] if encodings else [])]
