"""Reference implementations: an op's formula in numpy, and the way it is called."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, partial
from typing import Any, Final

import numpy as np

from qnnkit import sizes
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.base.forks import between_forks
from qnnkit.ir.dtypes import Array
from qnnkit.ir.opdef import STANDARD_PACKAGE, OpDef, check_op_class
from qnnkit.ir.program import Node, Tensor
from qnnkit.sizes import Expr, Size, Symbol


class _Outcome(Enum):
    NOT_PRODUCED = "not produced"


NOT_PRODUCED: Final = _Outcome.NOT_PRODUCED
OFFERED = ("node", "state", "out")
"""What a function may ask for besides its op's parameters."""


@dataclass(frozen=True)
class Entries:
    """The value of a sparse tensor: a row of `indices` and a slice of `values` for each entry."""

    indices: Array
    values: Array


@dataclass(frozen=True)
class Reference:
    """The formula for an op.

    The function takes the inputs in order, floats widened to float64. By keyword it may ask for any parameter
    or property of the node (with this run's sizes in it), for `out` (the first output's type), for `node`, and for
    `state` (a dict that lasts from run to run).
    It returns an array, a tuple of them, or `NOT_PRODUCED` to end its branch of the run. Results are rounded once.
    """

    op: type[OpDef]
    function: Callable[..., Any]
    kernel: str | None = field(default=None, kw_only=True)
    """The name of the kernel that it serves as, if it does."""
    exact: bool = field(default=False, kw_only=True)
    """It takes and returns arrays in the tensors' own types: nothing is widened or rounded."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the formula itself, as one reference does to build on another."""
        return self.function(*args, **kwargs)

    @cached_property
    def signature(self) -> inspect.Signature | None:
        """The function's, unless it is a ufunc or a built-in, whose keywords are not the node's."""
        try:
            return None if isinstance(self.function, np.ufunc) else inspect.signature(self.function)
        except ValueError:
            return None

    @cached_property
    def keywords(self) -> list[str]:
        """What it is passed by name."""
        names: list[str] = []
        for argument in self.signature.parameters.values() if self.signature else ():
            if argument.kind is argument.VAR_KEYWORD:
                names += self.op.declared_params
            elif argument.kind is argument.KEYWORD_ONLY:
                if argument.default is argument.empty or self.is_on_offer(argument.name):
                    names.append(argument.name)
            elif argument.name in self.op.declared_params:
                names.append(argument.name)
        return names

    def is_on_offer(self, name: str) -> bool:
        """Whether the function may ask for this by keyword."""
        return name in OFFERED or name in self.op.declared_params or hasattr(self.op, name)

    def run(
        self, node: Node, inputs: Sequence[Any], known: dict[Symbol, Size], state: dict[str, Any] | None = None
    ) -> list[Any] | None:
        """Compute a node; `None` if it ends its branch. Extents that it finds in the data are added to `known`."""
        offered = dict(zip(OFFERED, (node, state, node.out.type.substitute(known)), strict=True))
        try:
            with np.errstate(all="ignore"):
                call = partial(
                    self.function,
                    *(value if node.moves_data or self.exact else self._widened(value) for value in inputs),
                    **{
                        name: offered[name] if name in offered else _resolved(getattr(node, name), known)
                        for name in self.keywords
                    },
                )
                returned = between_forks(call, is_user_code=self.op.package != STANDARD_PACKAGE)
        except QnnError as error:
            if not self.kernel:
                raise
            cause = f"{error.summary} {error.cause}".strip()
            raise QnnError(error.code, self._failure(node, "").summary, cause, error.remedy) from error
        except MemoryError as error:
            raise QnnError(ErrorCode.COMMON_ERROR_MEM_ALLOC, f"{node} ran out of memory.", str(error)) from None
        except Exception as error:
            raise self._failure(node, f"it raised {error!r}.") from error
        if returned is NOT_PRODUCED:
            return None
        if returned is None:
            remedy = "return the result, or `qnnkit.NOT_PRODUCED` to end this branch of the run."
            raise self._failure(node, "it returned nothing.", remedy)
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(results) != len(node.outputs):
            raise self._failure(node, f"it returned {len(results)} arrays for {len(node.outputs)} outputs.")
        return [self._stored(node, *pair, known) for pair in zip(node.outputs, results, strict=True)]

    def _widened(self, value: Any) -> Any:
        """A package's formula gets copies whatever the type, so that writing to one harms no caller's array."""
        if isinstance(value, Entries):
            return Entries(value.indices, self._widened(value.values))
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype.kind == "f":
            return value.astype(np.float64)
        return value if self.op.package == STANDARD_PACKAGE else value.copy()

    def _stored(self, node: Node, tensor: Tensor, result: Any, known: dict[Symbol, Size]) -> Any:
        """A result in its tensor's type."""
        with np.errstate(all="ignore"):
            if sparsity := tensor.type.sparsity:
                if isinstance(sparsity.count, Expr) and sparsity.count.symbol:
                    known.setdefault(sparsity.count.symbol, len(result.indices))
                return Entries(result.indices, result.values.astype(tensor.dtype.numpy, copy=False))
            array = np.asarray(result)
            if array.dtype != tensor.dtype.numpy and (self.exact or array.dtype.kind not in "biuf"):
                raise self._failure(node, f"it returned {array.dtype}, and '{tensor.name}' is {tensor.dtype}.")
            array = array.astype(tensor.dtype.numpy, copy=False)
        for size, actual in zip(tensor.shape, array.shape, strict=False):
            if isinstance(size, Expr) and size.symbol:
                known.setdefault(size.symbol, actual)
        if array.shape != (expected := tensor.type.substitute(known)).shape:
            raise self._failure(node, f"it returned the shape {list(array.shape)}, and '{tensor.name}' is {expected}.")
        return array

    def _failure(self, node: Node, cause: str, remedy: str = "") -> QnnError:
        author = f"kernel '{self.kernel}'" if self.kernel else "the reference"
        return QnnError(ErrorCode.COMMON_ERROR_GENERAL, f"{author} for {node} failed.", cause, remedy)


def reference(op: type[OpDef]) -> Callable[[Callable[..., Any]], Reference]:
    """Declare a function to be an op's formula."""
    check_op_class(op, "`@reference(TheOp)`")
    return lambda function: Reference(op, function)


def _resolved(value: Any, known: dict[Symbol, Size]) -> Any:
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(_resolved(entry, known) for entry in value)
    return sizes.substitute(value, known) if isinstance(value, Expr) else value
