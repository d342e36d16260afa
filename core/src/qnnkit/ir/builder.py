"""Adds checked nodes to a program. Graphs, importers, rules and decompositions all build through it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from qnnkit.base import limits
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.arrays import as_array, convert
from qnnkit.ir.dtypes import REALS, Array, DType
from qnnkit.ir.opdef import OpDef
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.ir.tensor_type import BlockQuantization, Quantization, TensorType

Operand: TypeAlias = Tensor | ArrayLike | None


class OpRegistry(Protocol):
    """What building and rewriting ask about a backend's ops. A `Catalog` answers."""

    def op(self, op_type: str) -> type[OpDef]: ...
    def has_package(self, name: str) -> bool: ...
    def has_reference(self, node: Node) -> bool: ...
    def builder(self) -> "Builder": ...
    def may_fold(self, node: Node) -> bool: ...
    def evaluate(self, node: Node) -> Sequence[Array] | None: ...


class Builder:
    """`g.Relu(x)` adds a standard op, and `g.op("Package::Op", x)` any op.

    Arrays and Python numbers given as inputs become constants; a number takes the other inputs' element type.
    """

    def __init__(self, program: Program, catalog: OpRegistry, replacing: Node | None = None) -> None:
        self.program = program
        """The program that it adds to."""
        self.catalog = catalog
        self.source = replacing.source if replacing else None
        """The user's node that new nodes stand for. Without one, each is its own source."""
        self._replacing = replacing

    def input(self, name: str, tensor_type: TensorType) -> Tensor:
        """Add a graph input. This and `output` are for importers."""
        self.program.unique_name(name)
        tensor = self.program.inputs[name] = self._tensor(name, tensor_type)
        return tensor

    def output(self, name: str, tensor: Tensor) -> None:
        """Make a tensor a graph output."""
        self.program.set_output(name, tensor)

    def constant(
        self,
        data: ArrayLike,
        dtype: DType | DTypeLike | None = None,
        *,
        name: str | None = None,
        quantization: Quantization | None = None,
    ) -> Tensor:
        """Add a constant. An array of the right type is shared, not copied."""
        name = self.program.unique_name(name or "constant")
        if dtype is None:
            dtype = as_array(data, f"constant '{name}'").dtype
            if not isinstance(data, np.ndarray | np.generic):
                dtype = {"f": DType.FLOAT32, "i": DType.INT32}.get(dtype.kind, dtype)
        element = DType.of(dtype)
        array = convert(data, element, f"constant '{name}'")
        return self._tensor(name, TensorType(array.shape, element, quantization), array)

    def op(self, op_type: str | type[OpDef], /, *inputs: Operand, name: str | None = None, **params: object) -> Any:
        """Add a node, and return its output, or a tuple if it has several.

        On an op that has no such parameters, `dtype=` and `quantization=` set a fixed-point output's encoding.
        """
        if not self._replacing and len(self.program) >= limits.MAX_NODES:
            raise QnnError(
                ErrorCode.COMMON_ERROR_NOT_SUPPORTED,
                "this graph cannot have another node.",
                f"it has reached the limit of {limits.MAX_NODES:,} nodes.",
                "split it into several graphs, or run a repeated part as a graph of its own.",
            )
        definition = self.catalog.op(op_type) if isinstance(op_type, str) else op_type
        encoding = {}
        for key in ("dtype", "quantization"):
            if key in params and key not in definition.declared_params:
                encoding[key] = params.pop(key)
        name = self._node_name(definition, name)
        node = definition(self._operands(inputs), params, self.source or name)
        node.name = name
        types = node.infer_outputs()
        return self._insert(node, [_encoded(node, inferred, **encoding) for inferred in types] if encoding else types)

    def like(self, node: Node, *inputs: Operand, **changes: object) -> Any:
        """Add a node with another's op and parameters, on other inputs. `changes` replaces some parameters.

        While the inputs are still fixed-point, the output keeps its encoding.
        """
        assert isinstance(node, OpDef)
        duplicate = node.with_inputs(self._operands(inputs))
        duplicate._reconfigure(changes)
        types = duplicate.infer_outputs()
        for position, old in enumerate(() if node.reads_encodings else node.outputs):
            if old.quantization and old.quantization.axis is None and types[position].quantization:
                types[position] = types[position].with_dtype(old.dtype, old.quantization)
        return self._insert(duplicate, types)

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self.op, op_type)

    def _node_name(self, definition: type[OpDef], name: str | None) -> str:
        return self.program.unique_name(name or (f"{self.source}/" if self.source else "") + definition.op_name)

    def _insert(self, node: OpDef, types: Sequence[TensorType]) -> Tensor | tuple[Tensor, ...]:
        outputs = []
        for position, tensor_type in enumerate(types):
            if fault := _variable_fault(tensor_type):
                node.refuse(f"its output cannot exist: {fault}")
            outputs.append(Tensor(self.program, f"{node.name}:{position}", tensor_type))
        node.outputs = tuple(outputs)
        node.keeps_precision = bool(self._replacing and self._replacing.keeps_precision)
        for guard in node.guards:
            self.program.guards[guard] = None
        self.program.insert(node, before=self._replacing)
        return outputs[0] if len(outputs) == 1 else node.outputs

    def _tensor(self, name: str, tensor_type: TensorType, data: Array | None = None) -> Tensor:
        if fault := _variable_fault(tensor_type) if data is None else tensor_type.fault():
            raise QnnError(ErrorCode.TENSOR_ERROR_INVALID_TENSOR_PARAM, f"tensor '{name}' is not valid.", fault)
        return Tensor(self.program, name, tensor_type, data)

    def _operands(self, inputs: Sequence[Operand]) -> list[Tensor | None]:
        operands = []
        for operand in inputs:
            if operand is not None and not isinstance(operand, Tensor):
                operand = self.constant(operand, _number_type(inputs) if type(operand) in (int, float) else None)
            elif operand and operand.program is not self.program:
                raise QnnError(
                    ErrorCode.GRAPH_ERROR_INVALID_TENSOR,
                    f"tensor '{operand.name}' belongs to another graph.",
                    remedy="make it an output there and an input here.",
                )
            operands.append(operand)
        return operands


def results_of(built: Tensor | Sequence[Tensor]) -> list[Tensor]:
    """What a builder returned for a node, as a list, whether that was one tensor or several."""
    return [built] if isinstance(built, Tensor) else list(built)


def _number_type(inputs: Sequence[Operand]) -> DType | None:
    """The element type that a Python number takes among these."""
    dtypes = (operand.dtype for operand in inputs if isinstance(operand, Tensor))
    return next((dtype for dtype in dtypes if dtype.is_float or dtype.is_integer), None)


def _variable_fault(tensor_type: TensorType) -> str | None:
    """Why no input or result can have a type, if so."""
    if isinstance(tensor_type.quantization, BlockQuantization):
        return "only a constant can be quantized in blocks. Give a result a float type, with `dtype=` or a Dequantize."
    return tensor_type.fault()


def _encoded(node: OpDef, inferred: TensorType, dtype: Any = None, quantization: Any = None) -> TensorType:
    """Give a real-valued output of a quantized node the encoding that the caller chose."""
    chosen = inferred.dtype if dtype is None else DType.of(dtype)
    if inferred.dtype not in REALS or (chosen is inferred.dtype and quantization is None):
        return inferred
    if chosen not in REALS or not (chosen.is_quantized or any(tensor.quantization for tensor in node.operands)):
        node.refuse(f"its output is {inferred.dtype}, not {chosen}.", "add a Cast after it.")
    return inferred.with_dtype(chosen, quantization)
