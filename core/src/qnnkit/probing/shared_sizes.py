"""Lets samples of different shapes share one translation, and get from it what each would from one of its own."""

from collections.abc import Mapping, Sequence

import numpy as np

from qnnkit import sizes
from qnnkit.ir.binding import bind_sizes
from qnnkit.ir.dtypes import Array, DType
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.ir.simplify import is_constant
from qnnkit.ir.tensor_type import TensorType
from qnnkit.packages.catalog import Catalog
from qnnkit.sizes import Expr, Size, Symbol


def shared_types(alternatives: Sequence[Mapping[str, TensorType]]) -> dict[str, TensorType]:
    """Types that all of these have. Axes that vary in step share a symbol."""
    symbols: dict[tuple[Size, ...], Expr] = {}

    def shared(*lengths: int) -> Size:
        if len(set(lengths)) == 1:
            return lengths[0]
        return symbols.setdefault(lengths, sizes.symbol(f"varying size {len(symbols)}", max(lengths)))

    return {
        name: first.with_shape(tuple(map(shared, *(types[name].shape for types in alternatives))))
        for name, first in alternatives[0].items()
    }


class SharedSizes:
    """The symbols of a program's inputs.

    It takes out of the program the nodes that fixed sizes would have folded, such as those of a causal mask.
    """

    def __init__(self, program: Program, catalog: Catalog) -> None:
        self._program = program
        self._catalog = catalog
        varying = dict.fromkeys(size for x in program.inputs.values() for size in x.shape if isinstance(size, Expr))
        self._symbols = {size.symbol for size in varying}
        self.carriers = tuple(Tensor(program, str(size), TensorType((size,), DType.UINT8)) for size in varying)
        """A vector as long as each symbol. A part of the program takes them, since its other inputs may not tell."""
        self._nodes = self._foldable_nodes() if varying else []
        sources = {tensor: node.source for node in self._nodes for tensor in node.outputs}
        for node in self._nodes:
            program.remove(node)
        self.constants = {tensor: source for tensor, source in sources.items() if tensor.uses}
        """The results of those nodes that the program reads, and the source of each."""

    def depends_on_data(self, tensor: Tensor) -> bool:
        """Whether a sample's shapes leave one of a tensor's sizes unknown."""
        varying = (size for size in tensor.shape if isinstance(size, Expr))
        return not all(self._symbols.issuperset(sizes.symbols_of(size)) for size in varying)

    def bound(self, sample: Mapping[str, Array]) -> dict[Symbol, Size]:
        """Each symbol's value in a sample."""
        types = {name: tensor.type for name, tensor in self._program.inputs.items()}
        return bind_sizes(types, [sample[name].shape for name in types]) if self.carriers else {}

    def require_guards(self, sample: Mapping[str, Array]) -> None:
        """Refuse a sample that breaks what the translation took for granted about sizes."""
        sizes.check_guards(self._program.guards, self.bound(sample))

    def values(self, sample: Mapping[str, Array]) -> dict[Tensor, Array]:
        """Those of the carriers and the constants, for a sample. The references compute them, as in folding."""
        if not self.carriers:
            return {}
        known, values = self.bound(sample), dict[Tensor, Array]()
        for node in self._nodes:
            inputs = [x and values.get(x, x.data) for x in node.inputs]
            results = self._catalog.references[type(node)].run(node, inputs, known)
            values.update(zip(node.outputs, results or (), strict=True))
        carried = {x: np.zeros(int(sizes.substitute(x.size, known)), np.uint8) for x in self.carriers}
        return carried | {tensor: values[tensor] for tensor in self.constants}

    def _foldable_nodes(self) -> list[Node]:
        nodes, results = [], set[Tensor]()
        for node in self._program:
            if node.stateful or is_constant(node) or any(x.data is None and x not in results for x in node.operands):
                continue
            tensors = (*node.operands, *node.outputs)
            plain = not any(x.quantization or x.type.sparsity or self.depends_on_data(x) for x in tensors)
            if plain and self._catalog.has_reference(node) and self._catalog.may_fold(node):
                nodes.append(node)
                results.update(node.outputs)
        return nodes
