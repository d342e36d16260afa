"""The rewrite engine: applies rules to a program, pass by pass."""

import inspect
import itertools
import logging
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed
from qnnkit.ir.builder import Builder, OpRegistry
from qnnkit.ir.program import Node, Program, Tensor
from qnnkit.rewrite.patterns import Capture, Captures, OpPattern, Pattern, Rest, describe_capture, match_node
from qnnkit.rewrite.rules import Flag, Rule, wanted_names
from qnnkit.sizes import Expr, Guard, UnknownSizeError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Firing:
    """One application of a rule."""

    priority: int
    rule: str
    node: str
    op_type: str


class Observer:
    """Watches the engine. This one does nothing."""

    def begin_pass(self, program: Program, rules: Sequence["CompiledRule"], flags: Collection[Flag]) -> None:
        """A pass starts. `rules` includes those whose flag is off."""

    def fired(self, rule: "CompiledRule", firing: Firing, node: Node, results: Sequence[Tensor]) -> None:
        """`results` have taken the place of a node's outputs, and it is about to leave the program."""

    def end_pass(self, program: Program) -> None:
        """None of the pass's rules applies any more."""


def rewrite(
    program: Program,
    rules: Iterable[type[Rule]],
    catalog: OpRegistry,
    flags: Collection[Flag] = (),
    after_pass: Callable[[Program], None] | None = None,
    observer: Observer | None = None,
    only: Callable[[Node], bool] | None = None,
) -> list[Firing]:
    """Apply rules in place, lowest priority first and in the given order within one.

    `after_pass` is called after each pass that changed something. With `only`, rules replace no other nodes.
    """
    observer = observer or Observer()
    firings: list[Firing] = []
    for _, group in itertools.groupby(sorted(rules, key=lambda rule: rule.priority), key=lambda rule: rule.priority):
        compiled = [CompiledRule(rule, catalog) for rule in group]
        observer.begin_pass(program, compiled, flags)
        enabled = [each for each in compiled if each.flag is None or each.flag in flags]
        fired = _Pass(program, enabled, catalog, observer, only).run() if enabled else []
        observer.end_pass(program)
        firings += fired
        if fired and after_pass:
            after_pass(program)
    return firings


def replace_node(
    program: Program, catalog: OpRegistry, node: Node, build: Callable[[Builder], Any], author: str
) -> list[Node]:
    """Put what `build` returns in the place of a node's outputs, and return the new nodes in order."""
    return _remove_replaced(program, node, _substitute(program, catalog, node, build, author)[1])


def _substitute(
    program: Program, catalog: OpRegistry, node: Node, build: Callable[[Builder], Any], author: str
) -> tuple[list[Tensor], Collection[Node]]:
    anchor = program.before(node)
    try:
        g = Builder(program, catalog, replacing=node)
        built = build(g)
        results = [built] if isinstance(built, Tensor) or not isinstance(built, (list, Sequence)) else list(built)
        results[: len(node.outputs)] = map(partial(_restated, g), results, node.outputs)
    except UnknownSizeError as error:
        raise error.asked_by(f"{author}, on {node},") from error
    except Exception as error:
        if isinstance(error, QnnError) and error.code == ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE:
            raise
        raise _failure(author, node, str(error) if isinstance(error, QnnError) else repr(error)) from error
    added: dict[Node, None] = {}
    while (anchor := program.after(anchor)) and anchor is not node:
        added[anchor] = None
    _check_replacement(node, results, added, author)
    for old, new in zip(node.outputs, results, strict=True):
        if new.producer in added:
            new.name = old.name
        program.redirect(old, new)
    return results, added


def _remove_replaced(program: Program, node: Node, added: Collection[Node]) -> list[Node]:
    """Returns those of the new nodes that stay."""
    program.remove_unused([*added, node], replaced=node)
    return [*filter(Node._is_read, added)]


def _restated(g: Builder, new: Any, old: Tensor) -> Any:
    """One dynamic size has many forms, such as `n - 1` and `max(n - 1, 0)`. Readers keep the form that they know."""
    if not isinstance(new, Tensor) or new.type.shape == old.type.shape or new.rank != old.rank or new.type.sparsity:
        return new
    differing = [(a, b) for a, b in zip(new.shape, old.shape, strict=True) if a != b]
    if any(isinstance(a - b, int) for a, b in differing):
        return new
    reason = f"{old.producer} was replaced by something of another shape."
    margins = [margin for a, b in differing for margin in (a - b, b - a) if isinstance(margin, Expr)]
    g.program.guards.update(dict.fromkeys(Guard(margin, reason) for margin in margins))
    return g.Reshape(new, shape=old.shape)


