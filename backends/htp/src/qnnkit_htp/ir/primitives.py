"""The nodes that the runtime executes, and the helpers with which lowerings build them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qnnkit import Array, Builder, DType, Node, OpDef, Size, Tensor, TensorType, op, sizes
from qnnkit.sizes import Expr, Shape
from qnnkit_htp.ir.formulas import Formula, shape_of
from qnnkit_htp.ir.package_kernels import PackageKernel
from qnnkit_htp.ir.parameters import Epilogue, Parameters, serialized
from qnnkit_htp.ir.strides import Access
from qnnkit_htp.ir.terms import REAL, RESULT, Read, Term, constant, load, stored_type


@op("Htp::Primitive")
class Primitive(OpDef):
    """One step of a plan. The C file of each kernel says what its inputs and parameters are.

    Its inputs are the kernel's own, then the tensors of its epilogue: the elementwise formula that finishes its result.
    """

    reads_encodings = True
    kernel: str | PackageKernel
    types: tuple[TensorType, ...]
    parameters: tuple[Any, ...] = ()
    floats: tuple[float, ...] = ()
    encodings: tuple[float, ...] = ()
    """For a package's kernel."""
    epilogue: Formula | None = None
    arity: int = 0
    """How many inputs are the kernel's own."""
    finds: Expr | None = None
    """The size that this step finds in the data."""

    def __init__(self, inputs: Sequence[Tensor | None], params: Mapping[str, Any], source: str) -> None:
        # Only lowerings make these, so there is nothing to check.
        self.source, self.inputs, self.params, self.guards = source, list(inputs), dict(params), []
        self.__dict__.update(params)

    def infer_outputs(self) -> list[TensorType]:
        return list(self.types)

    @property
    def reads(self) -> list[Read]:
        """What its epilogue reads."""
        return self.epilogue.reads([*filter(None, self.inputs[self.arity :])]) if self.epilogue else []

    @property
    def term(self) -> Term:
        """Its epilogue."""
        assert self.epilogue
        return self.epilogue.term([load(read) for read in self.reads])

    @property
    def view(self) -> Read | None:
        """If it only copies elements, or widens float16 ones: what it reads."""
        if self.kernel != "map" or not self.epilogue or len(self.epilogue.instructions) != 1 or not self.inputs:
            return None
        (read,) = self.reads
        types = stored_type(read.tensor.dtype), stored_type(self.out.dtype)
        return read if types[0] is types[1] or types == (DType.FLOAT16, DType.FLOAT32) else None

    def integers(self) -> list[Size]:
        """Its epilogue and parameters, as the kernel reads them."""
        epilogue = Epilogue(self.epilogue, self.arity, merges_axes=self.kernel == "map") if self.epilogue else ()
        return serialized(epilogue, *self.parameters)


@op("Htp::StatefulPrimitive")
class StatefulPrimitive(Primitive):
    """A step that must run every time, and is never merged with its duplicate."""

    stateful = True


class _SizeReader(Node):
    """Stands for the later steps that need a data-dependent size but not the tensor, so that its finder stays."""

    def __init__(self) -> None:
        self.inputs = []


def primitive(
    g: Builder,
    kernel: str | PackageKernel,
    inputs: Sequence[Tensor | None],
    *types: TensorType,
    parameters: tuple[Parameters, ...] = (),
    floats: Sequence[float] = (),
    encodings: Sequence[float] = (),
    finds: Expr | None = None,
    stateful: bool = False,
) -> Any:
    """Add a step that has no epilogue. Returns its output, or a tuple if it has several."""
    params: dict[str, Any] = {
        "kernel": kernel,
        "types": types,
        "parameters": parameters,
        "floats": tuple(floats),
        "encodings": tuple(encodings),
        "finds": finds,
    }
    result = g.op(StatefulPrimitive if stateful else Primitive, *inputs, **params, arity=len(inputs))
    if finds is not None:
        (result if isinstance(result, Tensor) else result[0]).consumers[_SizeReader()] = None
    return result


