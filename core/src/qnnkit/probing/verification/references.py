"""The programs that a backend's results are held against."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from qnnkit import ops
from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import DType
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.ir.simplify import is_constant
from qnnkit.packages.catalog import Catalog
from qnnkit.probing.probe import widen_float16

_RELATIVE_NOISE = 2.0**-9  # Four times what rounding to float16 can do.
_APPROXIMATED = frozenset(
    ["Elu", "ElementWiseAtan", "ElementWiseCos", "ElementWiseSin", "ElementWiseSoftplus", "Gelu", "HardSwish", "Tanh"]
)
_APPROXIMATION = 2.0**-7  # The NPU's results for those were seen to be off by up to 7e-3 of their largest.
_NOISE_STEPS = {16: 16}  # By bits, and otherwise 1. The NPU's 16-bit ops are exact to about 12 bits.


def without_rounding(program: Program, catalog: Catalog) -> Program:
    """The program in float32, with its quantized activations clipped to their range but not rounded.

    That is as near as a quantized model comes to the float one that it was made from.
    """
    widen_float16(exact := program.copy())
    for node in [node for node in exact if isinstance(node, ops.Dequantize)]:
        if unrounded := _unrounded(Builder(exact, catalog, replacing=node), node.x):
            exact.redirect(node.out, unrounded)
    exact.remove_unused(exact)
    return exact


def _unrounded(g: Builder, stored: Tensor) -> Tensor | None:
    node, encoding = stored.producer, stored.quantization
    if node is None or encoding is None or encoding.axis is not None or is_constant(node):
        return None
    result: Tensor | None = None
    if isinstance(node, ops.Quantize):
        low, high = ((limit + encoding.offset[0]) * encoding.scale[0] for limit in stored.dtype.limits)
        result = g.ReluMinMax(node.x, min_value=low, max_value=high)
    elif isinstance(node, ops.Reshape | ops.Transpose) and (moved := _unrounded(g, node.operands[0])):
        result = g.like(node, moved, *node.inputs[1:])
    return result


def with_noise(program: Program, catalog: Catalog) -> Program:
    """The program in float32, with each result off by as much as a sound backend's may be, anew on every run.

    What that does to an output is what rounding may do: it tips ties, and cancellation magnifies it.
    """
    widen_float16(noisy := program.copy())
    seeds = itertools.count()
    for node in [node for node in noisy if not is_constant(node)]:
        g = _NoiseBuilder(noisy, catalog, node, seeds)
        if isinstance(node, ops.ArgReduction | ops.TopK) and not any(node.x.type.dynamic):
            choice = g.like(node, g.untied(node.x))
            noisy.redirect(node.outputs[-1], choice[-1] if isinstance(choice, tuple) else choice)
        if not (node.moves_data or node.keeps_precision) or isinstance(node, ops.Quantize):
            for operand in dict.fromkeys(filter(_is_computed_float, node.operands)):
                _replace_operand(node, operand, g.disturbed(operand, node))
        if node.op_type in _APPROXIMATED and _is_computed_float(node.out):
            noisy.redirect(node.out, g.approximated(g.like(node, *node.inputs)))
    noisy.remove_unused(noisy)
    return noisy


class _NoiseBuilder(Builder):
    def __init__(self, program: Program, catalog: Catalog, node: Node, seeds: Iterator[int]) -> None:
        super().__init__(program, catalog, replacing=node)
        self._seeds = seeds

    def disturbed(self, x: Tensor, reader: Node) -> Any:
        """What float16 holds exactly, such as a mask's zeros and ones, stays exact."""
        is_exact = self.ElementWiseEqual(x, self.Cast(self.Cast(x, dtype=DType.FLOAT16), dtype=DType.FLOAT32))
        result = self.ElementWiseSelect(is_exact, x, self.ElementWiseMultiply(x, self._noise(x, _RELATIVE_NOISE, 1)))
        if isinstance(reader, ops.Quantize):
            size = _NOISE_STEPS.get(reader.dtype.bits, 1) * min(reader.quantization.scale)
            return self.ElementWiseAdd(result, self._noise(x, size))
        return result

    def approximated(self, y: Tensor) -> Any:
        """A function's results, with an error that does not shrink with each one, and is at most that of 1."""
        largest = (
            self.ReduceMax(self.ElementWiseAbs(y), axes=tuple(range(y.rank))) if y.rank else self.ElementWiseAbs(y)
        )
        size = self.ElementWiseMinimum(self.ElementWiseAdd(largest, 2.0**-4), 1.0)
        return self.ElementWiseAdd(y, self.ElementWiseMultiply(self._noise(y, _APPROXIMATION), size))

    def untied(self, x: Tensor) -> Any:
        """Scores of which equal ones come in any order."""
        scores = self.Cast(x, dtype=DType.FLOAT32)
        return self.ElementWiseAdd(
            self.ElementWiseMultiply(scores, self._noise(x, _RELATIVE_NOISE, 1)), self._noise(x, 2.0**-24)
        )

    def _noise(self, x: Tensor, size: float, around: float = 0) -> Any:
        seed = self.constant(np.float32(next(self._seeds)))
        return self.RandomUniformLike(None, seed, shape=x.shape, low=around - size, high=around + size)


def _is_computed_float(x: Tensor) -> bool:
    is_fixed = x.data is not None or (x.producer is not None and is_constant(x.producer))
    return x.dtype is DType.FLOAT32 and not is_fixed and not any(x.type.dynamic)


def _replace_operand(node: Node, old: Tensor, new: Tensor) -> None:
    node.inputs = [new if tensor is old else tensor for tensor in node.inputs]
    new.consumers[node] = old.consumers.pop(node)
