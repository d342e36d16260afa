"""How an op is declared: its inputs, its parameters, and the inference of its outputs."""

import inspect
import reprlib
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVar, overload

from qnnkit import sizes
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed, suggest
from qnnkit.ir.dtypes import DType
from qnnkit.ir.params import REQUIRED, Param
from qnnkit.ir.program import Node, Tensor
from qnnkit.ir.tensor_type import TensorType, format_shape
from qnnkit.ir.tiling import Tiling
from qnnkit.sizes import Expr, Guard, Shape, Size, UnknownSizeError

if TYPE_CHECKING:
    from qnnkit.ir.builder import Builder

STANDARD_PACKAGE = "qti.aisw"


@dataclass(eq=False)
class Slot:
    """What an op demands of one input."""

    dtypes: Collection[DType] | None = None
    """The element types allowed; any, by default."""
    _: KW_ONLY
    like: str | None = None
    """An earlier input whose element type this one shares, unless either is quantized."""
    shape: tuple[str | int, ...] | None = None
    """Fixed sizes, or names that stand for the same size wherever they recur in the op."""
    min_rank: int = 0
    sparse: bool = False
    """Whether a sparse tensor is allowed."""

    def __post_init__(self) -> None:
        given: Any = self.dtypes
        if given is not None:
            several = isinstance(given, Collection) and not isinstance(given, str)
            self.dtypes = frozenset(map(DType.of, given if several else [given]))

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name


class Input(Slot):
    """A mandatory input. On a node it reads as the tensor."""

    @overload
    def __get__(self, node: None, owner: type) -> Self: ...
    @overload
    def __get__(self, node: "OpDef", owner: type) -> Tensor: ...
    def __get__(self, node: "OpDef | None", owner: type) -> Any:
        return self if node is None else node.inputs[node.slots.index(self)]


class OptionalInput(Slot):
    """An input that may be left out. On a node it reads as the tensor or `None`."""

    @overload
    def __get__(self, node: None, owner: type) -> Self: ...
    @overload
    def __get__(self, node: "OpDef", owner: type) -> Tensor | None: ...
    def __get__(self, node: "OpDef | None", owner: type) -> Any:
        return self if node is None else node.inputs[node.slots.index(self)]


class Inputs(Slot):
    """All the remaining inputs. On a node it reads as a list of tensors."""

    @overload
    def __get__(self, node: None, owner: type) -> Self: ...
    @overload
    def __get__(self, node: "OpDef", owner: type) -> list[Tensor]: ...
    def __get__(self, node: "OpDef | None", owner: type) -> Any:
        return self if node is None else node.inputs[node.slots.index(self) :]