def with_epilogue(
    g: Builder, params: Mapping[str, Any], inputs: Sequence[Tensor | None], term: Term, space: Shape, out: TensorType
) -> Tensor:
    """Add a step whose epilogue is a term over `space`."""
    epilogue, tensors = Formula.of(term, space)
    assert epilogue.fits, "the formula is too long for one step"
    result: Tensor = g.op(
        Primitive, *inputs, *tensors, **{**params, "types": (out,), "epilogue": epilogue, "arity": len(inputs)}
    )
    return result


def arithmetic(
    g: Builder,
    kernel: str,
    inputs: Sequence[Tensor | None],
    space: Shape,
    shape: Shape,
    parameters: tuple[Parameters, ...],
    floats: Sequence[float] = (),
) -> Tensor:
    """Add a step that works over `space` and gives float32 of `shape`. Fusion will give its epilogue more to do."""
    params = {"kernel": kernel, "parameters": parameters, "floats": tuple(floats)}
    return with_epilogue(
        g, params, inputs, load(Read(RESULT, Access.dense(space))), space, TensorType(tuple(shape), REAL)
    )


def elementwise(g: Builder, term: Term, like: TensorType | DType | None = None, shape: Shape | None = None) -> Tensor:
    """Compute a term into a tensor: of the type `like`, or else of the term's own type and shape."""
    if not isinstance(like, TensorType):
        like = TensorType(shape_of(term) if shape is None else tuple(shape), like or term.dtype)
    if like.dtype is not DType.BOOL or term.dtype is not REAL:  # A float that is stored as bool is 0 or 1 already.
        term = term.to(like.dtype)
    return with_epilogue(g, {"kernel": "map"}, [], term, like.shape, like)


def value(x: Tensor, shape: Shape | None = None) -> Term:
    """A tensor's elements as a term, in its own shape or, if `shape` is given, reshaped."""
    if x.data is not None and x.rank == 0 and shape is None:
        return constant(x.data.item(), x.dtype)
    return load(read(x, shape))


def read(x: Tensor, shape: Sequence[Size] | None = None) -> Read:
    """How to read a tensor in a shape, looking through the steps that only move it."""
    shape = x.shape if shape is None else tuple(shape)
    origin = x.producer.view if isinstance(x.producer, Primitive) else _in_memory_order(x)
    if origin and (access := origin.access.reshaped(shape)):
        return Read(origin.source, access)
    return Read(x, Access.dense(shape))


def dense(x: Tensor) -> Tensor:
    """The tensor that a kernel should take for x's elements in order: x, or what x is a reshape or widening of."""
    origin = x.producer.view if isinstance(x.producer, Primitive) else None
    return origin.tensor if origin and origin.access.is_dense and origin.tensor.size == x.size else x


def moved(g: Builder, source: Read, out: TensorType) -> Tensor:
    """A read as a tensor of its own. It costs nothing where those who use it can read the source instead."""
    return with_epilogue(g, {"kernel": "map"}, [], load(source), source.access.shape, out)


def reshaped(g: Builder, x: Tensor, shape: Sequence[Size]) -> Tensor:
    """x in another shape."""
    return x if tuple(shape) == x.shape else moved(g, read(x, shape), x.type.with_shape(tuple(shape)))


def along(shape: Shape, first: int, end: int | None = None) -> tuple[Size, Size, Size]:
    """A shape as (outer, length, inner) around one axis, or around the axes from `first` up to `end`."""
    end = first + 1 if end is None else end
    return sizes.product(shape[:first]), sizes.product(shape[first:end]), sizes.product(shape[end:])


def memory_order(array: Array) -> list[int]:
    """The order of axes in which a transposed view of a dense array is dense again."""
    return sorted(range(array.ndim), key=lambda axis: -array.strides[axis])


def _in_memory_order(x: Tensor) -> Read | None:
    """A transposed constant as strides over its memory, so that weights are moved once, when they are packed."""
    if x.data is None or x.data.flags.c_contiguous:
        return None
    order = memory_order(x.data)
    if not (base := x.data.transpose(order)).flags.c_contiguous:
        return None
    tensor = Tensor(x.program, x.name, TensorType(base.shape, stored_type(x.dtype)), base)
    return Read(tensor, Access.dense(base.shape).permuted(np.argsort(order).tolist()))
