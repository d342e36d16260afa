"""Builds a program from a C client's tensors and nodes.

A client declares every tensor, where qnnkit infers them. So each node is built as usual, and then held to what the
client declared for its outputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qnnkit import sizes
from qnnkit.abi import structs
from qnnkit.abi.declarations import C, CData, ffi, text
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed
from qnnkit.ir.builder import results_of
from qnnkit.ir.dtypes import Array, DType
from qnnkit.ir.opdef import STANDARD_PACKAGE, OpDef
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.ir.tensor_type import TensorType
from qnnkit.packages.catalog import Catalog
from qnnkit.provider.declared_outputs import conform, implied_params
from qnnkit.sizes import Expr, Guard


@dataclass(eq=False)
class Declared:
    """A tensor as a client created it."""

    name: str
    role: int
    type: TensorType
    data: Array | None = None

    @classmethod
    def read(cls, struct: CData, name: str) -> "Declared":
        """From a struct that the provider has checked. The data is still the client's."""
        role = struct.v1.type
        if role == C.QNN_TENSOR_TYPE_NULL:
            return cls(name, role, TensorType((), DType.FLOAT32))
        declared = cls(name, role, structs.read_type(struct, name))
        if fault := declared.type.fault():
            raise QnnError(ErrorCode.TENSOR_ERROR_INVALID_TENSOR_PARAM, f"tensor '{name}' is not valid.", fault)
        if role == C.QNN_TENSOR_TYPE_STATIC and struct.v1.memType == C.QNN_TENSORMEMTYPE_RAW:
            shape = structs.largest_shape(declared.type)
            declared.data = structs.view(struct.v1.clientBuf.data, shape, declared.type.dtype.numpy)
            if declared.type.dtype.bits == 4:  # Only the low bits count, and some clients leave out the sign's copies.
                declared.data = np.asarray(declared.data << 4 >> 4)
        return declared


class TensorTable:
    """The tensors of a context, or of a graph with those of its context, by id."""

    def __init__(self, outer: "TensorTable | None" = None) -> None:
        self.own: dict[int, Declared] = {}
        self._outer = outer

    def find(self, tensor_id: int) -> Declared | None:
        """The tensor of an id."""
        return self.own.get(tensor_id) or (self._outer.find(tensor_id) if self._outer else None)

    def create(self, struct: CData) -> Declared:
        """Copy a new tensor, and give its struct an id that is free."""
        declared = Declared.read(struct, text(struct.v1.name))
        while other := self.find(struct.v1.id):
            if other.name == declared.name:
                summary = f"there is a tensor '{declared.name}' already."
                raise QnnError(ErrorCode.TENSOR_ERROR_ALREADY_EXISTS, summary, remedy="give each its own name.")
            struct.v1.id = struct.v1.id % 0xFFFFFFFF + 1
        if declared.data is not None:
            is_bool = declared.type.dtype is DType.BOOL  # Any byte but 0 is true in C.
            declared.data = declared.data.view(np.uint8) != 0 if is_bool else declared.data.copy()
        self.own[struct.v1.id] = declared
        return declared


