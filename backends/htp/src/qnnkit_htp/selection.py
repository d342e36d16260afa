"""Chooses the cheapest kernel for each node, and replaces the node with that kernel's steps."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from qnnkit import Builder, CFunction, Cost, DType, Kernel, OpDef, Pattern, Rule, Tensor
from qnnkit.catalog import Catalog
from qnnkit.expansion import has_decomposition, unsupported
from qnnkit.ir import Node, Program
from qnnkit.opdef import STANDARD_PACKAGE
from qnnkit.packages import Lowering
from qnnkit.rewrite import rewrite
from qnnkit.sizes import Expr
from qnnkit_htp.lowering import KERNELS
from qnnkit_htp.lowering.declaration import built_in
from qnnkit_htp.primitives import Primitive, primitive

BUILT_IN = "Htp"


def decomposition(g: Builder, node: OpDef) -> Any:
    """An op's own account of itself in other ops."""
    return node.decompose(g)


def _decomposition_cost(node: OpDef) -> float:
    """A standard op's is as good as a lowering; a package's is the last resort."""
    return Cost.SNAIL if node.package == STANDARD_PACKAGE else math.inf


_DECOMPOSITION = built_in(OpDef, decomposition, accepts=has_decomposition, cost=_decomposition_cost)


class Choice(NamedTuple):
    """A kernel, and the package that offers it."""

    package: str
    kernel: Kernel

    @property
    def name(self) -> str:
        """What `describe` calls it."""
        how = self.kernel.implementation
        return f"{self.package}::{how.symbol if isinstance(how, CFunction) else how.build.__name__}"


class KernelChooser:
    """Of kernels that cost the same, the first wins: packages in the order loaded, then the built-in ones."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._all = [Choice(package.name, kernel) for package in catalog.packages for kernel in package.kernels]
        self._all += [Choice(BUILT_IN, kernel) for kernel in (*KERNELS, _DECOMPOSITION)]
        self._by_op: dict[type[Node], list[Choice]] = {}

    def choose(self, node: Node) -> Choice:
        """The cheapest kernel that accepts a node."""
        if type(node) not in self._by_op:
            self._by_op[type(node)] = [choice for choice in self._all if isinstance(node, choice.kernel.op)]
        candidates = self._by_op[type(node)]
        offers = [(cost, each) for each in candidates if (cost := each.kernel.cost_for(node)) is not None]
        if not offers:
            raise unsupported(node, "htp")
        return min(offers, key=lambda offer: offer[0])[1]

    def lower(self, program: Program) -> None:
        """Replace nodes until only steps are left."""
        chooser = self

        class Lower(Rule):
            def match(self, g: Pattern, *inputs: Tensor) -> Any:
                return g.op(OpDef, *inputs)

            def constraint(self, node: OpDef) -> bool:
                if not isinstance(node, Primitive):
                    self.implementation = chooser.choose(node).kernel.implementation
                return not isinstance(node, Primitive)

            def replace(self, g: Builder, node: OpDef) -> Any:
                if isinstance(self.implementation, Lowering):
                    return self.implementation.build(g, node)
                return _call(g, node, self.implementation)

        rewrite(program, [Lower], self._catalog)


def _call(g: Builder, node: OpDef, function: CFunction) -> Any:
    """A step that calls a package's kernel, with the parameters laid out as qnnkit_kernel.h says."""
    values = [entry for name, value in node.params.items() if name != "quantization" for entry in _flattened(value)]
    return primitive(
        g,
        function,
        node.inputs,
        *(tensor.type for tensor in node.outputs),
        words=[value if isinstance(value, Expr) else int(value) for value in values if not isinstance(value, float)],
        floats=[value for value in values if isinstance(value, float)],
        finds=node.own_extent,
        stateful=node.stateful,
    )


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for entry in value:
            yield from _flattened(entry)
    elif isinstance(value, str):
        yield from (*value.encode(), 0)
    elif value is not None:
        yield value.value if isinstance(value, DType) else value
