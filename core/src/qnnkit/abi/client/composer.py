"""Sends a program to a foreign library, tensor by tensor and node by node."""

from collections import Counter
from collections.abc import Callable, Collection
from enum import Enum
from typing import Any

import numpy as np

from qnnkit.abi import structs
from qnnkit.abi.client.remote_graph import End, Ends
from qnnkit.abi.client.session import Session
from qnnkit.abi.declarations import C, CData, c_string, ffi, new
from qnnkit.base.errors import QnnError
from qnnkit.ir.dtypes import Array, DType
from qnnkit.ir.opdef import OpDef
from qnnkit.ir.params import Param
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.ir.tensor_type import TensorType


class Dialect:
    """How a library wants nodes written, where QNN leaves room."""

    has_scalars = True
    """Whether it takes tensors of rank 0. If not, they are sent as [1]."""
    runs_without_inputs = True
    """Whether it runs a graph that reads no input."""

    def unwanted(self, node: Node) -> Collection[str]:
        """The parameters to leave out."""
        return ()


class Composer:
    """Builds one graph. With no graph handle, it only describes nodes for validation.

    QNN does not promise to copy names and dimensions, so a composer is kept as long as its graph.
    """

    def __init__(self, session: Session, dialect: Dialect, graph: CData = None, prefix: str = "") -> None:
        self.ends = Ends({}, {})
        self._session = session
        self._graph = graph
        self._prefix = prefix
        self._dialect = dialect
        self._structs: dict[Tensor, CData] = {}
        self._names: set[str] = set()
        self._node_names: Counter[str] = Counter()
        self._keep: structs.Keep = []
        self._weights: structs.Keep = []

    def validate(self, node: Node) -> None:
        """Raise if the library refuses a node."""
        self._session.call("backendValidateOpConfig", self._session.backend, self._config(node))

    def add_program(self, program: Program, blame: Callable[[Node, QnnError], QnnError]) -> None:
        """Each output must be the result of a node, and have one name."""
        self._names.update(program.inputs, program.outputs)
        for name, tensor in program.inputs.items():
            if tensor.uses:  # A library may drop the others.
                self.ends.inputs[name] = self._end(tensor, name, C.QNN_TENSOR_TYPE_APP_WRITE)
        for name, tensor in program.outputs.items():
            distinct = self._unique(name) if name in program.inputs else name
            self.ends.outputs[name] = self._end(tensor, distinct, C.QNN_TENSOR_TYPE_APP_READ)
        for node in program:
            try:
                self._session.call("graphAddNode", self._graph, self._config(node))
            except QnnError as error:
                raise blame(node, error) from None

    def add_alone(self, node: Node) -> None:
        """Make a node the whole graph."""
        for tensor in dict.fromkeys(node.operands):
            if tensor.data is None:
                self._end(tensor, self._unique(tensor.name), C.QNN_TENSOR_TYPE_APP_WRITE)
        for tensor in node.outputs:
            self._end(tensor, self._unique(tensor.name), C.QNN_TENSOR_TYPE_APP_READ)
        self._session.call("graphAddNode", self._graph, self._config(node))

    def finalize(self) -> None:
        """Finalize the graph, and let go of the program and its weights."""
        self._session.call("graphFinalize", self._graph, None, None)
        self._structs.clear()
        self._weights.clear()

    def _end(self, tensor: Tensor, name: str, role: int) -> End:
        struct = self._structs[tensor] = self._create(name, role, tensor.type)
        return End(struct.v1.id, name, self._as_sent(tensor.type))

    def _as_sent(self, tensor_type: TensorType) -> TensorType:
        return tensor_type if self._dialect.has_scalars or tensor_type.rank else tensor_type.with_shape((1,))

    def _tensor(self, tensor: Tensor | None) -> CData:
        if tensor is None:
            return self._create(self._unique("absent"), C.QNN_TENSOR_TYPE_NULL, TensorType((), DType.FLOAT32))
        if tensor not in self._structs:
            role = C.QNN_TENSOR_TYPE_NATIVE if tensor.data is None else C.QNN_TENSOR_TYPE_STATIC
            self._structs[tensor] = self._create(self._unique(tensor.name), role, tensor.type, tensor.data)
        return self._structs[tensor]

    def _create(self, name: str, role: int, tensor_type: TensorType, data: Array | None = None) -> CData:
        struct = new("Qnn_Tensor_t")
        sent = tensor_type if role == C.QNN_TENSOR_TYPE_NULL else self._as_sent(tensor_type)
        structs.write_tensor(struct, name, role, sent, self._keep)
        if data is not None:
            self._weights.append(structs.point_at(struct, np.require(data, requirements=("C", "A"))))
        if self._graph is not None:
            try:
                self._session.call("tensorCreateGraphTensor", self._graph, struct)
            except QnnError as error:
                summary = f"the library refuses tensor '{name}', {tensor_type}: {error.summary}"
                raise QnnError(error.code, summary, error.cause, error.remedy) from None
        return struct

    def _unique(self, stem: str) -> str:
        name = self._prefix + stem
        while name in self._names:
            name = f"{self._prefix}{stem}_{len(self._names)}" if name == self._prefix + stem else f"{name}_"
        self._names.add(name)
        return name

    def _node_name(self, node: Node) -> str:
        """A node's duplicates share its name, which QNN does not allow."""
        self._node_names[node.name] += 1
        return node.name if (count := self._node_names[node.name]) == 1 else f"{node.name}#{count}"

    def _config(self, node: Node) -> CData:
        assert isinstance(node, OpDef)
        inputs = list(node.inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        params = [
            self._param(node, param, node.params[name])
            for name, param in node.declared_params.items()
            if not param.from_output
            and node.params[name] not in (None, ())
            and name not in self._dialect.unwanted(node)
        ]
        config = new("Qnn_OpConfig_t")
        op = config.v1
        op.name, op.packageName, op.typeName = map(self._string, (self._node_name(node), node.package, node.op_name))
        op.numOfParams, op.params = self._array("Qnn_Param_t", params)
        op.numOfInputs, op.inputTensors = self._array("Qnn_Tensor_t", [self._tensor(each) for each in inputs])
        op.numOfOutputs, op.outputTensors = self._array("Qnn_Tensor_t", [self._tensor(each) for each in node.outputs])
        return config[0]

    def _param(self, node: OpDef, param: Param, value: Any) -> CData:
        struct = new("Qnn_Param_t")
        struct.name = self._string(param.name)
        if isinstance(value, str):
            struct.paramType = C.QNN_PARAMTYPE_SCALAR
            struct.scalarParam.dataType, struct.scalarParam.stringValue = C.QNN_DATATYPE_STRING, self._string(value)
            return struct
        dtype = param.dtype or _number_type(node.out.dtype)
        array = np.array(_plain(value)).astype(dtype.numpy)
        if param.rank:
            name = self._unique(f"{node.name}.{param.name}")
            struct.paramType = C.QNN_PARAMTYPE_TENSOR
            tensor = self._create(name, C.QNN_TENSOR_TYPE_STATIC, TensorType(array.shape, dtype), array)
            ffi.memmove(ffi.addressof(struct, "tensorParam"), tensor, ffi.sizeof("Qnn_Tensor_t"))
        else:
            struct.paramType, struct.scalarParam.dataType = C.QNN_PARAMTYPE_SCALAR, dtype.value
            ffi.memmove(ffi.addressof(struct, "scalarParam", "uint64Value"), array.tobytes(), array.nbytes)
        return struct

    def _string(self, value: str) -> CData:
        self._keep.append(string := c_string(value))
        return string

    def _array(self, type_name: str, elements: list[CData]) -> tuple[int, CData]:
        self._keep.append(array := structs.side_by_side(type_name, elements))
        return len(elements), array


def _number_type(dtype: DType) -> DType:
    """How a value in a tensor's own element type is passed."""
    return DType.FLOAT32 if dtype.is_float or dtype.is_quantized else dtype


def _plain(value: Any) -> Any:
    """Numbers, nested as the value is. A dynamic size has no place on the C interface, and raises."""
    if isinstance(value, tuple):
        return [_plain(each) for each in value]
    return value.value if isinstance(value, Enum) else value if isinstance(value, float) else int(value)
