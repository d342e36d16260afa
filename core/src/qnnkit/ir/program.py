"""The graph itself: tensors, the nodes that compute them, and the program that orders the nodes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

from qnnkit.ir.dtypes import Array, DType
from qnnkit.ir.tensor_type import Quantization, TensorType
from qnnkit.sizes import Expr, Guard, Shape, Size, symbols_of


class Tensor:
    """A graph input, a constant (which has `data`) or a node's output (which has a `producer`)."""

    __slots__ = ("consumers", "data", "name", "output_names", "producer", "program", "type")

    def __init__(self, program: "Program", name: str, tensor_type: TensorType, data: Array | None = None) -> None:
        self.program = program
        self.name = name
        """What messages call it."""
        self.type = tensor_type
        """Its `TensorType`."""
        self.data = data
        """A constant's array; otherwise `None`."""
        self.producer: Node | None = None
        """The node that computes it, if one does."""
        self.consumers: dict[Node, None] = {}  # An ordered set, so that every run rewrites alike.
        self.output_names: tuple[str, ...] = ()

    @property
    def shape(self) -> Shape:
        """The size of each axis: an `int`, or an expression where it is dynamic."""
        return self.type.shape

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self.type.dtype

    @property
    def quantization(self) -> Quantization | None:
        """The encoding of a fixed-point tensor."""
        return self.type.quantization

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.type.shape)

    @property
    def size(self) -> Size:
        """The number of elements."""
        return self.type.size

    @property
    def scalar(self) -> float | None:
        """The value of a constant that has one element; otherwise `None`."""
        return self.data.item() if self.data is not None and self.data.size == 1 else None

    @property
    def uses(self) -> int:
        """How many nodes and graph outputs read this tensor."""
        return len(self.consumers) + len(self.output_names)

    def __repr__(self) -> str:
        return f"<Tensor '{self.name}' {self.type}>"


class Node:
    """One application of an op. `OpDef` adds the op's declaration; this is its place in a program."""

    op_type: ClassVar[str]
    """`"Relu"` for a built-in op, `"Package::Op"` for another."""
    commutative: ClassVar[bool] = False
    """Its two inputs may be swapped, so patterns match them in either order."""
    moves_data: ClassVar[bool] = False
    """It only selects and arranges elements, with no arithmetic."""
    stateful: ClassVar[bool] = False
    """Its result depends on earlier runs, so it is never folded or merged."""

    inputs: list[Tensor | None]
    """Its inputs in the declared order, with `None` for one that is left out."""
    outputs: tuple[Tensor, ...] = ()
    """The tensors that it computes."""
    params: dict[str, Any]
    """Every parameter by name, the defaults included. Each is also an attribute."""
    name = ""
    source = ""
    """The user's name for the node that this one came from."""
    keeps_precision = False
    """Relaxed precision leaves this node alone."""
    built_by: frozenset[str] = frozenset()
    """The rules that built this node and must not fire on it again."""
    own_extent: Expr | None = None
    """The size that this node finds in its data, if `infer` asked for one."""

    _previous: "Node"
    _next: "Node"

    @property
    def operands(self) -> list[Tensor]:
        """The inputs that are present."""
        return [*filter(None, self.inputs)]

    @property
    def out(self) -> Tensor:
        """The first output."""
        return self.outputs[0]

    def _is_read(self) -> bool:
        for tensor in self.outputs:  # noqa: SIM110 - every edit asks, and `any` takes three times as long.
            if tensor.consumers or tensor.output_names:
                return True
        return False

    def with_inputs(self, inputs: Sequence[Tensor | None]) -> Self:
        """The same op and parameters on other inputs, not yet in any program."""
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(self.__dict__, inputs=list(inputs), outputs=())
        return duplicate

    def __str__(self) -> str:
        return f"node '{self.source}' ({self.op_type})"

    def __repr__(self) -> str:
        return f"<{self.op_type} '{self.name}'>"