class OpDef(Node):
    """The declaration of an op; an instance is a `Node`.

    Inputs are `Input` attributes, in QNN's order. Parameters are annotated attributes, with QNN's names.
    """

    package: ClassVar[str] = STANDARD_PACKAGE
    op_name: ClassVar[str]
    slots: ClassVar[tuple[Slot, ...]] = ()
    declared_params: ClassVar[dict[str, Param]] = {}
    reads_encodings: ClassVar[bool] = False
    """It deals with fixed-point tensors itself. Other ops see them as the real numbers they stand for."""
    tiling: ClassVar[Tiling | None] = None
    """How its work divides, so that Qualcomm's library can give its kernel tensors larger than on-chip memory."""

    def __init_subclass__(cls) -> None:
        own = [base for base in reversed(cls.__mro__) if issubclass(base, OpDef) and base is not OpDef]
        attributes = {name: value for base in own for name, value in vars(base).items()}
        cls.slots = tuple(value for value in attributes.values() if isinstance(value, Slot))
        cls.declared_params = dict(cls.declared_params)
        for name, annotation in inspect.get_annotations(cls, eval_str=True).items():
            if ClassVar not in (annotation, typing.get_origin(annotation)) and not isinstance(
                attributes.get(name), Slot
            ):
                cls.declared_params[name] = Param(name, annotation, attributes.get(name, REQUIRED))
        for name in [*cls.declared_params, *(slot.name for slot in cls.slots)]:
            if hasattr(OpDef, name) or name in ("inputs", "params", "guards"):
                raise QnnError(
                    ErrorCode.OP_PACKAGE_ERROR_INVALID_INFO,
                    f"op {cls.__name__} cannot call an input or parameter '{name}'.",
                    "every node has an attribute of that name.",
                    "choose another name.",
                )

    def __init__(self, inputs: Sequence[Tensor | None], params: Mapping[str, object], source: str) -> None:
        self.source = source
        self.inputs = list(inputs)
        self.guards: list[Guard] = []
        self._check_input_count()
        self.params = self._convert(params)
        self.__dict__.update(self.params)

    def infer(self) -> TensorType | Sequence[TensorType]:
        """Check what the declaration cannot say, and give the outputs' types. By default, the first input's."""
        return self.operands[0].type

    def decompose(self, g: "Builder") -> Tensor | Sequence[Tensor] | None:
        """Build the same result from other, standard ops, for a backend that has no kernel for this one."""
        return None

    def infer_outputs(self) -> list[TensorType]:
        """Check the inputs against the declaration, then infer."""
        self.guards = []
        named_sizes: dict[str, Size] = {}
        for slot, tensor in self._filled_slots():
            if tensor is not None:
                self._check_input(slot, tensor, named_sizes)
        inferred = self.infer() if self.package == STANDARD_PACKAGE else self._checked_inference()
        return [inferred] if isinstance(inferred, TensorType) else list(inferred)

    def refuse(self, cause: str, remedy: str = "") -> NoReturn:
        """Report that this node is not valid."""
        given = ", ".join(str(tensor.type) for tensor in self.operands[:8])
        remedy = remedy or f"check its inputs ({given or 'none'}) and parameters."
        raise QnnError(ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG, f"{self} is not valid.", cause, remedy)

    def require(self, condition: object, cause: str) -> None:
        """Refuse the node unless a condition holds."""
        if not condition:
            self.refuse(cause)

    def require_at_least(self, size: Size, lowest: Size, cause: str) -> None:
        """Demand `size >= lowest`: now if that can be decided, otherwise on every run."""
        margin = size - lowest
        if isinstance(margin, int) and margin >= 0:
            return
        low, high = sizes.bounds(margin)
        self.require(high >= 0, cause)
        if isinstance(margin, Expr) and low < 0:
            self.guards.append(Guard(margin, f"{self}: {cause}"))

    def require_equal(self, a: Size, b: Size, cause: str) -> Size:
        """Demand that two sizes are equal, and return the plainer of them."""
        if a != b:
            self.require_at_least(a, b, cause)
            self.require_at_least(b, a, cause)
        return b if isinstance(b, int) else a

    def broadcast(self, *shapes: Shape) -> Shape:
        """The shape that numpy's broadcasting gives."""
        if shapes.count(shapes[0]) == len(shapes):
            return tuple(shapes[0])
        result: list[Size] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, size in enumerate(shape, len(result) - len(shape)):
                joint = sizes.broadcast(result[axis], size)
                if joint not in (size, result[axis]):
                    cause = f"the shapes {' and '.join(map(format_shape, shapes))} do not broadcast."
                    if isinstance(joint, int):
                        self.refuse(cause)
                    self.guards.append(Guard(joint, f"{self}: {cause}"))
                    joint = next((fixed for fixed in (size, result[axis]) if isinstance(fixed, int)), joint)
                result[axis] = joint
        return tuple(result)

    def extent(self, maximum: Size) -> Expr:
        """A size that this node finds in its data, such as a count of non-zero elements."""
        if self.own_extent is None:
            self.own_extent = sizes.symbol(f"count({self.name})", maximum)
        return self.own_extent

    def _can_decompose(self) -> bool:
        return type(self).decompose is not OpDef.decompose

    def _reconfigure(self, changes: Mapping[str, object]) -> None:
        """Fit a duplicate to its new inputs and parameters."""
        if len(self.inputs) < len(self.slots):
            self._check_input_count()
        if changes:
            self.params = self._convert({**self.params, **changes})
            self.__dict__.update(self.params)

    def _checked_inference(self) -> TensorType | Sequence[TensorType]:
        try:
            inferred = self.infer()
        except UnknownSizeError as error:
            raise error.asked_by(f"`infer`, on {self},") from error
        except (QnnError, MemoryError):
            raise
        except Exception as error:
            remedy = "correct it, or refuse such inputs with `self.require` or `min_rank=`."
            raise self._inference_failure(f"it raised {error!r}.", remedy) from error
        types = inferred if isinstance(inferred, Sequence) else [inferred]
        if not types or not all(isinstance(each, TensorType) for each in types):
            remedy = "return a `TensorType`, such as `self.x.type.with_shape(shape)`, or a list of them."
            raise self._inference_failure(f"it returned {inferred!r}.", remedy)
        return inferred

    def _inference_failure(self, cause: str, remedy: str) -> QnnError:
        return QnnError(ErrorCode.COMMON_ERROR_GENERAL, f"`infer` failed on {self}.", cause, remedy)

    def _filled_slots(self) -> Iterator[tuple[Slot, Tensor | None]]:
        """Each input with its declaration. The last of those takes all that remain."""
        slots, surplus = self.slots, len(self.inputs) - len(self.slots)
        return zip(slots + slots[-1:] * surplus, self.inputs, strict=False)

    def _slot_names(self) -> str:
        return listed(slot.name for slot in self.slots)

    def _check_input_count(self) -> None:
        variadic = bool(self.slots) and isinstance(self.slots[-1], Inputs)
        if not variadic and len(self.inputs) > len(self.slots):
            self.refuse(f"it has {len(self.inputs)} inputs, and takes {self._slot_names()}.")
        self.inputs += [None] * (len(self.slots) - variadic - len(self.inputs))
        for slot, tensor in self._filled_slots() if None in self.inputs else ():
            if tensor is None and not isinstance(slot, OptionalInput):
                self.refuse(f"input '{slot.name}' is missing.", f"pass its inputs in this order: {self._slot_names()}.")

    def _convert(self, given: Mapping[str, object]) -> dict[str, Any]:
        for name in given:
            if name not in self.declared_params:
                remedy = suggest(name, self.declared_params, "parameters")
                if isinstance(plain := vars(type(self)).get(name), int | float | str) and not hasattr(OpDef, name):
                    remedy = f"annotate it in the op's class: `{name}: {type(plain).__name__} = {plain!r}`."
                self.refuse(f"it has no parameter '{name}'.", remedy)
        rank = self.inputs[0].rank if self.inputs and self.inputs[0] else 0
        converted = {}
        for name, param in self.declared_params.items():
            value = given.get(name, param.default)
            if value is REQUIRED:
                self.refuse(f"parameter '{name}' is missing.", f"pass `{name}=`.")
            try:
                converted[name] = param.convert(value, rank)
            except ValueError as reason:
                self.refuse(f"parameter '{name}' {reason}, and is {reprlib.repr(value)}.")
        return converted

    def _takes(self, slot: Slot, dtype: DType) -> bool:
        """Whether an input may have an element type. One that is fixed-point may be the real numbers it stands for."""
        if not slot.dtypes or dtype in slot.dtypes:
            return True
        is_real = not self.reads_encodings and any(allowed.is_quantized for allowed in slot.dtypes)
        return is_real and dtype is DType.FLOAT32

    def _check_input(self, slot: Slot, tensor: Tensor, named_sizes: dict[str, Size]) -> None:
        shape, dtype = tensor.type.shape, tensor.type.dtype
        if not self._takes(slot, dtype):
            allowed = ", ".join(str(dtype) for dtype in DType if dtype in (slot.dtypes or ()))
            self.refuse(_misfit(slot, tensor, f"be one of {allowed}"), "insert a Cast.")
        other = getattr(self, slot.like).dtype if slot.like else dtype
        if other is not dtype and not (other.is_quantized or dtype.is_quantized):
            remedy = "insert a Cast, or give the constant that type."
            self.refuse(_misfit(slot, tensor, f"be {other}, like '{slot.like}'"), remedy)
        if tensor.type.sparsity and not slot.sparse:
            self.refuse(_misfit(slot, tensor, "be dense"), "insert a SparseToDense.")
        if len(shape) < slot.min_rank:
            self.refuse(_misfit(slot, tensor, f"have rank {slot.min_rank} or more"))
        if slot.shape is not None:
            self._check_shape(slot, slot.shape, tensor, named_sizes)

    def _check_shape(
        self, slot: Slot, declared: Sequence[str | int], tensor: Tensor, named_sizes: dict[str, Size]
    ) -> None:
        def cause() -> str:
            known = [earlier.get(size, size) if isinstance(size, str) else size for size in declared]
            return _misfit(slot, tensor, f"have the shape [{', '.join(map(str, known))}]")

        earlier = dict(named_sizes)
        if tensor.rank != len(declared):
            self.refuse(cause())
        for size, entry in zip(tensor.shape, declared, strict=True):
            if size != (wanted := named_sizes.setdefault(entry, size) if isinstance(entry, str) else entry):
                self.require_equal(size, wanted, cause())


def _misfit(slot: Slot, tensor: Tensor, demand: str) -> str:
    return f"input '{slot.name}' ('{tensor.name}') is {tensor.type}, and must {demand}."


def check_op_class(given: object, usage: str) -> None:
    """Refuse anything but the class of an op, or of a family of them."""
    if not (isinstance(given, type) and issubclass(given, OpDef)):
        code = ErrorCode.OP_PACKAGE_ERROR_INVALID_INFO
        raise QnnError(code, f"{given!r} is not an op's class.", remedy=f"write {usage}.")


OpClass = TypeVar("OpClass", bound=type[OpDef])


def op(op_type: str) -> Callable[[OpClass], OpClass]:
    """Name an op: `"Package::Op"`, or a bare name for one of QNN's standard ops."""
    if not isinstance(op_type, str) or not all(op_type.split("::")):
        code = ErrorCode.OP_PACKAGE_ERROR_INVALID_INFO
        raise QnnError(code, f"{op_type!r} is not an op's name.", remedy='write `@op("Package::Op")`.')

    def name(cls: OpClass) -> OpClass:
        package, _, cls.op_name = op_type.rpartition("::")
        cls.package, cls.op_type = package or STANDARD_PACKAGE, op_type
        return cls

    return name