def _check_replacement(node: Node, results: list[Any], added: dict[Node, None], author: str) -> None:
    if len(results) != len(node.outputs) or not all(isinstance(result, Tensor) for result in results):
        raise _failure(author, node, f"it must return {len(node.outputs)} tensor(s), and returned {results}.")
    for old, new in zip(node.outputs, results, strict=True):
        if new.program is not old.program:
            raise _failure(author, node, f"the replacement '{new.name}' belongs to another graph.")
        if new.type is not old.type and new.type != old.type:
            encoded = " with another encoding" if str(new.type) == str(old.type) else ""
            raise _failure(author, node, f"the replacement is {new.type}{encoded}, and '{old.name}' is {old.type}.")
        if new.producer is node or not added.keys().isdisjoint(old.consumers.keys()):
            raise _failure(author, node, f"the replacement reads '{old.name}', the very tensor that it replaces.")


def _failure(author: str, node: Node, cause: str) -> QnnError:
    return QnnError(
        ErrorCode.GRAPH_ERROR_OPTIMIZATION_FAILED, f"{author} failed on {node}.", cause, f"correct {author}."
    )


class CompiledRule:
    """A rule with its patterns built and its functions' signatures read."""

    def __init__(self, rule: type[Rule], catalog: OpRegistry) -> None:
        self.name, self.priority, self.flag = rule.__name__, rule.priority, rule.flag
        try:
            self._read(rule, catalog)
        except Exception as error:
            cause = f"{error.summary} {error.remedy}" if isinstance(error, QnnError) else f"{error}."
            code = ErrorCode.GRAPH_ERROR_OPTIMIZATION_FAILED
            raise QnnError(code, f"rule {self.name} is not valid.", cause, f"correct rule {self.name}.") from error

    def _read(self, rule: type[Rule], catalog: OpRegistry) -> None:
        self._rule = rule()
        captures = [
            Rest(wanted.name) if wanted.kind is wanted.VAR_POSITIONAL else Capture(wanted.name)
            for wanted in wanted_names(self._rule.match, skip=1)
        ]
        built = self._rule.match(Pattern(catalog), *captures)
        self.patterns: list[OpPattern] = list(built) if built and isinstance(built, list | tuple) else [built]
        for_constraint = wanted_names(self._rule.constraint) if rule.constraint is not Rule.constraint else []
        for_replace = wanted_names(self._rule.replace, skip=1)
        self._constraint = _taking_captures(self._rule.constraint, for_constraint)
        self._replace = _taking_captures(self._rule.replace, for_replace)
        for pattern in self.patterns:
            if not isinstance(pattern, OpPattern):
                raise TypeError(f"`match` must return a pattern such as `g.Relu(x)`, and returned {pattern!r}")
            names = dict.fromkeys(pattern.names())
            if reserved := names.keys() & {"node", "out"}:
                raise TypeError(f"a capture cannot be named {listed(reserved)}: that stands for the pattern's root")
            offered = [*names, "out", "node"]
            if (first := wanted_names(self._rule.replace)[0].name) in offered:
                raise TypeError(f"`replace` must take the builder, `g`, before '{first}'")
            for wanted in (*for_constraint, *for_replace):
                if wanted.name not in offered and wanted.default is wanted.empty:
                    raise TypeError(f"it asks for '{wanted.name}', and its pattern offers {listed(offered)}")

    def may_match(self, op: type[Node]) -> bool:
        """Whether one of its patterns ends in this op."""
        return any(issubclass(op, pattern.ops) for pattern in self.patterns)

    def find(self, node: Node, misses: list[str] | None = None) -> Captures | None:
        """The first match at a node that meets the constraint. `misses` collects why the others were refused."""
        if self.flag is Flag.RELAXED_PRECISION and node.keeps_precision:
            if misses is not None:
                misses.append("the node must keep its precision")
            return None
        for pattern in self.patterns:
            if not isinstance(node, pattern.ops) or (misses is None and not pattern.may_fit_inputs(node)):
                continue
            matches: Iterable[Captures]
            if pattern.all_inputs and not node.commutative:
                matches = [{"node": node, "out": node.outputs[0], pattern.all_inputs: tuple(node.inputs)}]
            else:
                matches = match_node(pattern, node, {"node": node, "out": node.out}, misses)
            for captures in matches:
                if self._allows(node, captures):
                    return captures
                if misses is not None:
                    given = (f"{name} = {describe_capture(captures[name])}" for name in captures if name != "node")
                    misses.append(f"the constraint is false for {', '.join(given)}")
        return None

    def build(self, captures: Captures, g: Builder) -> Any:
        """The replacement for a match."""
        return self._replace(captures, g)

    def author(self, node: Node) -> str:
        """Whom to name if the replacement of a node that has just matched fails."""
        return self._rule._author(node)

    def _allows(self, node: Node, captures: Captures) -> bool:
        try:
            return bool(self._constraint(captures))
        except UnknownSizeError as error:
            raise error.asked_by(f"rule {self.name}, on {node},") from error
        except QnnError:
            raise
        except Exception as error:
            raise _failure(f"rule {self.name}", node, f"its constraint raised {error!r}.") from error


