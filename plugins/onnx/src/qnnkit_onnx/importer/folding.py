"""A builder that works out at once whatever depends only on constants and on the inputs' sizes."""

import contextlib
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from qnnkit import Array, Builder, DType, ErrorCode, Node, OpDef, Quantization, Size, Tensor, TensorType, sizes
from qnnkit.extend import Catalog, Operand, Program, listed
from qnnkit.passes import is_constant, results_of
from qnnkit.sizes import Atom, Expr, Guard, Symbol, UnknownSizeError
from qnnkit_onnx.base.errors import BlockedError, UnsupportedError, ValueNeededError, require
from qnnkit_onnx.base.limits import COMPUTED_PER_STORED_BYTE, MAX_COMPUTED_BYTES, MAX_VALUE_DEPENDENT_ELEMENTS

UNIT_ENCODING = Quantization(1.0)

_LONGEST_SIZE_TENSOR = 64


class SizeTensor(Tensor):
    """A small integer tensor that holds dynamic sizes, such as the result of Shape. It is in no program."""

    __slots__ = ("values",)
    values: Array


class Poison(Tensor):
    """Takes the place of a refused node's result."""

    __slots__ = ()


def is_known(x: Tensor) -> bool:
    """Whether a tensor is a constant, or made of sizes."""
    return x.data is not None or isinstance(x, SizeTensor)


def _equal(a: Size, b: Size) -> bool:
    return a == b or (a >= b and a <= b)


def _decided(compare: Callable[[Size, Size], bool]) -> Callable[[Size, Size], bool]:
    return lambda a, b: compare(a - b, 0)


_SIZE_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "ElementWiseAdd": operator.add,
    "ElementWiseSubtract": operator.sub,
    "ElementWiseMultiply": operator.mul,
    "ElementWiseFloorDiv": operator.floordiv,
    "ElementWiseMod": operator.mod,
    "ElementWiseMinimum": sizes.minimum,
    "ElementWiseMaximum": sizes.maximum,
    "ElementWiseNeg": operator.neg,
    "ElementWiseAbs": lambda a: sizes.maximum(a, -a),
    "ElementWiseSelect": lambda condition, a, b: a if condition else b,
}
_SIZE_COMPARISONS: dict[str, Callable[..., Any]] = {
    "ElementWiseEqual": lambda a, b: not (sizes.bounds(a - b)[0] > 0 or sizes.bounds(a - b)[1] < 0) and _equal(a, b),
    "ElementWiseGreater": _decided(operator.gt),
    "ElementWiseGreaterEqual": _decided(operator.ge),
    "ElementWiseLess": _decided(operator.lt),
    "ElementWiseLessEqual": _decided(operator.le),
}
_SIZE_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceSum": np.sum,
    "ReduceProd": np.prod,
    "ReduceMin": np.frompyfunc(sizes.minimum, 2, 1, identity=None).reduce,
    "ReduceMax": np.frompyfunc(sizes.maximum, 2, 1, identity=None).reduce,
}
_MOVED_INPUTS: dict[str, Sequence[int]] = {
    "Concat": range(_LONGEST_SIZE_TENSOR),
    "ScatterNd": (0, 2),
    "ScatterElements": (0, 2),
    **dict.fromkeys(["Gather", "GatherElements", "Reshape", "Split", "StridedSlice", "Tile", "Transpose"], (0,)),
}
_SIZE_FUNCTION_OPS = {"min": "ElementWiseMinimum", "max": "ElementWiseMaximum", "floordiv": "ElementWiseFloorDiv"}


