"""Rewrites a float32 graph so that it computes the same function once its constants are narrowed to float16.

A constant that no rewrite helps is left alone: it becomes infinite, and the overflow shows.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from qnnkit import ops
from qnnkit.ir.arrays import largest_magnitude
from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import FLOAT16_MAX, Array, DType
from qnnkit.ir.opdef import OpDef
from qnnkit.ir.params import Number
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.ir.simplify import clean_up
from qnnkit.ops.aliases import Alias
from qnnkit.ops.convolutions import Filtering
from qnnkit.ops.elementwise import Comparison
from qnnkit.ops.normalization import AxesNormalization, Normalization
from qnnkit.packages.catalog import Catalog
from qnnkit.rewrite.engine import replace_node

_SMALLEST_NORMAL = 2.0**-14
_LARGEST_STEP = 14  # Two to this power, and its inverse, are normal float16 numbers.
_LARGEST_SHIFT = 28  # A factor that needs more takes every float16 number out of range, as this one does.
_MASK_FACTOR = 1e9  # This takes every normal float16 number out of range, so it stands for infinity.
_LOST_EPSILON = 0.05  # The relative error from which an epsilon counts as lost.

_SOFTMAXES = (ops.Softmax, ops.LogSoftmax, ops.MaskedSoftmax)
_SUMS = (ops.ElementWiseAdd, ops.ElementWiseSubtract)
_SCALINGS = (ops.ElementWiseMultiply, ops.ElementWiseDivide)
_BOUNDS = (ops.ElementWiseMaximum, ops.ElementWiseMinimum)
_WEIGHTED = (ops.MatMul, ops.FullyConnected, Filtering, Normalization, ops.Batchnorm)
_SINGULAR_AT_ZERO = (ops.ElementWiseLog, ops.ElementWiseSquareRoot, ops.ElementWiseRsqrt, ops.ElementWisePower)


def fit_constants_to_float16(program: Program, catalog: Catalog) -> None:
    """Split factors, rescale weights, restore epsilons and clamp masks."""

    def fold(node: Node) -> Sequence[Array] | None:
        # A backend with fixed-point kernels still needs its weights quantized.
        return None if isinstance(node, ops.Dequantize) else catalog.evaluate(node)

    clean_up(program, fold)
    fitter = _Fitter(program, catalog)
    fitter.run()
    if fitter.changed:
        clean_up(program, fold)


class _Fitter:
    def __init__(self, program: Program, catalog: Catalog) -> None:
        self.changed = False
        self._program = program
        self._catalog = catalog
        self._before_softmax: set[Node] = set()
        self._after_mask: set[Node | None] = set()

    def run(self) -> None:
        """Visit every node that will compute in float16."""
        for node in list(self._program):
            if isinstance(node, OpDef) and not node.keeps_precision and _hides_misfits(node):
                self._replace(node, node.decompose)
        nodes = [node for node in self._program if isinstance(node, OpDef)]
        for node in reversed(nodes):
            reads = [(reader, x) for x in node.outputs for reader in x.consumers]
            if _carries_masks(node) and any(_takes_softmax(n, x) or n in self._before_softmax for n, x in reads):
                self._before_softmax.add(node)
        for node in nodes:
            # A fill is narrowed wherever a float16 node reads it.
            if node in self._program and (not node.keeps_precision or isinstance(node, ops.ConstantOfShape)):
                self._fit(node)
            if _carries_masks(node) and any(x.producer in self._after_mask for x in node.operands):
                self._after_mask.add(node)

    def _fit(self, node: OpDef) -> None:
        if any(x.quantization for x in (*node.operands, *node.outputs)):
            return
        if (node in self._before_softmax or isinstance(node, ops.Attention)) and _holds_mask(node):
            self._after_mask.update(self._replace(node, partial(_clamped, node)))
        elif isinstance(node, _SCALINGS):
            self._split_factor(node)
        elif isinstance(node, _WEIGHTED):
            self._rescale_weights(node)
        elif isinstance(node, Comparison) and _has_misfits(node):
            with_mask = any(x.producer in self._after_mask for x in node.operands)
            self._replace(node, partial(_clamped if with_mask else _compared_exactly, node))
        elif _has_idle_bound(node):
            self._replace(node, partial(_clamped, node))
        elif epsilon := _epsilon(node):
            self._restore(node.out, epsilon)

    def _replace(self, node: Node, build: Callable[[Builder], Any]) -> list[Node]:
        self.changed = True
        return replace_node(self._program, self._catalog, node, build, "fitting constants to float16")

    def _split_factor(self, node: OpDef) -> None:
        for position, data in _constants(node).items():
            if _misfits(data).any():
                # The product of a mask and a factor such as -1e6 is a mask, which must stay finite.
                floored = node in self._before_softmax and _meets_scores(node) and largest_magnitude(data) > FLOAT16_MAX
                self._replace(node, partial(_in_steps, node, position, floored))
                return

    def _rescale_weights(self, node: OpDef) -> None:
        if isinstance(node, AxesNormalization) and min(node.axes) != node.out.rank - len(node.axes):
            return  # Its bias would not broadcast from outside.
        for position, data in _constants(node).items():
            peak = largest_magnitude(data) if position == 1 or (position == 0 and isinstance(node, ops.MatMul)) else 0
            if _is_out_of_range(peak):
                shift = math.frexp(peak)[1] - (15 if peak > 1 else -12)
                self._replace(node, partial(_with_scaled_weights, node, position, shift))
                return

    def _restore(self, x: Tensor, epsilon: float) -> None:
        """Where x holds what float16 leaves of an epsilon, give its readers their result for the true one."""
        if not _is_lost(epsilon):
            return
        for reader in list(x.consumers):
            if reader.keeps_precision or reader not in self._program:
                continue
            others = [operand for operand in reader.operands if operand is not x]
            if reader.moves_data and not others and not isinstance(reader, ops.Pad):
                for moved in reader.outputs:
                    self._restore(moved, epsilon)
            elif isinstance(reader, ops.ElementWiseDivide) and others and reader.inputs[1] is x:
                for added in self._replace(reader, partial(_selected, reader, x, epsilon)):
                    if isinstance(added, ops.ElementWiseDivide) and x not in added.inputs:
                        self._split_factor(added)
            elif isinstance(reader, _SINGULAR_AT_ZERO) and all(other.scalar is not None for other in others):
                at_epsilon, *_, selection = self._replace(reader, partial(_selected, reader, x, epsilon))
                if results := self._catalog.evaluate(at_epsilon):
                    self._restore(selection.out, results[0].item())


def _constants(node: Node) -> dict[int, Array]:
    """The float32 constants among a node's inputs, by position."""
    inputs = enumerate(node.inputs)
    return {position: x.data for position, x in inputs if x and x.data is not None and x.dtype is DType.FLOAT32}