class Assembler:
    """One graph under construction."""

    def __init__(self, catalog: Catalog, context_tensors: TensorTable | None = None) -> None:
        self.ends: dict[str, tuple[int, TensorType]] = {}
        """The id and declared type of each input and output."""
        self._builder = catalog.builder()
        self._table = TensorTable(context_tensors)
        self._values: dict[Declared, Tensor] = {}

    def create_tensor(self, struct: CData) -> None:
        """Serve tensorCreateGraphTensor."""
        declared = self._table.create(struct)
        if declared.role == C.QNN_TENSOR_TYPE_APP_WRITE:
            self.ends[declared.name] = struct.v1.id, declared.type
            self._value(declared)

    def add_node(self, config: CData) -> None:
        """Serve graphAddNode. After a node is refused, the graph can still be completed."""
        program = self._builder.program
        guards = len(program.guards)
        try:
            self._build(config, self._created)
        except BaseException:
            while len(program.guards) > guards:
                program.guards.popitem()
            raise

    def trial(self, config: CData) -> list[Node]:
        """Build a node from its complete tensors, for backendValidateOpConfig."""
        program = self._builder.program

        def read(struct: CData, is_output: bool) -> Declared:
            declared = Declared.read(struct, program.unique_name(text(struct.v1.name) or "tensor"))
            if not is_output and declared.role != C.QNN_TENSOR_TYPE_NULL and declared.data is None:
                declared.role = C.QNN_TENSOR_TYPE_APP_WRITE
            return declared

        self._build(config, read)
        return list(program)

    def finish(self, graph: str) -> Program:
        """The program, with its outputs in the order of their creation."""
        program = self._builder.program
        tables = [*self._table.own.values(), *self._values]
        outputs = list(dict.fromkeys(each for each in tables if each.role == C.QNN_TENSOR_TYPE_APP_READ))
        if (unwritten := [each.name for each in outputs if each not in self._values]) or not outputs:
            raise QnnError(
                ErrorCode.GRAPH_ERROR_FINALIZE_FAILED,
                f"graph '{graph}' cannot be finalized.",
                f"no node writes the output {listed(unwritten)}." if unwritten else "it has no outputs.",
                "give it a tensor of type APP_READ, and make each of those a node's output.",
            )
        for output in outputs:
            program.set_output(output.name, self._values[output])
        finished = program.copy()
        finished.remove_unused(finished)  # Refused nodes among them.
        return finished

    def _created(self, struct: CData, is_output: bool) -> Declared:
        tensor = struct.v1
        if tensor.type == C.QNN_TENSOR_TYPE_NULL:
            return Declared.read(struct, "")
        if not (declared := self._table.find(tensor.id)):
            raise QnnError(
                ErrorCode.GRAPH_ERROR_INVALID_TENSOR,
                f"no tensor of this graph or its context has the id {tensor.id}.",
                remedy="create each tensor first, parameters too, and pass the struct that then holds its id.",
            )
        described = tensor.dataType not in (0, C.QNN_DATATYPE_UNDEFINED) and declared.role != C.QNN_TENSOR_TYPE_NULL
        if described and (tensor.dataType, tensor.rank) != (
            structs.stored_type(declared.type.dtype),
            declared.type.rank,
        ):
            summary = f"tensor '{declared.name}' was created as {declared.type}, and is passed as something else."
            raise QnnError(ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG, summary, remedy="pass the struct unchanged.")
        if declared.role in (C.QNN_TENSOR_TYPE_APP_WRITE, C.QNN_TENSOR_TYPE_APP_READ):
            self.ends[declared.name] = tensor.id, declared.type
        return declared

    def _build(self, config: CData, resolve: Callable[[CData, bool], Declared]) -> None:
        op_type = f"{text(config.packageName)}::{text(config.typeName)}"
        definition = self._builder.catalog.op(op_type.removeprefix(f"{STANDARD_PACKAGE}::"))
        name = text(config.name) or definition.op_name
        subject = f"node '{name}' ({definition.op_type})"
        sources = [resolve(config.inputTensors[index], False) for index in range(config.numOfInputs)]
        targets = [resolve(config.outputTensors[index], True) for index in range(config.numOfOutputs)]
        self._check_roles(subject, sources, targets)
        inputs = [self._value(each) for each in sources]
        while inputs and inputs[-1] is None:
            inputs.pop()
        wanted = [each.type for each in targets if each.role != C.QNN_TENSOR_TYPE_NULL]
        params = implied_params(definition, inputs, wanted)
        for param in (config.params[index] for index in range(config.numOfParams)):
            params[text(param.name)] = _read_param(definition, param, resolve, wanted[0], subject)

        self._builder.source = name
        built = self._builder.op(definition, *inputs, name=name, **params)
        results: Sequence[Tensor] = results_of(built)
        if any(each.role != C.QNN_TENSOR_TYPE_NULL for each in targets[len(results) :]):
            raise _invalid(
                subject, f"it is given {len(targets)} outputs, and has {len(results)}.", "leave the rest out."
            )
        pairs = [pair for pair in zip(targets, results, strict=False) if pair[0].role != C.QNN_TENSOR_TYPE_NULL]
        self._values.update({target: self._conform(result, target, subject) for target, result in pairs})

    def _check_roles(self, subject: str, sources: list[Declared], targets: list[Declared]) -> None:
        written = (C.QNN_TENSOR_TYPE_NATIVE, C.QNN_TENSOR_TYPE_APP_READ)
        for source in sources:
            if source.role in written and source not in self._values:
                raise QnnError(
                    ErrorCode.GRAPH_ERROR_UNCONNECTED_NODE,
                    f"{subject} reads tensor '{source.name}', which no earlier node writes.",
                    remedy="add the node that writes it first.",
                )
        present = [each for each in targets if each.role != C.QNN_TENSOR_TYPE_NULL]
        if not present:
            raise _invalid(subject, "it has no outputs.", "give it one.")
        for target in present:
            if target.role not in written or target in self._values or present.count(target) > 1:
                raise QnnError(
                    ErrorCode.GRAPH_ERROR_INVALID_TENSOR,
                    f"{subject} cannot write tensor '{target.name}'.",
                    "it is written already." if target.role in written else "it is an input or a constant.",
                    "give the node a NATIVE or APP_READ tensor of its own.",
                )

    def _value(self, declared: Declared) -> Tensor | None:
        if declared not in self._values and declared.role != C.QNN_TENSOR_TYPE_NULL:
            name, kind = declared.name, declared.type
            self._values[declared] = (
                self._builder.input(name, kind)
                if declared.data is None
                else self._builder.constant(declared.data, kind.dtype, name=name, quantization=kind.quantization)
            )
        return self._values.get(declared)

    def _conform(self, result: Tensor, target: Declared, subject: str) -> Tensor:
        if not (conformed := conform(self._builder, result, target.type)):
            cause = f"its output '{target.name}' is declared as {target.type}, but the node gives {result.type}."
            raise _invalid(subject, cause, "declare the output as that, or correct the inputs and parameters.")
        if target.role == C.QNN_TENSOR_TYPE_APP_READ:
            return conformed  # It is held to its maximum after the run, so that what fits can still be delivered.
        for size, limit in zip(conformed.shape, structs.largest_shape(target.type), strict=True):
            if isinstance(size, Expr) and sizes.bounds(size)[1] > limit:
                reason = f"tensor '{target.name}' outgrows the maximum that it was created with, {limit}."
                self._builder.program.guards[Guard(limit - size, reason)] = None  # type: ignore[arg-type]
        return conformed


