"""Op packages: ops, the kernels that compute them, and the rules that rewrite them."""

import enum
import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

from qnnkit.ir.dtypes import DType
from qnnkit.ir.opdef import STANDARD_PACKAGE, OpDef
from qnnkit.ir.program import Node
from qnnkit.ir.references import Reference
from qnnkit.packages import checks
from qnnkit.packages.checks import refuse
from qnnkit.rewrite.rules import Rule


class Cost(enum.IntEnum):
    """Named kernel costs; any number will do. The htp backend's own kernels cost `SNAIL`."""

    FREE = 0
    FAST = 10
    SNAIL = 1_000
    GLACIAL = 100_000


class KernelFlag(enum.Flag):
    """What the backend should know about a kernel. Combine them with `|`."""

    NONE = 0
    IS_CONST = enum.auto()
    """Its result does not depend on the values of inputs that vary. It runs once, at finalize, with those as zeros."""
    INHIBIT_CONST_PROP = enum.auto()
    """Nodes of its op are computed on every run, even if all their inputs are constant."""
    RESOURCE_HVX = enum.auto()
    """It needs the vector unit: it is chosen only where that is in use, and its source is compiled for it."""


@dataclass(frozen=True)
class CFunction:
    """A `qk_kernel` (see qnnkit_kernel.h): in a shared library if that exists, or else compiled on first use."""

    symbol: str
    library: Path | None = None
    """A library built for this machine."""
    _: KW_ONLY
    source: Path | str | None = None
    """A C file or, as a `str`, the C text itself."""

    def __post_init__(self) -> None:
        if self.library is None and self.source is None:
            refuse(f"the C kernel '{self.symbol}' has no code.", "pass `source=` or `library=`.")


@dataclass(frozen=True)
class Lowering:
    """A function `(g, node)` that builds a node's result from simpler nodes, which then get kernels of their own."""

    build: Callable[..., Any]


@dataclass(frozen=True)
class Kernel:
    """One way to compute an op. Of those that accept a node, the cheapest is chosen.

    A numpy function is called like a reference, but gets its inputs in their own types, and must return its outputs'.
    """

    op: type[OpDef]
    implementation: CFunction | Lowering | Callable[..., Any]
    dtype: DType | None = None
    """The element type of the first input (of the output, if there is no input); any, by default."""
    cost: float | Callable[[Any], float] = Cost.GLACIAL
    _: KW_ONLY
    accepts: Callable[[Any], bool] | None = None
    """A further condition on the node."""
    flags: KernelFlag = KernelFlag.NONE

    def __post_init__(self) -> None:
        how = self.implementation
        if not _is_subclass(self.op, OpDef) or not (isinstance(how, CFunction | Lowering) or callable(how)):
            refuse(
                f"{how!r} cannot be a kernel for {self.op!r}.",
                "pass an op's class, such as `qnnkit.ops.Relu`, then a numpy function or a `CFunction`.",
            )
        for option, fits, remedy in [
            ("cost", isinstance(self.cost, Real) or callable(self.cost), "pass a number, a `Cost` or a function."),
            ("accepts", self.accepts is None or callable(self.accepts), "pass a function of the node."),
            ("flags", isinstance(self.flags, KernelFlag), "combine members of `KernelFlag` with `|`."),
        ]:
            if not fits:
                refuse(f"kernel '{self.name}' cannot have {option}={getattr(self, option)!r}.", remedy)
        if self.dtype is not None:
            object.__setattr__(self, "dtype", DType.of(self.dtype))

    @property
    def name(self) -> str:
        """Its function's name."""
        how = self.implementation
        if isinstance(how, CFunction):
            return how.symbol
        function = how.build if isinstance(how, Lowering) else how.function if isinstance(how, Reference) else how
        return getattr(function, "__name__", type(function).__name__)

    def objection(self, node: Node) -> str | None:
        """Why it cannot compute a node of its op, if it cannot."""
        if self.dtype is not None and (given := (node.operands or node.outputs)[0].dtype) is not self.dtype:
            return f"takes {self.dtype}, not {given}"
        return "does not accept this node" if self.accepts and not self.accepts(node) else None

    def cost_for(self, node: Node) -> float:
        """What it costs on a node that it accepts."""
        return float(self.cost(node) if callable(self.cost) else self.cost)


@dataclass(frozen=True)
class OpPackage:
    """New ops, and kernels and rules for them or for standard ops."""

    name: str
    ops: Sequence[type[OpDef]] = ()
    references: Sequence[Reference] = ()
    kernels: Sequence[Kernel] = ()
    rules: Sequence[type[Rule]] = ()
    origin: str = field(default="", init=False, compare=False, repr=False)
    """The file and line that made it."""

    def __post_init__(self) -> None:
        frame = inspect.currentframe()
        if caller := frame and frame.f_back and frame.f_back.f_back:
            object.__setattr__(self, "origin", f"{caller.f_code.co_filename}:{caller.f_lineno}")
        if not isinstance(self.name, str) or self.name in ("", STANDARD_PACKAGE) or "::" in self.name:
            refuse(f"an op package cannot be named {self.name!r}.", "choose a name of your own, without '::'.")
        for part, kind, check, remedy in [
            ("ops", OpDef, _is_subclass, "list classes that derive from `OpDef`."),
            ("references", Reference, isinstance, "put `@reference(TheOp)` before each function."),
            ("kernels", Kernel, isinstance, "wrap each function as `Kernel(TheOp, function)`."),
            ("rules", Rule, _is_subclass, "list classes that derive from `Rule`."),
        ]:
            given = getattr(self, part)
            for entry in given if isinstance(given, Sequence) else [None]:
                if not check(entry, kind):
                    refuse(f"op package '{self.name}' cannot have {entry or given!r} as `{part}`.", remedy)
        self._check_parts()

    def _files(self) -> list[Path]:
        """Its Python modules, and its kernels' sources and libraries."""
        implementations = [kernel.implementation for kernel in self.kernels]
        modules = [inspect.getmodule(part) for part in (*self.ops, *self.rules, *implementations)]
        named: list[str | Path | None] = [
            self.origin.rpartition(":")[0],
            *(getattr(module, "__file__", None) for module in modules),
        ]
        for how in implementations:
            if isinstance(how, CFunction):
                named += [how.library, None if isinstance(how.source, str) else how.source]
        return [Path(name) for name in named if name]

    def _check_parts(self) -> None:
        checks.check_names(self.name, self.ops, self.references)
        for op in self.ops:
            checks.check_inputs(op)
            checks.check_params(op)
            checks.check_tiling(op)
        numpy_kernels = [Reference(k.op, k.implementation) for k in self.kernels if callable(k.implementation)]
        for formula in (*self.references, *numpy_kernels):
            checks.check_function(formula)
        for rule in self.rules:
            checks.check_rule(rule)


def _is_subclass(value: object, base: type) -> bool:
    return isinstance(value, type) and issubclass(value, base)