def _element_params(node: OpDef) -> dict[str, float]:
    """The parameters that are values of float32 elements, such as Pad's."""
    names = [name for name, param in node.declared_params.items() if param.annotation is Number]
    return {name: node.params[name] for name in names} if node.out.dtype is DType.FLOAT32 else {}


def _is_out_of_range(peak: float) -> bool:
    return FLOAT16_MAX < peak < math.inf or 0 < peak < _SMALLEST_NORMAL


def _narrowed(data: Array) -> Array:
    with np.errstate(over="ignore"):
        return data.astype(np.float16)


def _too_large(data: Array) -> Array:
    return np.asarray(np.isfinite(data) & (np.abs(data) > FLOAT16_MAX))


def _misfits(data: Array) -> Array:
    """Which elements float16 holds with less than its full precision."""
    with np.errstate(invalid="ignore"):
        return np.asarray(_too_large(data) | (np.abs(_narrowed(data) - data) > np.abs(data) * 2.0**-10))


def _has_misfits(node: Node) -> bool:
    return any(_misfits(data).any() for data in _constants(node).values())


def _hides_misfits(node: OpDef) -> bool:
    """Whether a node has constants that can be fitted only once it is decomposed."""
    if isinstance(node, ops.Prelu):
        return any(_is_out_of_range(largest_magnitude(data)) for data in _constants(node).values())
    return isinstance(node, Alias) and _has_misfits(node)


def _with_input(g: Builder, node: Node, position: int, data: Array) -> Any:
    inputs = list(node.inputs)
    inputs[position] = g.constant(np.asarray(data, np.float32))
    return g.like(node, *inputs)


def _takes_softmax(reader: Node, x: Tensor) -> bool:
    return isinstance(reader, _SOFTMAXES) or (isinstance(reader, ops.Attention) and x is reader.mask)


def _carries_masks(node: OpDef) -> bool:
    """Whether a very low value in an operand leaves a very low value in the result."""
    if isinstance(node, _SCALINGS):
        gains = [largest_magnitude(data) for data in _constants(node).values()]
        return all(gain < 256 if isinstance(node, ops.ElementWiseDivide) else gain > 1 / 256 for gain in gains)
    passes = (*_SUMS, *_BOUNDS, ops.Cast, ops.ReluMinMax, ops.ConstantOfShape, ops.OneHot, ops.ScatterNd)
    return node.out.dtype.is_float and (node.moves_data or isinstance(node, passes))


def _meets_scores(node: OpDef) -> bool:
    """Whether a product is combined with something else before a softmax, unlike logits over a temperature."""
    return isinstance(node, ops.ElementWiseMultiply) and not any(isinstance(n, _SOFTMAXES) for n in node.out.consumers)


def _holds_mask(node: OpDef) -> bool:
    """Whether the huge constants of a node that leads to a softmax only serve to hide scores from it."""
    values = [*_constants(node).values(), *map(np.array, _element_params(node).values())]
    huge = np.concatenate([np.empty(0), *(data[_too_large(data)] for data in values)])
    if not huge.size or isinstance(node, ops.ElementWiseDivide):
        return False
    if isinstance(node, ops.ElementWiseMultiply):
        return _meets_scores(node) and bool((np.abs(huge) >= _MASK_FACTOR).all())
    if isinstance(node, _SUMS) and all(_too_large(data).all() for data in values) and np.abs(huge).min() < _MASK_FACTOR:
        return False  # An offset of every score.
    subtracted = any(isinstance(other, ops.ElementWiseSubtract) for other in (node, *node.out.consumers))
    return subtracted or bool((huge < 0).all())