def _taking_captures(function: Callable[..., Any], wanted: list[inspect.Parameter]) -> Callable[..., Any]:
    """A function that is passed the captures that it names. One that only another alternative has takes its default."""
    parameters = [(each.name, each.default, each.kind) for each in wanted]

    def call(captures: Captures, *first: object) -> Any:
        arguments, keywords = [*first], {}
        for name, default, kind in parameters:
            if kind is inspect.Parameter.VAR_POSITIONAL:
                arguments += captures.get(name, default)
            elif kind is inspect.Parameter.KEYWORD_ONLY:
                keywords[name] = captures.get(name, default)
            else:
                arguments.append(captures.get(name, default))
        return function(*arguments, **keywords)

    return call


class _Pass:
    """Sweeps a program with the rules of one priority until none applies."""

    def __init__(
        self,
        program: Program,
        rules: list[CompiledRule],
        catalog: OpRegistry,
        observer: Observer,
        only: Callable[[Node], bool] | None,
    ) -> None:
        self._only = only
        self._program = program
        self._catalog = catalog
        self._observer = observer
        self._rules_for: Callable[[Any], list[CompiledRule]]
        self._rules_for = cache(lambda op: [rule for rule in rules if rule.may_match(op)])
        self._generation: dict[Node, int] = {}
        # Even a rule that carries a node from one end of the graph to the other stays below this.
        self._generation_limit = len(program) + 256
        self._firings: list[Firing] = []
        self._recent_authors: deque[str] = deque(maxlen=64)

    def run(self) -> list[Firing]:
        """Every firing, in order."""
        # Sweeps alternate, so that a rule that looks at a tensor's readers also crosses the graph in one.
        forwards = True
        while self._sweep(forwards):
            forwards = not forwards
        return self._firings

    def _sweep(self, forwards: bool) -> bool:
        before = len(self._firings)
        order = -1 if forwards else 1
        pending = list(self._program)[::order]
        while pending:
            node = pending.pop()
            if self._rules_for(type(node)) and node in self._program and (self._only is None or self._only(node)):
                pending += self._visit(node)[::order]
        return len(self._firings) > before

    def _visit(self, node: Node) -> list[Node]:
        for rule in self._rules_for(type(node)):
            if (captures := rule.find(node)) is None:
                continue
            log.debug("rule %s fires on %s", rule.name, node)
            self._firings.append(Firing(rule.priority, rule.name, node.source, node.op_type))
            generation = self._generation.pop(node, 0) + 1
            self._recent_authors.append(author := rule.author(node))
            if generation > self._generation_limit:
                raise self._endless(node)
            build = partial(rule.build, captures)
            results, built = _substitute(self._program, self._catalog, node, build, author)
            self._observer.fired(rule, self._firings[-1], node, results)
            added = _remove_replaced(self._program, node, built)
            self._generation.update(dict.fromkeys(added, generation))
            return added
        return []

    def _endless(self, node: Node) -> QnnError:
        return QnnError(
            ErrorCode.GRAPH_ERROR_OPTIMIZATION_FAILED,
            f"the rewriting of {node} never ends.",
            f"what replaces it is replaced again and again, by {' and '.join(sorted(set(self._recent_authors)))}.",
            "add a constraint that the replacement no longer meets, or give the rules different priorities.",
        )
