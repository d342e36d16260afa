"""Op packages: ops, the kernels that compute them, and the rules that rewrite them."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qnnkit.dtypes import DType
from qnnkit.ir import Node
from qnnkit.opdef import OpDef
from qnnkit.references import Reference
from qnnkit.rules import Rule


class Cost(enum.IntEnum):
    """Named kernel costs; any number will do. The htp backend's own kernels cost `SNAIL`."""

    FREE = 0
    FAST = 10
    SNAIL = 1_000
    GLACIAL = 100_000


@dataclass(frozen=True)
class CFunction:
    """A `qk_kernel` (see qnnkit_kernel.h) exported by a shared library."""

    symbol: str
    library: Path


@dataclass(frozen=True)
class Lowering:
    """A function `(g, node)` that builds a node's result from simpler nodes, which then get kernels of their own."""

    build: Callable[..., Any]


@dataclass(frozen=True)
class Kernel:
    """One way to compute an op. Of those that accept a node, the cheapest is chosen."""

    op: type[OpDef]
    implementation: CFunction | Lowering
    dtype: DType | None = None
    """The element type of the first input; any, by default."""
    cost: float | Callable[[Any], float] = Cost.GLACIAL
    accepts: Callable[[Any], bool] | None = None
    """A further condition on the node."""

    def cost_for(self, node: Node) -> float | None:
        """What this kernel costs on a node, or `None` if it cannot compute it."""
        fits = isinstance(node, self.op) and (self.dtype is None or node.operands[0].dtype is self.dtype)
        if not fits or (self.accepts and not self.accepts(node)):
            return None
        return self.cost(node) if callable(self.cost) else self.cost


@dataclass(frozen=True)
class OpPackage:
    """New ops, and kernels and rules for them or for standard ops."""

    name: str
    ops: Sequence[type[OpDef]] = ()
    references: Sequence[Reference] = ()
    kernels: Sequence[Kernel] = ()
    rules: Sequence[type[Rule]] = ()
