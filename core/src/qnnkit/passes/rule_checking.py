"""Computes a graph around each firing, to find the rule that changes its result.

Float16 tensors are computed as float32, so that a rule is judged by its arithmetic and not by its rounding.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qnnkit import ops, sizes
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.binding import InputChecker, bind_sizes
from qnnkit.ir.dtypes import FLOAT16_MAX, Array, DType
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.ir.references import Entries
from qnnkit.ir.tensor_type import TensorType
from qnnkit.packages.catalog import Catalog
from qnnkit.passes.decompose import QuantizedInFloat32, decompose_unless
from qnnkit.rewrite.engine import CompiledRule, rewrite
from qnnkit.rewrite.rules import Flag
from qnnkit.sizes import Size, Symbol

_TOLERANCE = 4e-3  # A few roundings of a new float16 constant.
_SAMPLE_SIZE = 8


class ChangedResultError(QnnError):
    """A rule's replacement does not compute what it replaced."""


class RuleChecker:
    """The values of a program's tensors on one sample, computed by the references as they are needed."""

    def __init__(self, program: Program, catalog: Catalog, inputs: Mapping[str, ArrayLike] | None) -> None:
        types = {name: tensor.type for name, tensor in program.inputs.items()}
        arrays = _random_sample(types) if inputs is None else InputChecker(types).check(inputs)
        self._catalog = catalog
        self._inputs = dict(zip(program.inputs.values(), arrays, strict=True))
        self._input_sizes = bind_sizes(types, (array.shape for array in arrays))
        self.forget()

    def forget(self) -> None:
        """Start afresh: between passes, constants are folded and narrowed."""
        self._values: dict[Tensor, Any] = dict(self._inputs)
        self._known: dict[Symbol, Size] = dict(self._input_sizes)

    def compare(self, rule: CompiledRule, node: Node, results: Sequence[Tensor]) -> bool:
        """Raise if a node's replacement computes something else. False: an early end left nothing to compare."""
        before = [self._value(tensor) for tensor in node.outputs]
        subject = f"rule {rule.name} changed the result of {node}."
        for old, new in zip(before, results, strict=True):
            try:
                after = self._value(new)
            except QnnError as error:
                raise _changed(subject, f"{error.summary} {error.cause}", rule) from error
            if old is not None and (cause := _difference(old, after, new, narrows=rule.flag is Flag.RELAXED_PRECISION)):
                raise _changed(subject, cause, rule)
            if not np.array_equal(old, after):
                self._forget_after(new)
        return all(old is not None for old in before)

    def _forget_after(self, changed: Tensor) -> None:
        """Both sides of a later firing must start from the same values, or it would be blamed for this difference."""
        pending = [changed]
        while pending:
            stale = [y for reader in pending.pop().consumers for y in reader.outputs if y in self._values]
            for tensor in stale:
                del self._values[tensor]
            pending += stale

    def _value(self, wanted: Tensor) -> Any:
        pending = [wanted]
        while pending:
            if (tensor := pending[-1]) in self._values:
                pending.pop()
            elif (node := tensor.producer) is None:
                self._values[tensor] = tensor.data
            elif missing := [x for x in node.operands if x not in self._values]:
                pending += missing
            else:
                self._values.update(zip(node.outputs, self._compute(node), strict=True))
        return self._values[wanted]

    def _compute(self, node: Node) -> list[Any]:
        if any(self._values[x] is None for x in node.operands):
            return [None] * len(node.outputs)
        g = self._catalog.builder()
        duplicate = node.with_inputs([x and _widened(g.program, x) for x in node.inputs])
        duplicate.outputs = tuple(_widened(g.program, y) for y in node.outputs)
        values = {new: self._values[old] for new, old in zip(duplicate.operands, node.operands, strict=True)}
        if isinstance(node, ops.Cast | ops.Convert) and node.x.dtype.is_float and node.dtype.is_float:
            return list(values.values())
        g.program.insert(duplicate)
        for number, tensor in enumerate(duplicate.outputs):
            g.program.set_output(str(number), tensor)
        references = self._catalog.references
        if type(node) not in references or any(x.quantization for x in (*node.operands, *node.outputs)):
            rewrite(g.program, [QuantizedInFloat32], self._catalog)
            decompose_unless(g.program, self._catalog, lambda each: type(each) in references, "cpu")
        for step in g.program:
            arguments = [x and values.get(x, x.data) for x in step.inputs]
            if (arrays := references[type(step)].run(step, arguments, self._known, {})) is None:
                return [None] * len(node.outputs)
            values.update(zip(step.outputs, arrays, strict=True))
        return [values.get(y, y.data) for y in g.program.outputs.values()]


def _widened(program: Program, x: Tensor) -> Tensor:
    if x.dtype is not DType.FLOAT16:
        return Tensor(program, x.name, x.type, x.data)
    return Tensor(program, x.name, x.type.with_dtype(DType.FLOAT32), x.data)


def _random_sample(types: Mapping[str, TensorType]) -> list[Array]:
    """Floats wide enough to reach a clamp's bounds. Integers may be indices or masks, so they are 0 and 1."""
    rng = np.random.default_rng(0)
    symbols = (symbol for each in types.values() for size in each.shape for symbol in sizes.symbols_of(size))
    known = {
        each: sizes.minimum(_SAMPLE_SIZE, _SAMPLE_SIZE if each.maximum is None else each.maximum) for each in symbols
    }
    arrays = []
    for declared in types.values():
        shape = [int(size) for size in declared.substitute(known).shape]
        low, high = declared.dtype.limits if declared.quantization else (0, 1)
        spread = rng.choice([0.5, 4, 16], shape)
        drawn = rng.normal(0, spread) if declared.dtype.is_float else rng.integers(low, high, shape, endpoint=True)
        arrays.append(np.asarray(drawn, declared.dtype.numpy))
    return arrays


def _difference(before: Any, after: Any, tensor: Tensor, *, narrows: bool) -> str | None:
    if after is None:
        return "its replacement produces nothing."
    if isinstance(before, Entries):
        before, after = before.values, after.values
    if before.shape != after.shape:
        return f"its shape was {list(before.shape)}, and is {list(after.shape)}."
    if tensor.dtype.is_float or tensor.quantization:
        old, new = (np.asarray(each, np.float64) for each in (before, after))
        if narrows:  # Such a rule may clamp a constant that float16 cannot hold.
            old, new = (each.clip(-FLOAT16_MAX, FLOAT16_MAX) for each in (old, new))
        magnitudes = np.abs(old[np.isfinite(old) & (old != 0)])
        margin = 1 if tensor.quantization else _TOLERANCE * (np.median(magnitudes) if magnitudes.size else 1e-3)
        wrong = ~np.isclose(new, old, 0 if tensor.quantization else _TOLERANCE, margin, equal_nan=True)
    else:
        wrong = np.asarray(before != after)
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"{wrong.sum()} of {wrong.size} elements differ: {list(first)} was {before[first]:g}, and is {after[first]:g}."
    )


def _changed(summary: str, cause: str, rule: CompiledRule) -> QnnError:
    remedy = f"correct the replacement of rule {rule.name}, or narrow its constraint."
    return ChangedResultError(ErrorCode.GRAPH_ERROR_OPTIMIZATION_FAILED, summary, cause, remedy)
