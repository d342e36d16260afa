"""Steps that Python computes: the runtime stops before each, and is resumed with its result."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from qnnkit import Array, OpDef, Size, Tensor, sizes
from qnnkit.extend import Program, Reference
from qnnkit.sizes import Expr, Symbol
from qnnkit_htp.native import ffi, lib

_tickets = itertools.count()


class NumpyStep:
    """One node's call of a numpy kernel. Its parameters are a ticket that identifies it, then its symbols' values."""

    def __init__(self, formula: Reference, node: OpDef) -> None:
        self.ticket = next(_tickets)
        self.node = _detached(node)
        self._formula = formula
        self._state: dict[str, Any] | None = {} if node.stateful else None
        self._extent = node.own_extent.symbol if node.own_extent is not None else None
        shapes = tuple(tensor.shape for tensor in (*node.operands, *node.outputs))
        symbols = dict.fromkeys(_symbols_in((shapes, tuple(node.params.values()))))
        self._symbols = [symbol for symbol in symbols if symbol != self._extent]

    @property
    def parameters(self) -> list[Size]:
        """What the plan must pass to it."""
        return [self.ticket, *(sizes.symbol(symbol.name, symbol.maximum) for symbol in self._symbols)]

    def answer(self, call: Any) -> int:
        """Compute a `qk_call`, and return its status."""
        known: dict[Symbol, Size] = dict(zip(self._symbols, call.ints[1 : call.int_count], strict=True))
        inputs = [_view(call.inputs[i], x, writable=False) if x else None for i, x in enumerate(self.node.inputs)]
        if self._state is not None:  # It may keep them, and their memory will be used again.
            inputs = [None if x is None else x.copy() for x in inputs]
        results = self._formula.run(self.node, inputs, known, self._state)
        if results is None:
            return int(lib.QK_NOT_PRODUCED)
        if self._extent in known:
            if (found := int(known[self._extent])) > call.extent[0]:
                raise sizes.size_mismatch(f"{self.node} found {found} elements, and has room for {call.extent[0]}.")
            call.extent[0] = found
        for number, (tensor, result) in enumerate(zip(self.node.outputs, results, strict=True)):
            room = _view(call.outputs[number], tensor, writable=True).reshape(-1)
            room[: result.size].reshape(result.shape)[...] = result
        return int(lib.QK_OK)


def _view(tensor: Any, declared: Tensor, *, writable: bool) -> Array:
    dtype, shape = declared.dtype.numpy, tuple(tensor.shape[0 : tensor.rank])
    memory = ffi.buffer(tensor.data, tensor.count * dtype.itemsize) if tensor.count else bytearray()
    array = np.frombuffer(memory, dtype).reshape(shape)
    array.flags.writeable = writable
    return array


def _detached(node: OpDef) -> OpDef:
    """A node that does not keep its whole program alive."""
    nowhere = Program()
    duplicate = node.with_inputs([x and Tensor(nowhere, x.name, x.type, x.data) for x in node.inputs])
    duplicate.outputs = tuple(Tensor(nowhere, y.name, y.type) for y in node.outputs)
    nowhere.insert(duplicate)
    return duplicate


def _symbols_in(value: object) -> Iterator[Symbol]:
    if isinstance(value, tuple):
        for entry in value:
            yield from _symbols_in(entry)
    elif isinstance(value, Expr):
        yield from sizes.symbols_of(value)