class Program:
    """A graph as a backend gets it. Iterating gives its nodes in an order that can be executed.

    Every edit takes constant time.
    """

    def __init__(self) -> None:
        self.inputs: dict[str, Tensor] = {}
        """The graph's inputs by name, in order."""
        self.outputs: dict[str, Tensor] = {}
        """The graph's outputs by name, in order."""
        self.guards: dict[Guard, None] = {}
        self._count = 0
        self._end = Node()  # The nodes form a ring through this one.
        self._end._previous = self._end._next = self._end
        self._name_counts: Counter[str] = Counter()

    def __len__(self) -> int:
        return self._count

    def __contains__(self, node: Node) -> bool:
        """Whether a node of this program has not been removed."""
        return node._previous._next is node

    def __iter__(self) -> Iterator[Node]:
        node = self._end
        while (node := node._next) is not self._end:
            yield node

    def after(self, node: Node | None) -> Node | None:
        """The node that follows another; `None` stands for both ends."""
        following = (node or self._end)._next
        return None if following is self._end else following

    def before(self, node: Node | None) -> Node | None:
        """The node that precedes another; `None` stands for both ends."""
        preceding = (node or self._end)._previous
        return None if preceding is self._end else preceding

    def unique_name(self, stem: str) -> str:
        """Claim `stem`, or the first numbered form of it that is free."""
        name = stem
        while name in self._name_counts:
            self._name_counts[stem] += 1
            name = f"{stem}_{self._name_counts[stem]}"
        self._name_counts[name] = 0
        return name

    def insert(self, node: Node, before: Node | None = None) -> None:
        """Link a node in, at the end or before another."""
        following = before or self._end
        node._previous, node._next = following._previous, following
        node._previous._next = following._previous = node
        self._count += 1
        for tensor in filter(None, node.inputs):
            tensor.consumers[node] = None
        for tensor in node.outputs:
            tensor.producer = node

    def set_output(self, name: str, tensor: Tensor) -> None:
        """Make a tensor a graph output. Any inner tensor can be tapped this way."""
        if previous := self.outputs.get(name):
            previous.output_names = tuple(other for other in previous.output_names if other != name)
        self.outputs[name] = tensor
        tensor.output_names += (name,)

    def redirect(self, old: Tensor, new: Tensor) -> None:
        """Make every reader of one tensor read another."""
        for node in old.consumers:
            node.inputs = [new if tensor is old else tensor for tensor in node.inputs]
            new.consumers[node] = None
        old.consumers = {}
        for name in old.output_names:
            self.set_output(name, new)

    def remove_unused(self, nodes: Iterable[Node], replaced: Node | None = None) -> None:
        """Unlink those of these nodes that nothing reads, and whatever only they read.

        One that finds a size that others need stays, unless it is the one that was `replaced`.
        """
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if node._is_read() or node not in self:
                continue
            if node.own_extent is not None and node is not replaced and self._needs_extent(node):
                continue
            self.remove(node)
            pending += [tensor.producer for tensor in node.inputs if tensor and tensor.producer]

    def remove(self, node: Node) -> None:
        """Unlink one node that nothing reads."""
        node._previous._next, node._next._previous = node._next, node._previous
        node._previous = self._end  # Its `_next` stays, so that a walk can step off it.
        self._count -= 1
        for tensor in filter(None, node.inputs):
            tensor.consumers.pop(node, None)
        for tensor in node.outputs:
            tensor.producer = None  # With no cycle, the node is freed at once, and so are weights that only it held.

    def _needs_extent(self, finder: Node) -> bool:
        """This takes a walk, but only for the rare node whose size is wanted and whose data is not."""
        later = finder
        while (later := later._next) is not self._end:
            if _mentions((*later.params.values(), *(each.shape for each in later.outputs)), finder.own_extent):
                return True
        return False

    def copy(self) -> "Program":
        """An independent program that shares only the constants' arrays."""
        duplicate = self.extract(self, self.inputs, self.outputs)
        duplicate.guards = dict(self.guards)
        return duplicate

    def extract(self, nodes: Iterable[Node], inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> "Program":
        """A copy of some nodes, in order. Readers of one of `inputs` are fed it, even if another node computes it."""
        part = Program()
        part._name_counts = self._name_counts.copy()
        part.inputs = {name: Tensor(part, name, tensor.type) for name, tensor in inputs.items()}
        fed = dict(zip(inputs.values(), part.inputs.values(), strict=True))
        copies = dict(fed)

        def copy_of(tensor: Tensor) -> Tensor:
            if tensor not in copies:
                copies[tensor] = Tensor(part, tensor.name, tensor.type, tensor.data)
            return copies[tensor]

        for node in nodes:
            copied = node.with_inputs([tensor and (fed.get(tensor) or copy_of(tensor)) for tensor in node.inputs])
            copied.outputs = tuple(Tensor(part, tensor.name, tensor.type, tensor.data) for tensor in node.outputs)
            copies.update(zip(node.outputs, copied.outputs, strict=True))
            part.guards.update(dict.fromkeys(getattr(node, "guards", ())))
            part.insert(copied)
        for name, tensor in outputs.items():
            part.set_output(name, copy_of(tensor))
        return part


def _mentions(value: object, extent: Any) -> bool:
    if isinstance(value, tuple):
        return any(_mentions(each, extent) for each in value)
    return isinstance(value, Expr) and extent.symbol in symbols_of(value)