def _has_idle_bound(node: OpDef) -> bool:
    """Whether a Maximum or Minimum has huge bounds, and no finite float16 number passes them."""
    if not isinstance(node, _BOUNDS):
        return False
    huge = np.concatenate([np.empty(0), *(data[_too_large(data)] for data in _constants(node).values())])
    return bool(huge.size and ((huge < 0) == isinstance(node, ops.ElementWiseMaximum)).all())


def _clamped(node: OpDef, g: Builder) -> Any:
    def clamp(data: Array) -> Array:
        return np.where(_too_large(data), data.clip(-FLOAT16_MAX, FLOAT16_MAX), data)

    inputs = list(node.inputs)
    for position, data in _constants(node).items():
        inputs[position] = g.constant(clamp(data))
    params = {name: clamp(np.array(value)).item() for name, value in _element_params(node).items()}
    duplicate = node.with_inputs(inputs)
    duplicate.params = {**node.params, **params}
    vars(duplicate).update(params)
    return g.like(duplicate, *inputs)


def _compared_exactly(node: OpDef, g: Builder) -> Any:
    """Round a threshold in the direction in which no float16 number crosses it."""
    position, data = next(iter(_constants(node).items()))
    nearest = _narrowed(data)
    if isinstance(node, ops.ElementWiseEqual | ops.ElementWiseNotEqual):
        rounded = np.full_like(nearest, np.nan)
    elif isinstance(node, ops.ElementWiseLess | ops.ElementWiseGreaterEqual) == (position == 1):
        rounded = np.where(nearest < data, np.nextafter(nearest, np.float16(np.inf)), nearest)
    else:
        rounded = np.where(nearest > data, np.nextafter(nearest, np.float16(-np.inf)), nearest)
    return _with_input(g, node, position, np.where(_misfits(data), rounded, data))


def _in_steps(node: OpDef, position: int, floored: bool, g: Builder) -> Any:
    """Apply as much of a factor as fits, then the rest. Every step leads towards the result, so none overshoots."""
    data = _constants(node)[position]
    exponents = np.frexp(data)[1]
    shifts = np.where(_misfits(data), exponents - np.where(exponents > 0, 15, -13), 0)
    y = _with_input(g, node, position, np.ldexp(data, -shifts))
    divides = isinstance(node, ops.ElementWiseDivide) and position == 1
    y = _shifted(g, y, np.clip(-shifts if divides else shifts, -_LARGEST_SHIFT, _LARGEST_SHIFT))
    return g.ElementWiseMaximum(y, -FLOAT16_MAX) if floored else y


def _shifted(g: Builder, x: Tensor, shifts: Array) -> Tensor:
    """x * 2 ** shifts, by factors that float16 holds."""
    while shifts.any():
        step = np.clip(shifts, -_LARGEST_STEP, _LARGEST_STEP)
        x, shifts = g.ElementWiseMultiply(x, np.asarray(2.0**step, np.float32)), shifts - step
    return x


def _with_scaled_weights(node: OpDef, position: int, shift: int, g: Builder) -> Any:
    """Take a power of two out of the weights, and apply it to the result before the bias."""
    inputs = list(node.inputs)
    inputs[position] = g.constant(np.asarray(np.ldexp(_constants(node)[position], -shift)))
    bias = inputs[2] if len(inputs) > 2 else None
    if bias:
        inputs[2] = g.constant(np.zeros([int(size) for size in bias.shape], np.float32))
    y = _shifted(g, g.like(node, *inputs), np.array(shift))
    return g.ElementWiseAdd(y, bias) if bias else y


def _epsilon(node: OpDef) -> float | None:
    """The lone number that a node adds to its operand, or keeps it above."""
    if isinstance(node, ops.ReluMinMax) and node.out.dtype is DType.FLOAT32:
        return node.min_value
    if isinstance(node, ops.ElementWiseAdd | ops.ElementWiseMaximum):
        return next((data.item() for data in _constants(node).values() if data.size == 1), None)
    return None


def _is_lost(epsilon: float) -> bool:
    return 0 < epsilon < _SMALLEST_NORMAL and abs(float(np.float16(epsilon)) / epsilon - 1) > _LOST_EPSILON


def _selected(reader: Node, x: Tensor, epsilon: float, g: Builder) -> Any:
    """The reader's result for an epsilon where x holds that, and its usual one elsewhere."""
    at_epsilon = _with_input(g, reader, reader.inputs.index(x), np.array(epsilon))
    is_epsilon = g.ElementWiseEqual(x, float(np.float16(epsilon)))
    return g.ElementWiseSelect(is_epsilon, at_epsilon, g.like(reader, *reader.inputs))