def _read_param(
    definition: type[OpDef], struct: CData, resolve: Callable[[CData, bool], Declared], out: TensorType, subject: str
) -> Any:
    name = text(struct.name)
    param = definition.declared_params.get(name)
    if name in ("name", "dtype", "quantization") or (param and param.from_output):
        raise _invalid(subject, f"it has no parameter '{name}'.", "leave it out.")
    if struct.paramType == C.QNN_PARAMTYPE_TENSOR:
        if (value := resolve(struct.tensorParam, False).data) is None:
            raise _invalid(subject, f"parameter '{name}' is not a STATIC tensor.", "create it with its data.")
    elif struct.scalarParam.dataType == C.QNN_DATATYPE_STRING:
        return text(struct.scalarParam.stringValue)
    else:
        try:
            dtype = DType(struct.scalarParam.dataType)
        except ValueError:
            raise _invalid(subject, f"parameter '{name}' has no known dataType.", "set it.") from None
        stored = np.dtype(np.uint8) if dtype is DType.BOOL else dtype.numpy
        value = structs.view(ffi.addressof(struct, "scalarParam", "uint64Value"), (), stored)
        value = np.array(value != 0) if dtype is DType.BOOL else value
    if param and not param.rank and value.size == 1:
        if param.dtype is None and out.quantization and value.dtype.kind in "iu":  # Given as a stored integer.
            return (value.item() + out.quantization.offset[0]) * out.quantization.scale[0]
        return value.item()
    return value.tolist()


def _invalid(subject: str, cause: str, remedy: str) -> QnnError:
    return QnnError(ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG, f"{subject} is not valid.", cause, remedy)
