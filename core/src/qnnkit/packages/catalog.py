"""The ops that one backend knows: the standard ones and those of its op packages."""

from collections.abc import Iterable, Sequence

from qnnkit import ops
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, suggest
from qnnkit.base.limits import MAX_FOLDED_ELEMENTS
from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import Array
from qnnkit.ir.opdef import STANDARD_PACKAGE, OpDef
from qnnkit.ir.program import Node, Program
from qnnkit.ir.references import Reference
from qnnkit.ir.simplify import is_constant
from qnnkit.packages.package import KernelFlag, OpPackage


class Catalog:
    """The ops that one backend knows, with their references."""

    def __init__(self, packages: Iterable[OpPackage] = (), references: Iterable[Reference] = ()) -> None:
        self.packages: list[OpPackage] = []
        self.ops: dict[str, type[OpDef]] = dict(ops.STANDARD)
        self.references: dict[type[Node], Reference] = {each.op: each for each in references}
        self._unfolded: tuple[type[OpDef], ...] = ()
        for package in packages:
            self.add(package)

    def add(self, package: OpPackage) -> None:
        """Make a package's ops, references, kernels and rules available."""
        if any(other is package for other in self.packages):
            return
        if rival := next((other for other in self.packages if other.name == package.name), None):
            raise QnnError(
                ErrorCode.BACKEND_ERROR_OP_PACKAGE_DUPLICATE,
                f"two op packages are named '{package.name}'.",
                f"one comes from {rival.origin}, and the other from {package.origin}.",
                "load only one of them, or rename one.",
            )
        self._unfolded += tuple(each.op for each in package.kernels if KernelFlag.INHIBIT_CONST_PROP in each.flags)
        self.packages.append(package)
        self.ops.update({definition.op_type: definition for definition in package.ops})
        self.references.update({each.op: each for each in package.references})

    def op(self, op_type: str) -> type[OpDef]:
        """The declaration of `"Relu"` or `"Package::Op"`."""
        if definition := self.ops.get(op_type) or self.ops.get(op_type.removeprefix(f"{STANDARD_PACKAGE}::")):
            return definition
        package = op_type.rpartition("::")[0]
        if package not in ("", STANDARD_PACKAGE) and not self.has_package(package):
            raise QnnError(
                ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG,
                f"there is no op '{op_type}'.",
                f"op package '{package}' is not loaded.",
                f'pass `op_packages=["{package}"]`.',
            )
        raise QnnError(
            ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG,
            f"there is no op '{op_type}'.",
            remedy=suggest(op_type, self.ops, "ops"),
        )

    def has_package(self, name: str) -> bool:
        """Whether an op package of this name is loaded."""
        return any(package.name == name for package in self.packages)

    def has_reference(self, node: Node) -> bool:
        """Whether a node can be computed without being decomposed."""
        return type(node) in self.references

    def builder(self) -> Builder:
        """A builder of a new, empty program in these ops."""
        return Builder(Program(), self)

    def may_fold(self, node: Node) -> bool:
        """Whether no kernel for a node's op forbids computing it ahead of the runs."""
        return not isinstance(node, self._unfolded)

    def evaluate(self, node: Node) -> Sequence[Array] | None:
        """Compute a constant node by its reference, in its declared precision; `None` if that cannot be done."""
        assert isinstance(node, OpDef)
        encoded = not node.reads_encodings and any(tensor.quantization for tensor in (*node.operands, *node.outputs))
        formula = self.references.get(type(node))
        if not formula or encoded or not is_constant(node) or not self.may_fold(node):
            return None
        given = sum(int(tensor.size) for tensor in set(node.operands))
        if max(int(tensor.size) for tensor in node.outputs) > max(given, MAX_FOLDED_ELEMENTS):
            return None
        return formula.run(node, [tensor and tensor.data for tensor in node.inputs], {})
