"""Chooses the cheapest kernel for each node, and replaces the node with that kernel's steps."""

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple

from qnnkit import (
    Builder,
    CFunction,
    Cost,
    ErrorCode,
    Kernel,
    KernelFlag,
    Node,
    OpDef,
    Pass,
    Pattern,
    QnnError,
    Rule,
    Selection,
    Tensor,
    passes,
    rule,
)
from qnnkit.extend import STANDARD_PACKAGE, Catalog, Lowering, Program, Reference, kernel_encodings, kernel_parameters
from qnnkit.passes import (
    Offer,
    decomposition,
    decomposition_of,
    has_decomposition,
    rewrite,
    unsupported,
)
from qnnkit.sizes import UnknownSizeError
from qnnkit_htp import integer
from qnnkit_htp.integer.movement import moves_stored_values
from qnnkit_htp.ir.numpy_steps import NumpyStep
from qnnkit_htp.ir.package_kernels import PackageKernel
from qnnkit_htp.ir.primitives import Primitive, primitive
from qnnkit_htp.lowering import KERNELS
from qnnkit_htp.lowering.declaration import built_in

BUILT_IN = "Htp"


def _decomposition_cost(node: OpDef) -> float:
    """A standard op's is as good as a lowering; a package's is a last resort."""
    return Cost.SNAIL if node.package == STANDARD_PACKAGE else math.inf


_DECOMPOSITION = built_in(OpDef, decomposition, cost=_decomposition_cost)


class Choice(NamedTuple):
    """A kernel, and the package that offers it."""

    package: str
    kernel: Kernel
    is_integer: bool = False
    """It is one of the built-in kernels for fixed-point tensors."""

    @property
    def name(self) -> str:
        """What `describe` calls it."""
        return f"{self.package}::{self.kernel.name}"


