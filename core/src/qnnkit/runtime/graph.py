"""The graph that users build, finalize and execute."""

import operator
import time
from collections.abc import Container, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from qnnkit import ops, sizes
from qnnkit.base.capabilities import Capability
from qnnkit.base.codes import ErrorCode
from qnnkit.base.collector import collector_paused
from qnnkit.base.errors import QnnError, needing_memory
from qnnkit.base.priority import Priority, as_priority
from qnnkit.ir.builder import Builder, Operand
from qnnkit.ir.dtypes import Array, DType
from qnnkit.ir.opdef import OpDef
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.ir.tensor_type import Quantization, TensorType
from qnnkit.ops.encodings import needs_output_encoding
from qnnkit.ops.signals import BufferMode
from qnnkit.passes.description import Description
from qnnkit.plugin.driver import Executable, GraphOptions
from qnnkit.runtime.handles import Handle
from qnnkit.runtime.memory import Memory
from qnnkit.runtime.profiling import Profile
from qnnkit.runtime.runner import Outputs, Runner
from qnnkit.runtime.scheduler import Lane
from qnnkit.runtime.signals import Signal
from qnnkit.sizes import Size

if TYPE_CHECKING:
    from qnnkit.runtime.context import Context


class Graph(Handle):
    """Add inputs, constants, ops and outputs; call `finalize`; then `execute` as often as you like."""

    _stale_code = ErrorCode.GRAPH_ERROR_INVALID_HANDLE

    def __init__(
        self, context: "Context", options: GraphOptions, priority: Priority | None, content: Program | Executable
    ) -> None:
        self.context = context
        """The context that holds it."""
        self.name = options.name
        """What `Context.graph` knows it by."""
        self._options = options
        self._follows_context = priority is None
        self._lane = Lane(self.name, context.priority if priority is None else _checked(priority), context.queue_depth)
        self._names: set[str] = set()
        self._builder = Builder(content, context.backend.catalog) if isinstance(content, Program) else None
        self._runner = None if isinstance(content, Program) else Runner(content, self._lane)
        super().__init__(context)

    @property
    def priority(self) -> Priority:
        """How urgent its runs are. A new value applies at once, also to runs that are waiting or under way."""
        return self._lane.priority

    @priority.setter
    def priority(self, priority: Priority) -> None:
        with self.context._lock:
            self._check_open()
            self._lane.set_priority(_checked(priority))
            self._follows_context = False

    def input(
        self,
        name: str,
        shape: Sequence[int],
        dtype: DType | DTypeLike = np.float32,
        *,
        dynamic: Sequence[bool] | None = None,
        quantization: Quantization | None = None,
    ) -> Tensor:
        """Add an input. Where `dynamic` is true, the size given is the maximum."""
        with self._lock:
            builder = self._building()
            self._check_free(name, builder.program.inputs, builder.program.outputs)
            declared = _declared_shape(name, shape, dynamic)
            if dynamic is not None and any(dynamic):
                self.context.backend.require(Capability.TENSOR_SUPPORT_DYNAMIC_DIMENSIONS)
            return builder.input(name, TensorType(declared, DType.of(dtype), quantization))

    def constant(
        self,
        data: ArrayLike,
        dtype: DType | DTypeLike | None = None,
        *,
        name: str | None = None,
        quantization: Quantization | None = None,
    ) -> Tensor:
        """Add a copy of an array as a constant. Python numbers and float64 arrays become float32 or int32."""
        with self._lock, needing_memory("adding a constant"):
            if name is not None:
                self._check_free(name)
            if dtype is None and getattr(data, "dtype", None) == np.float64:
                dtype = DType.FLOAT32
            tensor = self._building().constant(data, dtype, name=name, quantization=quantization)
            tensor.data = np.array(tensor.data)
            return tensor

    def op(self, type: str | type[OpDef], /, *inputs: Operand, name: str | None = None, **params: object) -> Any:
        """Add a node, such as `"Relu"` or `"Package::Op"`. Returns its output, or a tuple if it has several."""
        with self._lock, needing_memory("adding a node"):
            builder = self._building()
            _check_call(type, inputs)
            operands = [self.constant(each) if isinstance(each, np.ndarray) else each for each in inputs]
            if name is not None:
                self._check_free(name, self._names)
            builder.source = name  # As it was given, even where the program has to number it.
            result = builder.op(type, *operands, name=name, **params)
            node = builder.program.before(None)
            assert isinstance(node, OpDef)
            if params.get("quantization") is None and needs_output_encoding(node):
                builder.program.remove(node)
                node.refuse(
                    "its output has no encoding, and its result can leave the range of its input's.",
                    "pass `quantization=` for the result's range, or `dtype=DType.FLOAT32`.",
                )
            if needed := _capability_for(node):
                self.context.backend.require(needed)
            if name is not None:
                self._names.add(name)
            return result

    def output(self, name: str, tensor: Tensor) -> Tensor:
        """Make a tensor an output."""
        with self._lock:
            program = self._building().program
            self._check_free(name, program.outputs)
            if not isinstance(tensor, Tensor) or tensor.program is not program or tensor.type.sparsity:
                raise QnnError(
                    ErrorCode.GRAPH_ERROR_INVALID_TENSOR,
                    f"output '{name}' must be a dense tensor of this graph, and is {tensor!r}.",
                    remedy="pass one tensor that `input`, `constant` or `op` returned; densify one with SparseToDense.",
                )
            program.set_output(name, tensor)
            return tensor

    def finalize(self, *, profile: Profile | None = None) -> None:
        """Apply the rules, choose kernels and plan memory. Nothing can be added afterwards."""
        start = time.monotonic_ns()
        if profile is not None:
            Profile._check_passed(profile)
            profile._check_free()
        with self._lock, collector_paused(), needing_memory(f"finalizing graph '{self.name}'"):
            program = self._building().program
            if not program.outputs:
                raise QnnError(
                    ErrorCode.GRAPH_ERROR_FINALIZE_FAILED,
                    f"graph '{self.name}' has no outputs.",
                    remedy="call `graph.output(name, tensor)` before `finalize`.",
                )
            self._runner = Runner(self.context.driver.prepare(program.copy(), self._options), self._lane)
            self._builder = None
        if profile is not None:
            profile._record_finalize(self.name, (start, time.monotonic_ns()))

    @property
    def inputs(self) -> dict[str, TensorType]:
        """The inputs' types, in order."""
        with self._lock:
            if self._builder:
                return {name: tensor.type for name, tensor in self._builder.program.inputs.items()}
            return dict(self._finalized().executable.inputs)

    @property
    def outputs(self) -> dict[str, TensorType]:
        """The outputs' types, in order."""
        with self._lock:
            if self._builder:
                return {name: tensor.type for name, tensor in self._builder.program.outputs.items()}
            return dict(self._finalized().executable.outputs)

    def execute(
        self,
        inputs: Mapping[str, ArrayLike],
        outputs: Mapping[str, Array | Memory] | None = None,
        *,
        signal: Signal | None = None,
        profile: Profile | None = None,
    ) -> Outputs:
        """Run the graph. `outputs` gives arrays or memory to write some or all of the results into."""
        if signal is not None:
            self.context.backend.require(Capability.GRAPH_SUPPORT_EXECUTE_SIGNAL)
        return self._finalized().execute(inputs, outputs, signal, profile)

    def execute_async(
        self,
        inputs: Mapping[str, ArrayLike],
        outputs: Mapping[str, Array | Memory] | None = None,
        *,
        signal: Signal | None = None,
        profile: Profile | None = None,
    ) -> Future[Outputs]:
        """Queue a run; this blocks while the queue is full. Inputs are copied, unless they are in shared memory."""
        if signal is not None:
            self.context.backend.require(Capability.GRAPH_SUPPORT_EXECUTE_ASYNC_SIGNAL)
        return self._finalized().submit(inputs, outputs, signal, profile)

    def describe(self) -> Description:
        """The finalized graph: its nodes after the rules, and the kernel for each."""
        with self._lock:
            return self._finalized().executable.describe()

    def _building(self) -> Builder:
        self._check_open()
        if not self._builder:
            raise QnnError(
                ErrorCode.GRAPH_ERROR_GRAPH_FINALIZED,
                f"graph '{self.name}' is already finalized.",
                remedy="add everything before `finalize`, or create another graph.",
            )
        return self._builder

    def _finalized(self) -> Runner:
        if (runner := self._runner) is None or self._closed:
            self._check_open()
            raise QnnError(
                ErrorCode.GRAPH_ERROR_GRAPH_NOT_FINALIZED,
                f"graph '{self.name}' is not finalized.",
                remedy="call `graph.finalize()` first.",
            )
        return runner

    def _check_free(self, name: str, *taken: Container[str]) -> None:
        if not isinstance(name, str) or not name:
            raise QnnError(
                ErrorCode.GRAPH_ERROR_INVALID_NAME, f"{name!r} is not a name.", remedy="pass a non-empty string."
            )
        if any(name in each for each in taken):
            raise QnnError(
                ErrorCode.TENSOR_ERROR_ALREADY_EXISTS,
                f"the name '{name}' is already taken in graph '{self.name}'.",
                remedy="choose another.",
            )

    def _check_closable(self) -> None:
        self._lane.check_not_inside("closed")

    def _stop_runs(self) -> None:
        self._lane.close()

    def _await_runs(self) -> None:
        self._lane.drain()

    def _release(self) -> None:
        runner, self._builder, self._runner = self._runner, None, None
        self.context._graphs.pop(self.name, None)
        if runner:
            runner.executable.close()


