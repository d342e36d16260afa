"""A record of how a graph was prepared: what each rule did or why it did not, and why each kernel was chosen."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, Self

from numpy.typing import ArrayLike

from qnnkit.base.errors import suggest
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.packages.catalog import Catalog
from qnnkit.passes.description import NodeInfo
from qnnkit.passes.rule_checking import RuleChecker
from qnnkit.rewrite.engine import CompiledRule, Firing, Observer
from qnnkit.rewrite.rules import Flag, Rule

_active: ContextVar["Trace | None"] = ContextVar("trace", default=None)


class Miss(NamedTuple):
    """Why a rule left a node alone. `node` is empty if the reason holds for the whole graph."""

    rule: str
    node: str
    reason: str


class Offer(NamedTuple):
    """A kernel for a node's op: its cost there, or else why it cannot be used."""

    kernel: str
    cost: float | None
    objection: str | None = None

    @property
    def verdict(self) -> str:
        """What completes a sentence about the kernel."""
        return self.objection or ("is a last resort" if self.cost == math.inf else f"costs {self.cost:g}")


class Selection(NamedTuple):
    """The kernel chosen for a node, among its offers."""

    node: str
    op_type: str
    kernel: str
    offers: tuple[Offer, ...]

    @property
    def reason(self) -> str:
        """Why this kernel won."""
        chosen = next(offer for offer in self.offers if offer.kernel == self.kernel and not offer.objection)
        others = [
            f"{offer.kernel} {'costs the same, and comes later' if offer.cost == chosen.cost else offer.verdict}"
            for offer in self.offers
            if offer is not chosen
        ]
        return "; ".join([f"it {chosen.verdict}", *(others or ["no other kernel is offered"])])


@dataclass(frozen=True)
class Snapshot:
    """A graph at one moment. A source is a node's number, or a graph input's name."""

    nodes: tuple[NodeInfo, ...] = ()
    edges: tuple[tuple[int | str, int, str], ...] = ()
    """Source, reader, and the tensor's type. Constants are left out."""
    outputs: tuple[tuple[int | str | None, str, str], ...] = ()
    """Source (`None` for a constant), name and type."""

    @classmethod
    def of(cls, program: Program) -> "Snapshot":
        """Record a program."""
        sources: dict[Tensor, int | str] = {tensor: name for name, tensor in program.inputs.items()}
        sources.update((tensor, number) for number, node in enumerate(program) for tensor in node.outputs)
        read = ((x, number) for number, node in enumerate(program) for x in node.operands if x in sources)
        return cls(
            tuple(NodeInfo.of(node, "") for node in program),
            tuple((sources[x], number, str(x.type)) for x, number in read),
            tuple((sources.get(y), name, str(y.type)) for name, y in program.outputs.items()),
        )


class Trace:
    """`with Trace() as trace:` records the latest graph that this thread finalizes or loads inside the block.

    `explain` lists the rules, or their names, whose `misses` are wanted. With `check`, the graph is computed around
    every firing, on these `inputs` or else on random ones, and the first rule that changes a result raises `QnnError`.
    """

    def __init__(
        self,
        explain: Collection[str | type[Rule]] = (),
        *,
        check: bool = False,
        inputs: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        rules = [explain] if isinstance(explain, str | type) else explain
        self._explain = [each.__name__ if isinstance(each, type) else each for each in rules]
        self._check, self._inputs = check, inputs
        self._clear()

    def __enter__(self) -> Self:
        self._token = _active.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active.reset(self._token)

    def _clear(self) -> None:
        self.rules: list[str] = []
        """The rules that the backend had, in the order of their passes."""
        self.firings: list[Firing] = []
        """Each application of a rule, in order."""
        self.misses: list[Miss] = []
        """Why each rule named in `explain` left each candidate node alone."""
        self.selections: list[Selection] = []
        """Each node's kernel, and why it won."""
        self.checked = 0
        """How many firings were compared."""
        self.before = self.after = Snapshot()


class Recorder(Observer):
    """What a backend that applies rules tells the active trace."""

    def __init__(self, trace: Trace, program: Program, catalog: Catalog) -> None:
        trace._clear()
        trace.before = Snapshot.of(program)
        self._trace = trace
        self._checker = RuleChecker(program, catalog, trace._inputs) if trace._check else None
        self._explained: list[CompiledRule] = []
        self._replaced: list[tuple[type[Node], Firing]] = []

    @classmethod
    def start(cls, program: Program, catalog: Catalog) -> "Recorder | None":
        """A recorder for a program that is about to be rewritten, if anyone is tracing."""
        return cls(trace, program, catalog) if (trace := _active.get()) else None

    def begin_pass(self, program: Program, rules: Sequence[CompiledRule], flags: Collection[Flag]) -> None:
        self._trace.rules += [rule.name for rule in rules if rule.name not in self._trace.rules]
        self._explained = []
        for rule in (rule for rule in rules if rule.name in self._trace._explain):
            if rule.flag and rule.flag not in flags:
                self._trace.misses.append(Miss(rule.name, "", f"its flag, {rule.flag.value}, is off"))
            else:
                self._explained.append(rule)
        if self._checker:
            self._checker.forget()

    def fired(self, rule: CompiledRule, firing: Firing, node: Node, results: Sequence[Tensor]) -> None:
        self._trace.firings.append(firing)
        self._replaced.append((type(node), firing))
        if self._checker:
            self._trace.checked += self._checker.compare(rule, node, results)

    def end_pass(self, program: Program) -> None:
        for rule in self._explained:
            self._trace.misses += self._misses(rule, program)

    def finish(self, program: Program, selections: Sequence[Selection]) -> None:
        """The rules are done, and these kernels are chosen."""
        self._trace.after, self._trace.selections = Snapshot.of(program), list(selections)
        for name in (name for name in self._trace._explain if name not in self._trace.rules):
            reason = f"no loaded package has this rule: {suggest(name, self._trace.rules, 'rules')}"
            self._trace.misses.append(Miss(name, "", reason))

    def _misses(self, rule: CompiledRule, program: Program) -> list[Miss]:
        misses = []
        for node in (node for node in program if rule.may_match(type(node))):
            reasons: list[str] = []
            rule.find(node, reasons)
            misses.append(Miss(rule.name, node.source, "; or ".join(dict.fromkeys(reasons))))
        taken = [firing for op, firing in self._replaced if rule.may_match(op)]
        settled = {miss.node for miss in misses} | {firing.node for firing in taken if firing.rule == rule.name}
        misses += [
            Miss(rule.name, firing.node, f"rule {firing.rule} replaced it first, in pass {firing.priority}")
            for firing in taken
            if firing.node not in settled
        ]
        if not misses and not taken:
            wanted = dict.fromkeys(getattr(op, "op_type", op.__name__) for each in rule.patterns for op in each.ops)
            misses.append(Miss(rule.name, "", f"the graph has no {' or '.join(wanted)} node in pass {rule.priority}"))
        return misses