class ConstantFoldingBuilder(Builder):
    """Adds a node only if its result depends on the data, or on sizes in a way that no expression can hold."""

    def __init__(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> None:
        super().__init__(Program(), catalog)
        for name, tensor_type in inputs.items():
            self.input(name, tensor_type)
        self._input_symbols = {s for each in inputs.values() for size in each.shape for s in sizes.symbols_of(size)}
        self.has_dynamic_inputs = bool(self._input_symbols)
        self.nodes_visited = 0
        """How many ONNX nodes it has been asked for, with functions inlined and loops unrolled."""
        self.draws: Counter[str | None] = Counter()
        """How many random nodes it has built for each ONNX node."""
        self._keeps_precision = False
        self._spare_bytes = MAX_COMPUTED_BYTES
        self._computed_atoms: dict[Atom, Tensor] = {}
        self._cast_sizes: dict[Tensor, Size] = {}

    def op(self, op_type: str | type[OpDef], /, *inputs: Operand, name: str | None = None, **params: Any) -> Any:
        operands = self._operands(inputs)
        if SizeTensor in map(type, operands):
            if isinstance(op_type, str) and (folded := self._fold_sizes(op_type, operands, params)):
                return folded
            if op_type == "Cast" and params["dtype"] is DType.FLOAT32 and (x := operands[0]) and x.size == 1:
                cast = self._add("Cast", self.computed(x), **params)
                (self._cast_sizes[cast],) = self.integers(x, "size")
                return cast
            operands = [each and self.computed(each) for each in operands]
        built = super().op(op_type, *operands, name=name, **params)
        node: Any = results_of(built)[0].producer
        node.keeps_precision = self._keeps_precision
        if is_constant(node) and not self.catalog.has_reference(node) and (parts := node.decompose(self)):
            return parts if isinstance(parts, Tensor) else parts[0] if len(parts) == 1 else tuple(parts)
        if (arrays := self._evaluate(node)) is None:
            return built
        if is_constant(node):
            self.program.remove_unused([node])  # Lets go of its inputs.
        results = tuple(
            Tensor(self.program, old.name, old.type, new) for old, new in zip(node.outputs, arrays, strict=True)
        )
        return results[0] if isinstance(built, Tensor) else results

    @contextlib.contextmanager
    def full_precision(self) -> Iterator[None]:
        """Build nodes that relaxed precision leaves in float32: those that a quantization decomposes into."""
        outer, self._keeps_precision = self._keeps_precision, True
        try:
            yield
        finally:
            self._keeps_precision = outer

    def literal(self, array: Array, dtype: DType, name: str | None = None) -> Tensor:
        """A constant that shares an array which is known to fit its type."""
        tensor_type = TensorType(array.shape, dtype, UNIT_ENCODING if dtype.is_quantized else None)
        return Tensor(self.program, self.program.unique_name(name or f"{self.source}/constant"), tensor_type, array)

    def sizes(self, values: Any, dtype: DType = DType.INT64) -> Tensor:
        """A tensor of sizes: a plain constant if none of them is dynamic."""
        array = np.array(values, object)
        if Expr not in map(type, array.flat):
            return self.literal(array.astype(dtype.numpy), dtype)
        tensor = SizeTensor(self.program, f"{self.source}/sizes", TensorType(array.shape, dtype))
        tensor.values = array
        return tensor

    def array(self, x: Tensor, what: str) -> Array:
        """The values of a tensor that has to be constant."""
        if x.data is not None:
            return x.data
        arrays = self.catalog.evaluate(x.producer) if x.producer else None
        return arrays[0] if arrays else self._refuse_varying(x, what)

    def integers(self, x: Tensor, what: str) -> list[Size]:
        """The values of an integer tensor that has to be constant, or made of sizes."""
        require(x.dtype.is_integer, f"its {what} must hold integers, not {x.dtype}.")
        return (x.values if isinstance(x, SizeTensor) else self.array(x, what)).ravel().tolist()

    def stored_constant(self, array: Array, dtype: DType, name: str) -> Tensor:
        """A constant from the file. The more of those, the more a model may compute from them."""
        self._spare_bytes += COMPUTED_PER_STORED_BYTE * array.nbytes
        return self.literal(array, dtype, name)

    def reserve(self, length: int) -> None:
        """Account for the bytes of a constant before it is computed."""
        limit = f"the limit of {MAX_COMPUTED_BYTES >> 30} GiB for computed constants"
        require(length <= self._spare_bytes, f"it makes a constant of {length:,} bytes, which goes past {limit}.")
        self._spare_bytes -= max(length, 0)

    def assume_at_least(self, size: Size, lowest: Size, what: str) -> None:
        """Rely on `size >= lowest`. A run in which that fails gets a program for its own, fixed sizes."""
        margin = size - lowest
        low, high = sizes.bounds(margin)
        require(high >= 0, f"{what} is {size}, and must be at least {lowest}.")
        if isinstance(margin, Expr) and low < 0:
            self.program.guards[Guard(margin, f"node '{self.source}': {what} must be at least {lowest}.")] = None

    def assume_at_most(self, size: Size, highest: int, what: str) -> None:
        """Fail a run in which `size > highest`."""
        if isinstance(margin := highest - size, Expr):
            self.program.guards[Guard(margin, f"node '{self.source}': {what} must be at most {highest}.")] = None

    def uncast_size(self, x: Tensor) -> Size | None:
        """The size, never negative, of which x is a cast."""
        size = self._cast_sizes.get(x)
        return size if size is not None and sizes.bounds(size)[0] >= 0 else None

    def depends_on_data(self, size: Size) -> bool:
        """Whether fixing the inputs' sizes would leave this size unknown."""
        return isinstance(size, Expr) and not self._input_symbols.issuperset(sizes.symbols_of(size))

    def computed(self, x: Tensor) -> Tensor:
        """The same values, as a tensor that nodes can read."""
        if not isinstance(x, SizeTensor):
            return x
        parts = [self._compute_size(each) for each in x.values.flat]
        joined = self._add("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]
        shaped = joined if x.rank == 1 else self._add("Reshape", joined, shape=x.shape)
        return shaped if x.dtype is DType.INT64 else self._add("Cast", shaped, dtype=x.dtype)

    def _add(self, op_type: str, *inputs: Operand, **params: Any) -> Tensor:
        return ConstantFoldingBuilder.op(self, op_type, *inputs, **params)  # type: ignore[no-any-return]

    def _compute_size(self, size: Size) -> Tensor:
        if not isinstance(size, Expr):
            return self.literal(np.array([size], np.int64), DType.INT64)
        terms = []
        for atoms, factor in size.terms:
            factors = [
                *map(self._compute_atom, atoms),
                *([self._compute_size(factor)] if factor != 1 or not atoms else []),
            ]
            terms.append(self._combine("ElementWiseMultiply", factors))
        return self._combine("ElementWiseAdd", terms)

    def _compute_atom(self, atom: Atom) -> Tensor:
        if atom not in self._computed_atoms:
            if isinstance(atom, Symbol) or atom.function not in _SIZE_FUNCTION_OPS:
                ones = self._add("Tile", self._compute_size(1), multiples=[Expr((((atom,), 1),))])
                value = self._add("ReduceSum", ones, axes=[0], keep_dims=True)
            else:
                value = self._combine(_SIZE_FUNCTION_OPS[atom.function], [*map(self._compute_size, atom.arguments)])
            self._computed_atoms[atom] = value
        return self._computed_atoms[atom]

    def _combine(self, op_type: str, operands: Sequence[Tensor]) -> Tensor:
        result = operands[0]
        for operand in operands[1:]:
            result = self._add(op_type, result, operand)
        return result

    def _evaluate(self, node: Node) -> Sequence[Array] | None:
        if all(0 in tensor.shape and not any(tensor.type.dynamic) for tensor in node.outputs):
            return [np.empty([*map(int, tensor.shape)], tensor.dtype.numpy) for tensor in node.outputs]
        # Quantized weights stay quantized, for the backends that can use them so.
        if node.op_type == "Dequantize" or not is_constant(node):
            return None
        self.reserve(sum(int(each.size) * each.dtype.numpy.itemsize for each in node.outputs))
        return self.catalog.evaluate(node)

    def _fold_sizes(self, op_type: str, operands: Sequence[Any], params: Mapping[str, Any]) -> Any:
        """An op's result on sizes, if an expression can hold it."""
        values = [each.values if isinstance(each, SizeTensor) else each.data for each in operands]
        if any(each is None or each.size > _LONGEST_SIZE_TENSOR or each.dtype.kind == "f" for each in values):
            return None
        if op_type == "Cast":
            fits = params["dtype"].is_integer and params["dtype"].bits >= 32
            return self.sizes(values[0], params["dtype"]) if fits else None
        if reduction := _SIZE_REDUCTIONS.get(op_type):
            reduced = reduction(values[0], axis=tuple(params["axes"]), keepdims=params["keep_dims"])
            return self.sizes(reduced, operands[0].dtype)
        if function := {**_SIZE_ARITHMETIC, **_SIZE_COMPARISONS, "ElementWiseDivide": self._divide}.get(op_type):
            try:
                result = np.frompyfunc(function, len(values), 1)(*(each.astype(object) for each in values))
            except UnknownSizeError:
                return None
            return self.sizes(result, DType.BOOL if op_type in _SIZE_COMPARISONS else operands[-1].dtype)
        if (plain := _plainly_moved(op_type, values, params)) is not None:
            return self.sizes(plain, operands[0].dtype)
        return self._move_sizes(op_type, operands, values, params) if op_type in _MOVED_INPUTS else None

    def _divide(self, a: Size, b: Size) -> Size:
        """Towards zero. A dividend that could have either sign, such as `height - 1`, is taken to be positive."""
        low, high = sizes.bounds(a)
        if low < 0 <= high and not self.depends_on_data(a) and b >= 0:
            self.assume_at_least(a, 0, f"the dividend {a}")
            return a // b
        return a // b if (a >= 0) == (b >= 0) else -(-a // b)

    def _move_sizes(self, op_type: str, operands: Sequence[Tensor], values: Sequence[Array], params: Any) -> Any:
        """Run an op that only moves elements on their serial numbers, and look the sizes up afterwards."""
        table: list[Size] = []
        numbered = list(operands)
        for position, array in enumerate(values):
            if position in _MOVED_INPUTS[op_type]:
                numbered[position] = self.literal(np.arange(array.size).reshape(array.shape) + len(table), DType.INT64)
                table += array.ravel().tolist()
        if params.get("reduction", "NONE") != "NONE" or any(isinstance(each, SizeTensor) for each in numbered):
            return None
        moved: Any = self._add(op_type, *numbered, **params)
        parts = results_of(moved)
        if any(part.data is None or math.prod(part.shape) > _LONGEST_SIZE_TENSOR for part in parts):
            return None
        results = tuple(self.sizes(np.array(table, object)[part.data], operands[0].dtype) for part in parts)
        return results if isinstance(moved, tuple) else results[0]

    def comes_from_data(self, x: Tensor) -> bool:
        """Whether x would still vary with the inputs' sizes and the settings fixed."""
        origins = self._origins(x)
        return not any(isinstance(each, Poison) for each in origins) and not all(map(self._is_value_dependent, origins))

    def _origins(self, x: Tensor) -> list[Tensor]:
        """What makes x vary, apart from the inputs' sizes: inputs, stand-ins, random numbers and found sizes."""
        pending, seen, origins = [x], {x}, []
        while pending:
            tensor = pending.pop()
            if self._is_origin(tensor):
                origins.append(tensor)
            elif node := tensor.producer:
                fresh = [each for each in node.operands if each not in seen]
                seen.update(fresh)
                pending += fresh
        return origins

    def _is_origin(self, x: Tensor) -> bool:
        if not (node := x.producer):
            return isinstance(x, Poison) or self.program.inputs.get(x.name) is x
        is_fill = all(each.data is not None for each in node.operands)
        return node.stateful or (is_fill and any(map(self.depends_on_data, x.shape)))

    def _is_value_dependent(self, x: Tensor) -> bool:
        """A small input, such as a flag or a size. A graph can be prepared for each of its values."""
        return not x.producer and x.rank <= 1 and isinstance(x.size, int) and x.size <= MAX_VALUE_DEPENDENT_ELEMENTS

    def _refuse_varying(self, x: Tensor, what: str) -> NoReturn:
        origins = self._origins(x)
        if any(isinstance(each, Poison) for each in origins):
            raise BlockedError
        if data := next((each for each in origins if not self._is_value_dependent(each)), None):
            origin = f"the result of '{data.producer.source}'" if data.producer else f"the input '{data.name}'"
            raise UnsupportedError(f"its {what} must be constant, and depends on {origin}.")
        if names := list(dict.fromkeys(each.name for each in origins)):
            raise ValueNeededError(f"it takes its {what} from the input {listed(names)}.", names)
        require(self.has_dynamic_inputs, f"its {what} must be constant.")
        raise UnknownSizeError(
            ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE,
            f"its {what} must be known before the graph runs.",
            remedy="give the inputs fixed sizes.",
        )


def _plainly_moved(op_type: str, values: Sequence[Array], params: Mapping[str, Any]) -> Any:
    """The idiom with which exporters build a shape: make each size a list, and join the lists. It needs no node."""
    first = values[0]
    if op_type == "Reshape" and first.size == 1 and tuple(params.get("shape", ())) == (1,):
        return first.reshape(1)
    if op_type == "Concat" and params["axis"] == 0 and all(each.ndim == 1 for each in values):
        joined = [size for each in values for size in each.tolist()]
        return joined if len(joined) <= _LONGEST_SIZE_TENSOR else None
    return None