class KernelChooser:
    """Of kernels that cost the same, the first wins: packages in the order loaded, then the built-in ones.

    An op's reference comes last of all, as a numpy kernel. Without `vector`, no kernel may need the vector unit.
    """

    def __init__(self, catalog: Catalog, *, vector: bool = True) -> None:
        self.catalog = catalog
        self._vector = vector
        self._all = [Choice(package.name, kernel) for package in catalog.packages for kernel in package.kernels]
        self._all += [Choice(BUILT_IN, kernel, is_integer=True) for kernel in integer.KERNELS]
        self._all += [Choice(BUILT_IN, kernel) for kernel in (*KERNELS, _DECOMPOSITION)]
        self._all += [
            Choice(package.name, Kernel(formula.op, formula, cost=math.inf))
            for package in catalog.packages
            for formula in package.references
        ]
        self._by_op: dict[tuple[type[Node], bool], list[Choice]] = {}

    def cheapest(self, node: Node) -> Choice | None:
        """The cheapest kernel that accepts a node, if any does."""
        best, lowest = None, math.inf
        for choice in self._candidates(node):
            if not isinstance(price := self._price(choice, node), str) and (best is None or price < lowest):
                best, lowest = choice, price
        return best

    def choose(self, node: Node) -> Choice:
        """The cheapest kernel that accepts a node."""
        if choice := self.cheapest(node):
            return choice
        graph = node.out.program if node.outputs else ()
        stuck = (each for each in graph if not isinstance(each, Primitive) and not self.cheapest(each))
        raise unsupported(node, "htp", stuck)

    def explain(self, node: Node) -> Selection:
        """The choice for a node, beside the kernels that lost."""
        offered = ((choice, self._offer(choice, node)) for choice in self._candidates(node))
        # A kernel that is declared for every op, or for fixed-point tensors, says nothing by refusing a node.
        offers = tuple(
            offer
            for choice, offer in offered
            if not (offer.objection and (choice.kernel.op is OpDef or choice.is_integer))
        )
        return Selection(node.source, node.op_type, self.choose(node).name, offers)

    def prefers(self, fused: Node, original: Node) -> bool:
        """Whether a kernel takes a node's fixed-point tensors, and costs no more than the best for its float form."""
        choice, rival = self.cheapest(fused), self.cheapest(original)
        if not choice or not _takes_fixed_point(choice, fused):
            return False
        kernel = choice.kernel
        # A kernel that names only a type is not handed a node that mixes it with others.
        varying = [x for x in (*fused.operands, *fused.outputs) if x.quantization and x.data is None]
        if not kernel.accepts and any(x.dtype is not kernel.dtype for x in varying):
            return False
        return not rival or kernel.cost_for(fused) <= rival.kernel.cost_for(original)

    def dequantizing_rule(self, *, spares_built_in: bool) -> type[Rule]:
        """The core's rule, but sparing a node whose cheapest kernel takes its fixed-point tensors."""
        chooser = self

        class QuantizedInFloat32(passes.QuantizedInFloat32):
            def constraint(self, node: OpDef) -> bool:
                if not super().constraint(node):
                    return False
                choice = chooser.cheapest(node)
                return not (
                    choice and _takes_fixed_point(choice, node) and (spares_built_in or choice.package != BUILT_IN)
                )

        return QuantizedInFloat32

    def lower(self, program: Program) -> None:
        """Replace nodes until only steps are left."""
        choose = functools.lru_cache(maxsize=1)(self.choose)

        @rule(Pass.GRAPH_CLEANUP)
        class Lower(Rule):
            def match(self, g: Pattern, *inputs: Tensor) -> Any:
                return g.op(OpDef, *inputs)

            def constraint(self, node: OpDef) -> bool:
                return not isinstance(node, Primitive)

            def replace(self, g: Builder, node: OpDef) -> Any:
                return _steps(g, node, choose(node))

            def _author(self, node: Node) -> str:
                decomposes = choose(node).kernel is _DECOMPOSITION
                return decomposition_of(node) if decomposes else f"kernel '{choose(node).name}'"

        rewrite(program, [self.dequantizing_rule(spares_built_in=True), Lower], self.catalog)

    def _candidates(self, node: Node) -> list[Choice]:
        encoded = any(tensor.type.quantization for tensor in (*node.operands, *node.outputs))
        if (key := (type(node), encoded)) not in self._by_op:
            self._by_op[key] = [
                choice
                for choice in self._all
                if isinstance(node, choice.kernel.op)
                and (choice.kernel is not _DECOMPOSITION or has_decomposition(node))
                and (encoded or not choice.is_integer)
            ]
        return self._by_op[key]

    def _offer(self, choice: Choice, node: Node) -> Offer:
        price = self._price(choice, node)
        return Offer(choice.name, None, price) if isinstance(price, str) else Offer(choice.name, price)

    def _price(self, choice: Choice, node: Node) -> float | str:
        """What a kernel costs on a node, or why it cannot be used."""
        kernel = choice.kernel
        if not self._vector and KernelFlag.RESOURCE_HVX in kernel.flags:
            return "needs the vector unit, which is not in use"
        try:
            if objection := kernel.objection(node):
                return objection
            if math.isnan(cost := kernel.cost_for(node)):
                raise ValueError("the cost is NaN")
        except UnknownSizeError as error:
            raise error.asked_by(f"kernel '{choice.name}', on {node},") from error
        except QnnError:
            raise
        except Exception as error:
            raise QnnError(
                ErrorCode.GRAPH_ERROR_FINALIZE_FAILED,
                f"kernel '{choice.name}' failed to price {node}.",
                f"its `accepts` or `cost` raised {error!r}.",
                "have them return a bool and a number for every node of the op.",
            ) from error
        return cost


def _takes_fixed_point(choice: Choice, node: Node) -> bool:
    if choice.package == BUILT_IN:
        return choice.is_integer or moves_stored_values(node)
    return bool(choice.kernel.dtype and choice.kernel.dtype.is_quantized)


def _steps(g: Builder, node: OpDef, choice: Choice) -> Any:
    how = choice.kernel.implementation
    if isinstance(how, Lowering):
        return how.build(g, node)
    function: CFunction | NumpyStep
    if isinstance(how, CFunction):
        function, (parameters, floats) = how, kernel_parameters(node)
    else:
        formula = how if isinstance(how, Reference) else Reference(type(node), how, exact=True)
        function = NumpyStep(replace(formula, kernel=choice.name), node)
        parameters, floats = function.parameters, []
    return primitive(
        g,
        PackageKernel.of(choice.package, node.op_type, choice.kernel, function),
        node.inputs,
        *(tensor.type for tensor in node.outputs),
        parameters=tuple(parameters),
        floats=floats,
        encodings=kernel_encodings(node) if isinstance(how, CFunction) else (),
        finds=node.own_extent,
        stateful=node.stateful or not g.catalog.may_fold(node),
    )