def _check_call(op_type: object, inputs: Sequence[Operand]) -> None:
    code = ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG
    if not isinstance(op_type, str) and not (isinstance(op_type, type) and issubclass(op_type, OpDef)):
        raise QnnError(code, f"{op_type!r} is not an op.", remedy='name the op first, as in `graph.op("Relu", x)`.')
    if isinstance(op_type, type) and not hasattr(op_type, "op_type"):
        raise QnnError(code, f"the op {op_type.__name__} has no name.", remedy='put `@op("Package::Op")` before it.')
    if any(isinstance(item, Tensor) for each in inputs if isinstance(each, list | tuple) for item in each):
        remedy = 'pass them one by one, as in `graph.op("Concat", *tensors, axis=0)`.'
        raise QnnError(code, "a list of tensors is not an input.", remedy=remedy)


def _capability_for(node: Node) -> Capability | None:
    if isinstance(node, ops.Buffer) and node.mode is BufferMode.BLOCKING:
        return Capability.GRAPH_SUPPORT_EARLY_TERMINATION
    return Capability.TENSOR_SUPPORT_SPARSITY if node.out.type.sparsity else None


def _checked(priority: Priority) -> Priority:
    return as_priority(priority, ErrorCode.GRAPH_ERROR_INVALID_ARGUMENT)


def _declared_shape(name: str, shape: Sequence[int], dynamic: Sequence[bool] | None) -> tuple[Size, ...]:
    try:
        maxima = [operator.index(size) for size in shape]
        flags = [False] * len(maxima) if dynamic is None else list(dynamic)
        if any(flag not in (False, True) for flag in flags):
            raise ValueError
        axes = enumerate(zip(maxima, flags, strict=True))
        return tuple(
            sizes.symbol(f"{name}[{axis}]", size) if varies and size >= 0 else size for axis, (size, varies) in axes
        )
    except (TypeError, ValueError):
        raise QnnError(
            ErrorCode.TENSOR_ERROR_INVALID_TENSOR_PARAM,
            f"input '{name}' cannot have the shape {shape!r}.",
            remedy="give an integer for each axis and, in `dynamic=`, a flag for each; a dynamic size is its maximum.",
        ) from None
