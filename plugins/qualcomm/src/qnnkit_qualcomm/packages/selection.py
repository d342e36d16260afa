"""Decides which nodes run as an op package's kernel inside the vendor's library, and as which."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from qnnkit import (
    Builder,
    Cost,
    DType,
    ErrorCode,
    Flag,
    Kernel,
    Node,
    OpDef,
    Pass,
    Pattern,
    QnnError,
    Rule,
    Tensor,
    rule,
)
from qnnkit.extend import STANDARD_PACKAGE, Catalog, Program
from qnnkit.passes import (
    QuantizedInFloat32,
    cancel_casts,
    clean_up,
    has_decomposition,
    in_float16,
    mark_quantized_regions,
    rewrite,
)
from qnnkit_qualcomm.packages.calls import KernelCall, call_kernel, why_not_callable
from qnnkit_qualcomm.packages.names import c_kernels

_BEFORE_ALL_OTHERS = Pass.GRAPH_CLEANUP - 1000


class Choice(NamedTuple):
    """A kernel, and the package that offers it."""

    package: str
    kernel: Kernel


class KernelSelector:
    """An op with no decomposition uses its kernel. With `prefer_kernels`, so does any op that has one."""

    def __init__(self, catalog: Catalog, *, prefer_kernels: bool) -> None:
        self._catalog = catalog
        self._prefer_kernels = prefer_kernels
        self._choices = [
            Choice(package.name, kernel) for package in catalog.packages for kernel, _ in c_kernels(package)
        ]

    def has_kernel(self, node: Node) -> bool:
        """Whether a node's op has a C kernel that the node would rather use."""
        return self._wants_kernel(node) and any(isinstance(node, choice.kernel.op) for choice in self._choices)

    def refusal(self, node: OpDef) -> QnnError:
        """For a package's op that has not become a call."""
        objections = [
            f"'{kernel.name}' {kernel.objection(node) or 'is not for fixed-point tensors'}"
            for _, kernel in self._choices
            if isinstance(node, kernel.op)
        ]
        cause = "it has no decomposition, and no C kernel."
        if objections:
            cause = f"none of its C kernels can be used: {why_not_callable(node) or '; '.join(objections)}."
        return QnnError(
            ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG,
            f"{node} cannot run on backend 'qualcomm'.",
            cause,
            "give the op a `decompose`, or a C kernel that fits; or use backend 'htp'.",
        )

    def apply_package_rules(self, program: Program) -> None:
        """Without `prefer_kernels` they see only the nodes that need a kernel, so that they bring in no library."""
        if not self._choices or not any(map(self._wants_kernel, program)):
            return
        rewrite(program, [QuantizedInFloat32], self._catalog, only=self._needs_floats)
        mark_quantized_regions(program)
        rules = [package_rule for package in self._catalog.packages for package_rule in package.rules]
        rules += [cancel_casts(priority + 1) for priority in {package_rule.priority for package_rule in rules}]
        clean_up(program, self._catalog.evaluate)
        rewrite(program, rules, self._catalog, [Flag.RELAXED_PRECISION], clean_up, only=self._wants_kernel)

    def rules(self) -> list[type[Rule]]:
        """Those that put calls in the place of nodes, for legalization."""
        selector = self

        @rule(_BEFORE_ALL_OTHERS)
        class CallPackageKernel(Rule):
            def match(self, g: Pattern, *inputs: Tensor) -> Any:
                return g.op(OpDef, *inputs)

            def constraint(self, node: OpDef) -> bool:
                return bool(selector._cheapest(node) or selector._needs_floats(node) or selector._needs_float16(node))

            def replace(self, g: Builder, node: OpDef) -> Any:
                if choice := selector._cheapest(node):
                    return call_kernel(g, node, *choice)
                return QuantizedInFloat32().replace(g, node) if selector._needs_floats(node) else in_float16(g, node)

        return [CallPackageKernel, cancel_casts(_BEFORE_ALL_OTHERS + 1)] if self._choices else []

    def _wants_kernel(self, node: Node) -> bool:
        if not isinstance(node, OpDef) or isinstance(node, KernelCall):
            return False
        return self._prefer_kernels or (node.package != STANDARD_PACKAGE and not has_decomposition(node))

    def _candidates(self, node: Node) -> Iterator[Choice]:
        if isinstance(node, OpDef) and self.has_kernel(node) and not why_not_callable(node):
            yield from (choice for choice in self._choices if isinstance(node, choice.kernel.op))

    def _cheapest(self, node: OpDef) -> Choice | None:
        """As on `htp`, the library's own kernel for a standard op costs `SNAIL`, and loses a tie."""
        is_fixed_point = QuantizedInFloat32().constraint(node)
        priced = [
            (choice.kernel.cost_for(node), choice)
            for choice in self._candidates(node)
            if not choice.kernel.objection(node)
            and (not is_fixed_point or (choice.kernel.dtype and choice.kernel.dtype.is_quantized))
        ]
        cost, choice = min(priced, key=lambda pair: pair[0], default=(0, None))
        return None if node.package == STANDARD_PACKAGE and cost > Cost.SNAIL else choice

    def _needs_floats(self, node: Node) -> bool:
        """Whether it is a package's op on fixed-point tensors that none of its kernels takes."""
        if not isinstance(node, OpDef) or node.package == STANDARD_PACKAGE or not self.has_kernel(node):
            return False
        return QuantizedInFloat32().constraint(node) and not self._cheapest(node)

    def _needs_float16(self, node: OpDef) -> bool:
        """The library computes float32 in float16, but casts for no package."""
        is_float32 = bool(node.operands) and node.operands[0].dtype is DType.FLOAT32
        is_exact = node.keeps_precision and node.package == STANDARD_PACKAGE
        return (
            is_float32 and not is_exact and any(kernel.dtype is DType.FLOAT16 for _, kernel in self._candidates(node))
        )
